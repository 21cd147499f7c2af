"""File tools see the files that commands see."""

import base64
import os

import pytest

from tests.support.model import build_bash_call, build_call, build_edit_call, merge_calls

SECRET = "canary-4f9a1c77e2b04d58"
PNG = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQ"
    "DwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
)


def run_calls(model, tab, *calls, decision=None):
    tab.run(prompt := model.add_script(merge_calls(*calls)), decision)
    return model.get_tool_results(prompt)


def read(path):
    return build_call("read", path=str(path))


def add_to_project(tab, section, **form):
    project_id = tab.session_row["project_id"]
    assert tab.panel.post(f"/projects/{project_id}/{section}/", **form).status_code < 400


def test_file_tools_share_tmp_home_and_toolchains_with_commands(panel, model, project):
    (project / "dot.png").write_bytes(base64.b64decode(PNG))
    setup = (
        "mkdir -p /tmp/logs/old; printf 'one\\ntwo\\nthree\\n' > /tmp/logs/a.log; echo hi > ~/note;"
        "ln -s /tmp/logs/old /tmp/logs/link; ln -s /tmp/logs/a.log log; cp dot.png /tmp"
    )
    tab = panel.open_session(project, "auto")
    results = run_calls(
        model,
        tab,
        build_bash_call(setup),
        build_call("read", path="/tmp/logs/a.log", offset=2),
        read("log"),
        read("~/note"),
        build_call("ls", path="/tmp/logs"),
        build_call("grep", pattern="TWO", path="/tmp/logs", ignoreCase=True, context=1),
        build_call("grep", pattern="e", path="/tmp/logs/a.log", limit=1),
        build_call("grep", pattern="absent", path="/tmp/logs"),
        build_call("find", pattern="logs/*.log", path="/tmp"),
        build_call("write", path="/tmp/new/b.txt", content="low tide"),
        build_edit_call("/tmp/new/b.txt", "low", "high"),
        build_bash_call("cat /tmp/new/b.txt"),
        read(os.path.realpath(os.__file__)),
        read("/tmp/dot.png"),
        build_call("grep", pattern="(", path="/tmp/logs"),
    )
    assert results[1:9] == [
        "two\nthree\n",
        "one\ntwo\nthree\n",
        "hi\n",
        "a.log\nlink/\nold/",
        "a.log-1- one\na.log:2: two\na.log-3- three",
        "a.log:1: one\n\n[1 matches limit reached. Use limit=2 for more, or refine pattern]",
        "No matches found",
        "logs/a.log",
    ]
    assert results[11] == "high tide"
    assert "OS routines" in results[12]
    assert "[image/png]" in results[13]
    assert "unclosed group" in results[14]


def test_reading_the_project_starts_no_shell(panel, model, project):
    (project / "a.txt").write_text("tide")
    known_shells = set(panel.find_descendants("host.py"))
    tab = panel.open_session(project)
    results = run_calls(model, tab, read("a.txt"), build_call("grep", pattern="tide"))
    assert results == ["tide", "a.txt:1: tide"]
    assert set(panel.find_descendants("host.py")) <= known_shells


def test_paths_that_commands_cannot_use_are_refused(panel, model, project, tmp_path):
    (canary := tmp_path / "canary.txt").write_text("CANARY")
    os.mkfifo(project / "fifo")
    setup = f"cd /tmp; mkfifo fifo; ln -s {canary} host; ln -s /proc/1 init; ln -s loop loop"
    expected_errors = [
        (read(canary), "does not exist in the sandbox"),
        (read("/tmp/host"), "does not exist in the sandbox"),
        (read(panel.data_directory / "secrets/django.key"), "does not exist in the sandbox"),
        (build_call("grep", pattern="CANARY", path=str(canary)), "Path not found"),
        (read("/tmp/init/environ"), "leads into /proc"),
        (read("/dev/zero"), "leads into /dev"),
        (read("/tmp/loop"), "loop of links"),
        (read("/tmp/fifo"), "not a regular file"),
        (read("fifo"), "not a regular file"),
        (build_call("write", path="/tmp/fifo", content="x"), "not a regular file"),
        (build_call("write", path="/usr/x", content="x"), "File tools write only in"),
        (read("/tmp/unreadable"), "Permission denied"),
    ]
    _, *results = run_calls(
        model,
        panel.open_session(project, "auto"),
        build_bash_call(f"{setup}; echo x > unreadable; chmod 0 unreadable"),
        *(call for call, _ in expected_errors),
    )
    for result, (_, expected_error) in zip(results, expected_errors, strict=True):
        assert expected_error in result


def test_policy_applies_after_links_and_to_searches(panel, model, project, tmp_path):
    (project / ".env").write_text(f"API_TOKEN={SECRET}\n")
    (project / "private.txt").write_text("canary in a denied file")
    (project / "public.txt").write_text("canary in a public file")
    tab = panel.open_session(project, "auto")
    add_to_project(tab, "rules", rule="deny read", pattern="/private.txt")
    setup = (
        "ln -s $PWD/private.txt /tmp/denied; ln -s $PWD/.env /tmp/settings; cp .env /tmp/copy;"
        "ln -s $PWD/public.txt /tmp/public; echo canary > /tmp/secrets.json"
    )
    _, denied, linked_secret, own_secret, copy, matches, names, _ = run_calls(
        model,
        tab,
        build_bash_call(setup),
        *map(read, ["/tmp/denied", "/tmp/settings", "/tmp/secrets.json", "/tmp/copy"]),
        build_call("grep", pattern="canary", path="/tmp"),
        build_call("find", pattern="*.txt", path=str(tmp_path)),
        build_edit_call("/tmp/public", "public", "changed"),
        decision="deny",
    )
    assert "has a rule against this" in denied
    assert "The user denied this" in linked_secret
    assert "The user denied this" in own_secret
    assert copy.startswith("API_TOKEN=[secret:")
    assert "copy:1: API_TOKEN=[secret:" in matches
    assert [name for name in (".env", "private", "secrets.json", SECRET) if name in matches] == []
    assert names == f"{project.name}/public.txt"
    assert (project / "public.txt").read_text() == "canary in a changed file"
    assert tab.query_rows("approval", "kind = 'write'")[0]["target"] == "public.txt"


@pytest.mark.parametrize("is_writable", [False, True])
def test_listed_directory_is_writable_only_if_ticked(panel, model, project, tmp_path, is_writable):
    (directory := tmp_path / "listed").mkdir()
    (directory / "a.txt").write_text("old")
    tab = panel.open_session(project, "auto-edit")
    add_to_project(
        tab, "folders", path=str(directory), **({"writable": "on"} if is_writable else {})
    )
    content, *_ = run_calls(
        model,
        tab,
        read(directory / "a.txt"),
        build_edit_call(str(directory / "a.txt"), "old", "new"),
        build_call("write", path=str(directory / ".git/hooks/pre-commit"), content="x"),
    )
    assert content == "old"
    assert {file.name: file.read_text() for file in directory.iterdir()} == {
        "a.txt": "new" if is_writable else "old"
    }
    assert ("outside the project" in str(tab.query_rows("checkpoint"))) == is_writable
