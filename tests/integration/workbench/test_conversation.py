"""Thinking levels, usage, compaction, the spending limit, and composer commands."""

import json
import re

import pytest
from aiohttp import web

from runtime_manager.broker.scripted_model import Conversation, Reply, stream_scripted_reply
from tests.support.channels import add_model
from tests.support.dialogs import answer_dialog, wait_for_dialog
from tests.support.model import Server, build_call
from tests.support.waiting import wait_until


@pytest.fixture(scope="module")
def expensive_model(panel, model):
    """A reasoning model for which one request costs about one dollar."""
    return add_model(
        panel, model.url, "expensive", reasoning="True", input_price=600, context=100_000
    )


def test_thinking_level_is_sent_to_the_provider_and_usage_is_shown(
    panel, model, project, expensive_model
):
    tab = panel.open_session(project, model=expensive_model)
    assert "0 tokens $0" in tab.text
    assert "no thinking level" in tab.post("change", thinking="furious").text
    for level, expected_effort in (("high", "high"), ("low", "low"), ("off", None)):
        tab.post("change", thinking=level)
        tab.run(prompt := model.add_script())
        assert model.get_requests(prompt)[0].get("reasoning_effort") == expected_effort
    entries = map(json.loads, tab.history.read_text().splitlines())
    usages = [entry["message"]["usage"] for entry in entries if "usage" in entry.get("message", {})]
    assert f"${sum(usage['cost']['total'] for usage in usages):.2f}" in tab.text
    assert f'title="{usages[-1]["totalTokens"]} of 100000 tokens"' in panel.get(tab.path).text


def test_spending_limit_pauses_the_run_and_opens_a_dialog(panel, model, project, expensive_model):
    tab = panel.open_session(project, model=expensive_model)
    tab.post("change", limit="0.01")
    tab.send(prompt := model.add_script(build_call("ls"), build_call("ls"), "All done"))
    assert "its limit is $0.01" in wait_for_dialog(tab)["title"]
    assert "amount in US dollars" in answer_dialog(tab, value="lots").text
    answer_dialog(tab, cancel="yes")
    assert "The spending limit was reached" in tab.wait_until_idle().text
    assert len(model.get_requests(prompt)) == 1

    tab.send(prompt := model.add_script(build_call("ls"), "All done"))
    wait_for_dialog(tab)
    assert (tab.status, model.get_requests(prompt)) == ("needs-you", [])
    answer_dialog(tab, value="100")
    assert re.search(r"All done.* of \$100", tab.wait_until_idle().text)


def test_manual_and_automatic_compaction(panel, project):
    requests = []

    async def handle_request(request):
        if request.method == "GET":
            raise web.HTTPNotFound
        requests.append(await request.json())
        text = "Noted" if requests[-1].get("tools") else f"Summary number {len(requests)}"
        return await stream_scripted_reply(lambda _: Reply(text), request)

    server = Server(handle_request)
    tab = panel.open_session(
        project, model=add_model(panel, server.origin, "small", context=20_000)
    )
    assert "Not compacted" in tab.run("/compact").text
    tab.run("early words").run("a " * 9000).run("/compact keep the dates")
    assert "keep the dates" in str(requests[2:])
    assert re.search(r"Context compacted.*Summary number", tab.text)
    tab.run("b " * 9000)
    prompts = Conversation(requests[-1]["messages"]).prompts
    assert "Summary number" in prompts[0]
    assert "early words" not in prompts
    assert tab.text.count("Context compacted") == 1
    tab.run("c " * 9000)
    assert tab.text.count("Context compacted") == 2
    assert "early words" in tab.text
    server.close()


def test_user_shell_command_runs_stops_and_enters_the_context(panel, model, project):
    tab = panel.open_session(project, "ask")
    assert "high-water" in tab.run("!printf %s-water high; false").text
    tab.send("!printf %s-tide low; sleep 600; touch ended")
    tab.wait_for_text("low-tide")
    tab.post("stop")
    assert "low-tide" in tab.wait_until_idle().text
    assert [run["state"] for run in tab.query_rows("run")] == ["finished", "stopped"]
    assert tab.text.count("You ran") == 2
    wait_until(lambda: not panel.find_descendants("sleep 600"))
    tab.run(prompt := model.add_script())
    assert "high-water" in str(model.get_requests(prompt)[0]["messages"])
    assert not (project / "ended").exists()


def test_file_completion_excludes_gitignored_paths(panel, project):
    for name in ("src/tide.py", "src/untidy.py", "my notes.md", "out/tide.js"):
        (project / name).parent.mkdir(exist_ok=True)
        (project / name).touch()
    (project / ".gitignore").write_text("out/\n")
    tab = panel.open_session(project)

    def get_completions(query):
        return [value for value, _ in panel.get(f"{tab.path}complete/", q=query).json()]

    assert get_completions("@TID") == ["@src/tide.py", "@src/untidy.py"]
    assert get_completions("@notes") == ['@"my notes.md"']
    assert get_completions("@[^\\]") == []
