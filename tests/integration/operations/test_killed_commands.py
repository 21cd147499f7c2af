"""`import`, `backup` and `restore`, killed with SIGKILL between their steps."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.histories import build_conversation, build_history

PASSPHRASE = "fake passphrase"
KILLING_SCRIPT = """
import importlib, os, signal, sys
os.environ["DJANGO_SETTINGS_MODULE"] = "panel.settings"
module_name, function_name, call_count = sys.argv.pop(1).split(":")
if module_name.startswith("workbench"):
    importlib.import_module("django").setup()
module, calls = importlib.import_module(module_name), iter(range(1, int(call_count)))
function = getattr(module, function_name)

def call_or_kill(*args, **kwargs):
    if not next(calls, None):
        os.kill(os.getpid(), signal.SIGKILL)
    return function(*args, **kwargs)

setattr(module, function_name, call_or_kill)
importlib.import_module("panel.cli").main()
"""
FIXTURE_DIRECTORY = Path(__file__).parents[2] / "fixtures/0.1.0/data"


def run_until_killed(panel, kill_point, *arguments):
    """`kill_point` is MODULE:FUNCTION:N. The process is killed in place of the Nth call."""
    command = [sys.executable, "-c", KILLING_SCRIPT, kill_point, *map(str, arguments)]
    result = subprocess.run(
        command, env=panel.env, input=PASSPHRASE, capture_output=True, text=True
    )
    assert result.returncode == -signal.SIGKILL, result.stderr


def list_files(directory):
    paths = (path.relative_to(directory) for path in directory.rglob("*") if path.is_file())
    return {path for path in paths if not path.name.endswith(("-wal", "-shm", ".lock"))}


@pytest.fixture
def stopped_panel(create_panel):
    panel = create_panel(runtime=False)
    shutil.copytree(FIXTURE_DIRECTORY, panel.data_directory)
    return panel


@pytest.mark.parametrize(
    "kill_point",
    [
        "shutil:copyfileobj:1",
        "workbench.history.index:_index_lines:2",
        "workbench.actions.imports:set_metadata_from_history:1",
    ],
)
def test_killed_import_completes_when_repeated(stopped_panel, kill_point):
    panel, source = stopped_panel, stopped_panel.directory / "history.jsonl"
    source.write_text("".join(build_history(build_conversation("Title", *["x"] * 600, "zebra"))))
    run_until_killed(panel, kill_point, "import", source)
    assert panel.run_cli("import", source).stdout == f"{source}: imported\n"
    (session,) = panel.query("SELECT title, id FROM workbench_session WHERE origin != ''")
    assert session["title"] == "Title"
    assert len(panel.query("SELECT 1 FROM workbench_search('zebra')")) == 1
    assert len(list_files(panel.data_directory / "sessions")) == 4


def test_killed_backup_leaves_no_file(stopped_panel):
    panel, initial_files = stopped_panel, list_files(stopped_panel.directory)
    (stale_directory := panel.data_directory / ".backup-stale").mkdir()
    (stale_directory / "panel.sqlite3").write_text("stale")
    run_until_killed(panel, "shutil:copyfileobj:1", "backup", panel.directory / "panel.backup")
    run_until_killed(panel, "tarfile:copyfileobj:1", "backup", panel.directory / "panel.backup")
    assert list_files(panel.directory) == initial_files


@pytest.mark.parametrize(
    ("kill_point", "is_restored"),
    [("os:rename:1", False), ("os:rename:4", True), ("os:rename:11", True)],
    ids=["staging", "moving existing data", "installing"],
)
def test_next_command_discards_or_completes_a_killed_restore(
    stopped_panel, kill_point, is_restored
):
    panel, key_file = stopped_panel, stopped_panel.data_directory / "secrets/encryption.key"
    panel.run_cli("backup", backup_file := panel.directory / "panel.backup", input=PASSPHRASE)
    expected_key = key_file.read_bytes()
    panel.query("UPDATE workbench_profile SET name = 'later'")
    run_until_killed(panel, kill_point, "restore", backup_file, "--replace")
    assert ("Completed a restore" in panel.run_cli("token", "list").stderr) == is_restored
    assert not [name for name in os.listdir(panel.data_directory) if name.startswith(".")]
    assert key_file.read_bytes() == expected_key
    expected_name = "shop" if is_restored else "later"
    assert panel.query("SELECT name FROM workbench_profile") == [{"name": expected_name}]
    replaced_databases = list(panel.data_directory.glob("replaced-*/panel.sqlite3"))
    assert len(replaced_databases) == is_restored
