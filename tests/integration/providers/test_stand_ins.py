"""The stand-ins reject invalid requests, which the passing parity tests never send."""

import pytest

from tests.integration.providers.jobs import KEY
from tests.integration.providers.proxy import Request
from tests.integration.providers.stand_ins.anthropic_messages import AnthropicMessages
from tests.integration.providers.stand_ins.base import RequestRejected
from tests.integration.providers.stand_ins.chat_completions import DeepSeekChat, MistralChat
from tests.integration.providers.stand_ins.google_generative_ai import GoogleGenerativeAi
from tests.integration.providers.stand_ins.openai_responses import AzureResponses, OpenAiResponses

URL = "https://provider.invalid/stream?alt=sse"
CLAUDE = {"model": "claude-opus-5-5", "max_tokens": 4096, "messages": []}
UNSIGNED_THINKING = {"type": "thinking", "thinking": "Plan.", "signature": ""}
INVALID_REQUESTS = {
    "anthropic-thinking-budget": (
        AnthropicMessages,
        CLAUDE | {"thinking": {"type": "enabled", "budget_tokens": 1024}},
        "thinking.type.adaptive",
    ),
    "anthropic-signature": (
        AnthropicMessages,
        CLAUDE | {"messages": [{"role": "assistant", "content": [UNSIGNED_THINKING]}]},
        "Invalid `signature`",
    ),
    "anthropic-thread-without-beta": (
        AnthropicMessages,
        CLAUDE | {"thread": {"type": "create"}},
        "thread: Extra inputs",
    ),
    "openai-encrypted-content": (
        OpenAiResponses,
        {"store": False, "input": [{"type": "reasoning", "id": "rs_1"}]},
        "not found",
    ),
    "google-signature": (
        GoogleGenerativeAi,
        {"contents": [{"role": "model", "parts": [{"functionCall": {"name": "edit"}}]}]},
        "missing a thought_signature",
    ),
    "deepseek-reasoning-content": (
        DeepSeekChat,
        {"tools": [], "messages": [{"role": "assistant", "content": "Done."}]},
        "`reasoning_content`",
    ),
    "deepseek-developer-role": (
        DeepSeekChat,
        {"messages": [{"role": "developer", "content": "Be brief."}]},
        "unknown role developer",
    ),
    "mistral-call-id": (
        MistralChat,
        {"messages": [{"role": "assistant", "tool_calls": [{"id": "call_1"}]}]},
        "length of 9",
    ),
}


@pytest.mark.parametrize(
    ("stand_in_class", "body", "message"), INVALID_REQUESTS.values(), ids=INVALID_REQUESTS
)
def test_invalid_request_is_rejected(stand_in_class, body, message):
    request = Request("POST", URL, {"anthropic-version": "2023-06-01"}, body)
    with pytest.raises(RequestRejected) as rejection:
        stand_in_class().validate_request(request)
    assert message in str(rejection.value.body)


@pytest.mark.parametrize(
    "stand_in_class",
    [AnthropicMessages, OpenAiResponses, AzureResponses, GoogleGenerativeAi, DeepSeekChat],
)
def test_key_in_another_header_is_rejected(stand_in_class):
    with pytest.raises(RequestRejected, match="key"):
        stand_in_class().check_key(Request("POST", URL, {"x-other-key": KEY}, {}), KEY)
