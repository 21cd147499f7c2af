"""OpenAI Responses, as OpenAI and Azure's /openai/v1 serve it.

Sources: `ResponseStreamEvent`, `ResponseUsage` and `ResponseCreateParams` in the openai npm
package, and its `AzureOpenAI` client for the `api-key` header. Error messages are approximate.
"""

import json

from tests.integration.providers.stand_ins.base import (
    CREATED_AT,
    RequestRejected,
    StandIn,
    compute_signature,
    encode_typed_event,
    split_deltas,
)

REASONING_EFFORTS = ("none", "low", "medium", "high", "xhigh")
MIN_OUTPUT_TOKENS = 16


def build_error_body(error_type, message, param=None, code=None):
    return {"error": {"message": message, "type": error_type, "param": param, "code": code}}


def _build_rejection(message, param, status=400):
    return RequestRejected(status, build_error_body("invalid_request_error", message, param))


class OpenAiResponses(StandIn):
    def build_key_error(self):
        message = "Incorrect API key provided."
        body = build_error_body("invalid_request_error", message, code="invalid_api_key")
        return RequestRejected(401, body)

    def validate_request(self, request):
        body = request.body
        for name in ("messages", "max_tokens", "reasoning_effort"):
            if name in body:
                raise _build_rejection(f"Unsupported parameter: '{name}'.", name)
        if (effort := body.get("reasoning", {}).get("effort", "medium")) not in REASONING_EFFORTS:
            raise _build_rejection(f"Unsupported value: '{effort}'.", "reasoning.effort")
        if body.get("max_output_tokens", MIN_OUTPUT_TOKENS) < MIN_OUTPUT_TOKENS:
            raise _build_rejection("Expected a value >= 16.", "max_output_tokens")
        call_ids = {"function_call": set(), "function_call_output": set()}
        for item in body["input"]:
            if item.get("type") in call_ids:
                call_ids[item["type"]].add(item["call_id"])
            elif (
                item.get("type") == "reasoning"
                and body.get("store") is False
                and item.get("encrypted_content") != compute_signature(item["id"])
            ):
                message = f"Item with id '{item['id']}' not found: `store` is false."
                raise _build_rejection(message, "input", 404)
        if unpaired := call_ids["function_call"] ^ call_ids["function_call_output"]:
            raise _build_rejection(f"No tool output found for call {min(unpaired)}.", "input")

    def stream_reply(self, request, reply, reply_id):
        events = self._build_events(request.body, reply, reply_id)
        for number, (name, fields) in enumerate(events):
            yield encode_typed_event(f"response.{name}", sequence_number=number, **fields)

    def _build_events(self, body, reply, reply_id):
        response = {"id": f"resp_{reply_id}", "object": "response", "created_at": CREATED_AT}
        response |= {"model": body["model"], "service_tier": "default", "error": None}
        started = response | {"status": "in_progress", "output": [], "usage": None}
        yield "created", {"response": started}
        yield "in_progress", {"response": started}
        items = [_build_reasoning(body, reply.thinking, f"rs_{reply_id}")]
        items += [_build_message(reply.text, f"msg_{reply_id}")] if reply.text else []
        items += [_build_call(call) for call in reply.calls]
        for index, (item, initial_fields, events) in enumerate(items):
            yield "output_item.added", {"output_index": index, "item": item | initial_fields}
            for name, fields in events:
                yield name, {"output_index": index, "item_id": item["id"], **fields}
            yield "output_item.done", {"output_index": index, "item": item}
        usage = {
            "input_tokens": reply.usage.total_input,
            "input_tokens_details": {"cached_tokens": reply.usage.cache_read},
            "output_tokens": reply.usage.output,
            "output_tokens_details": {"reasoning_tokens": reply.usage.reasoning},
            "total_tokens": reply.usage.total_input + reply.usage.output,
        }
        response |= {"status": "completed", "output": [item for item, *_ in items], "usage": usage}
        yield "completed", {"response": response}


class AzureResponses(OpenAiResponses):
    key_header, key_prefix = "api-key", ""

    def build_key_error(self):
        message = "Access denied due to invalid subscription key or wrong API endpoint."
        return RequestRejected(401, {"error": {"code": "401", "message": message}})


# Each of these returns the complete item, the fields that differ at its start, and its events.


def _build_reasoning(body, text, item_id):
    part = {"type": "summary_text", "text": text}
    item = {"id": item_id, "type": "reasoning", "summary": [part]}
    if "reasoning.encrypted_content" in body.get("include", []):
        item["encrypted_content"] = compute_signature(item_id)
    events = [
        ("reasoning_summary_part.added", {"part": part | {"text": ""}}),
        *(("reasoning_summary_text.delta", {"delta": delta}) for delta in split_deltas(text)),
        ("reasoning_summary_text.done", {"text": text}),
        ("reasoning_summary_part.done", {"part": part}),
    ]
    return item, {"summary": []}, [(name, fields | {"summary_index": 0}) for name, fields in events]


def _build_message(text, item_id):
    part = {"type": "output_text", "text": text, "annotations": []}
    item = {"id": item_id, "type": "message", "role": "assistant", "status": "completed"}
    events = [
        ("content_part.added", {"part": part | {"text": ""}}),
        *(("output_text.delta", {"delta": delta, "logprobs": []}) for delta in split_deltas(text)),
        ("output_text.done", {"text": text, "logprobs": []}),
        ("content_part.done", {"part": part}),
    ]
    return (
        item | {"content": [part]},
        {"status": "in_progress", "content": []},
        [(name, fields | {"content_index": 0}) for name, fields in events],
    )


def _build_call(call):
    arguments = json.dumps(call.arguments)
    item = {"id": f"fc_{call.id}", "type": "function_call", "call_id": f"call_{call.id}"}
    item |= {"name": call.name, "arguments": arguments, "status": "completed"}
    events = [
        *(("function_call_arguments.delta", {"delta": delta}) for delta in split_deltas(arguments)),
        ("function_call_arguments.done", {"arguments": arguments}),
    ]
    return item, {"status": "in_progress", "arguments": ""}, events
