"""Which permissions each action and lookup requires, and the rules that depend on values."""

import inspect
import pkgutil
from importlib import import_module
from pathlib import Path

import pytest

import workbench.actions
from runtime_manager import permissions
from runtime_manager.common.exceptions import PermissionDeniedError
from runtime_manager.demo.tour import TOUR_MODEL
from runtime_manager.permissions import SYSTEM_ACTOR, Permission, build_token_actor
from workbench.actions import sessions
from workbench.actions.profiles import save_profile
from workbench.models import Mode
from workbench.models.profile_spec import parse_spec

JSON = "application/json"
ACTIONS_BY_PERMISSION = {
    "read": """get_approval get_change get_dialog get_profile get_project get_prompt get_rule
        check_command get_session list_available_projects list_projects
        list_visible list_missing_secrets list_unsaved_work mark_read preview_undo
        select_last_turn""",
    "prompt": """add_managed_project add_project close_worker compact_session continue_run
        create_session dismiss_failure fork_session get_or_create_blank_session
        get_or_create_session get_profile_project prewarm_worker recall_prompt
        copy_message hold_prompt resubmit_prompt withdraw_prompt
        rename_session set_archived set_mode set_model set_pinned set_spending_limit
        set_thinking_level set_token_limit start_channel_session start_tour
        stop_background_command stop_run submit_prompt switch_branch upload_attachment""",
    "approve": "add_rule answer_approval answer_dialog revoke_rule undo_changes",
    "admin": """add_extra_directory create_login_link create_token delete_session import_file
        import_path list_tokens load_profile move_session remove_extra_directory remove_profile
        remove_project
        remove_webhook remove_worktree revoke_token save_profile send_test_webhook
        rotate_token set_default_mode set_resource_consent set_secrets set_webhook
        start_worktree_session
        add_global_skills dismiss_resources enable_resources grant_mcp_secret import_pi_setup
        install_package remove_global_skill remove_mcp_secret remove_package revoke_mcp_secret
        set_global_instructions set_mcp_secret set_package_trust""",
}
REQUIRED_PERMISSIONS = {
    name: permission
    for permission, names in ACTIONS_BY_PERMISSION.items()
    for name in names.split()
}
GRANTED_PERMISSIONS = {
    "read": {"read"},
    "prompt": {"prompt"},
    "approve": {"read", "approve"},
    "admin": {"read", "prompt", "approve", "admin"},
}
# Authentication, and helpers that neither change data nor return stored objects.
UNAUTHORIZED_FUNCTIONS = """find_token format_composer_input get_owner has_owner_password hash_token
    is_repository refresh_token_actor list_available_modes parse_composer_input parse_dollars
    parse_tokens use_login_link"""
MODULE_NAMES = [
    *(
        module.name
        for module in pkgutil.iter_modules(workbench.actions.__path__, "workbench.actions.")
    ),
    "workbench.lookups",
    "panel.accounts.actions",
    "panel.accounts.tokens",
]
FUNCTIONS = {
    name: function
    for module_name in MODULE_NAMES
    for name, function in inspect.getmembers(import_module(module_name), inspect.isfunction)
    if function.__module__ == module_name and not name.startswith("_")
}


def build_actor(*scopes):
    return build_token_actor(1, "program", scopes)


def test_every_action_is_in_the_permission_table():
    assert set(FUNCTIONS) == {*REQUIRED_PERMISSIONS, *UNAUTHORIZED_FUNCTIONS.split()}


@pytest.mark.parametrize("scope", GRANTED_PERMISSIONS)
def test_scope_grants_only_its_permissions(scope):
    actor = build_actor(scope)
    granted = {name for name in Permission if permissions.has_permission(actor, name)}
    assert granted == GRANTED_PERMISSIONS[scope]


@pytest.mark.parametrize("name", REQUIRED_PERMISSIONS)
def test_action_checks_its_permission_before_it_uses_an_argument(db, name):
    function, required_permission = FUNCTIONS[name], REQUIRED_PERMISSIONS[name]
    first_parameter, *parameters = inspect.signature(function).parameters.values()
    assert first_parameter.name == "actor"
    arguments = {
        parameter.name: None
        for parameter in parameters
        if parameter.default is parameter.empty and parameter.kind != parameter.VAR_KEYWORD
    }
    for scope, granted in GRANTED_PERMISSIONS.items():
        if required_permission not in granted:
            with pytest.raises(PermissionDeniedError) as raised:
                list(function(build_actor(scope), **arguments))  # `import_path` is a generator.
            assert raised.value.parameters == {"scope": required_permission}


def test_mode_names_match_the_model():
    assert set(permissions.AUTOMATIC_MODES) == set(Mode) - {Mode.READ_ONLY, Mode.ASK}


@pytest.mark.parametrize("mode", permissions.AUTOMATIC_MODES)
def test_automatic_mode_needs_approve(session, mode):
    with pytest.raises(PermissionDeniedError):
        sessions.set_mode(build_actor("prompt"), session, mode)
    with pytest.raises(PermissionDeniedError):
        sessions.create_session(build_actor("prompt"), session.project, mode)
    sessions.set_mode(build_actor("prompt", "approve"), session, mode)
    session.refresh_from_db()
    assert session.mode == mode


@pytest.mark.parametrize(
    ("scopes", "expected_mode"), [(["prompt"], "ask"), (["prompt", "approve"], "auto-edit")]
)
def test_automatic_default_mode_is_downgraded_without_approve(
    stored_project, scopes, expected_mode
):
    sessions.set_default_mode(SYSTEM_ACTOR, "auto-edit")
    profile = save_profile(SYSTEM_ACTOR, parse_spec({"name": "eager", "mode": "auto-edit"}))
    actor = build_actor(*scopes)
    assert sessions.create_session(actor, stored_project).mode == expected_mode
    assert sessions.create_session(actor, stored_project, profile=profile).mode == expected_mode


@pytest.mark.parametrize(
    ("path", "needs_admin"),
    [
        ("/home/ada/code", False),
        ("/home/ada/code/.hidden", False),
        ("/srv/etc", False),
        ("/home/ada/.config/tool", True),
        ("/etc/nginx", True),
    ],
)
def test_sensitive_project_directory_needs_admin(path, needs_admin):
    directories = Path(path), Path("/home/ada")
    permissions.require_new_project_permission(build_actor("admin"), *directories)
    if needs_admin:
        with pytest.raises(PermissionDeniedError):
            permissions.require_new_project_permission(build_actor("approve"), *directories)
    else:
        permissions.require_new_project_permission(build_actor("prompt"), *directories)


def test_limit_needs_approve_and_the_denial_rolls_back_other_fields(session, create_api_client):
    body = {"title": "Renamed", "token_limit": 0}
    response = create_api_client("prompt").patch(f"/api/v1/sessions/{session.pk}", body, JSON)
    message = "Changing a limit needs the scope approve. Use a token that has it."
    assert response.status_code == 403
    assert response.json() == {"error": {"code": "forbidden", "message": message}}
    session.refresh_from_db()
    assert session.title == ""


def test_prompt_scope_alone_can_use_every_prompt_route(
    create_api_client, monkeypatch, configure, tmp_path
):
    # The profile's workspace is under a hidden directory, as it is in a default installation.
    monkeypatch.setenv("HOME", str(tmp_path))
    configure(data_dir=tmp_path / ".local" / "pilothouse")
    save_profile(SYSTEM_ACTOR, parse_spec({"name": "support", "model": TOUR_MODEL}))
    client = create_api_client("prompt")
    response = client.post("/api/v1/sessions", {"profile": "support"}, JSON)
    assert response.status_code == 201, response.text
    url = f"/api/v1/sessions/{response.json()['id']}"
    responses = [
        client.patch(url, {"title": "Renamed", "mode": "read-only"}, JSON),
        client.post(f"{url}/attachments?name=notes.txt", b"Notes", "application/octet-stream"),
        client.post(f"{url}/prompts", {"id": "first", "text": "Hello"}, JSON),
        client.post(f"{url}/prompts", {"id": "second", "text": "Hello"}, JSON),
        client.delete(f"{url}/queue/second"),
        client.post(f"{url}/stop"),
        client.post(f"{url}/continue"),
        client.get(url),
    ]
    statuses = [response.status_code for response in responses]
    assert statuses == [200, 201, 202, 202, 200, 200, 200, 403]
