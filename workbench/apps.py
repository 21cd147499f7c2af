"""Tells the runtime manager which sessions an install or a rollback would affect."""

from typing import Any

from django.apps import AppConfig

from runtime_manager.common.atomic_files import is_locked
from runtime_manager.common.config import get_config
from runtime_manager.runtime.jobs import running_sessions


class WorkbenchConfig(AppConfig):
    name = "workbench"

    def ready(self) -> None:
        running_sessions.connect(_list_running_titles)


def _list_running_titles(**_: Any) -> list[str]:
    from workbench.models import Session, Status

    if not is_locked(get_config().panel_lock_path):  # The statuses are stale after a crash.
        return []
    sessions = Session.objects.filter(status__in=[Status.RUNNING, Status.NEEDS_YOU])
    return [session.label for session in sessions]
