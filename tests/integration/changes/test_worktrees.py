"""Sessions that run in a dedicated Git worktree."""

import html
import re
import shutil
from pathlib import Path

import pytest

from tests.support.file_trees import commit_all, read_tree, run_git, write_tree
from tests.support.model import build_bash_call

COMMIT_COMMAND = "git -c user.name=A -c user.email=a@example.invalid commit -qm Work"


class Worktree:
    def __init__(self, panel, project):
        self.panel, project_id = panel, panel.open_session(project).session_row["project_id"]
        page = panel.post(f"/projects/{project_id}/worktrees/", htmx=False)
        self.tab = panel.open_tab(re.search(r"/sessions/([\w-]+)/", page.url.path)[1])
        self.tab.post("change", mode="auto")
        sql = "SELECT * FROM workbench_project WHERE id = ?"
        [row] = panel.query(sql, self.tab.session_row["project_id"])
        self.directory, self.path = Path(row["path"]), f"/projects/{row['id']}/"

    def list_uncommitted_paths(self):
        values = re.findall(r'name="seen" value="([^"]*)"', self.panel.get(self.path).text)
        return list(map(html.unescape, values))

    def remove(self, **form):
        return self.panel.post(f"{self.path}remove/", **form)


@pytest.fixture
def repository(project):
    return commit_all(write_tree(project, {"a": "old\n", ".gitignore": ".env\n"}))


def test_worktree_commits_in_the_sandbox_and_its_branch_survives_removal(panel, model, repository):
    worktree = Worktree(panel, repository)
    tab = worktree.tab.run(
        model.add_script(build_bash_call(f"echo new > a && git add a && {COMMIT_COMMAND}"))
    )
    assert [(row["sandboxed"], row["exit_code"]) for row in tab.query_rows("approval")] == [(1, 0)]
    assert "changed a +1 −1" in tab.text
    assert worktree.remove().is_success
    assert not worktree.directory.exists()
    assert run_git(repository, "show", f"pilothouse/{worktree.directory.name}:a") == "new\n"
    tab.run(prompt := model.add_script(build_bash_call("cat a")))
    assert model.get_tool_results(prompt)[-1].strip() == "old"


@pytest.mark.parametrize(
    "change_kind", ["changed", "new", "ignored", "detached", "hidden", "submodule"]
)
def test_removal_requires_confirmation_of_uncommitted_changes(panel, repository, change_kind):
    worktree = Worktree(panel, repository)
    directory = worktree.directory
    assert worktree.list_uncommitted_paths() == []
    if change_kind == "detached":
        run_git(directory, "checkout", "-q", "--detach")
        run_git(directory, "commit", "--allow-empty", "-qm", "Loose")
    elif change_kind == "submodule":
        commit_all(write_tree(directory / "inner", {"a": "mine"}))
        commit_all(directory)
    else:
        write_tree(directory, {{"new": "é b", "ignored": ".env"}.get(change_kind, "a"): "mine"})
        if change_kind == "hidden":
            run_git(directory, "update-index", "--assume-unchanged", "a")
    listed_paths = worktree.list_uncommitted_paths()
    assert "is not committed" in worktree.remove(seen=listed_paths).text
    before = read_tree(write_tree(directory, {"later": "mine"}))
    assert "later is not committed" in worktree.remove(seen=listed_paths, discard="on").text
    assert read_tree(directory) == before
    assert worktree.remove(seen=worktree.list_uncommitted_paths(), discard="on").is_success
    assert not directory.exists()


def test_repository_hooks_and_filters_are_not_run(panel, project, tmp_path):
    canary_command = f"touch {tmp_path}/ran"
    attributes = "a filter=plain\nb filter=odd=na.me\nc filter=later\n"
    commit_all(write_tree(project, {".gitattributes": attributes, "a": "1", "b": "2", "c": "3"}))
    for name in ("plain.smudge", "plain.clean", "odd=na.me.process"):
        run_git(project, "config", f"filter.{name}", canary_command)
    run_git(project, "config", "filter.plain.required", "true")
    run_git(project, "config", "core.fsmonitor", canary_command)
    run_git(project, "config", "includeIf.onbranch:pilothouse/**.path", "later")
    write_tree(
        project,
        {".git/later": f'[filter "later"]\nsmudge = {canary_command}\nclean = {canary_command}\n'},
    )
    for hook in ("post-checkout", "reference-transaction", "post-index-change"):
        write_tree(project, {f".git/hooks/{hook}": f"#!/bin/sh\n{canary_command}\n"})
        (project / ".git/hooks" / hook).chmod(0o755)

    worktree = Worktree(panel, project)
    assert [(worktree.directory / name).read_text() for name in "abc"] == ["1", "2", "3"]
    write_tree(worktree.directory, dict.fromkeys("abc", "4"))
    assert worktree.list_uncommitted_paths() == ["a", "b", "c"]
    assert worktree.remove(seen=["a", "b", "c"], discard="on").is_success
    assert not (tmp_path / "ran").exists()


def test_worktree_with_a_missing_directory_is_removed_from_git(panel, repository):
    worktree = Worktree(panel, repository)
    shutil.rmtree(worktree.directory)
    assert worktree.remove().is_success
    assert worktree.directory.name not in run_git(repository, "worktree", "list")


def test_worktree_requires_an_initial_commit(panel, project):
    run_git(project, "init", "-q")
    project_id = panel.open_session(project).session_row["project_id"]
    assert "Commit first" in panel.post(f"/projects/{project_id}/worktrees/").text
    assert "not a worktree" in panel.post(f"/projects/{project_id}/remove/").text
