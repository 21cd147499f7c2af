"""A model server on loopback that responds to each prompt with scripted replies."""

import asyncio
import json
import secrets
import threading

from aiohttp import web

from runtime_manager.broker.scripted_model import Conversation, Reply, stream_scripted_reply

KEY = "sk-fake-0123456789abcdefCANARY"


def build_call(tool, **arguments):
    return Reply(calls=((tool, arguments),))


def build_bash_call(command, **arguments):
    return build_call("bash", command=command, **arguments)


def build_edit_call(path, old, new):
    return build_call("edit", path=path, edits=[{"oldText": old, "newText": new}])


def build_slow_reply(word_count=400, delta_interval_seconds=0.02):
    return Reply(
        "".join(f"word{number:03} " for number in range(word_count)),
        delta_interval_seconds=delta_interval_seconds,
    )


def build_error_handler(status, error, headers=None):
    async def send_error(request):
        return web.json_response({"error": error}, status=status, headers=headers)

    return send_error


def chain_handlers(*replies):
    """Return a handler that sends `replies` to successive requests. The last one repeats."""
    remaining = list(replies)

    async def send_next(request):
        return await send_reply(remaining.pop(0) if remaining[1:] else remaining[0], request)

    return send_next


async def send_reply(reply, request):
    if callable(reply):
        return await reply(request)
    return await stream_scripted_reply(
        lambda _: Reply(reply) if isinstance(reply, str) else reply, request
    )


class Server:
    """Runs an aiohttp handler in a separate thread."""

    def __init__(self, handler, ssl_context=None, port=0):
        self._loop = asyncio.new_event_loop()
        app = web.Application(client_max_size=2**28)
        app.router.add_route("*", "/{path:.*}", handler)
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1)
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        self._run_coroutine(self._runner.setup())
        self._run_coroutine(
            web.TCPSite(self._runner, "127.0.0.1", port, ssl_context=ssl_context).start()
        )
        self.port = self._runner.addresses[0][1]
        self.origin = f"{'https' if ssl_context else 'http'}://127.0.0.1:{self.port}"

    def _run_coroutine(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    def close(self):
        self._run_coroutine(self._runner.cleanup())
        self._loop.call_soon_threadsafe(self._loop.stop)


class Model(Server):
    def __init__(self, ssl_context=None, port=0):
        super().__init__(self._route_request, ssl_context, port)
        self.url = f"{self.origin}/v1"
        self.requests = []
        self.scripts = {}

    def add_script(self, *replies, prompt=None):
        """Return a prompt that receives `replies` in order, and then "Done.".

        A reply is a Reply, a string, or an aiohttp handler.
        """
        prompt = prompt or f"task {secrets.token_hex(4)}"
        self.scripts[prompt] = replies
        return prompt

    def get_requests(self, prompt):
        """Return the requests whose last user message is `prompt`."""
        return [
            request
            for request in self.requests
            if Conversation(request["messages"]).prompts[-1] == prompt
        ]

    def get_tool_results(self, prompt):
        """Return the tool results in the last request for `prompt`."""
        return Conversation(self.get_requests(prompt)[-1]["messages"]).results

    async def _route_request(self, request):
        if not request.path.endswith("/chat/completions"):
            return web.json_response({"error": {"message": "Not found"}}, status=404)
        return await self._handle_completion(request)

    async def _handle_completion(self, request):
        body = json.loads(await request.read())
        self.requests.append(body | {"headers": request.headers.copy(), "path": request.path})
        conversation = Conversation(body["messages"])
        replies = self.scripts.get(conversation.prompts[-1], ())
        roles = [message["role"] for message in reversed(body["messages"])]
        step = roles[: roles.index("user")].count("assistant")
        return await send_reply(replies[step] if step < len(replies) else "Done.", request)


def merge_calls(*replies):
    return Reply(calls=tuple(call for reply in replies for call in reply.calls))
