"""What a run reads from the database and the disk before Pi gets its prompt."""

from contextlib import suppress
from dataclasses import dataclass
from uuid import UUID

from django.db import OperationalError

from runtime_manager.channels.context_check import needs_server_query
from runtime_manager.common.exceptions import ApplicationError
from runtime_manager.common.records import Json
from runtime_manager.runtime.jobs import is_runtime_locked
from workbench.history.index import has_damaged_tail
from workbench.models import Prompt, Session
from workbench.runs.attachments import build_prompt_arguments
from workbench.runs.lifecycle import rebase_run
from workbench.workers.config import WorkerConfig, build_worker_config
from workbench.workers.model_environment import ModelEnvironment, load_model_environment


@dataclass(frozen=True)
class RunInput:
    config: WorkerConfig
    prompt_arguments: Json
    is_history_damaged: bool
    needs_server_query: bool
    environment: ModelEnvironment


def load_run_input(prompt: Prompt, has_worker: bool) -> RunInput | None:
    """None while the runtime is locked. Raises ApplicationError if the run cannot start."""
    assert prompt.run
    if is_runtime_locked():
        return None
    config = build_worker_config(prompt.run.session)
    with suppress(OperationalError):  # A run must start on a full disk too.
        rebase_run(prompt.run)
    channel = config.selected_model.channel
    return RunInput(
        config,
        build_prompt_arguments(prompt),
        has_worker and has_damaged_tail(prompt.run.session),
        channel is not None and needs_server_query(channel),
        load_model_environment(prompt, config, prompt.run.session.mode),
    )


def load_prewarm_config(session_id: UUID) -> WorkerConfig | None:
    """None if no worker can start now. The next prompt reports the cause."""
    with suppress(ApplicationError):
        if not is_runtime_locked():
            return build_worker_config(Session.objects.select_related("project").get(pk=session_id))
    return None
