"""Replies that are empty, interrupted or malformed, as real models produce them."""

import json
import signal
from contextlib import closing

import pytest
from aiohttp import web

from runtime_manager.broker.scripted_model import Conversation, Reply, stream_scripted_reply
from tests.support.api import open_event_stream
from tests.support.model import Server, build_slow_reply
from tests.support.waiting import wait_until


def test_think_tags_become_a_thinking_item(panel, model, project):
    tab, text = panel.open_session(project), "<think>\nLet me weigh it.\n</think>\n\nThe answer."
    with panel.open_api_client() as api, open_event_stream(api, f"/sessions/{tab.id}") as stream:
        tab.run(prompt := model.add_script(Reply(text, delta_interval_seconds=0.01)))
        texts = {}
        for event in stream:
            item = event.json().get("item", {})
            assert "think>" not in event.data
            if item.get("kind") == "receipt":
                break
            if item.get("kind") == "text":
                texts[item["thinking"]] = item["text"]
    assert texts == {True: "Let me weigh it.", False: "The answer."}
    assert "Thinking Let me weigh it. The answer." in tab.text
    tab.run(prompt := model.add_script())
    assert model.get_requests(prompt)[0]["messages"][-2]["content"] == text


@pytest.mark.parametrize("reply", [Reply(""), Reply("\n", thinking="Only reasoning")])
def test_empty_reply_adds_a_notice(panel, model, project, reply):
    assert "Empty reply" in panel.open_session(project).run(model.add_script(reply)).text


def test_failed_automatic_compaction_adds_a_notice(panel, project):
    async def handle_request(request):
        if request.method == "POST" and (await request.json()).get("tools"):
            return await stream_scripted_reply(lambda _: Reply("Noted"), request)
        return web.json_response({"error": {"message": "Insufficient Balance"}}, status=402)

    fields = {"form-TOTAL_FORMS": 1, "form-0-id": "one", "form-0-context": "16k", "model_ids": ""}
    with closing(Server(handle_request)) as server:
        tab = panel.add_channel(server.origin, "small", **fields).open_session(
            project, model="small/one"
        )
        for _ in range(2):
            tab.run("word " * 4000)
    assert "Not compacted The account at 127.0.0.1 has too little credit (402)" in tab.text


def test_tool_calls_with_duplicate_ids_add_a_notice(panel, model, project):
    async def send_calls(request):
        events = []
        for index, path in enumerate(["a", "b"]):
            function = {"name": "write", "arguments": json.dumps({"path": path, "content": "x"})}
            call = {"index": index, "id": "call_0", "type": "function", "function": function}
            events.append({"delta": {"tool_calls": [call]}})
        events.append({"delta": {}, "finish_reason": "tool_calls"})
        body = "".join(f"data: {json.dumps({'choices': [event]})}\n\n" for event in events)
        return web.Response(text=body, content_type="text/event-stream")

    tab = panel.open_session(project, "ask").run(model.add_script(send_calls), "allow")
    assert "Calls merged The model gave several tool calls the same id" in tab.text
    assert not (project / "b").exists()


@pytest.mark.parametrize("interruption", ["stop", "worker crash", "panel crash"])
def test_model_receives_the_displayed_partial_reply(start_panel, model, project, interruption):
    panel = start_panel()
    tab = panel.open_session(project)
    tab.send(model.add_script(build_slow_reply(4000)))
    wait_until(lambda: "word005" in tab.query_rows("run")[0]["unsaved"])
    if interruption == "stop":
        tab.post("stop")
    elif interruption == "worker crash":
        panel.find_workers()[0].kill()
    else:
        panel.stop(signal.SIGKILL)
        tab = panel.start().open_tab(tab.id)
    displayed_words = [
        word for word in tab.wait_until_idle().text.split() if word.startswith("word0")
    ]

    for _ in range(2):
        tab.run(prompt := model.add_script())
    prompts = Conversation(model.get_requests(prompt)[0]["messages"]).prompts
    assert len(prompts) == 4
    assert prompts[1].startswith("Your last reply was interrupted.")
    assert [word for word in prompts[1].split() if word.startswith("word0")] == displayed_words
    assert "partial_reply" not in tab.text
