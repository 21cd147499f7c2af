"""Which projects, profiles, sessions, keys and mail a confined token has access to."""

import pytest
from django.utils import timezone

from panel.accounts.models import Token
from panel.inbox.actions.ingestion import ingest_mail
from panel.inbox.models import Inbox
from runtime_manager.permissions import SYSTEM_ACTOR
from workbench.actions.profiles import get_profile_project, remove_profile
from workbench.actions.projects import add_managed_project, add_project
from workbench.actions.rules import add_rule
from workbench.actions.sessions import create_session
from workbench.history.search import MAX_SESSIONS_PER_PAGE, ROW_BATCH_SIZE, add_texts
from workbench.history.usage import build_usage_report
from workbench.lookups import list_visible
from workbench.models import HistoryIndex, Preferences, Project, Session
from workbench.notifications.pending_items import count_pending_items, list_failed_sessions
from workbench.web.sidebar import get_session_batch

pytestmark = pytest.mark.django_db


def post_session(client, project=None, **fields):
    body = {"project": project and str(project), **fields}
    return client.post("/api/v1/sessions", body, "application/json")


def list_titles(client):
    return {session["title"] for session in client.get("/api/v1/sessions").json()["items"]}


def create_owner_session(directory, title="", **fields):
    project = add_managed_project(SYSTEM_ACTOR, directory)
    return create_session(SYSTEM_ACTOR, project, title=title, **fields)


@pytest.mark.parametrize(
    ("path", "expected_status"),
    [
        ("project", 201),
        ("project/src", 201),
        ("link-to-project", 201),
        ("project/missing", 409),
        ("project/.git", 403),
        ("project/link-to-documents", 403),
        ("project/link-to-documents/missing", 403),
        ("project/../home/Documents", 403),
        ("home/Documents", 403),
        ("home/missing", 403),
        ("home/missing/../../project", 201),
        ("project-2", 403),
        ("PROJECT", 403),
    ],
)
def test_session_directory_must_resolve_into_a_granted_one(
    create_client, project, home, tmp_path, path, expected_status
):
    for name in ("project/src", "project/.git", "home/Documents", "project-2", "PROJECT"):
        (tmp_path / name).mkdir()
    (project / "link-to-documents").symlink_to(home / "Documents")
    (tmp_path / "link-to-project").symlink_to(project)
    client = create_client(projects=[tmp_path / "link-to-project"])
    assert post_session(client, f"{tmp_path}/{path}").status_code == expected_status
    assert Project.objects.count() == Session.objects.count() == (expected_status == 201)


def test_new_subproject_cannot_bypass_a_deny_rule(create_client, project):
    (private_directory := project / "private").mkdir()
    add_rule(SYSTEM_ACTOR, add_project(SYSTEM_ACTOR, str(project)), "read", "private/**", False)
    client = create_client(projects=[project])
    assert post_session(client, private_directory).status_code == 403
    add_project(SYSTEM_ACTOR, str(private_directory))
    assert post_session(client, private_directory).status_code == 201


@pytest.mark.parametrize(
    ("scopes", "expected_titles"),
    [
        ((), set()),
        (("read",), {"project", "subdirectory", "worktree"}),
        (("approve",), {"project", "subdirectory", "worktree"}),
        (("prompt", "approve"), {"project", "subdirectory", "worktree"}),
    ],
)
def test_scopes_decide_which_sessions_are_visible(
    create_client, create_profile, project, tmp_path, scopes, expected_titles
):
    main_project = create_owner_session(project, "project").project
    create_owner_session(project / "src", "subdirectory")
    create_owner_session(project, "other profile", profile=create_profile("crm"))
    create_owner_session(tmp_path / "PROJECT", "other project")
    worktree = create_owner_session(tmp_path / "data/projects/worktrees/a", "worktree").project
    Project.objects.filter(pk=worktree.pk).update(worktree_of=main_project)
    client = create_client(*scopes, projects=[project])
    assert list_titles(client) == expected_titles
    if not scopes:
        post_session(client, worktree.path, title="own")
        assert list_titles(client) == {"own"}
        assert list_titles(create_client(name="other", projects=[project])) == set()


def test_profile_includes_its_workspace_only_for_that_profile(
    create_client, create_profile, project, tmp_path
):
    workspace = get_profile_project(SYSTEM_ACTOR, create_profile("crm")).directory
    create_profile("shop")
    client = create_client(profiles=["crm", "shop"])
    assert post_session(client, profile="crm", title="default").status_code == 201
    assert post_session(client, workspace, profile="crm", title="explicit").status_code == 201
    assert post_session(client, workspace).status_code == 403
    assert post_session(client, workspace, profile="shop").status_code == 403
    assert post_session(client, project, profile="crm").status_code == 403
    assert list_titles(client) == {"default", "explicit"}
    client = create_client(name="other", projects=[project])
    assert post_session(client, project, profile="crm").status_code == 404


def test_directory_that_contains_the_data_directory_excludes_it(
    create_client, create_profile, configure, project
):
    configure(data_dir=project / "data")
    workspace = get_profile_project(SYSTEM_ACTOR, create_profile("crm")).directory
    assert post_session(create_client(projects=[project]), workspace).status_code == 403


def test_new_profile_does_not_inherit_the_grant_of_a_removed_one(create_client, create_profile):
    profile = create_profile("crm")
    client = create_client(profiles=["crm"])
    create_profile("crm")  # Saving it again keeps the grant.
    assert client.get("/api/v1/profiles/crm").status_code == 200
    remove_profile(SYSTEM_ACTOR, profile)
    create_profile("crm")
    assert client.get("/api/v1/profiles/crm").status_code == 404


def test_grant_inside_the_data_directory_moves_with_it(create_client, configure, tmp_path):
    (directory := tmp_path / "data/projects/tides").mkdir(parents=True)
    client = create_client(projects=[directory])
    configure(data_dir=(tmp_path / "data").rename(tmp_path / "restored"))
    assert post_session(client, tmp_path / "restored/projects/tides").status_code == 201


def test_key_of_a_confined_token_neither_reveals_nor_occupies_another(
    create_client, project, tmp_path
):
    (other_project := tmp_path / "other").mkdir()
    first, second = (create_client(name=name, projects=[project]) for name in ("first", "second"))
    unconfined = create_client(name="unconfined", all_projects=True)
    requests = [(first, project), (second, project), (unconfined, other_project)]
    created = [post_session(*request, key="nightly") for request in requests]
    repeated = [post_session(*request, key="nightly") for request in requests]
    assert [response.status_code for response in created + repeated] == [201] * 3 + [200] * 3
    assert [response.json() for response in repeated] == [response.json() for response in created]
    (project / "src").mkdir()
    assert post_session(first, project / "src", key="nightly").status_code == 409
    approver = create_client("prompt", "approve", name="approver", projects=[project])
    assert post_session(approver, project, key="nightly").json() == created[0].json()


def test_search_pages_skip_invisible_sessions(create_client, project, tmp_path):
    directories = [project] * 2 + [tmp_path / "other"] * (MAX_SESSIONS_PER_PAGE + 1) + [project]
    for number, directory in enumerate(directories, 1):
        session = create_owner_session(directory, str(number))
        HistoryIndex.objects.create(session=session, number=number)
        add_texts(number, ((seq, "needle") for seq in range(ROW_BATCH_SIZE // 2 + 1)))
    page = create_client("read", projects=[project]).get("/api/v1/sessions?q=needle").json()
    assert [session["title"] for session in page["items"]] == [str(len(directories)), "2", "1"]
    assert page["next"] is None


def test_sidebar_usage_and_pending_items_are_confined(create_client, project, tmp_path):
    visible, hidden = (create_owner_session(path) for path in (project, tmp_path / "other"))
    for session in (visible, hidden):
        session.usage.create(project=session.project, interval_start=timezone.now(), tokens=5)
    Session.objects.update(status="failed")
    Preferences.objects.create()
    create_client("read", projects=[project])
    actor = Token.objects.get().actor
    assert get_session_batch(actor).groups == {visible.project: [visible]}
    assert build_usage_report(actor, 7).whole.tokens == 5
    assert (list_failed_sessions(actor), count_pending_items(actor)) == ([visible], 1)
    assert not list_visible(actor, Preferences)  # A model without a condition is invisible.


def test_inbox_belongs_to_its_profile(create_client, create_profile):
    Inbox.objects.create(pk=1, profile=create_profile("parts"))
    ingest_mail(b"Subject: fetched\n\nHello")
    program = create_client(profiles=["parts"])
    response = program.post("/api/v1/inbox/messages", b"Subject: own\n\nHello", "message/rfc822")
    assert response.status_code == 201
    reader = create_client("read", name="reader", profiles=["parts"])
    for client, expected_subjects in ((program, ["own"]), (reader, ["own", "fetched"])):
        items = client.get("/api/v1/inbox/messages").json()["items"]
        assert [mail["subject"] for mail in items] == expected_subjects
