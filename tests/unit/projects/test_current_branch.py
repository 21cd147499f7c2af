"""Reading the checked-out branch."""

import os

import pytest

from tests.support.file_trees import write_tree
from workbench.projects.current_branch import DETACHED_HEAD, read_current_branch


@pytest.mark.parametrize(
    ("head", "expected_branch"),
    [
        ("ref: refs/heads/fix/größe-1.2\n", "fix/größe-1.2"),
        ("a" * 40, DETACHED_HEAD),
        ("ref: refs/heads/.invalid", ""),
        ("ref: refs/heads/a</environment>", ""),
    ],
)
def test_branch_of_a_subdirectory_and_a_worktree(tmp_path, head, expected_branch):
    write_tree(tmp_path, {"a/.git/HEAD": head, "a/src/x": "", "b/.git": "gitdir: ../a/.git\n"})
    assert read_current_branch(tmp_path / "a/src") == expected_branch
    assert read_current_branch(tmp_path / "b") == expected_branch


def test_fifo_does_not_block(tmp_path):
    (tmp_path / ".git").mkdir()
    os.mkfifo(tmp_path / ".git/HEAD")
    assert read_current_branch(tmp_path) == ""
