"""Applying an undo, recovery after a crash, and retention."""

from datetime import timedelta

import pytest
from django.utils import timezone

from runtime_manager.common.exceptions import ApplicationError
from tests.support.checkpoints import RecordedTurn
from tests.support.file_trees import commit_all, read_tree, run_git, write_tree
from workbench.checkpoints.object_store import get_object_store
from workbench.checkpoints.retention import finish_open_checkpoints, prune_project
from workbench.checkpoints.selection import ChangeSelector
from workbench.checkpoints.undo import begin_undo, finish_undo
from workbench.models.changes import get_undo_states


def test_file_modified_after_the_turn_is_restored_only_with_overwrite(session, project):
    write_tree(project, {"a": "old", "b": "old"})
    with session.record_turn() as turn:
        turn.run_command("echo new | tee a b c")
    write_tree(project, {"a": "mine", "c": "mine"})
    assert session.get_conflicts() == dict.fromkeys("ac", "It has been changed since.")
    session.apply_undo(turn.selector)
    assert [(project / name).read_text() for name in "abc"] == ["mine", "old", "mine"]
    forced_undo = session.apply_undo(turn.selector, overwrite=True)
    assert ((project / "a").read_text(), (project / "c").exists()) == ("old", False)
    session.apply_undo(forced_undo)
    assert [(project / name).read_text() for name in "abc"] == ["mine", "old", "mine"]


def test_single_file_can_be_undone(session, project):
    with session.record_turn() as turn:
        turn.run_command("touch a b")
    session.apply_undo(ChangeSelector(change=session.plan_undo().steps[0].change.last))
    assert list(read_tree(project)) == ["b"]


def test_turns_record_whether_they_are_undone(session, project):
    first, second = session.run_turn("touch a b"), session.run_turn("touch c")
    session.record.checkpoints.filter(pk=first.selector.turn).update(label="Add two")

    def get_states():
        states = get_undo_states(session.record.pk)
        return [states.get(turn.selector.turn) for turn in (first, second)]

    session.apply_undo(ChangeSelector(change=session.plan_undo().steps[0].change.last))
    assert get_states() == ["partly-undone", None]
    undo = session.apply_undo(first.selector)
    assert get_states() == ["undone", None]
    session.apply_undo(undo)
    assert get_states() == ["partly-undone", None]
    session.apply_undo()
    assert get_states() == ["undone", "undone"]
    labels = session.record.checkpoints.filter(run=None).order_by("id").values_list("label")
    assert [label for (label,) in labels] == [
        "Undo of a",
        "Undo of “Add two”",
        "Undo of “Undo of “Add two””",
        "Undo since “Add two”",
    ]


def test_checkpoint_runs_no_git_filters_and_does_not_modify_the_repository(
    session, project, tmp_path
):
    commit_all(write_tree(project, {"a": "old", ".gitattributes": "* filter=x"}))
    for name in ("filter.x.clean", "filter.x.smudge", "core.fsmonitor"):
        run_git(project, "config", name, f"touch {tmp_path}/ran")
    before = read_tree(project)
    with session.record_turn() as turn:
        turn.run_command("echo new > a")
    session.apply_undo()
    assert read_tree(project) == before
    assert not (tmp_path / "ran").exists()


def test_undo_does_not_write_through_a_new_symlink(session, project, tmp_path):
    write_tree(project, {"src/a": "old"})
    with session.record_turn() as turn:
        turn.run_command("rm src/a")
    (project / "src").rename(tmp_path / "outside")
    (project / "src").symlink_to(tmp_path / "outside")
    session.apply_undo()
    assert read_tree(tmp_path / "outside") == {}
    assert "src/a was left as it is" in session.record.history_file.read_text()


def test_edit_during_an_interrupted_undo_is_preserved(session, project):
    write_tree(project, {"a": "old", "b": "old"})
    with session.record_turn() as turn:
        turn.run_command("echo new | tee a b")
    undo = begin_undo(session.record, session.plan_undo(), (), None)
    write_tree(project, {"a": "mine"})
    finish_open_checkpoints()
    finish_undo(undo)
    assert [(project / name).read_text() for name in "ab"] == ["mine", "old"]


@pytest.mark.parametrize("interrupted_action", ["scan", "write"])
def test_turn_interrupted_by_a_crash_is_undone_only_with_overwrite(
    session, project, interrupted_action
):
    before, turn = read_tree(write_tree(project, {"a": "old"})), RecordedTurn(session)
    if interrupted_action == "scan":
        turn.recorder.prepare_scan()
    else:
        turn.recorder.prepare_write(project / "a")
    prune_project(session.record.project)
    write_tree(project, {"a": "whose?"})
    finish_open_checkpoints()
    session.end_runs()
    assert list(session.get_conflicts()) == ["a"]
    session.apply_undo(overwrite=True)
    assert read_tree(project) == before


def test_size_limit_prunes_the_oldest_checkpoints(session, project, configure):
    configure(checkpoint_mb=0.5)
    turns = []
    for _ in range(8):
        before = read_tree(project)
        turn = session.run_turn("head -c 100000 /dev/urandom > noise")
        prune_project(session.record.project)
        turns.append(turn)
    assert get_object_store(session.record.project_id).used_bytes <= 2**19
    with pytest.raises(ApplicationError, match="older than"):
        session.plan_undo(turns[0].selector)
    assert "expired" in session.plan_undo().gaps[0]
    session.apply_undo(turns[-1].selector)
    assert read_tree(project) == before


def test_age_limit_frees_the_object_store(session, project):
    with session.record_turn() as turn:
        turn.run_command("seq 999 > a")
    session.record.checkpoints.update(created_at=timezone.now() - timedelta(days=31))
    prune_project(session.record.project)
    assert get_object_store(session.record.project_id).used_bytes == 0
    with session.record_turn() as turn:
        turn.run_command("rm a")
    session.apply_undo(turn.selector)
    assert (project / "a").read_text().endswith("999\n")
