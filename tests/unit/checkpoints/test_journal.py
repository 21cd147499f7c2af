"""What the journal covers, and to whom it attributes a change."""

import os
import sys
from contextlib import closing

import pytest

from tests.support.checkpoints import CheckpointSession
from tests.support.file_trees import read_tree, write_tree
from tests.support.waiting import wait_until
from workbench.checkpoints.caches import CACHE_TAG_SIGNATURE
from workbench.checkpoints.object_store import MAX_SMALL_BLOB_BYTES

FILES = {
    ".gitignore": ".env\n*.sqlite3\ndata/\nbuild/\n",
    ".env": "TOKEN=real",
    ".env.example": "TOKEN=",
    "db.sqlite3": b"\1" * (MAX_SMALL_BLOB_BYTES + 1),
    "data/x.csv": "1,2",
    "data/deep/y.csv": "3,4",
    "build/out.txt": "only copy",
}
PYTHON = f"{sys.executable} -IS -c"


def read_files(project):
    return {name: entry[1].decode() for name, entry in read_tree(project).items() if entry[1]}


@pytest.mark.parametrize(
    "command",
    [
        "cp .env.example .env; : > db.sqlite3; rm data/x.csv",
        "mv build/out.txt result.txt; cp .env dev.conf && rm .env",
        "mv data moved; echo more >> moved/deep/y.csv; mkdir data; chmod 700 build",
        "ln -s data/x.csv link; ln -s data/new dangling; echo 1 | tee link dangling; rm link",
        "mkdir d; : > d/x.csv; rm -r d; ln -s data d; : > d/x.csv",
        "ln data/x.csv other; echo 1 > other; rm other",
        "cd data/deep; exec 3< ../x.csv; echo 1 > /dev/fd/3; echo 1 > ../../data/deep/./y.csv",
        "tar cf - data | tar xpf - -C build; truncate -s 1 db.sqlite3; sed -i s/1/9/ data/x.csv",
        f"""{PYTHON} 'import os; os.fchmod(os.open(".env", os.O_RDONLY), 0o400)'""",
        f"""{PYTHON} 'import ctypes; ctypes.CDLL(None).renameat2(-100, b"data", -100, b"build", 2)'""",  # noqa: E501
    ],
)
def test_command_is_undone_and_redone_exactly(session, project, command):
    before = read_tree(write_tree(project, FILES))
    session.run_turn(command)
    after = read_tree(project)
    assert after != before and session.get_conflicts() == {}
    undo = session.apply_undo()
    assert read_tree(project) == before
    session.apply_undo(undo)
    assert read_tree(project) == after


def test_user_changes_during_a_command_stay(session, project):
    write_tree(project, {"edited": "old", "shared": "old"})
    with session.record_turn() as turn, turn.pause_command("mkdir new; echo 1 | tee new/a shared"):
        write_tree(project, {"edited": "mine", "new/mine": "mine", "shared": "mine"})
    assert list(session.get_conflicts()) == ["shared"]
    session.apply_undo()
    assert read_files(project) == dict.fromkeys(("edited", "new/mine", "shared"), "mine")


@pytest.mark.parametrize("first_command", ["true", "echo agent > a"])
@pytest.mark.parametrize("second_command", ["rm a", "echo again > a"])
def test_user_version_between_two_commands_is_restored(
    session, project, first_command, second_command
):
    write_tree(project, {"a": "old"})
    with session.record_turn() as turn:
        turn.run_command(first_command)
        write_tree(project, {"a": "mine"})
        turn.run_command(second_command)
    assert bool(session.get_conflicts()) == (first_command != "true")
    session.apply_undo()
    assert read_files(project) == {"a": "mine"}


def test_user_version_of_a_file_that_the_turn_created_and_removed_is_restored(session, project):
    with session.record_turn() as turn:
        turn.write_file("a", "agent")
        write_tree(project, {"a": "mine"})
        turn.run_command("rm a")
    session.apply_undo()
    assert read_files(project) == {"a": "mine"}


@pytest.mark.parametrize("rename", ["mv a b", "cp a b; rm a", "mv a c; mv c b; sed -i 1d b"])
@pytest.mark.parametrize(("overwrite", "expected"), [(False, "agent\nmine\n"), (True, "old")])
def test_rename_is_one_step_and_the_user_text_is_its_conflict(
    session, project, rename, overwrite, expected
):
    write_tree(project, {"a": "old"})
    session.run_turn("echo agent > a")
    write_tree(project, {"a": "agent\nmine\n"})
    session.run_turn(rename)
    [step] = session.plan_undo().steps
    assert (step.names, step.verb, bool(step.conflict)) == (["a", "b"], "Rename back", True)
    session.apply_undo(overwrite=overwrite)
    assert read_files(project) == {"a": expected}


def test_renamed_file_stays_if_its_old_name_is_in_use(session, project):
    write_tree(project, {"a": "only copy"})
    session.run_turn("mv a b; echo 1 > c")
    write_tree(project, {"a": "mine"})
    session.apply_undo()
    assert read_files(project) == {"a": "mine", "b": "only copy"}


def test_change_by_another_session_is_not_recorded(session, project):
    with (
        closing(CheckpointSession(project)) as other_session,
        session.record_turn() as turn,
        turn.pause_command("echo 1 > ours"),
    ):
        other_session.run_turn("echo 1 > theirs")
    session.apply_undo()
    assert list(read_files(project)) == ["theirs"]


def test_file_that_another_program_has_open_is_a_conflict(session, project):
    with (project / "shared").open("w"):
        session.run_turn("echo 1 >> shared")
    assert session.get_conflicts() == {"shared": "Someone else may have changed it too."}


def test_file_that_a_slowly_exiting_process_has_open_is_no_conflict(session):
    session.run_turn(f"""exec {PYTHON} 'import os; data = b"1" * 2**28; os._exit(0)' > a""")
    assert session.get_conflicts() == {}


def test_caches_are_left_out_and_named(session, project):
    write_tree(project, {"node_modules/a/index.js": "1", "src/lib.js": "old"})
    (project / "node_modules/workspace").symlink_to("../src")
    turn = session.run_turn(
        "echo new > node_modules/workspace/lib.js; rm -r node_modules/a",
        f"mkdir target; echo '{CACHE_TAG_SIGNATURE.decode()}' > target/CACHEDIR.TAG; : > target/a",
    )
    assert turn.receipt.caches == ("node_modules", "target")
    assert [file.path for file in turn.receipt.files] == ["src/lib.js"]


def test_hard_links_that_keep_a_change_are_reported(session, project):
    os.link(write_tree(project, {"a": "old"}) / "a", project / "b")
    assert session.run_turn("echo new > a").receipt.gaps == (
        "The other hard links of a keep its changes.",
    )


def test_background_process_is_recorded_after_its_turn(session, project, tmp_path):
    write_tree(project, {"data": "old", "log": "old"})
    wait = f"until [ -e {tmp_path}/%s ]; do sleep 0.01; done"
    first = session.run_turn(f"({wait % 'one'}; rm data; {wait % 'two'}; echo new) >> log &")
    (tmp_path / "one").touch()
    wait_until(lambda: first.recorder.checkpoint.changes.filter(path=b"data").exists())
    with session.record_turn() as second:  # The descriptor of `log` is already open.
        second.run_command(f": > {tmp_path}/two")
        wait_until(lambda: not session.shell.commands)
    session.apply_undo(second.selector)
    assert read_files(project) == {"log": "old"}
    session.apply_undo(first.selector)
    assert read_files(project) == {"data": "old", "log": "old"}


@pytest.mark.parametrize("allows_loss", [False, True])
def test_command_asks_once_before_it_loses_a_version(session, project, configure, allows_loss):
    configure(checkpoint_mb=0.05)
    write_tree(project, {"a": os.urandom(200_000), "b": os.urandom(200_000), "c": "small"})
    with session.record_turn() as turn:
        turn.allows_loss = allows_loss
        turn.run_command("rm a b c", check=allows_loss)
    assert (turn.lost_paths, len(turn.receipt.gaps)) == (["a"], 2 * allows_loss)
    session.apply_undo()
    assert sorted(read_tree(project)) == (["c"] if allows_loss else ["a", "b", "c"])


def test_scan_asks_about_each_change_and_reports_what_it_lacks(scan_session, project, configure):
    configure(checkpoint_file_mb=1)
    write_tree(project, FILES | {"node_modules/a": ""})
    turn = scan_session.run_turn("mv build/out.txt result.txt; rm .env db.sqlite3")
    assert list(scan_session.get_conflicts()) == [".env", "build/out.txt"]
    assert turn.receipt.gaps == ("db.sqlite3 was changed or deleted, and had been left out.",)
    assert turn.receipt.caches == ("node_modules",)
    scan_session.apply_undo(overwrite=True)
    assert read_files(project) == {name: FILES[name] for name in FILES if name != "db.sqlite3"}
