"""Compares what bare Pi and Pilothouse sent, apart from the parts that may differ."""

import json
import re

import pytest

TRANSPORT_HEADERS = ("accept-encoding", "connection", "content-length", "transfer-encoding")
# Node's `fetch` adds these to every request. Pi does not set them.
FETCH_DEFAULT_HEADERS = {"accept-language": "*", "sec-fetch-mode": "cors"}
OUTPUT_LIMIT_FIELDS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def assert_same_outcome(bare, panel):
    assert_same_requests(bare.exchanges, panel.exchanges)
    assert panel.file_bytes == bare.file_bytes
    assert panel.cost == pytest.approx(bare.cost)


def assert_same_requests(bare_exchanges, panel_exchanges):
    assert list_responses(panel_exchanges) == list_responses(bare_exchanges)
    pairs = zip(
        _normalize_requests(bare_exchanges), _normalize_requests(panel_exchanges), strict=True
    )
    for index, (expected, actual) in enumerate(pairs):
        length_difference = abs(_mask_prompt_and_tools(expected) - _mask_prompt_and_tools(actual))
        # Until a reply reports its usage, Pi subtracts an estimate of the input from the context
        # to get the output limit. That estimate is below one token for two characters.
        for name in OUTPUT_LIMIT_FIELDS:
            if index == 0 and name in expected["body"]:
                limit = expected["body"][name]
                expected["body"][name] = pytest.approx(limit, abs=length_difference / 2)
        for part in ("method", "url", "headers", "body"):
            assert actual[part] == expected[part], f"Request {index} differs in its {part}."


def list_responses(exchanges):
    return [(exchange.status, exchange.error_body) for exchange in exchanges]


def list_statuses(exchanges):
    return [exchange.status for exchange in exchanges]


def _normalize_requests(exchanges):
    """Number the UUIDs in order of appearance, so that a reused id must be reused in both."""
    numbers = {}
    text = json.dumps([vars(exchange.request) for exchange in exchanges])
    requests = json.loads(
        UUID.sub(lambda m: f"<id {numbers.setdefault(m[0], len(numbers))}>", text)
    )
    for request in requests:
        request["headers"] = {
            name: value
            for name, value in request["headers"].items()
            if name not in TRANSPORT_HEADERS and FETCH_DEFAULT_HEADERS.get(name) != value
        }
    return requests


def _mask_prompt_and_tools(request):
    """Return the number of characters removed. Roles, cache markers and the edit tool remain."""
    body = request["body"]
    original_length = len(json.dumps(body))
    first_message = (body.get("messages") or body.get("input") or [{}])[0]
    if first_message.get("role") in ("system", "developer"):
        first_message["content"] = _mask_text(first_message["content"])
    if "system" in body:
        body["system"] = _mask_text(body["system"])
    if instruction := body.get("systemInstruction"):
        instruction["parts"] = _mask_text(instruction["parts"])
    # The pi-messages protocol sends the stored messages, with their prompt, tools and timing.
    for message in body.get("context", {}).get("messages", []):
        for name in message.keys() & {"sections", "toolsAdded", "timestamp", "durationMs"}:
            message[name] = f"<{name}>"
    if tools := body.get("tools"):
        tools = tools[0].get("functionDeclarations", tools)
        cache_markers = [tool.pop("cache_control") for tool in tools if "cache_control" in tool]
        edit_tools = [tool for tool in tools if tool.get("function", tool)["name"] == "edit"]
        body["tools"] = {"edit": edit_tools, "cache_markers": cache_markers}
    return original_length - len(json.dumps(body))


def _mask_text(content):
    if isinstance(content, str):
        return "<system prompt>"
    return [block | {"text": "<system prompt>"} for block in content]
