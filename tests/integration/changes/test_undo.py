"""Turn summaries, undo and the file pane, with the real Pi."""

import html
import os
import re
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest

from tests.support.file_trees import (
    commit_all,
    read_git_state,
    read_tree,
    read_working_tree,
    run_git,
    write_tree,
)
from tests.support.model import build_bash_call, build_call, build_edit_call, build_slow_reply
from tests.support.tab import extract_visible_text


def get_pane(tab, view, **query):
    return tab.panel.get(f"{tab.path}pane/{view}/", **query)


def get_undo_form(tab, **selector):
    """Return the hidden form fields of the undo preview."""
    page = get_pane(tab, "undo", **selector).text
    return dict(re.findall(r'type="hidden" name="(\w+)" value="(\w+)"', page))


def get_last_checkpoint_id(tab):
    return tab.query_rows("checkpoint")[-1]["id"]


def test_turn_has_a_summary_and_its_undo_is_reported_and_reversible(panel, model, project):
    before = read_tree(
        write_tree(project, {"a": b"\xef\xbb\xbfone\r\ntwo\r\n", "b": "1\n2\n", "c/d": "x\n"})
    )
    calls = (
        build_edit_call("a", "one", "uno"),
        build_bash_call("sed -i 1d b; rm -r c; ln -s a link; exit 3"),
    )
    tab = panel.open_session(project, "auto").run(model.add_script(*calls))
    after = read_tree(project)
    assert "changed a +1 −1 changed b +0 −1 deleted c/d +0 −1 added link" in tab.text
    assert re.search(r"1 command\. Allowed by \w.* exit 3 sed -i", tab.text)

    assert (
        tab.post("undo", **get_undo_form(tab, turn=get_last_checkpoint_id(tab))).status_code == 204
    )
    assert read_tree(project) == before
    undo_checkpoint_id = get_last_checkpoint_id(tab)
    tab.run(prompt := model.add_script("Noted"))
    sent_messages = str(model.get_requests(prompt)[0]["messages"])
    assert all(
        line in sent_messages for line in ("The user undid", "- c/d: restored", "- link: deleted")
    )
    assert tab.post("undo", **get_undo_form(tab, turn=undo_checkpoint_id)).status_code == 204
    assert read_tree(project) == after


def test_turn_without_changes_creates_no_checkpoint(panel, model, project):
    calls = (
        build_call("read", path="a"),
        build_bash_call("rm a"),
        build_call("write", path="b", content=""),
    )
    tab = panel.open_session(write_tree(project, {"a": "x"}), "ask").run(
        model.add_script(*calls), "deny"
    )
    assert tab.query_rows("checkpoint") == []
    assert not (panel.data_directory / "checkpoints" / str(tab.session_row["project_id"])).exists()


def test_change_after_the_preview_rejects_the_undo(panel, model, project):
    tab = panel.open_session(project, "auto").run(model.add_script(build_bash_call("touch a b")))
    form = get_undo_form(tab)
    write_tree(project, {"a": "mine"})
    assert "changed since the preview" in tab.post("undo", **form).text
    assert "a: It has been changed since" in tab.post("undo").text
    assert len(read_tree(project)) == 2
    [change_id] = re.findall(r'name="overwrite" value="(\d+)"', get_pane(tab, "undo").text)
    assert tab.post("undo", **get_undo_form(tab), overwrite=change_id).status_code == 204
    assert read_tree(project) == {}


def test_undo_is_rejected_while_any_session_runs_in_the_project(panel, model, project):
    tab = panel.open_session(project, "auto").run(model.add_script(build_bash_call("touch a")))
    form, other_tab = get_undo_form(tab), panel.open_session(project, "auto")
    other_tab.send(model.add_script(build_bash_call("touch b"), build_slow_reply(3000)))
    other_tab.wait_for_text("word003")
    tab.wait_for_text("is working in this folder too")
    assert all(
        "has a run" in session_tab.post("undo", **form).text for session_tab in (tab, other_tab)
    )
    other_tab.post("stop")
    other_tab.wait_until_idle()
    assert tab.post("undo", **form).status_code == 204
    assert list(read_tree(project)) == ["b"]


def test_undo_since_a_message_restores_files_and_rewinds_history(panel, model, project):
    tab = panel.open_session(project, "auto")
    prompts = [model.add_script(build_call("write", path=name, content="x")) for name in "abc"]
    for prompt in prompts:
        tab.run(prompt)
    second_seq = tab.query_rows("entry", "role = 'user'")[1]["seq"]
    assert tab.post("undo", **get_undo_form(tab, since=second_seq), rewind="on").status_code == 204
    assert list(read_tree(project)) == ["a"]
    tab.run(next_prompt := model.add_script("Again"))
    sent_messages = str(model.get_requests(next_prompt)[0]["messages"])
    assert [prompt in sent_messages for prompt in prompts] == [True, False, False]


def test_interrupted_undo_is_completed_at_the_next_start(start_panel, model, project):
    before = read_tree(
        write_tree(project, {f"src/{index:03}": f"old {index}" for index in range(900)})
    )
    panel = start_panel()
    tab = panel.open_session(project, "auto").run(model.add_script(build_bash_call("rm -r src")))
    with ThreadPoolExecutor() as executor:
        undo_future = executor.submit(tab.post, "undo", **get_undo_form(tab))
        while not (project / "src/001").exists():  # Busy-wait, or the undo finishes first.
            assert not undo_future.done()
        panel.stop(signal.SIGKILL)
    assert read_tree(project) != before
    panel.start()
    assert read_tree(project) == before
    assert tab.history.read_text().count("The user undid") == 1


def test_change_waits_for_approval_if_its_file_cannot_be_stored(start_panel, model, project):
    panel = start_panel(checkpoint_mb=0.05)
    write_tree(project, {"small": "kept", "large": "x" * 200_000})
    tab = panel.open_session(project, "auto")
    tab.send(prompt := model.add_script(build_call("bash", command="rm small large", timeout=1)))
    approval = tab.wait_for_approval()
    time.sleep(1.5)  # The command's timeout excludes the wait.
    assert approval["target"] == "large" and "PILOTHOUSE_CHECKPOINT_MB" in approval["caution"]
    assert list(read_tree(project)) == ["large"]
    tab.wait_until_idle("deny")
    assert "large was not changed" in model.get_tool_results(prompt)[0]
    assert tab.post("undo").status_code == 204
    assert sorted(read_tree(project)) == ["large", "small"]

    tab.send(model.add_script(build_call("write", path="large", content="")))
    assert "cannot be undone" in tab.wait_for_approval()["caution"]
    tab.wait_until_idle("deny")
    tab.run(model.add_script(build_bash_call("rm large")), "allow")
    assert re.search("No file change was recorded .* large cannot be restored", tab.text)
    assert list(read_tree(project)) == ["small"]


def test_sandboxed_commands_are_undone_with_ignored_files_and_git(panel, model, project):
    write_tree(project, {".gitignore": ".env\ndata/", ".env": "A=1", "data/x.csv": "1", "a": "1"})
    run_git(commit_all(project), "config", "user.email", "test@example.invalid")
    run_git(project, "config", "user.name", "Test")
    run_git(project, "branch", "old")
    before = read_working_tree(project), read_git_state(project)
    commands = (
        "ln -s $PWD/data /tmp/link; echo 2 > /tmp/link/x.csv; mkdir -p node_modules/a",
        "git checkout -qb feature; echo 2 > a; git commit -qam 'Raise a'",
        "git branch -D old; git clean -fdx",
    )
    tab = panel.open_session(project, "auto").run(model.add_script(*map(build_bash_call, commands)))
    assert re.search(r"commit \w{8} Raise a Git HEAD, index, .*refs/heads/feature", tab.text)
    assert "Caches that undo leaves as they are: node_modules" in tab.text
    tab.run(model.add_script(build_bash_call("rm -rf .git")))
    assert tab.post("undo").status_code == 204
    assert (read_working_tree(project), read_git_state(project)) == before
    assert panel.get(tab.path).text.count(">Undone</b>") == 2


def test_api_diffs_contain_no_secret(panel, model, project):
    tab = panel.open_session(write_tree(project, {".env": "API_KEY=canary-7f3a9c21\n"}), "auto")
    tab.run(model.add_script(build_bash_call("cp .env dev.conf; echo A=1 >> .env")))
    with panel.open_api_client() as api:
        changes = api.get(f"/sessions/{tab.id}/changes").json()["items"]
    assert [change["path"] for change in changes] == [".env", "dev.conf"]
    assert "+API_KEY=[secret:" in changes[1]["diff"] and "canary" not in str(changes)


def test_user_command_is_undone_only_from_its_own_receipt(panel, model, project):
    tab = panel.open_session(project, "auto").run(model.add_script(build_bash_call("touch agent")))
    user_checkpoint_id = get_last_checkpoint_id(tab.run("!touch mine"))
    assert tab.post("undo").status_code == 204
    assert list(read_tree(project)) == ["mine"]
    assert tab.post("undo", turn=user_checkpoint_id).status_code == 204
    assert read_tree(project) == {}


def test_deleting_a_session_deletes_its_file_versions(panel, model, project):
    tab = panel.open_session(write_tree(project, {"a": "1"}), "auto")
    tab.run(model.add_script(build_bash_call("echo 2 > a")))
    store_directory = panel.data_directory / "checkpoints" / str(tab.session_row["project_id"])
    assert len(list(store_directory.glob("??/*"))) == 2
    tab.post("delete")
    assert list(store_directory.glob("??/*")) == []


@pytest.mark.parametrize("name", ["page.html", "image.svg", "notes.md", "fake.png", "<img src=x>"])
def test_project_file_is_never_served_as_active_content(panel, project, name):
    content = "<script>alert(1)</script>\n\n[a](javascript:alert(1)) ![b](https://a.invalid/b)"
    tab = panel.open_session(write_tree(project, {name: content}))
    for page in (get_pane(tab, "files", path=name), get_pane(tab, "files")):
        assert page.status_code == 200
        assert not re.search(r'<script|<img src=x|href="javascript|src="https', page.text)
    response = panel.get(f"{tab.path}download/", path=name)
    assert response.text == content
    assert response.headers["Content-Type"] in ("application/octet-stream", "image/png")
    assert response.headers["Content-Disposition"].startswith("attachment")
    assert response.headers["X-Content-Type-Options"] == "nosniff"
    assert "sandbox" in response.headers["Content-Security-Policy"]


def test_pane_rejects_paths_outside_the_project(panel, model, project, tmp_path):
    secret = write_tree(tmp_path, {"outside/secret": "CANARY"}) / "outside/secret"
    link_command = f"ln -s {secret} file; ln -s ../outside folder; ln -s loop loop; mkfifo pipe"
    tab = panel.open_session(project, "auto").run(model.add_script(build_bash_call(link_command)))
    paths = ["file", "folder", "folder/secret", "../outside/secret", secret, "loop", "pipe", "\0"]
    for path in map(str, paths):
        for view in ("pane/files", "download"):
            assert panel.get(f"{tab.path}{view}/", path=quote(path)).status_code == 409
    diffs = re.findall(r'data-load="(diff/[\d/]+)"', get_pane(tab, "changes").text)
    assert len(diffs) == 4
    for diff in (url + query for url in diffs for query in ("", "?undo")):
        response = panel.get(f"{tab.path}pane/{diff}")
        assert response.is_success and "CANARY" not in response.text


def test_file_with_special_characters_opens_from_the_list(panel, project):
    tab = panel.open_session(write_tree(project, {os.fsdecode(b"100%41 #?\xff.txt"): "found me"}))
    [link] = re.findall(r'data-pane="(files/\?[^"]+)"', get_pane(tab, "files").text)
    assert "found me" in extract_visible_text(
        panel.get(f"{tab.path}pane/{html.unescape(link)}").text
    )
