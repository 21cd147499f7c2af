"""A session on a local server uses the context that the server has loaded."""

from contextlib import closing

import pytest

from tests.support.local_servers import LocalStandIn

CONTEXT_SETTING_NAMES = {
    "ollama": "OLLAMA_CONTEXT_LENGTH",
    "lm-studio": "Context Length",
    "llama-cpp": "--ctx-size",
    "vllm": "--max-model-len",
}


@pytest.mark.parametrize("is_detected", [False, True], ids=["preset", "detected"])
@pytest.mark.parametrize("server_id", CONTEXT_SETTING_NAMES)
def test_small_context_is_rejected_until_it_is_increased(panel, project, server_id, is_detected):
    name = f"{server_id}-{is_detected}".lower()
    fields = {"model_ids": "coder:8b"} if is_detected else {"provider": server_id, "model_ids": ""}
    with closing(LocalStandIn(server_id, "coder:8b", 4096)) as server:
        panel.add_channel(server.url, name, key="", **fields)
        tab = panel.open_session(project, model=f"{name}/coder:8b").run("Hello")
        assert "coder:8b has a context of 4,096 tokens" in tab.text
        assert (tab.status, CONTEXT_SETTING_NAMES[server_id] in tab.text) == ("failed", True)
        panel.post(f"/channels/{name}/test/")
        assert CONTEXT_SETTING_NAMES[server_id] in panel.get("/channels/").text
        assert server.chat_requests == []

        server.context = 32_768
        tab.post("continue")
        tab.wait_for_text("Done.")
        assert "of 32768 tokens" in panel.get(tab.wait_until_idle().path).text
        assert server.chat_requests[0]["max_tokens"] == 8192


def test_context_is_checked_when_the_server_starts_after_the_prompt(panel, project):
    with closing(LocalStandIn("ollama", "coder:8b", 4096)) as server:
        panel.add_channel(server.url, "late", key="", model_ids="coder:8b")
    tab = panel.open_session(project, model="late/coder:8b")
    tab.send("Hello")
    tab.wait_for_text("refused the connection")
    with closing(LocalStandIn("ollama", "coder:8b", 4096, port=server.port)) as server:
        tab.wait_for_text("coder:8b has a context of 4,096 tokens")
        assert server.chat_requests == []
