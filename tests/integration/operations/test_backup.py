"""Backup of a panel with active runs, and its restoration."""

import gzip
import os
import random
import shlex
import subprocess
import threading
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

from panel.backup.encryption import CHUNK_BYTES, MAGIC, SALT_BYTES, TAG_BYTES, DecryptingReader
from tests.fixtures.generate import EDIT_PROMPT, SECRET, populate_panel
from tests.support.integrity_checks import assert_data_intact, open_tab_by_title
from tests.support.model import KEY, build_slow_reply
from tests.support.runtime import share_runtime

PASSPHRASE = "fake café passphrase"
RANDOM_BYTES = random.Random(9).randbytes(2 * CHUNK_BYTES)
NON_UTF8_NAME = os.fsdecode(b"odd \xff\nname")


@dataclass
class Backup:
    file: Path
    token: str


@contextmanager
def rewrite_continuously(file):
    stop_event = threading.Event()

    def rewrite_file():
        while not stop_event.wait(0.002):
            file.write_bytes(bytes(8 * CHUNK_BYTES))

    (thread := threading.Thread(target=rewrite_file)).start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join()


def run_git(directory, *arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    return subprocess.check_output(["git", "-C", directory, *identity, *arguments], text=True)


@pytest.fixture(scope="module")
def backup(panel, model):
    token, repository = populate_panel(panel, model), panel.directory / "repository"
    streaming_tabs = [panel.open_session(repository) for _ in range(2)]
    run_git(repository, "init", "-q")
    run_git(repository, "commit", "-qm", "Start", "--allow-empty")
    panel.post(f"/projects/{streaming_tabs[0].session_row['project_id']}/worktrees/")

    (home := panel.data_directory / "homes/99").joinpath(".cache").mkdir(parents=True)
    (home / NON_UTF8_NAME).write_bytes(RANDOM_BYTES)
    (home / "link").symlink_to(outside := panel.directory / "outside")
    outside.write_text("CANARY-outside")
    os.mkfifo(home / "pipe")

    for number, tab in enumerate(streaming_tabs):
        tab.send(model.add_script(build_slow_reply(5000), prompt=f"Stream {number}"))
    for tab in streaming_tabs:
        tab.wait_for_text("word060")
    with rewrite_continuously(home / "busy"):
        panel.run_cli("backup", file := panel.directory / "panel.backup", input=f"{PASSPHRASE}\n")
    assert [tab.status for tab in streaming_tabs] == ["running"] * 2
    for tab in streaming_tabs:
        tab.post("stop")
        tab.wait_until_idle()
    return Backup(file, token)


def run_failing_command(panel, *arguments, passphrase=PASSPHRASE):
    result = panel.run_cli(*arguments, input=passphrase, check=False)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1), result.stderr
    return result.stderr


def test_backup_of_a_busy_panel_restores_into_another_directory(panel, backup, create_panel, model):
    restored_panel = create_panel(runtime=False)
    output = restored_panel.run_cli("restore", backup.file, input=PASSPHRASE).stdout
    share_runtime(restored_panel.data_directory / "runtime")
    assert_data_intact(restored_panel.start().sign_in(), model, backup.token)
    assert (
        (panel.data_directory / "projects/tides/README.md").read_text().startswith("# Lighthouse")
    )
    totals_sql = "SELECT sum(tokens) FROM workbench_historyindex WHERE session_id = ?"
    session_id = panel.query("SELECT session_id FROM inbox_case")[0]["session_id"]
    assert restored_panel.query(totals_sql, session_id) == panel.query(totals_sql, session_id)

    interrupted_tab = open_tab_by_title(restored_panel, "Stream 0")
    assert interrupted_tab.status == "interrupted"
    assert "word000" in interrupted_tab.text
    assert len(model.get_requests("Stream 0")) == 1
    assert "Going on." in interrupted_tab.run(model.add_script("Going on.")).text

    home = restored_panel.data_directory / "homes/99"
    assert sorted(os.listdir(home)) == ["busy", "link", NON_UTF8_NAME]
    assert (home / NON_UTF8_NAME).read_bytes() == RANDOM_BYTES
    assert (home / "link").readlink() == panel.directory / "outside"
    assert restored_panel.data_directory.stat().st_mode & 0o777 == 0o700

    subprocess.run(shlex.split(output.partition("Run: ")[2]), check=True)
    assert str(restored_panel.data_directory) in run_git(
        panel.directory / "repository", "worktree", "list"
    )


def test_backup_is_encrypted_and_contains_no_plaintext_secret(backup):
    with backup.file.open("rb") as file:
        plaintext = gzip.decompress(DecryptingReader(file, PASSPHRASE).read(2**30))
    for canary in (EDIT_PROMPT.encode(), b"encryption.key", RANDOM_BYTES[5000:5032]):
        assert canary in plaintext
        assert canary not in backup.file.read_bytes()
    for secret in (KEY, SECRET, backup.token, "CANARY-outside"):
        assert secret.encode() not in plaintext
    assert backup.file.stat().st_mode & 0o777 == 0o600


FIRST_CHUNK_END = len(MAGIC) + SALT_BYTES + CHUNK_BYTES + TAG_BYTES


@pytest.mark.parametrize(
    ("corrupt", "passphrase", "message"),
    [
        (lambda content: content, "another passphrase", "passphrase is wrong"),
        (lambda content: content[:-1], PASSPHRASE, "cut short"),
        (lambda content: content[:FIRST_CHUNK_END], PASSPHRASE, "cut short"),
        (lambda content: b"", PASSPHRASE, "not a backup"),
    ],
    ids=["wrong passphrase", "last byte", "between chunks", "empty"],
)
def test_failed_restore_leaves_no_files(backup, create_panel, corrupt, passphrase, message):
    empty_panel = create_panel(runtime=False)
    (file := empty_panel.directory / "damaged").write_bytes(corrupt(backup.file.read_bytes()))
    assert message in run_failing_command(empty_panel, "restore", file, passphrase=passphrase)
    assert set(os.listdir(empty_panel.data_directory)) <= {"panel.lock"}


def test_existing_data_is_moved_only_with_the_replace_option(panel, backup, create_panel):
    assert "Stop it first" in run_failing_command(panel, "restore", backup.file, "--replace")
    existing_panel = create_panel(runtime=False)
    existing_panel.data_directory.mkdir()
    (existing_panel.data_directory / "panel.sqlite3").write_text("mine")
    assert "--replace" in run_failing_command(existing_panel, "restore", backup.file)

    panel.query("INSERT INTO django_migrations VALUES (9999, 'workbench', '9999_later', '2099')")
    try:
        panel.run_cli(
            "backup", newer_backup := existing_panel.directory / "newer", input=PASSPHRASE
        )
    finally:
        panel.query("DELETE FROM django_migrations WHERE id = 9999")
    assert "newer Pilothouse" in run_failing_command(
        existing_panel, "restore", newer_backup, "--replace"
    )
    assert (existing_panel.data_directory / "panel.sqlite3").read_text() == "mine"

    existing_panel.run_cli("restore", backup.file, "--replace", input=PASSPHRASE)
    assert [file.read_text() for file in existing_panel.data_directory.glob("replaced-*/*")] == [
        "mine"
    ]
    assert existing_panel.query("SELECT name FROM workbench_profile") == [{"name": "shop"}]


def test_backup_rejects_an_invalid_target_passphrase_or_source(panel, backup, create_panel):
    new_file = panel.directory / "fresh"
    assert "exists already" in run_failing_command(panel, "backup", backup.file)
    assert "at least 8" in run_failing_command(panel, "backup", new_file, passphrase="")
    assert "outside the data folder" in run_failing_command(
        panel, "backup", panel.data_directory / "inside"
    )
    assert "no panel's data" in run_failing_command(create_panel(runtime=False), "backup", new_file)
    assert not new_file.exists()
