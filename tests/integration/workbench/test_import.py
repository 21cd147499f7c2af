"""Importing Pi history files and resuming them in the real Pi."""

import json
from uuid import UUID

import pytest

from tests.support.histories import (
    build_conversation,
    build_history,
    build_message_entry,
    import_history,
    upload_histories,
)
from tests.support.model import build_call


def resume_session(tab, model, project):
    """Resume the session in `project`, and return the messages sent to the model as JSON."""
    assert tab.post("change", folder=str(project), model="mock/alpha").is_success
    (project / "here.txt").write_text("the new folder")
    tab.run(prompt := model.add_script(build_call("read", path="here.txt")))
    assert model.get_tool_results(prompt) == ["the new folder"]
    return json.dumps(model.get_requests(prompt)[0]["messages"])


@pytest.mark.parametrize("version", [1, 2, 3])
def test_every_history_version_resumes_in_another_directory(panel, model, project, version):
    compaction_fields = {"firstKeptEntryIndex": 3} if version == 1 else {"firstKeptEntryId": "e3"}
    role = "custom" if version == 3 else "hookMessage"
    entries = [
        *build_conversation("dropped question", "dropped answer", "kept question", "kept answer"),
        {"type": "compaction", "summary": "the gist", "tokensBefore": 9, **compaction_fields},
        build_message_entry(role, "hooked note", customType="hook", display=True),
    ]
    tab, message = import_history(panel, build_history(entries, version))
    assert message == "h.jsonl: imported"
    assert all(text in tab.text for text in ("dropped answer", "the gist", "hooked note"))
    assert tab.session_row["mode"] == "read-only"
    assert "is missing" in tab.send("too early")
    sent_messages = resume_session(tab, model, project)
    assert all(text in sent_messages for text in ("the gist", "kept question", "hooked note"))
    assert "dropped" not in sent_messages


def test_import_drops_only_unreadable_lines(panel, model, project):
    entries = [
        *build_conversation("first", "torn away", "after the tear", "joined left", "joined right"),
        {"type": "hologram"},
        {"type": "message"},
        {"type": "message", "message": {"role": "assistant", "content": "bare reply"}},
        build_message_entry(
            "user", "", content=[None, {"type": "text"}, {"type": "text", "text": "whole"}]
        ),
        build_message_entry("assistant", "odd usage", usage={"cost": None, "input": "many"}),
    ]
    lines = build_history(entries)
    lines[2], lines[4] = lines[2][:70], lines[4].rstrip()
    tab, message = import_history(panel, [*lines, "\0\0\0\n", '{"type":"mess'])
    assert "unreadable lines, left out: 3" in message
    assert "filled in: 4" in message
    assert "(hologram): 1" in message
    page_text, sent_messages = tab.text, resume_session(tab, model, project)
    for text in ("first", "after the tear", "joined left", "joined right", "bare reply", "whole"):
        assert text in page_text
        assert text in sent_messages


def test_import_command_is_idempotent_and_does_not_modify_source_files(panel, tmp_path):
    (tmp_path / "deep").mkdir()
    original = tmp_path / "deep" / "a.jsonl"
    original.write_text(
        text := "".join(build_history(build_conversation("by command", "yes"), version=1))
    )
    assert panel.run_cli("import", tmp_path).stdout == f"{original}: imported\n"
    (tmp_path / "other.jsonl").write_text('{"some": "data"}\n')
    second_result = panel.run_cli("import", tmp_path, check=False)
    assert f"{original}: already here" in second_result.stdout
    assert (second_result.returncode, "holds no Pi entries" in second_result.stderr) == (1, True)
    assert original.read_text() == text
    [row] = panel.query("SELECT id FROM workbench_session WHERE title = 'by command'")
    assert "by command" in panel.open_tab(str(UUID(row["id"]))).text


def test_truncated_history_is_extended_by_a_later_import(panel):
    lines = build_history(
        [{"type": "session_info", "name": "Named"}, *build_conversation("a", "b", "c", "the rest")]
    )
    tab, _ = import_history(panel, [*lines[:4], lines[4][:50]])
    before = tab.session_row
    assert before["title"] == "Named"
    tab.post("change", title="Mine", model="mock/beta")
    imported_tab, message = import_history(panel, lines)
    assert (imported_tab.id, message) == (tab.id, "h.jsonl: extended")
    tab.wait_for_text("the rest")
    assert (tab.session_row["title"], tab.session_row["model"]) == ("Mine", "mock/beta")
    assert tab.session_row["active_at"] > before["active_at"]
    assert sum(row["tokens"] for row in tab.query_rows("usage")) == 200
    assert import_history(panel, lines[:3])[1] == "h.jsonl: already here"


def test_diverged_history_is_imported_as_a_fork(panel, model, project):
    lines = build_history(build_conversation("shared", "paid once", "in the terminal", "new"))
    tab, _ = import_history(panel, lines[:3])
    resume_session(tab, model, project)
    assert import_history(panel, lines[:3])[1] == "h.jsonl: already here"
    fork, _ = import_history(panel, lines)
    assert "in the terminal" in fork.text
    assert "in the terminal" not in tab.text
    assert [row["tokens"] for row in fork.query_rows("usage")] == [100]
    assert import_history(panel, lines)[0].id == fork.id


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_import_accepts_windows_encodings_and_crlf(panel, encoding):
    text = "".join(build_history(build_conversation("déjà 見た", "oui"))).replace("\n", "\r\n")
    tab, message = import_history(panel, text.encode(encoding))
    assert (message, tab.session_row["title"]) == ("h.jsonl: imported", "déjà 見た")


def test_invalid_upload_does_not_block_other_files(panel):
    page = upload_histories(
        panel, b"", b"\x89PNG\r\n", build_history(build_conversation("the good one"))[1:]
    ).text
    assert page.count("holds no Pi entries") == 2
    assert "the good one" in page
