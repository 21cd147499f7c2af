"""An invalid value is reported with its field and its limit, and changes nothing."""

import io

import pytest

from runtime_manager.channels.forms import parse_model_ids
from runtime_manager.common.config import get_config
from runtime_manager.common.exceptions import InvalidInputError
from runtime_manager.permissions import SYSTEM_ACTOR
from runtime_manager.secrets.store import get_secret
from workbench.actions.profiles import load_profile, save_profile, set_secrets
from workbench.models import Profile
from workbench.models.profile_spec import parse_spec

JSON = "application/json"
TOOL = {"run": ["true"], "description": "x", "read": ["show"]}


@pytest.mark.parametrize(
    ("settings", "expected_field", "expected_reason"),
    [
        ({"description": "x" * 501}, "description", "use at most 500 characters"),
        ({"description": 1}, "description", "write text, in quotes"),
        ({"instructions": ["", "x" * 100_001]}, "instructions[1]", "at most 100,000 characters"),
        ({"instructions": [""] * 21}, "instructions", "list at most 20 items"),
        ({"mode": "yolo"}, "mode", "choose read-only, ask, auto-edit or auto"),
        ({"coding_prompt": "perhaps"}, "coding_prompt", "write true or false"),
        ({"commands": {"A": TOOL}}, "commands.A", "use up to 40 small letters"),
        ({"commands": {"a": "ls"}}, "commands.a", "a JSON object or a TOML table"),
        ({"commands": {"a": TOOL | {"run": []}}}, "commands.a.run", "it is empty"),
        ({"commands": {"a": TOOL | {"read": []}}}, "commands.a", "list its subcommands"),
        ({"commands": {"a": TOOL | {"output_kb": 1.5}}}, "commands.a.output_kb", "whole number"),
        (
            {"commands": {"a": TOOL | {"timeout_seconds": 4000}}},
            "commands.a.timeout_seconds",
            "use 3,600 or less",
        ),
    ],
)
def test_profile_error_names_field_and_limit(
    create_api_client, settings, expected_field, expected_reason
):
    settings = settings | {"name": "shop"}
    with pytest.raises(InvalidInputError) as raised:
        parse_spec(settings)
    response = create_api_client("admin").put("/api/v1/profiles/shop", settings, JSON)
    assert response.status_code == 422
    assert str(raised.value).startswith(f"{expected_field} is not valid: ")
    assert response.json()["error"]["message"].startswith(f"{expected_field}: ")
    assert expected_reason in str(raised.value)
    assert expected_reason in response.json()["error"]["message"]


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("sessions?limit=201", "limit: use 200 or less."),
        ("sessions?cursor=x", "cursor: pass a value that an earlier response gave, unchanged."),
        ("approvals?session=1", "session: write the whole id, which is a UUID."),
    ],
)
def test_query_error_names_its_parameter(create_api_client, path, expected):
    assert create_api_client("read").get(f"/api/v1/{path}").json()["error"]["message"] == expected


def test_oversized_body_error_names_the_limit(create_api_client):
    response = create_api_client("admin").post("/api/v1/sessions", {"title": "x" * 2**22}, JSON)
    assert "at most 2.5 MB" in response.json()["error"]["message"]


def test_oversized_form_error_names_the_limit(owner_client):
    files = [io.BytesIO(b"{}") for _ in range(101)]
    assert "at most 100 files" in owner_client.post("/history/import/", {"files": files}).text
    assert "at most 2.5 MB" in owner_client.post("/profiles/+new/", {"layer": "x" * 2**22}).text


def test_audit_filter_error_names_the_format(owner_client):
    expected = "The filter “since” is not valid: write a date, as in 2026-01-31."
    assert owner_client.get("/audit/?since=soon").text == expected


def test_model_id_error_names_the_limit():
    with pytest.raises(InvalidInputError, match=r"model\.id is not valid: use at most 1,000"):
        parse_model_ids("x" * 1001)


@pytest.mark.parametrize(
    ("name", "value", "expected_reason"),
    [
        ("max_workers", "0", "use a number above 0"),
        ("idle_minutes", "5m", "write a number, as in 2.5"),
        ("sandbox", "maybe", "write true or false"),
        ("extra_ca", "/nonexistent", "name a file that exists"),
        ("proxy", "host:1", "write an address that starts with http:// or https://"),
    ],
)
def test_setting_error_names_variable_and_limit(configure, name, value, expected_reason):
    configure(**{name: value})
    with pytest.raises(InvalidInputError) as raised:
        get_config()
    assert f"PILOTHOUSE_{name.upper()} is not valid ({expected_reason})" in str(raised.value)


def write_profile(directory, run, program=b"#!/bin/sh\n", mode=0o755):
    (directory / "tool").write_bytes(program)
    (directory / "tool").chmod(mode)
    (directory / "profile.toml").write_text(
        f'name = "shop"\n[commands.shop]\nrun = {run}\ndescription = "x"\n'
        'read = ["show"]\nsecrets = ["TOKEN"]'
    )
    return str(directory)


@pytest.mark.parametrize(
    ("arguments", "expected_reason"),
    [
        ([["tool"]], "tool is not on the panel's PATH"),
        ([["./absent"]], "there is no file ./absent"),
        ([["sh", "-u", "absent.sh"]], "there is no file absent.sh"),
        ([["./tool"], b"#!/bin/sh\n", 0o644], "./tool is not executable"),
        ([["./tool"], b"#!/bin/sh\r\n"], "Windows line endings"),
        ([["./tool"], b"#!/usr/bin/env absent\n"], "names absent, which is not installed"),
    ],
)
def test_program_that_cannot_start_is_rejected(db, tmp_path, arguments, expected_reason):
    with pytest.raises(InvalidInputError, match=r"^commands\.shop\.run is not valid") as raised:
        load_profile(SYSTEM_ACTOR, write_profile(tmp_path, *arguments))
    assert expected_reason in str(raised.value)
    assert not Profile.objects.exists()


@pytest.mark.parametrize("run", [["./tool", "new.py"], ["sh", "tool"], ["sh", "-c", "a.sh"]])
def test_profile_loads_before_its_secret_is_set(owner_client, create_api_client, tmp_path, run):
    data, api = {"folder": write_profile(tmp_path, run)}, create_api_client("read")
    assert "Set TOKEN" in owner_client.post("/profiles/+load/", data, follow=True).text
    assert "Not set: TOKEN" in owner_client.get("/profiles/").text
    assert api.get("/api/v1/profiles").json()["items"][0]["missing_secrets"] == ["TOKEN"]
    set_secrets(SYSTEM_ACTOR, Profile.objects.get(), {"TOKEN": "fake-token"})
    assert "Not set" not in owner_client.get("/profiles/").text
    assert api.get("/api/v1/profiles").json()["items"][0]["missing_secrets"] == []


def test_invalid_secret_prevents_the_save(db):
    spec = parse_spec({"name": "shop", "commands": {"shop": TOOL | {"secrets": ["TOKEN"]}}})
    with pytest.raises(InvalidInputError, match="TOKEN is not valid: use at most 20,000"):
        save_profile(SYSTEM_ACTOR, spec, secret_values={"TOKEN": "x" * 20_001})
    assert not Profile.objects.exists()
    assert not get_secret("profile/shop/TOKEN")
