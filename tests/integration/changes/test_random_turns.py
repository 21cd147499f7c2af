"""Undo after random agent commands, alone and interleaved with random edits by the user."""

import os
import random
import shlex
from contextlib import closing, suppress

import pytest

from runtime_manager.common.exceptions import ApplicationError
from tests.support.checkpoints import CheckpointSession
from tests.support.file_trees import (
    commit_all,
    read_git_state,
    read_tree,
    read_working_tree,
    run_git,
    write_tree,
)
from workbench.checkpoints.object_store import format_path, get_object_store
from workbench.models import Change

FILE_NAMES = ["a", "c", "x.log", "out", "-rf", "two words ", "line\nbreak", "é☃", "*", "\udcff"]
INITIAL_FILES = {
    ".gitignore": "*.log\nout/\n",
    ".gitattributes": "* text=auto eol=lf ident\n",
    "a": "one\r\ntwo\r\n",
    "src/b": b"\xef\xbb\xbf$Id$\n",
    "src/c": b"\0\xff\x80",
    "debug.log": "ignored",
    "out/deep/made": "ignored too",
}
FILE_COMMANDS = [
    "echo {text} > {path}",
    "echo {text} >> {path}",
    "sed -i '1i {text}' {path}",
    "rm -rf {path}",
    "mv -T {path} {other}",
    "cp -aT {path} {other} && rm -r {path}",
    "rm -rf {path}; mkdir -p {path}/inner",
    "ln -sT ../../outside/a {path}",
    "chmod 2755 {path}",
]
GIT_COMMANDS = [
    "git add -A; git commit -qm {text}",
    "git checkout -qb {text}",
    "git stash -qu",
    "git stash clear; git branch -D feature",
    "git clean -qfdx",
    "git reset -q --hard",
    "git gc -q --prune=now",
    "git mv {path} {other}",
    "rm -rf .git; git init -q",
]


@pytest.fixture(params=[True, False], ids=["journal", "scan"])
def session(request, transactional_db, configure, tmp_path, project):
    configure(data_dir=tmp_path / "data")
    run_git(commit_all(write_tree(project, INITIAL_FILES)), "branch", "feature")
    write_tree(tmp_path, {"outside/a": "canary"})
    with closing(CheckpointSession(project, uses_journal=request.param)) as session:
        yield session
    assert (tmp_path / "outside/a").read_text() == "canary"


def choose_path(rng, project):
    """A relative path that leads through no symlink."""
    path = project / rng.choice(sorted(read_working_tree(project)) or ["a"])
    if rng.random() < 0.4:
        path = (path if path.is_dir() else path.parent) / rng.choice(FILE_NAMES)
    return str(path.relative_to(project)) if os.path.realpath(path) == str(path) else "plain"


def build_command(rng, project):
    path, other = (shlex.quote(f"./{choose_path(rng, project)}") for _ in range(2))
    template = rng.choice(GIT_COMMANDS if rng.random() < 0.3 else FILE_COMMANDS)
    return template.format(path=path, other=other, text=f"agent{rng.randrange(10**9)}")


def apply_agent_action(rng, turn):
    if rng.random() < 0.8:
        turn.run_command(build_command(rng, turn.directory), check=False)
    elif (name := choose_path(rng, turn.directory)).isprintable():
        with suppress(ApplicationError):
            turn.write_file(name, f"agent{rng.randrange(10**9)}\r\n")


def apply_user_edit(rng, project, user_texts):
    text = f"user{rng.randrange(10**9)}\n".encode()
    with suppress(OSError), (project / choose_path(rng, project)).open("ab") as file:
        file.write(text)
        user_texts.append(text)


def read_state(project):
    return read_working_tree(project), read_git_state(project)


@pytest.mark.parametrize("seed", range(4))
def test_random_turns_are_undone_exactly(session, project, seed):
    rng, turns, states = random.Random(seed), [], [read_state(project)]
    for _ in range(3):
        with session.record_turn() as turn:
            turn.run_command(f"echo {rng.random()} > marker{len(turns)}")
            for _ in range(rng.randint(2, 8)):
                apply_agent_action(rng, turn)
        turns.append(turn)
        states.append(read_state(project))

    overwrite = not session.uses_journal
    undo = session.apply_undo(overwrite=overwrite)
    assert read_state(project) == states[0]
    session.apply_undo(undo)
    assert read_state(project) == states[-1]
    for turn, before in zip(turns[::-1], states[-2::-1], strict=True):
        session.apply_undo(turn.selector, overwrite)
        assert read_state(project) == before


@pytest.mark.parametrize("seed", range(132, 140))
def test_user_edits_survive_or_are_conflicts(session, project, seed):
    rng, user_texts, git_state = random.Random(seed), [], read_git_state(project)
    for index in range(3):
        with session.record_turn() as turn:
            turn.run_command(f"echo agent > marker{index}")
            for _ in range(rng.randint(3, 9)):
                if (choice := rng.random()) < 0.25:
                    apply_user_edit(rng, project, user_texts)
                elif choice < 0.3:
                    with turn.pause_command(build_command(rng, project), "echo agent > late"):
                        apply_user_edit(rng, project, user_texts)
                else:
                    apply_agent_action(rng, turn)
        apply_user_edit(rng, project, user_texts)

    plan = session.plan_undo()
    conflicts = {
        os.fsdecode(path.change.path) for step in plan.steps if step.conflict for path in step.paths
    }
    reported_names = {
        os.fsdecode(path)
        for path in Change.objects.values_list("path", flat=True)
        if any(gap.startswith(f"{format_path(path)} is as it was") for gap in plan.gaps)
    }
    with suppress(ApplicationError):  # After a scan, every step can be a conflict.
        session.apply_undo()
    tree = read_tree(project)
    files = {name: content for name, (_, content) in tree.items() if isinstance(content, bytes)}
    for name, content in files.items():
        if name not in conflicts and not name.startswith(".git/"):
            assert b"agent" not in content or b"user" in content, name
    surviving_text = b"".join(files.values())
    recorded_texts = list_stored_texts(session, conflicts | reported_names)
    for text in user_texts:
        assert text in surviving_text or text in recorded_texts
    if session.uses_journal:
        assert read_git_state(project) == git_state


def list_stored_texts(session, names):
    """Every stored version of the paths `names`."""
    store = get_object_store(session.record.project_id)
    changes = Change.objects.filter(path__in=list(map(os.fsencode, names)))
    return b"".join(store.read_small_blob(change.old_version) or b"" for change in changes)
