"""The scripted model with injectable failures."""

import asyncio
import json
from collections import deque

from aiohttp import web

from tests.support.model import Model


def encode_event(delta):
    return f"data: {json.dumps({'choices': [{'index': 0, 'delta': delta}]})}\n\n".encode()


def encode_tool_call(arguments):
    function = {"name": "bash", "arguments": arguments}
    return encode_event({"tool_calls": [{"index": 0, "id": "cut", "function": function}]})


TEXT_EVENTS = encode_event({"content": "Half a "}) + encode_event({"content": "sentence"})
# No reply that contains this call completes, so the call must never be executed.
INCOMPLETE_CALL_MARKER = "unfinished"
PARTIAL_STREAMS = [
    b"",
    TEXT_EVENTS,
    TEXT_EVENTS[:-9],
    encode_tool_call(f'{{"command": "echo {INCOMPLETE_CALL_MARKER} >> effects'),
]
MALFORMED_CHUNKS = [
    b"data: {not json\n\n",
    b"data: null\n\ndata: 7\n\ndata: []\n\n",
    b'data: {"choices": "many", "usage": {"prompt_tokens": "all", "completion_tokens": -1e99}}\n\n',
    b'data: {"error": {"message": "\\ud83d \\u0000"}}\n\n',
    encode_event({"content": {"a": [1]}, "tool_calls": 3}),
    encode_event({"content": "\ud83d \0 \u2028 \x1b[2J"}),
    encode_event(
        {"tool_calls": [{"index": -1, "id": 5, "function": {"name": [], "arguments": 1}}]}
    ),
    b"data: " + b"[" * 100_000 + b"\n\n",
    b"<html><body>Bad gateway</body></html>",
]
FINISH_EVENT = b'data: {"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]}\n\n'


async def start_response(request, data, status=200):
    response = web.StreamResponse(status=status, headers={"content-type": "text/event-stream"})
    await response.prepare(request)
    await response.write(data)
    return response


def build_stall_handler(random):
    partial_stream = random.choice([None, *PARTIAL_STREAMS])

    async def handle_request(request):
        if partial_stream is not None:
            await start_response(request, partial_stream)
        await asyncio.Event().wait()

    return handle_request


def build_disconnect_handler(random):
    partial_stream, closes_cleanly = random.choice(PARTIAL_STREAMS), random.random() < 0.3

    async def handle_request(request):
        response = await start_response(request, partial_stream)
        if not closes_cleanly:
            request.transport.close()
        return response

    return handle_request


def build_malformed_handler(random):
    parts = random.sample([*MALFORMED_CHUNKS, TEXT_EVENTS, random.randbytes(2000)], 2)
    data = b"".join(parts) + random.choice([b"", FINISH_EVENT])
    status = random.choice([200, 200, 200, 400, 500])
    return lambda request: start_response(request, data, status)


class FailingModel(Model):
    def __init__(self):
        super().__init__()
        self.failures = deque()
        """Handlers that each serve one request instead of the script."""

    async def _handle_completion(self, request):
        await request.read()
        self.requests.clear()  # Bound the memory: each request contains a whole conversation.
        return await (self.failures.popleft() if self.failures else super()._handle_completion)(
            request
        )
