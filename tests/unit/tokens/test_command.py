"""The grants that `pilothouse token create` stores."""

import json

import pytest
from click.testing import CliRunner

from panel.accounts.models import Token
from panel.cli.token import token_group


@pytest.fixture
def run_command(db, monkeypatch, project):
    monkeypatch.setattr("panel.cli.token.prepare_database", lambda: None)
    monkeypatch.chdir(project)
    return lambda *arguments: CliRunner().invoke(token_group, arguments)


@pytest.mark.parametrize(
    ("options", "expected_grant"),
    [
        ((), "--project {project} --profile inside"),
        (("--project", "agent", "--project", "agent/"), "--project {project}/agent"),
        (("--profile", "outside"), "--profile outside"),
        (("--all-projects",), "--all-projects"),
        (("--scope", "admin"), "--all-projects"),
    ],
)
def test_options_replace_the_default_grant(
    run_command, create_profile, project, tmp_path, options, expected_grant
):
    for name, source in (("inside", project / "agent"), ("outside", tmp_path / "agent")):
        source.mkdir()
        create_profile(name, source)
    assert run_command("create", "ci", *options).stdout.startswith("pht_")
    grant_line = run_command("list").stdout.splitlines()[1]
    assert grant_line.strip() == expected_grant.format(project=project)


@pytest.mark.parametrize("directory", ["/", "{home}", "{home}/../data"])
def test_home_root_and_data_directory_are_not_granted(run_command, monkeypatch, home, directory):
    (home.parent / "data").mkdir(exist_ok=True)
    monkeypatch.chdir(directory.format(home=home))
    assert run_command("create", "explicit", "--project", ".").exception.code.startswith("grant_")
    result = run_command("create", "ci")
    assert (result.exit_code, "ci has no project" in result.stderr) == (0, True)
    [token] = json.loads(run_command("list", "--json").stdout)
    assert (token["all_projects"], token["projects"], token["profiles"]) == (False, [], [])


@pytest.mark.parametrize(
    ("options", "expected_code"),
    [
        (("--project", "missing"), "directory_not_found"),
        (("--profile", "missing"), "profile_not_found"),
        (("--project", ".", "--all-projects"), "grant_conflict"),
        (("--project", ".", "--scope", "admin"), "grant_conflict"),
        (("--project", ""), 2),
    ],
)
def test_invalid_grant_creates_no_token(run_command, options, expected_code):
    assert run_command("create", "ci", *options).exception.code == expected_code
    assert not Token.objects.exists()
