"""Dialogs and notifications from extensions."""

import pytest

from tests.support.dialogs import answer_dialog, wait_for_dialog
from tests.support.extensions import DIALOG_EXTENSION, read_rpc_demo
from tests.support.model import build_bash_call
from tests.support.resources import enable_resource, write_files


@pytest.fixture
def tab(panel, project):
    write_files(project, read_rpc_demo() | {".pi/extensions/dialogs.js": DIALOG_EXTENSION})
    tab = panel.open_session(project, "ask")
    enable_resource(tab, "extensions")
    return tab


def test_dialog_during_startup_is_declined(tab, model):
    assert "Early false" in tab.run(model.add_script()).text


@pytest.mark.parametrize(
    ("command", "form", "expected_text"),
    [
        ('/ask ["select", "Which?", ["port", "starboard"]]', {"option": 1}, 'Got "starboard"'),
        ('/ask ["confirm", "Sure?", "Really"]', {"option": 0}, "Got true"),
        ('/ask ["confirm", "Sure?", "Really"]', {"option": 1}, "Got false"),
        ("/rpc-input", {"value": "<b>潮"}, "You entered: <b>潮"),
        ("/rpc-input", {"cancel": "yes"}, "Input cancelled"),
        ("/rpc-editor", {"value": "a\r\nb"}, "Editor submitted (2 lines)"),
    ],
)
def test_dialog_is_listed_as_pending_and_accepts_one_response(tab, command, form, expected_text):
    tab.send(command)
    dialog = wait_for_dialog(tab)
    tab.wait_for_text(f"This is not an approval. {dialog['title']}")
    assert dialog["title"] in tab.panel.get("/needs-you/").text
    assert answer_dialog(tab, **form).is_success
    assert expected_text in tab.wait_until_idle().text
    assert "already" in tab.panel.post(f"/dialogs/{dialog['id']}/", **form).text
    assert "not an approval" not in tab.panel.get("/needs-you/").text


@pytest.mark.parametrize(
    "arguments", ['"select", "?", ["a"]', '"confirm", "?", ""', '"input", "?", ""']
)
def test_dialog_times_out(tab, arguments):
    text = tab.run(f'/ask [{arguments}, {{"timeout": 100}}]').text
    assert ("Got false" if "confirm" in arguments else "Got undefined") in text
    assert "not an approval" not in text
    assert tab.query_rows("dialog")[-1]["state"] in ("expired", "cancelled")


def test_extension_dialog_does_not_replace_an_approval(tab, model):
    tab.send(prompt := model.add_script(build_bash_call("rm -rf nothing")))
    assert "Answer with one of" in answer_dialog(tab, value="Perhaps").text
    answer_dialog(tab, option=0)
    tab.decide_approval("deny")
    text = tab.wait_until_idle().text
    assert "denied" in model.get_tool_results(prompt)[0]
    assert all(part in text for part in ("Command allowed", "Loaded and ready.", " done"))


def test_extension_cannot_start_a_new_session(tab):
    assert 'Got {"cancelled":true}' in tab.run("/leave").text


def test_stop_cancels_a_dialog_and_a_hanging_command(tab):
    tab.send("/rpc-editor")
    wait_for_dialog(tab)
    tab.post("stop")
    assert tab.wait_until_idle().query_rows("dialog")[-1]["state"] == "cancelled"
    tab.send("/hang")
    tab.wait_for_text("stuck")
    tab.post("stop")
    assert [run["state"] for run in tab.wait_until_idle().query_rows("run")[-2:]] == [
        "stopped",
        "stopped",
    ]
