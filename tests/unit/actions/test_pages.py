"""Page access, form parsing and template syntax."""

import io
import uuid

import pytest
from django.conf import settings
from django.template.loader import get_template

from workbench.models import Approval, Dialog, Profile

[TEMPLATE_DIRECTORY] = settings.TEMPLATES[0]["DIRS"]
HTMX_HEADERS = {"HX-Request": "true"}
PAGE_PATHS = [
    "/projects/",
    "/projects/{project}/",
    "/history/",
    "/history/?q=tide",
    "/usage/",
    "/profiles/",
    "/profiles/+new/",
    "/needs-you/",
    "/audit/?kind=write",
    "/settings/",
    "/tokens/",
    "/password/",
    "/sessions/",
    "/sessions/{session}/pane/changes/",
    "/sessions/{session}/pane/files/",
]


@pytest.mark.parametrize("path_template", PAGE_PATHS)
def test_page_needs_a_login(client, owner_client, session, path_template):
    path = path_template.format(project=session.project_id, session=session.pk)
    assert client.get(path).url.startswith("/sign-in/")
    assert client.get(path, headers=HTMX_HEADERS).status_code == 401
    assert owner_client.get(path).status_code == 200


def test_token_does_not_open_pages_and_login_does_not_open_the_api(owner_client, create_api_client):
    assert create_api_client("admin").get("/settings/").url.startswith("/sign-in/")
    assert owner_client.get("/api/v1/sessions").status_code == 401


@pytest.mark.parametrize(
    "path",
    [
        f"/sessions/{uuid.UUID(int=0)}/",
        "/projects/999/",
        f"/approvals/{10**30}/",
        "/profiles/absent/",
    ],
)
def test_unknown_id_gives_the_404_page(owner_client, path):
    response = owner_client.get(path)
    assert response.status_code == 404
    assert "Nothing here" in response.text


@pytest.mark.parametrize("value", ["x", "-1", "1" * 16])
def test_invalid_number_names_its_parameter(owner_client, value):
    response = owner_client.get("/sessions/", {"start": value})
    assert (response.status_code, response.text) == (409, "“start” must be a whole number.")


def test_session_form_changes_only_the_submitted_fields(owner_client, session):
    url = f"/sessions/{session.pk}/change/"
    owner_client.post(url, {"limit": "2.50", "token_limit": "2k", "pinned": "yes"})
    owner_client.post(url, {"limit": ""})
    session.refresh_from_db()
    assert (session.spending_limit, session.token_limit, session.pinned) == (None, 2000, True)


@pytest.mark.parametrize(
    ("options", "data", "expected"),
    [
        (["a", "b\nc"], {"option": "1"}, ("answered", "b\nc")),
        ([], {"value": " a\r\nb "}, ("answered", " a\nb ")),
        ([], {"value": "a", "cancel": "yes"}, ("cancelled", "")),
    ],
)
def test_dialog_form_preserves_the_answer(owner_client, session, options, data, expected):
    dialog = Dialog.objects.create(session=session, method="editor", options=options)
    owner_client.post(f"/dialogs/{dialog.pk}/", data)
    assert Dialog.objects.values_list("state", "answer").get() == expected


@pytest.mark.parametrize(("decision", "expected_state"), [("allow", "allowed"), ("", "denied")])
def test_approval_records_the_signed_in_user(owner_client, session, decision, expected_state):
    approval = Approval.objects.create(session=session, kind="write", target="notes.txt")
    owner_client.post(f"/approvals/{approval.pk}/answer/", {"decision": decision})
    assert Approval.objects.values_list("state", "decided_by").get() == (expected_state, "owner")


def test_upload_forms_receive_their_files(owner_client, session):
    url = f"/sessions/{session.pk}/attach/"
    assert owner_client.post(url, {"file": io.BytesIO(b"Notes")}).json()["image"] is False
    assert owner_client.post(url, headers=HTMX_HEADERS).text == "Choose a file first."
    files = [io.BytesIO(b"Not JSON"), io.BytesIO(b"Not JSON")]
    response = owner_client.post("/history/import/", {"files": files}, follow=True)
    assert response.text.count("not imported") == 2


def test_profile_form_saves_command_rows_and_rejects_a_duplicate_name(owner_client):
    blank_fields = ("description", "approve", "secrets", "values", "timeout_seconds", "output_kb")
    data = {f"command_{name}": ["", ""] for name in blank_fields} | {
        "name": " support ",
        "layer": ["a\r\nb", ""],
        "command_name": ["crm", ""],
        "command_run": ["/bin/echo 'a b'", ""],
        "command_description": ["Looks customers up.", ""],
        "command_read": ["search, show", ""],
    }
    assert owner_client.post("/profiles/+new/", data).url == "/profiles/support/"
    spec = Profile.objects.get().spec
    assert (spec.instructions, spec.coding_prompt) == (["a\nb"], False)
    assert spec.commands["crm"].run == ["/bin/echo", "a b"]
    assert 'value="search, show"' in owner_client.get("/profiles/support/").text
    assert "exists already" in owner_client.post("/profiles/+new/", data).text


def test_every_template_compiles():
    paths = [path for path in TEMPLATE_DIRECTORY.rglob("*") if path.is_file()]
    assert paths
    for path in paths:
        get_template(str(path.relative_to(TEMPLATE_DIRECTORY)))
