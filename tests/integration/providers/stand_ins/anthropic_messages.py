"""Anthropic Messages, as Anthropic and OpenRouter serve it.

Sources: the events and usage are `BetaRawMessageStreamEvent` and `BetaUsage` in @anthropic-ai/sdk.
The thinking modes follow platform.claude.com/docs/en/build-with-claude/adaptive-thinking. The SDK
has no types for message threads, so their fields and error codes come from Pi's client
(pi-ai, api/anthropic-messages.js). Error messages are approximate.
"""

import json
import re

from tests.integration.providers.stand_ins.base import (
    RequestRejected,
    StandIn,
    compute_signature,
    encode_typed_event,
    split_deltas,
)

THREADS_BETA = "message-threads-2026-08-12"
MAX_CACHE_BREAKPOINTS = 4
ADAPTIVE_ONLY_MODEL = re.compile(r"claude-[a-z]+-5")
BUDGET_ONLY_MODEL = re.compile(r"claude-[a-z]+-4-5")


def build_error_body(error_type, message, **fields):
    return {"type": "error", "error": {"type": error_type, "message": message, **fields}}


def _build_rejection(message):
    return RequestRejected(400, build_error_body("invalid_request_error", message))


def _list_blocks(message, block_type):
    content = message["content"]
    return [] if isinstance(content, str) else [b for b in content if b["type"] == block_type]


def _count_breakpoints(body):
    return json.dumps(body).count('"cache_control":')


class AnthropicMessages(StandIn):
    key_header, key_prefix = "x-api-key", ""

    def __init__(self):
        self._threads = {}
        """The ids of the unanswered tool calls, by the id of the message that can be continued."""

    def build_key_error(self):
        return RequestRejected(401, build_error_body("authentication_error", "invalid x-api-key"))

    def supports_threads(self, request):
        return THREADS_BETA in request.headers.get("anthropic-beta", "")

    def validate_request(self, request):
        body = request.body
        if "anthropic-version" not in request.headers:
            raise _build_rejection("anthropic-version: header is required")
        if "max_tokens" not in body:
            raise _build_rejection("max_tokens: Field required")
        if _count_breakpoints(body) > MAX_CACHE_BREAKPOINTS:
            raise _build_rejection("A maximum of 4 blocks with cache_control may be provided.")
        self._validate_thinking(body)
        self._validate_messages(body["messages"], self._continue_thread(request))

    def _validate_thinking(self, body):
        thinking = body.get("thinking", {})
        if thinking.get("type") == "enabled" and ADAPTIVE_ONLY_MODEL.search(body["model"]):
            raise _build_rejection(
                '"thinking.type.enabled" is not supported for this model. Use '
                '"thinking.type.adaptive" and "output_config.effort" to control thinking behavior.'
            )
        if thinking.get("type") == "adaptive" and BUDGET_ONLY_MODEL.search(body["model"]):
            raise _build_rejection("adaptive thinking is not supported on this model")
        if thinking.get("budget_tokens", 0) >= body["max_tokens"]:
            raise _build_rejection("`max_tokens` must be greater than `thinking.budget_tokens`.")

    def _continue_thread(self, request):
        """Return the ids of the tool calls that the first message must answer."""
        thread = request.body.get("thread")
        if thread and not self.supports_threads(request):
            raise _build_rejection("thread: Extra inputs are not permitted")
        if not thread or thread["type"] == "create":
            return []
        if (call_ids := self._threads.pop(thread["previous_message_id"], None)) is None:
            details = {"error_code": "thread_not_found"}
            body = build_error_body("not_found_error", "No such thread.", details=details)
            raise RequestRejected(404, body)
        return call_ids

    def _validate_messages(self, messages, open_call_ids):
        seen_ids = []
        for index, message in enumerate(messages):
            result_ids = [block["tool_use_id"] for block in _list_blocks(message, "tool_result")]
            if sorted(result_ids) != sorted(open_call_ids):
                raise _build_rejection(
                    f"messages.{index}: each `tool_use` block must have one `tool_result` block "
                    "in the next message"
                )
            open_call_ids = [block["id"] for block in _list_blocks(message, "tool_use")]
            seen_ids += open_call_ids
            if len(set(seen_ids)) < len(seen_ids):
                raise _build_rejection(f"messages.{index}: `tool_use` ids must be unique")
            for block in _list_blocks(message, "thinking"):
                if block.get("signature") != compute_signature(block["thinking"]):
                    raise _build_rejection(
                        f"messages.{index}: Invalid `signature` in `thinking` block"
                    )

    def stream_reply(self, request, reply, reply_id):
        message_id, usage = f"msg_{reply_id}", self._build_usage(request, reply.usage)
        if "thread" in request.body and not reply.expires_thread:
            self._threads[message_id] = [f"toolu_{call.id}" for call in reply.calls]
        message = {"id": message_id, "type": "message", "role": "assistant", "content": []}
        message |= {"model": request.body["model"], "stop_reason": None, "stop_sequence": None}
        yield encode_typed_event(
            "message_start", message=message | {"usage": usage | {"output_tokens": 1}}
        )
        yield encode_typed_event("ping")
        for index, (block, deltas) in enumerate(self._build_blocks(reply)):
            yield encode_typed_event("content_block_start", index=index, content_block=block)
            for delta in deltas:
                yield encode_typed_event("content_block_delta", index=index, delta=delta)
            yield encode_typed_event("content_block_stop", index=index)
        stop = {"stop_reason": "tool_use" if reply.calls else "end_turn", "stop_sequence": None}
        yield encode_typed_event("message_delta", delta=stop, usage=usage)
        yield encode_typed_event("message_stop")

    def _build_blocks(self, reply):
        def build_deltas(delta_type, field, text):
            return [{"type": delta_type, field: part} for part in split_deltas(text)]

        signature = {"type": "signature_delta", "signature": compute_signature(reply.thinking)}
        yield (
            {"type": "thinking", "thinking": "", "signature": ""},
            [*build_deltas("thinking_delta", "thinking", reply.thinking), signature],
        )
        if reply.text:
            yield {"type": "text", "text": ""}, build_deltas("text_delta", "text", reply.text)
        for call in reply.calls:
            yield (
                {"type": "tool_use", "id": f"toolu_{call.id}", "name": call.name, "input": {}},
                build_deltas("input_json_delta", "partial_json", json.dumps(call.arguments)),
            )

    def _build_usage(self, request, usage):
        """Without a cache breakpoint in the request, all input is billed at the full price."""
        is_cached = _count_breakpoints(request.body) > 0
        written, read = (usage.cache_write, usage.cache_read) if is_cached else (0, 0)
        return {
            "input_tokens": usage.total_input - written - read,
            "cache_creation_input_tokens": written,
            "cache_read_input_tokens": read,
            "cache_creation": {
                "ephemeral_5m_input_tokens": written,
                "ephemeral_1h_input_tokens": 0,
            },
            "output_tokens": usage.output,
        }


class OpenRouterMessages(AnthropicMessages):
    def check_key(self, request, key):
        if request.headers.get("authorization") != f"Bearer {key}":
            super().check_key(request, key)

    def supports_threads(self, request):
        return False
