"""Which Git settings are saved without approval, and how they are saved."""

import pytest

from runtime_manager.common.exceptions import ApplicationError
from workbench.sandbox.git_settings import apply_settings, parse_settings, select_plain_changes
from workbench.sandbox.git_staging import FileEntry, StagedDirectory, read_snapshot

CURRENT = {"remote.origin.url": ["https://example.invalid/app.git"]}


@pytest.mark.parametrize(
    ("key", "values", "is_plain"),
    [
        ("user.name", ["Ada"], True),
        ("branch.x.remote", ["origin"], True),
        ("branch.x.remote", [], True),
        ("remote.fork.url", ["git@example.invalid:ada/app.git"], True),
        ("remote.fork.url", ["ssh://git@example.invalid:22/app"], True),
        ("branch.x.remote", ["directory"], False),
        ("remote.origin.url", [], False),
        ("remote.origin.url", ["https://other.invalid/app.git"], False),
        ("remote.origin.pushurl", ["https://other.invalid/app.git"], False),
        ("remote.pushdefault", ["origin"], False),
        ("remote.fork.url", ["../bare"], False),
        ("remote.fork.url", ["file:///bare"], False),
        ("remote.fork.url", ["ext::program"], False),
        ("remote.fork.url", ["helper://host/path"], False),
        ("remote.fork.url", ["ssh://-oOption/path"], False),
        ("remote.origin.uploadpack", ["program"], False),
        ("submodule.x.update", ["!program"], False),
        ("core.pager", ["program"], False),
        ("core.bare", ["true"], False),
    ],
)
def test_only_settings_that_run_no_program_are_plain(key, values, is_plain):
    assert bool(select_plain_changes(CURRENT, {key: values})) == is_plain


def test_applied_value_stays_one_value_and_comments_are_kept():
    value = 'Ada"\n[core]\npager = program'
    result = apply_settings(b"# comment\n[gc]\nauto = 1\n", {"user.name": [value], "gc.auto": []})
    assert parse_settings(result) == {"user.name": [value]} and b"# comment" in result


def test_invalid_config_is_an_error():
    with pytest.raises(ApplicationError, match="bad config line"):
        parse_settings(b"[user]\nname = Ada\n[broken")


def test_snapshot_follows_no_symlink(tmp_path):
    (tmp_path / "private").mkdir()
    (tmp_path / "private/file").write_text("canary")
    (tmp_path / "hooks").mkdir()
    (tmp_path / "hooks/link").symlink_to("../private")
    assert read_snapshot(tmp_path / "hooks") == {"link": FileEntry(b"../private", is_symlink=True)}


def test_config_is_written_in_place_unless_it_has_changed(tmp_path):
    for name in ("hooks", "copy"):
        (tmp_path / name).mkdir()
    (config := tmp_path / "config").write_bytes(b"# a longer text\n")
    staged = StagedDirectory(tmp_path / "hooks", tmp_path / "copy", config)
    staged.write_config(b"# a longer text\n", b"# short\n")
    with pytest.raises(ApplicationError, match="changed meanwhile"):
        staged.write_config(b"# a longer text\n", b"")
    assert config.read_bytes() == b"# short\n" and staged.are_mounts_intact()
    assert not (tmp_path / "config.lock").exists()
