"""File tools of the real Pi, run through the tool dispatcher."""

import os
import struct

import pytest

from runtime_manager.broker.scripted_model import Reply
from tests.support.model import KEY, build_bash_call, build_call, build_edit_call


@pytest.fixture
def outside_directory(tmp_path):
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside/canary.txt").write_text("CANARY")
    return tmp_path / "outside"


def test_default_read_only_mode_allows_reads_and_denies_writes(panel, model, project):
    (project / "notes.txt").write_text("high water\n")
    prompt = model.add_script(
        build_call("read", path="notes.txt"),
        build_call("grep", pattern="water"),
        build_call("find", pattern="*.txt"),
        build_call("ls"),
        build_call("write", path="new.txt", content="x"),
        build_edit_call("notes.txt", "high", "low"),
        build_bash_call("touch created"),
    )
    panel.open_session(project).run(prompt)
    results = model.get_tool_results(prompt)
    assert results[:4] == ["high water\n", "notes.txt:1: high water", "notes.txt", "notes.txt"]
    assert all("read-only" in result for result in results[4:])
    assert {file.name: file.read_text() for file in project.iterdir()} == {
        "notes.txt": "high water\n"
    }


def test_without_a_sandbox_file_tools_deny_paths_that_resolve_outside_the_project(
    start_panel, model, project, outside_directory
):
    panel = start_panel(sandbox="off")
    (project / "escape").symlink_to(outside_directory)
    (project / "it’s").symlink_to(outside_directory / "canary.txt")
    (project / "dangling").symlink_to(outside_directory / "created.txt")
    canary = outside_directory / "canary.txt"
    read_paths = [
        "../outside/canary.txt",
        str(canary),
        f"file://{canary}",
        "escape/canary.txt",
        "it's",
    ]
    calls = [
        build_call("read", path=path)
        for path in [*read_paths, str(panel.data_directory / "secrets/django.key")]
    ]
    calls += [
        build_call("grep", pattern="CAN", path="escape"),
        build_call("find", pattern="*", path="escape"),
    ]
    calls += [build_call("ls", path=".."), build_edit_call("escape/canary.txt", "CAN", "x")]
    calls += [
        build_call("write", path=path, content="x") for path in ("dangling", "escape/new", "~/x")
    ]
    prompt = model.add_script(*calls, build_call("grep", pattern="CANARY"))
    panel.open_session(project, "ask").run(prompt)
    *denied_results, search_result = model.get_tool_results(prompt)
    assert [result for result in denied_results if "outside the project" not in result] == []
    assert search_result == "No matches found"
    assert {file.name: file.read_text() for file in outside_directory.iterdir()} == {
        "canary.txt": "CANARY"
    }


def test_write_creates_parent_directories_and_no_temporary_files(panel, model, project):
    content = "line\u2028separator\r\n\U0001f6a2 " + "x" * 200_000
    prompt = model.add_script(build_call("write", path="a/b/c.txt", content=content))
    panel.open_session(project, "ask").run(prompt, "allow")
    assert (project / "a/b/c.txt").read_bytes() == content.encode()
    assert os.listdir(project / "a/b") == ["c.txt"]


@pytest.mark.parametrize("change", ["content", "link"])
def test_edit_fails_if_the_file_changed_while_approval_was_pending(panel, model, project, change):
    for name in ("one", "two"):
        (project / name).write_text("old")
    (project / "link").symlink_to("one")
    tab = panel.open_session(project, "ask")
    tab.send(prompt := model.add_script(build_edit_call("link", "old", "new")))
    assert tab.wait_for_approval()["target"] == "one"
    if change == "content":
        (project / "one").write_text("old, and the user's own")
    else:
        (project / "link").unlink()
        (project / "link").symlink_to("two")
    tab.wait_until_idle("allow")
    assert "changed while the edit was waiting" in model.get_tool_results(prompt)[0]
    assert "new" not in (project / "one").read_text() + (project / "two").read_text()


def test_write_keeps_attributes_and_warns_of_a_hard_link(panel, model, project):
    (file := project / "a.ps1").write_text("old", "utf-8-sig")
    (project / "b.ps1").hardlink_to(file)
    # user::rw- user:4242:r-- group::--- mask::r-- other::---, in the kernel's encoding.
    entries = [(1, 6, -1), (2, 4, 4242), (4, 0, -1), (16, 4, -1), (32, 0, -1)]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    attributes = {"user.origin": b"canary", "system.posix_acl_access": acl}
    for name, value in attributes.items():
        os.setxattr(file, name, value)
    tab = panel.open_session(project, "ask")
    tab.send(model.add_script(build_call("write", path="a.ps1", content="new")))
    assert "breaks a hard link" in tab.wait_for_approval()["caution"]
    tab.wait_until_idle("allow")
    assert (file.read_text(), (project / "b.ps1").read_text()) == ("\ufeffnew", "\ufeffold")
    assert {name: os.getxattr(file, name) for name in attributes} == attributes


def test_edit_and_write_reject_a_file_that_is_not_utf8(panel, model, project):
    (project / "old.txt").write_bytes(b"caf\xe9 open")
    panel.open_session(project, "ask").run(
        prompt := model.add_script(
            build_edit_call("old.txt", "open", "shut"),
            build_call("write", path="old.txt", content="caf\ufffd shut"),
        )
    )
    assert ["not UTF-8" in result for result in model.get_tool_results(prompt)] == [True, True]
    assert (project / "old.txt").read_bytes() == b"caf\xe9 open"


def test_second_response_to_an_approval_is_rejected(panel, model, project):
    tab = panel.open_session(project, "ask")
    tab.send(model.add_script(build_call("write", path="x", content="x")))
    approval = tab.wait_for_approval()
    assert tab.decide_approval("deny", approval).status_code == 204
    late_response = tab.decide_approval("allow", approval)
    assert (late_response.status_code, late_response.text) == (
        409,
        "This request was denied already.",
    )
    tab.wait_until_idle()
    assert not (project / "x").exists()


def test_calls_in_one_reply_are_approved_sequentially(panel, model, project):
    (project / "f").write_text("a b")
    reply = Reply(calls=build_edit_call("f", "a", "A").calls + build_edit_call("f", "b", "B").calls)
    panel.open_session(project, "ask").run(model.add_script(reply), "allow")
    assert (project / "f").read_text() == "A B"


def test_approval_shows_the_full_command_and_control_characters(panel, model, project):
    tab = panel.open_session(project, "ask")
    tab.send(model.add_script(build_bash_call(f"echo {'a' * 5000}\x1b[2K\u202e <b>END</b>")))
    tab.wait_for_text(f"echo {'a' * 5000} U+001B [2K U+202E <b>END</b>")
    tab.wait_until_idle("deny")


def test_api_key_is_sent_only_to_the_provider(panel, model, project):
    tab = panel.open_session(project, "ask").run(
        prompt := model.add_script(build_bash_call("env")), "allow"
    )
    assert model.get_requests(prompt)[0]["headers"]["Authorization"] == f"Bearer {KEY}"
    assert "PATH=" in model.get_tool_results(prompt)[0]
    assert KEY not in model.get_tool_results(prompt)[0] + tab.history.read_text()
