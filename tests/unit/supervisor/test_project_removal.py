"""Removing a project, with the supervisor running."""

import pytest
from django.utils import timezone

from runtime_manager.common.exceptions import ConflictError
from tests.support.in_process_panel import OWNER
from workbench.actions.project_removal import remove_project
from workbench.actions.projects import add_project
from workbench.actions.sessions import set_archived
from workbench.lookups import list_projects
from workbench.models import Project, Session


def test_removal_archives_sessions_and_revokes_only_what_allows(panel, tmp_path):
    project, session = panel.project, panel.create_session()
    panel.run(session)
    (canary := project.directory / "canary.txt").write_text("mine")
    for allows in (True, False):
        project.rules.create(kind="read", pattern="*.txt", allows=allows)
    project.folders.create(path=str(tmp_path))
    Project.objects.update(resources={"skills": "on"})
    worktree = Project.objects.create(path="/worktree", worktree_of=project)

    remove_project(OWNER, project)
    assert list(list_projects(OWNER)) == [worktree]
    assert Session.objects.get().archived and session.history_file.exists()
    assert panel.list_worker_sessions() == set()
    assert canary.read_text() == "mine"

    set_archived(OWNER, session, False)
    assert project in list_projects(OWNER)
    set_archived(OWNER, session, True)
    project = add_project(OWNER, project.path)
    assert project in list_projects(OWNER)
    assert [rule.allows for rule in project.rules.all()] == [False]
    assert (project.resources, project.folders.count()) == ({}, 0)


def test_sessions_are_deleted_only_if_the_user_saw_them_all(panel):
    project, sessions = panel.project, [panel.create_session(), panel.create_session()]
    sessions[0].usage.create(project=project, interval_start=timezone.now(), cost=2)
    with pytest.raises(ConflictError, match="changed from 1 to 2"):
        remove_project(OWNER, project, 1)
    assert Session.objects.filter(archived=False).count() == 2
    remove_project(OWNER, project, 2)
    assert (Session.objects.count(), project.usage.get().cost) == (0, 2)
    assert project.directory.is_dir()


def test_project_with_a_run_is_not_removed(panel):
    panel.create_session().runs.create()
    with pytest.raises(ConflictError, match="has a run"):
        remove_project(OWNER, panel.project)
    assert panel.project in list_projects(OWNER)
