"""A scripted model that implements the OpenAI Chat Completions protocol."""

import asyncio
import json
import secrets
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from runtime_manager.common.records import Json, get_content_text

if TYPE_CHECKING:
    from aiohttp import web


@dataclass(frozen=True)
class Reply:
    text: str = ""
    calls: tuple[tuple[str, Json], ...] = ()
    thinking: str = ""
    delta_interval_seconds: float = 0
    """Seconds between deltas."""


@dataclass(frozen=True)
class Conversation:
    messages: list[Json]

    @property
    def prompts(self) -> list[str]:
        return [
            get_content_text(message.get("content"))
            for message in self.messages
            if message["role"] == "user"
        ]

    @property
    def results(self) -> list[str]:
        """The tool results since the last prompt."""
        roles = [message["role"] for message in self.messages]
        start = max(index for index, role in enumerate(roles) if role == "user")
        return [
            get_content_text(message.get("content"))
            for message in self.messages[start:]
            if message["role"] == "tool"
        ]


Script = Callable[[Conversation], Reply]

DELTA_LENGTH = 8


async def stream_scripted_reply(script: Script, request: web.BaseRequest) -> web.StreamResponse:
    from aiohttp import web  # Every command loads this module, and few need a server.

    body = await request.read()
    reply = script(Conversation(json.loads(body)["messages"]))
    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    await response.prepare(request)

    async def send_chunk(delta: Json, finish_reason: str | None = None, **extra: Json) -> None:
        chunk = {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}], **extra}
        await response.write(f"data: {json.dumps(chunk)}\n\n".encode())

    for field_name, text in (("reasoning_content", reply.thinking), ("content", reply.text)):
        for start in range(0, len(text), DELTA_LENGTH):
            await send_chunk({field_name: text[start : start + DELTA_LENGTH]})
            await asyncio.sleep(reply.delta_interval_seconds)
    for index, (name, arguments) in enumerate(reply.calls):
        function = {"name": name, "arguments": json.dumps(arguments)}
        call = {"index": index, "id": f"call_{secrets.token_hex(8)}", "function": function}
        await send_chunk({"tool_calls": [call | {"type": "function"}]})
    # About four characters per token.
    usage = {"prompt_tokens": len(body) // 4, "completion_tokens": len(reply.text) // 4 + 1}
    await send_chunk({}, "tool_calls" if reply.calls else "stop", usage=usage)
    await response.write_eof(b"data: [DONE]\n\n")
    return response
