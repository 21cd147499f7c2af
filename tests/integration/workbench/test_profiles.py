"""Loading profiles, and their effect on sessions."""

import json
import re

import pytest

from runtime_manager.common.records import get_content_text
from tests.support.model import build_call
from tests.support.profiles import get_workspace, load_profile, start_profile_session
from tests.support.resources import write_files
from tests.support.runtime import REPOSITORY_ROOT
from tests.support.tab import extract_visible_text

SHOP_TOML = '[commands.shop]\nrun = ["true"]\ndescription = "x"\n'


def fetch_system_prompt(tab, model):
    tab.run(prompt := model.add_script())
    return get_content_text(model.get_requests(prompt)[0]["messages"][0]["content"])


def test_instruction_layers_are_ordered_and_change_only_on_reload(panel, model, tmp_path):
    directory = tmp_path / "layers"
    settings = 'instructions = ["a.md", "b.md"]\nmodel = "mock/beta"\nmode = "read-only"\n'
    write_files(directory, {"profile.toml": settings, "a.md": "Layer one", "b.md": "Layer two"})
    load_profile(panel, directory)
    with panel.open_api_client() as api:
        response = api.post("/sessions", json={"profile": "layers", "instructions": "Layer three"})
    tab = panel.open_tab(response.json()["id"])
    assert (tab.session_row["model"], tab.session_row["mode"]) == ("mock/beta", "read-only")

    write_files(
        directory, {"profile.toml": f"{settings}coding_prompt = false", "a.md": "Layer new"}
    )
    system_prompt = fetch_system_prompt(tab, model)
    assert re.findall(r"Layer (\w+)", system_prompt) == ["one", "two", "three"]
    assert "coding" in system_prompt
    load_profile(panel, directory / "profile.toml")
    system_prompt = fetch_system_prompt(tab, model)
    assert re.findall(r"Layer (\w+)", system_prompt) == ["new", "two", "three"]
    assert "coding" not in system_prompt


def test_workspace_is_seeded_once(panel, model, tmp_path):
    directory = tmp_path / "notes"
    write_files(directory, {"profile.toml": "# Nothing yet.", "data/a.txt": "seed"})
    load_profile(panel, directory)
    start_profile_session(panel, "notes")
    write_files(directory, {"profile.toml": 'workspace = "data"\ntools = ["write"]'})
    load_profile(panel, directory)
    assert (get_workspace(panel, "notes") / "a.txt").read_text() == "seed"
    tab = start_profile_session(panel, "notes").run(
        model.add_script(build_call("write", path="a.txt", content="x")), "allow"
    )
    load_profile(panel, directory)
    assert (get_workspace(panel, "notes") / "a.txt").read_text() == "x"
    assert (directory / "data/a.txt").read_text() == "seed"
    assert "Delete them first" in tab.panel.post("/profiles/notes/remove/").text


@pytest.mark.parametrize(
    ("settings", "expected_error"),
    [
        ("mode = ask", "not valid TOML: Invalid value (at line 1, column 8)"),
        ('mode = "yolo"', "mode is not valid: choose read-only"),
        ('tool = ["read"]', "tool is not valid: there is no such setting"),
        ('name = "My Agent"', "“My Agent” does not fit, so use up to 40 small letters"),
        ('instructions = "a.md"', "instructions is not valid: write a list"),
        ('instructions = ["gone.md"]', "folder has no gone.md"),
        ('instructions = ["../outside.md"]', "folder has no ../outside.md"),
        ('extensions = ["gone.ts"]', "folder has no gone.ts"),
        ('tools = ["read"]\nskills = ["data"]', "folder has no data/SKILL.md"),
        ('workspace = "data/a.md"', "is not a folder"),
        ("coding_prompt = false", "needs instructions"),
        (SHOP_TOML, "list its subcommands"),
        (f'{SHOP_TOML}read = ["a"]\napprove = ["a"]', "a is in two lists"),
        (f'{SHOP_TOML}read = ["--all"]', "commands.shop.read[0] is not valid: “--all”"),
        (
            f'{SHOP_TOML}read = ["order"]\napprove = ["order cancel"]',
            "order cancel could pass as order",
        ),
        (f'{SHOP_TOML}read = ["a"]\nsecrets = ["PATH"]', "the panel sets PATH"),
        (
            f'{SHOP_TOML}read = ["a"]\n{SHOP_TOML.replace("shop", "bash")}read = ["a"]',
            "like a built-in",
        ),
    ],
    ids=lambda text: text[-24:],
)
def test_invalid_profile_is_rejected_with_the_cause_and_changes_nothing(
    panel, tmp_path, settings, expected_error
):
    directory = tmp_path / "existing"
    write_files(tmp_path, {"outside.md": "Canary", "existing/data/a.md": "A"})
    write_files(directory, {"profile.toml": 'description = "Good"'})
    load_profile(panel, directory)
    before = (
        panel.query("SELECT * FROM workbench_profile"),
        set(panel.data_directory.glob("profiles/*/*")),
    )
    write_files(directory, {"profile.toml": settings})
    assert expected_error in load_profile(panel, directory)
    after = (
        panel.query("SELECT * FROM workbench_profile"),
        set(panel.data_directory.glob("profiles/*/*")),
    )
    assert after == before


@pytest.mark.parametrize(
    ("target", "expected_error"),
    [("../../outside.md", "leads outside"), (".", "could not be copied")],
)
def test_escaping_or_cyclic_symlink_is_rejected(panel, tmp_path, target, expected_error):
    files = {"linked/profile.toml": 'workspace = "data"', "linked/data/a": "", "outside.md": "x"}
    write_files(tmp_path, files)
    (tmp_path / "linked/data/link").symlink_to(target)
    assert expected_error in load_profile(panel, tmp_path / "linked")
    assert not get_workspace(panel, "linked").exists()
    assert list(panel.data_directory.glob("profiles/linked/*")) == []


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_profile_accepts_windows_encodings_and_crlf(panel, tmp_path, encoding):
    files = {"profile.toml": 'name = "win"\ninstructions = ["a.md"]\n', "a.md": "Grüße\naus Köln"}
    for name, text in files.items():
        (tmp_path / name).write_text(text, encoding, newline="\r\n")
    load_profile(panel, tmp_path)
    (row,) = panel.query("SELECT settings FROM workbench_profile WHERE name = 'win'")
    assert json.loads(row["settings"])["instructions"] == ["Grüße\naus Köln"]


def test_documented_profile_is_managed_from_the_command_line(panel, tmp_path):
    settings = re.search(
        r"```toml\n(.+?)```", (REPOSITORY_ROOT / "docs/profiles.md").read_text(), re.S
    )[1]
    files = {"profile.toml": settings, "role.md": "Help.", "tone.md": "Kind.", "shop.py": ""}
    write_files(tmp_path / "support", files)
    output = panel.run_cli("profile", "load", tmp_path / "support").stdout
    assert "pilothouse profile secret support SHOP_TOKEN" in output
    panel.run_cli("profile", "secret", "support", "SHOP_TOKEN", input="fake-token\n")
    assert 'placeholder="Saved"' in panel.get("/profiles/support/").text
    response = panel.post("/profiles/support/sessions/", htmx=False)
    assert "The value CUSTOMER_ID" in extract_visible_text(response.text)
    panel.run_cli("profile", "remove", "support")
    assert "support" not in panel.run_cli("profile", "list").stdout
    load_profile(panel, tmp_path / "support")
    assert 'placeholder="Not set"' in panel.get("/profiles/support/").text


def test_extension_that_fails_to_load_is_named_without_advice_for_the_terminal(panel, tmp_path):
    files = {"profile.toml": 'extensions = ["tide.ts"]', "tide.ts": "throw new Error('no tide');"}
    write_files(tmp_path / "broken", files)
    load_profile(panel, tmp_path / "broken")
    text = start_profile_session(panel, "broken").run("Hello").text
    assert "tide.ts did not load. Correct it" in text
    assert "The error was: no tide" in text
    assert "pi -ne" not in text
