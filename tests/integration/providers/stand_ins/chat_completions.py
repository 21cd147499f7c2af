"""Chat Completions, as DeepSeek, OpenRouter and Mistral serve it.

Sources: `ChatCompletionChunk` in the openai npm package for the common format,
api-docs.deepseek.com/guides/thinking_mode for `reasoning_content`, and
openrouter.ai/docs/api/reference/errors-and-debugging for OpenRouter's errors. OpenRouter's
`reasoning_details` and `cost`, DeepSeek's cache counts and Mistral's thinking chunks follow Pi's
clients (pi-ai, api/openai-completions.js and api/mistral-conversations.js). Error messages are
approximate.
"""

import json
import re

from tests.integration.providers.stand_ins.base import (
    CREATED_AT,
    RequestRejected,
    StandIn,
    encode_event,
    split_deltas,
)


class ChatCompletions(StandIn):
    call_id_prefix = "call_"
    roles = ("system", "user", "assistant", "tool")
    keep_alive = b": keep-alive\n\n"

    def build_rejection(self, message, status=400):
        error = {"message": message, "type": "invalid_request_error", "param": None}
        return RequestRejected(status, {"error": error | {"code": "invalid_request_error"}})

    def build_key_error(self):
        return self.build_rejection("Authentication failed: the API key is invalid.", 401)

    def validate_request(self, request):
        open_call_ids = []
        for index, message in enumerate(request.body["messages"]):
            if message["role"] not in self.roles:
                raise self.build_rejection(f"messages[{index}]: unknown role {message['role']}")
            if message["role"] == "tool" and message["tool_call_id"] in open_call_ids:
                open_call_ids.remove(message["tool_call_id"])
            elif message["role"] == "tool" or open_call_ids:
                raise self.build_rejection(f"messages[{index}]: tool calls and results must pair")
            else:
                open_call_ids = [call["id"] for call in message.get("tool_calls") or []]

    def build_thinking_delta(self, text):
        raise NotImplementedError

    def build_call_deltas(self, call):
        function = {"name": call.name, "arguments": ""}
        yield {"id": self.call_id_prefix + call.id, "type": "function", "function": function}
        for part in split_deltas(json.dumps(call.arguments)):
            yield {"function": {"arguments": part}}

    def build_usage(self, usage):
        return {
            "prompt_tokens": usage.total_input,
            "completion_tokens": usage.output,
            "total_tokens": usage.total_input + usage.output,
            "prompt_tokens_details": {"cached_tokens": usage.cache_read},
        }

    def stream_reply(self, request, reply, reply_id):
        def encode_chunk(delta, finish_reason=None, **fields):
            chunk = {"id": reply_id, "object": "chat.completion.chunk", "created": CREATED_AT}
            choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
            return encode_event(
                chunk | {"model": request.body["model"], "choices": [choice], **fields}
            )

        if self.keep_alive:
            yield self.keep_alive
        yield encode_chunk({"role": "assistant", "content": ""})
        for part in split_deltas(reply.thinking):
            yield encode_chunk(self.build_thinking_delta(part))
        for part in split_deltas(reply.text):
            yield encode_chunk({"content": part})
        for index, call in enumerate(reply.calls):
            for delta in self.build_call_deltas(call):
                yield encode_chunk({"tool_calls": [{"index": index, **delta}]})
        finish_reason = "tool_calls" if reply.calls else "stop"
        yield encode_chunk({"content": ""}, finish_reason, usage=self.build_usage(reply.usage))
        yield b"data: [DONE]\n\n"


class DeepSeekChat(ChatCompletions):
    def validate_request(self, request):
        super().validate_request(request)
        body = request.body
        if "tools" not in body or body.get("thinking") == {"type": "disabled"}:
            return
        for message in body["messages"]:
            if message["role"] == "assistant" and "reasoning_content" not in message:
                raise self.build_rejection(
                    "The `reasoning_content` in the thinking mode must be passed back to the API."
                )

    def build_thinking_delta(self, text):
        return {"content": None, "reasoning_content": text}

    def build_usage(self, usage):
        return super().build_usage(usage) | {
            "prompt_cache_hit_tokens": usage.cache_read,
            "prompt_cache_miss_tokens": usage.total_input - usage.cache_read,
            "completion_tokens_details": {"reasoning_tokens": usage.reasoning},
        }


class OpenRouterChat(ChatCompletions):
    roles = (*ChatCompletions.roles, "developer")
    keep_alive = b": OPENROUTER PROCESSING\n\n"

    def build_rejection(self, message, status=400):
        return RequestRejected(status, {"error": {"code": status, "message": message}})

    def build_thinking_delta(self, text):
        detail = {"type": "reasoning.text", "text": text, "format": "unknown", "index": 0}
        return {"content": "", "reasoning": text, "reasoning_details": [detail]}

    def build_usage(self, usage):
        details = {"completion_tokens_details": {"reasoning_tokens": usage.reasoning}}
        return super().build_usage(usage) | details | {"cost": usage.billed_cost, "is_byok": False}


class MistralChat(ChatCompletions):
    call_id_prefix = ""
    keep_alive = b""

    def build_rejection(self, message, status=400):
        body = {"object": "error", "message": message, "type": "invalid_request_error"}
        return RequestRejected(status, body | {"param": None, "code": None})

    def validate_request(self, request):
        super().validate_request(request)
        for name in ("store", "max_completion_tokens", "thinking"):
            if name in request.body:
                raise self.build_rejection(f"{name}: Extra inputs are not permitted", 422)
        for message in request.body["messages"]:
            for call in message.get("tool_calls") or []:
                if not re.fullmatch("[a-zA-Z0-9]{9}", call["id"]):
                    raise self.build_rejection(
                        f"Tool call id was {call['id']} but must be a-z, A-Z, 0-9, "
                        "with a length of 9."
                    )

    def build_thinking_delta(self, text):
        return {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": text}]}]}

    def build_call_deltas(self, call):
        function = {"name": call.name, "arguments": json.dumps(call.arguments)}
        yield {"id": call.id, "function": function}
