"""The offer to enable resources, the secrets of MCP entries, and resources for all projects."""

import json

import pytest

from runtime_manager.common.exceptions import ApplicationError, ConflictError
from runtime_manager.permissions import SYSTEM_ACTOR
from runtime_manager.secrets.store import set_secret
from tests.support.resources import RESOURCE_FILES, write_files
from workbench.actions import global_resources, resources
from workbench.actions.profiles import save_profile
from workbench.actions.projects import add_project
from workbench.models.profile_spec import parse_spec
from workbench.projects.global_resources import get_resources_path, read_instructions
from workbench.projects.resources import (
    ResourceKind,
    compute_digest,
    discover_resources,
    get_trusted_resources,
)
from workbench.projects.session_resources import get_session_resources

SKILL = RESOURCE_FILES[".pi/skills/knots/SKILL.md"]
HTTP_ENTRY = {"url": "https://docs.invalid/mcp", "headers": {"Authorization": "Bearer ${TOKEN}"}}


@pytest.fixture(autouse=True)
def pi_directory(configure, monkeypatch, tmp_path):
    (tmp_path / "data").mkdir()
    configure(data_dir=tmp_path / "data")
    monkeypatch.setenv("PI_CODING_AGENT_DIR", str(tmp_path / "pi"))
    return tmp_path / "pi"


def trust_entry(project, settings):
    write_files(project.directory, {".mcp.json": json.dumps({"mcpServers": {"docs": settings}})})
    discovered = discover_resources(project.directory, ResourceKind.MCP)
    resources.set_resource_consent(SYSTEM_ACTOR, project, "mcp", discovered.consent)
    return discovered


def grant_token(project, settings, value="CANARY-token"):
    [entry] = trust_entry(project, settings).servers
    resources.grant_mcp_secret(SYSTEM_ACTOR, project, entry.digest, "TOKEN", value)
    return get_trusted_resources(project)[0]


def test_secret_needs_a_grant_for_the_project_and_the_entry(stored_project, tmp_path):
    granted = grant_token(stored_project, HTTP_ENTRY)
    assert granted.http_servers[0].headers == {"authorization": "Bearer CANARY-token"}
    assert "CANARY" not in json.dumps(granted.servers) + repr(granted)

    (tmp_path / "other").mkdir()
    trust_entry(other_project := add_project(SYSTEM_ACTOR, str(tmp_path / "other")), HTTP_ENTRY)
    assert get_trusted_resources(other_project)[0].servers == {}

    [old_entry] = trust_entry(stored_project, HTTP_ENTRY).servers
    for changed in (
        HTTP_ENTRY | {"url": "https://other.invalid/mcp"},
        {"command": "node", "env": {"KEY": "$TOKEN"}},
    ):
        trust_entry(stored_project, changed)
        assert get_trusted_resources(stored_project)[0].servers == {}
        with pytest.raises(ConflictError):
            resources.grant_mcp_secret(SYSTEM_ACTOR, stored_project, old_entry.digest, "TOKEN")


def test_removed_secret_loses_its_grants(stored_project):
    grant_token(stored_project, HTTP_ENTRY)
    resources.remove_mcp_secret(SYSTEM_ACTOR, "TOKEN")
    resources.set_mcp_secret(SYSTEM_ACTOR, "TOKEN", "CANARY-other")
    assert get_trusted_resources(stored_project)[0].servers == {}


def test_entry_cannot_name_the_environment_or_another_secret(stored_project, monkeypatch):
    monkeypatch.setenv("TOKEN", "CANARY-environment")
    set_secret(SYSTEM_ACTOR, "TOKEN", "CANARY-store")
    with pytest.raises(ApplicationError, match="Enter the value of TOKEN"):
        grant_token(stored_project, HTTP_ENTRY, "")


def test_values_are_encoded_for_their_position(stored_project):
    environment = {"A": "$TOKEN", "B": "${HOME}/$$", "C": "${LEVEL:-info}"}
    settings = {"command": "node", "args": ["--key=${TOKEN}"], "env": environment}
    server = grant_token(stored_project, settings, "!a$b/c").servers["docs"]
    assert server["args"] == ["--key=!a$b/c"]
    assert server["env"] == {"A": "$!a$$b/c", "B": "${HOME}/$$", "C": "info"}
    granted = grant_token(stored_project, {"url": "https://docs.invalid/?key=${TOKEN}"}, "a&b/c")
    assert granted.http_servers[0].url == "https://docs.invalid/?key=a%26b%2Fc"


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"url": "https://${TOKEN}.docs.invalid/"}, "no user or variable"),
        ({"url": "https://docs.invalid@other.invalid/"}, "no user or variable"),
        ({"url": "http://docs.invalid:99999/"}, "must start with http"),
        ({"url": "file:///mcp"}, "must start with http"),
        (HTTP_ENTRY | {"headers": {"Authorization": "!echo key"}}, "runs a command"),
        (HTTP_ENTRY | {"headers": {"Key": "a\nb"}}, "is not valid"),
        (HTTP_ENTRY | {"headers": {"Host": "other.invalid"}}, "sets the header Host"),
        (HTTP_ENTRY | {"auth": {"provider": "openai"}}, "not supported"),
        ([], "neither a command nor a url"),
    ],
)
def test_invalid_entry_is_omitted_with_its_cause(stored_project, settings, expected):
    assert expected in trust_entry(stored_project, settings).problem
    assert get_trusted_resources(stored_project)[0].servers == {}


def test_trust_of_the_files_alone_does_not_cover_a_url(stored_project):
    """Stored digests from before HTTP servers worked are of this kind."""
    files = trust_entry(stored_project, {"url": "https://docs.invalid/mcp"}).files
    stored_project.resources = {"mcp": compute_digest(files)}
    trusted, changed_labels = get_trusted_resources(stored_project)
    assert (trusted.servers, changed_labels) == ({}, ("MCP servers",))


@pytest.mark.parametrize(
    ("action", "expected_kinds"),
    [("all", {"context", "extensions"}), ("text", {"context"}), ("dismiss", set())],
)
def test_answered_offer_is_not_repeated(owner_client, session, monkeypatch, action, expected_kinds):
    prewarmed = []
    monkeypatch.setattr("workbench.actions.sessions.prewarm_worker", lambda *_: prewarmed.append(1))
    project, path = session.project, f"/sessions/{session.pk}/resources/"
    assert "<form" not in owner_client.get(path).text
    write_files(project.directory, {"AGENTS.md": "Hello", ".pi/extensions/tide.js": ""})

    def list_offered():
        offered = owner_client.get(path).context["offered"]
        return [f"{discovered.kind}:{discovered.consent}" for discovered in offered]

    stale_offer = list_offered()
    write_files(project.directory, {".pi/extensions/tide.js": "// changed"})
    response = owner_client.post(path, {"action": "all", "offered": stale_offer})
    assert "changed after this page" in response.text
    owner_client.post(path, {"action": action, "offered": list_offered()})
    project.refresh_from_db()
    assert (set(project.resources), list_offered()) == (expected_kinds, [])
    assert bool(prewarmed) == bool(expected_kinds)


def test_import_copies_no_credentials_and_changes_nothing(db, pi_directory, tmp_path):
    files = {"AGENTS.md": "Be brief.", "skills/deep/knots/SKILL.md": SKILL, "skills/one.md": SKILL}
    files |= dict.fromkeys(["auth.json", "skills/deep/knots/.env", "../private"], "CANARY-key")
    write_files(pi_directory, files | {"skills/deep/knots/scripts/tie.sh": "true"})
    (pi_directory / "APPEND_SYSTEM.md").symlink_to(pi_directory / "auth.json")
    (pi_directory / "skills/deep/knots/hard.md").hardlink_to(pi_directory / "auth.json")
    (pi_directory / "skills/deep/knots/link.txt").symlink_to(tmp_path / "private")
    change_times = {path: path.lstat().st_ctime_ns for path in pi_directory.rglob("*")}
    global_resources.set_global_instructions(SYSTEM_ACTOR, "Be kind.")
    for _ in range(2):
        assert global_resources.import_pi_setup(SYSTEM_ACTOR).skills == ["knots", "one"]
    assert read_instructions() == "Be kind.\n\nBe brief."
    skills = get_resources_path("skills")
    copies = {str(path.relative_to(skills)) for path in skills.rglob("*") if path.is_file()}
    assert copies == {"knots/SKILL.md", "knots/scripts/tie.sh", "one/SKILL.md"}
    assert change_times == {path: path.lstat().st_ctime_ns for path in pi_directory.rglob("*")}


def test_session_with_a_profile_gets_no_global_resources(session, pi_directory):
    write_files(pi_directory, {"AGENTS.md": "Be brief.", "skills/knots/SKILL.md": SKILL})
    global_resources.import_pi_setup(SYSTEM_ACTOR)
    loaded = get_session_resources(session)[0]
    assert (len(loaded.instructions), len(loaded.skills)) == (1, 1)
    session.profile = save_profile(SYSTEM_ACTOR, parse_spec({"name": "support"}))
    loaded = get_session_resources(session)[0]
    assert loaded.instructions + loaded.skills + loaded.global_paths == ()


@pytest.mark.parametrize(
    ("action", "value", "expected_code"),
    [
        (global_resources.install_package, "git:example.invalid/a/b", "invalid_package_source"),
        (global_resources.install_package, "--version", "invalid_package_source"),
        (global_resources.install_package, "/nonexistent", "package_manifest_missing"),
        (global_resources.remove_package, "..", "package_not_found"),
        (global_resources.remove_global_skill, "..", "skill_not_found"),
        (global_resources.set_global_instructions, "x" * 100_001, "instructions_too_long"),
    ],
    ids=lambda value: getattr(value, "__name__", None) or value[:24],
)
def test_invalid_input_is_rejected(db, action, value, expected_code):
    with pytest.raises(ApplicationError) as raised:
        action(SYSTEM_ACTOR, value)
    assert raised.value.code == expected_code
