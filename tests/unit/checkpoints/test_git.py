"""Undoing what commands did to a Git repository."""

import pytest

from tests.support.file_trees import (
    commit_all,
    read_git_state,
    read_tree,
    read_working_tree,
    run_git,
    write_tree,
)

COMMIT_ON_BRANCH = "git checkout -qb topic; echo 2 > a; git commit -qam 'Raise a'"


@pytest.fixture
def repository(project):
    commit_all(write_tree(project, {"a": "stashed", ".gitignore": "*.log", "x.log": "ignored"}))
    run_git(project, "branch", "feature")
    for content in ("first", "second"):
        run_git(write_tree(project, {"a": content}), "stash")
    run_git(write_tree(project, {"staged": "1", "untracked": "1"}), "add", "staged")
    return project


def read_state(repository):
    return read_working_tree(repository), read_git_state(repository)


@pytest.mark.parametrize(
    "command",
    [
        "git clean -fdx",
        "rm -rf .git",
        "rm -rf .git; git init -q",
        "git stash clear; git branch -D feature",
        "git stash drop 'stash@{1}'",
        "git reset -q --hard; git stash clear; git reflog expire --expire=now --all; git gc --prune=now",  # noqa: E501
        "git commit -q --amend -m Other; git tag v1; git branch -m renamed",
        COMMIT_ON_BRANCH,
    ],
)
def test_git_command_is_undone(session, repository, command):
    before = read_state(repository)
    session.run_turn(command)
    assert session.get_conflicts() == {}
    session.apply_undo()
    assert read_state(repository) == before


def test_receipt_lists_commits_and_they_stay_recoverable(session, repository):
    turn = session.run_turn(COMMIT_ON_BRANCH, "git commit -q --allow-empty -m 'Second: empty'")
    after, commit_ids = read_state(repository), run_git(repository, "rev-list", "-2", "HEAD")
    assert [(commit.id, commit.subject) for commit in turn.receipt.commits] == list(
        zip(commit_ids.split()[::-1], ["Raise a", "Second: empty"], strict=True)
    )
    assert [file.path for file in turn.receipt.files] == ["a"]
    undo = session.apply_undo()
    run_git(repository, "gc", "-q", "--prune=now")
    assert "Second: empty" in run_git(repository, "reflog")
    session.apply_undo(undo)
    assert read_state(repository) == after


def test_ref_that_has_moved_keeps_head_and_the_index_with_it(session, repository):
    session.run_turn(f"{COMMIT_ON_BRANCH}; git branch -D feature")
    run_git(repository, "commit", "--allow-empty", "-m", "Mine")
    assert session.get_conflicts() == {".git/refs/heads/topic": "It has moved since."}
    session.apply_undo()
    assert run_git(repository, "log", "-1", "--format=%s %D") == "Mine HEAD -> topic\n"
    assert "feature" in run_git(repository, "branch")


@pytest.mark.parametrize("user_command", ["checkout -q topic", "pack-refs --all"])
def test_new_branch_that_the_user_has_used_is_a_conflict(session, repository, user_command):
    session.run_turn("git branch topic")
    run_git(repository, *user_command.split())
    assert list(session.get_conflicts()) == [".git/refs/heads/topic"]


def test_refreshing_the_index_is_no_change(session, repository):
    before = read_state(repository)
    assert not session.run_turn("touch a; git update-index --refresh").receipt.can_undo
    for command in ("git add untracked", "git rm -q --cached a"):
        session.run_turn(command)
        (repository / "staged").touch()
        run_git(repository, "update-index", "--refresh")
    assert session.get_conflicts() == {}
    session.apply_undo()
    assert read_state(repository) == before


@pytest.mark.parametrize("is_used", [False, True])
def test_new_repository_is_removed_unless_it_has_been_used(session, project, is_used):
    turn = session.run_turn("git init -q; echo 1 > a; git add a; git commit -qm First")
    assert (turn.receipt.file_count, turn.receipt.git_changes) == (1, (".git",))
    if is_used:
        run_git(project, "branch", "mine")
    session.apply_undo()
    assert "First" in run_git(project, "log", "mine") if is_used else read_tree(project) == {}


def test_packed_branch_survives_a_conflict_of_the_index(session, repository):
    commit_id = run_git(repository, "rev-parse", "HEAD")
    session.run_turn("git add untracked; git gc -q; echo 1 > other")
    run_git(write_tree(repository, {"mine": "1"}), "add", "mine")
    session.apply_undo()
    assert run_git(repository, "rev-parse", "HEAD") == commit_id


def test_packed_branch_that_was_checked_out_since_is_a_conflict(session, repository):
    session.run_turn("git branch topic; git pack-refs --all; echo 1 > other")
    run_git(repository, "checkout", "-q", "topic")
    assert list(session.get_conflicts().values()) == ["It has been checked out since."]
    session.apply_undo()
    assert run_git(repository, "rev-parse", "HEAD") == run_git(repository, "rev-parse", "topic")


def test_secret_in_a_commit_subject_or_file_name_is_masked(session, repository):
    write_tree(repository, {".env": "API_KEY=canary-7f3a9c21\n"})
    turn = session.run_turn('git commit -qm "$(cat .env)"; touch $(cut -d= -f2 .env)')
    assert turn.receipt.commits[0].subject.startswith("API_KEY=[secret:")
    session.apply_undo()
    history = session.record.history_file.read_text()
    assert "- [secret:API_KEY:" in history and "canary" not in history
