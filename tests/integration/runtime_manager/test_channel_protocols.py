"""Each channel protocol, through the real Pi, against the third-party server aimock."""

import json

import pytest

from tests.support.aimock import Aimock
from tests.support.model import KEY

BASE_PATHS = {
    "openai-completions": "/v1/chat/completions",
    "openai-responses": "/v1/",
    "anthropic-messages": "/v1",
    "google-generative-ai": "/v1beta",
    "ollama": "",
}
READ_RESPONSE = {"toolCalls": [{"name": "read", "arguments": '{"path": "check.txt"}'}]}
STOP_REASON = {"finishReason": "stop"}  # Gemini reports this reason after a tool call too.
FIXTURES = [
    # "harbour-" occurs only in the file, so this response proves that the tool result arrived.
    {
        "match": {"toolResultContains": "harbour-"},
        "response": {"content": "It arrived."} | STOP_REASON,
    },
    {"match": {"model": "google-generative-ai"}, "response": READ_RESPONSE | STOP_REASON},
    {"match": {"userMessage": "check.txt"}, "response": READ_RESPONSE},
]


@pytest.fixture(scope="module")
def aimock(tmp_path_factory, panel):
    server = Aimock(tmp_path_factory.mktemp("aimock"), FIXTURES, KEY)
    try:
        for api, path in BASE_PATHS.items():
            panel.add_channel(server.origin + path, api, api=api, model_ids=api, action="save")
        yield server
    finally:
        server.close()


def run_connection_test(panel, name):
    assert panel.post(f"/channels/{name}/test/").is_success
    sql = "SELECT last_test FROM runtime_manager_modelchannel WHERE name = ?"
    return json.loads(panel.query(sql, name)[0]["last_test"])


@pytest.mark.parametrize("api", BASE_PATHS)
def test_tool_call_round_trip_succeeds(panel, aimock, api):
    result = run_connection_test(panel, api)
    assert (result["error"], result["used_tool"], result["reply"]) == ("", True, "It arrived.")


@pytest.mark.parametrize("api", ["openai-responses", "anthropic-messages", "google-generative-ai"])
def test_authentication_error_is_the_same_for_each_protocol(panel, aimock, api):
    name = f"wrong-{api}"
    panel.add_channel(aimock.origin + BASE_PATHS[api], name, api=api, key="wrong", action="save")
    assert run_connection_test(panel, name)["error"].startswith(
        "127.0.0.1 did not accept the key (401)."
    )
