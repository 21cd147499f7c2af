"""Data directories and backups of earlier versions open with the current code.

tests/fixtures/README.md records which commit created each fixture.
"""

import json
import shutil

import httpx
import pytest

from tests.fixtures.generate import (
    DATA_PLACEHOLDER,
    FIXTURES_DIRECTORY,
    MODEL_PLACEHOLDER,
    replace_stored_strings,
)
from tests.support.integrity_checks import assert_data_intact
from tests.support.runtime import share_runtime
from tests.support.waiting import wait_until

VERSIONS = sorted(path.parent.name for path in FIXTURES_DIRECTORY.glob("*/data"))
BACKUP_PASSPHRASE = "fake fixture passphrase"


def install_data(panel, version, model):
    shutil.copytree(FIXTURES_DIRECTORY / version / "data", panel.data_directory, dirs_exist_ok=True)
    # Git stores neither exact file modes nor empty directories.
    (panel.data_directory / "projects/tides/README.md").chmod(0o644)
    for empty_directory in ("projects/inbox", "projects/profiles/shop"):
        (panel.data_directory / empty_directory).mkdir(parents=True, exist_ok=True)
    replace_stored_strings(
        panel.data_directory,
        {DATA_PLACEHOLDER: panel.data_directory, MODEL_PLACEHOLDER: model.origin},
    )


@pytest.mark.parametrize("version", VERSIONS)
def test_data_directory_of_an_earlier_version_is_intact(create_panel, model, version):
    panel = create_panel(checkpoint_days=100_000)
    install_data(panel, version, model)
    token = (FIXTURES_DIRECTORY / version / "fake-token").read_text()
    assert_data_intact(panel.start().sign_in(), model, token)


def test_earlier_token_keeps_its_rights(create_panel, model, project):
    panel = create_panel()
    install_data(panel, "0.1.0-b3ad628", model)
    panel.query("UPDATE accounts_token SET scopes = ?", json.dumps(["read", "prompt"]))
    # Tokens 2 to 7 have been revoked, and sessions may still refer to their ids.
    panel.query("UPDATE sqlite_sequence SET seq = 7 WHERE name = 'accounts_token'")
    assert panel.run_cli("token", "list").stdout.endswith(": read, prompt\n  --all-projects\n")
    token = (FIXTURES_DIRECTORY / "0.1.0-b3ad628/fake-token").read_text()
    headers = {"Authorization": f"Bearer {token}"}
    with httpx.Client(base_url=f"{panel.start().url}/api/v1", headers=headers, timeout=60) as api:
        assert len(api.get("/sessions").json()["items"]) == 3
        assert len(api.get("/sessions?q=lighthouse").json()["items"]) == 1
        assert len(api.get("/inbox/drafts").json()["items"]) == 1
        assert api.post("/sessions", json={"project": str(project)}).status_code == 201
        assert api.get("/profiles/shop").status_code == 200
    panel.sign_in().create_token("read")
    assert panel.query("SELECT max(id) AS id FROM accounts_token")[0]["id"] == 8


def test_backup_of_an_earlier_version_is_restored_intact(create_panel, model):
    fixture_directory = FIXTURES_DIRECTORY / "0.1.0"
    backup_file = fixture_directory / "panel.backup"
    assert backup_file.read_bytes().startswith(b"Pilothouse backup 1\n")
    panel = create_panel(runtime=False, checkpoint_days=100_000)
    panel.run_cli("restore", backup_file, input=BACKUP_PASSPHRASE)
    share_runtime(panel.data_directory / "runtime")
    # The restore itself must relocate the paths under DATA_PLACEHOLDER.
    replace_stored_strings(panel.data_directory, {MODEL_PLACEHOLDER: model.origin})
    token = (fixture_directory / "fake-token").read_text()
    assert_data_intact(panel.start().sign_in(), model, token)


def test_migrated_channel_uses_the_catalogue_and_keeps_entered_values(create_panel, model):
    panel = create_panel()
    install_data(panel, "0.1.0", model)
    [stored] = panel.query("SELECT model_list FROM runtime_manager_syncedchannel")
    defaults = json.loads(stored["model_list"])[0]
    assert (defaults["images"], defaults["input_price"]) == (False, 0)
    specs = [defaults | {"id": "anthropic/claude-opus-4.8", "output_price": 9}]
    for table in ("modelchannel", "syncedchannel"):
        sql = f"UPDATE runtime_manager_{table} SET base_url = ?, model_list = ?"
        panel.query(sql, "https://openrouter.ai/api/v1", json.dumps(specs))

    [channel] = json.loads(panel.run_cli("channel", "list", "--json").stdout)
    assert channel["request_url"] == "https://openrouter.ai/api/v1/messages"
    assert channel["synced"]
    choice = json.loads(panel.run_cli("channel", "models", "--json").stdout)[0]
    assert (choice["context"], choice["images"]) == (10**6, True)
    assert (choice["input_price"], choice["output_price"]) == (5, 9)
    usage = panel.query("SELECT tokens, unpriced_tokens FROM workbench_historyindex")
    assert usage and all(row["tokens"] == row["unpriced_tokens"] > 0 for row in usage)
    # The daily totals remain until the sessions are indexed again, and are then replaced.
    total_sql = "SELECT SUM(tokens) AS tokens FROM workbench_usage"
    expected_total = [{"tokens": sum(row["tokens"] for row in usage)}]
    panel.start()
    wait_until(lambda: not panel.query("SELECT 1 FROM workbench_historyindex WHERE inode = ''"))
    assert [dict(row) for row in panel.query(total_sql)] == expected_total
    assert not panel.query("SELECT 1 FROM workbench_usage WHERE fingerprint IS NULL")
