"""Changes to a session's history file. They run in a worker thread, under the history lock."""

from typing import Any

from django.db import transaction

from runtime_manager.common.atomic_files import remove_tree
from workbench.checkpoints.retention import prune_project
from workbench.checkpoints.selection import ChangeSelector
from workbench.checkpoints.undo import begin_undo, finish_undo
from workbench.checkpoints.undo_validation import build_confirmed_plan
from workbench.event_bus import commands
from workbench.history.branches import set_working_directory, switch_branch
from workbench.history.erasure import erase_removed_texts, truncate_write_ahead_log
from workbench.history.index import delete_index
from workbench.history.usage import delete_imported_usage
from workbench.models import Project, Session
from workbench.runs.audit import erase_audit_content


def execute_history_command(command: commands.HistoryCommand[Any]) -> Any:
    session = Session.objects.select_related("project").get(pk=command.session_id)
    match command:
        case commands.SwitchBranch(seq=seq):
            switch_branch(session, seq)
        case commands.MoveSession(project_id=project_id):
            _move_session(session, Project.objects.get(pk=project_id))
        case commands.DeleteSession():
            _delete_session(session)
        case commands.UndoChanges():
            return _undo_changes(session, command)
    return None


def _move_session(session: Session, project: Project) -> None:
    session.project = project
    set_working_directory(session)
    session.save(update_fields=["project"])
    session.rules.all().delete()
    session.usage.update(project=project)


def _delete_session(session: Session) -> None:
    # The files go first. After a crash in between, recovery would otherwise adopt them again.
    remove_tree(session.directory)
    with transaction.atomic():
        erase_audit_content(session)
        delete_imported_usage(session)
        with erase_removed_texts():
            delete_index(session)
        session.delete()
    truncate_write_ahead_log()
    prune_project(session.project)  # The store holds the file versions of its checkpoints.


def _undo_changes(session: Session, command: commands.UndoChanges) -> int:
    selector = ChangeSelector(command.turn, command.since, command.change)
    plan = build_confirmed_plan(session, selector, command.digest)
    checkpoint = begin_undo(session, plan, command.overwrite, command.rewind_to)
    finish_undo(checkpoint)
    return checkpoint.pk
