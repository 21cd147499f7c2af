"""Generated requests cause no server error, and their responses match the OpenAPI document.

Generated input never names a host or a directory: see EXCLUDED_OPERATIONS and `pin_fields`.
"""

import pytest
import requests
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import (
    content_type_conformance,
    response_schema_conformance,
    status_code_conformance,
)

from tests.support.api import create_session, send_prompt, wait_for_pending, wait_for_prompt_state
from tests.support.model import build_call

CHECKS = [
    not_a_server_error,
    status_code_conformance,
    content_type_conformance,
    response_schema_conformance,
]
EXCLUDED_OPERATIONS = {
    "install": "downloads a runtime",
    "rollback": "changes the shared runtime",
    "uninstall": "changes the shared runtime",
    "load_profile": "reads the directory in the request",
    "test_channel": "contacts a channel",
    "sync": "would activate generated channels",
    "follow_events": "never ends; test_events.py checks its schema",
}
MAX_EXAMPLES = 12
schemathesis.serializer.alias("message/rfc822", "application/octet-stream")


def pin_fields(body, project, model):
    """The model has no script for a generated prompt, so it calls no tool."""
    pinned = {"project": str(project), "base_url": model.url, "key_source": "stored"}
    pinned |= {"skills": [], "extensions": [], "workspace": ""}
    return body | {name: pinned[name] for name in pinned if body.get(name)}


@pytest.fixture
def panel(start_panel):
    """A dedicated panel, because generated requests change its state arbitrarily."""
    return start_panel()


@pytest.fixture
def existing_ids(panel, model, project):
    """Path parameters of existing objects, so that not every request returns 404."""
    api = panel.open_api_client()
    session = create_session(api, project, mode="ask")
    prompt = send_prompt(
        api, session, model.add_script(build_call("write", path="a.txt", content="a\n")), id="one"
    )
    approval = wait_for_pending(api, session)["id"]
    api.post(f"/approvals/{approval}", json={"decision": "allow"})
    wait_for_prompt_state(api, prompt)
    api.put("/profiles/known", json={"name": "known"}).raise_for_status()
    [tool_message] = [m for m in api.get(f"{session}/messages").json()["items"] if m["tool"]]
    ids = {"session_id": session.rpartition("/")[2], "prompt_id": "one", "name": "known"}
    return ids | {"approval_id": approval, "seq": tool_message["seq"], "key": tool_message["key"]}


def test_generated_requests_get_documented_responses(panel, model, project, existing_ids):
    schema = schemathesis.openapi.from_dict(panel.get("/api/v1/openapi.json").json())
    operations = {o.ok().definition.raw["operationId"]: o.ok() for o in schema.get_all_operations()}
    assert set(EXCLUDED_OPERATIONS) < set(operations)
    headers = {"Authorization": f"Bearer {panel.create_token('admin')}"}
    http_session, succeeded = requests.Session(), set()
    http_session.trust_env = False

    def fuzz_operation(name, operation):
        @settings(
            max_examples=MAX_EXAMPLES,
            phases=[Phase.generate],
            suppress_health_check=list(HealthCheck),
        )
        @given(
            st.one_of(operation.as_strategy(generation_mode=mode) for mode in GenerationMode),
            st.integers(0, 3),
        )
        def check_case(case, random_choice):
            if isinstance(case.body, dict):
                case.body = pin_fields(case.body, project, model)
            if random_choice < 3 and case.path_parameters:
                case.path_parameters = {
                    key: existing_ids.get(key, value) for key, value in case.path_parameters.items()
                }
            case.headers = {k: v for k, v in (case.headers or {}).items() if k not in headers}
            response = case.call_and_validate(panel.url, http_session, headers, checks=CHECKS)
            if response.status_code < 300:
                succeeded.add(name)

        check_case()

    for name in sorted(
        set(operations) - set(EXCLUDED_OPERATIONS), key=lambda n: (n.startswith("remove"), n)
    ):
        fuzz_operation(name, operations[name])
    assert succeeded >= {"list_messages", "list_changes", "get_call", "change_session", "undo"}
    assert {row["path"] for row in panel.query("SELECT path FROM workbench_project")} == {
        str(project)
    }
    panel.stop()
    assert "Traceback" not in panel.log.read_text()
