"""What the tool pipeline needs to know of a run."""

from collections.abc import Coroutine
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

from workbench.checkpoints.recorder import CheckpointRecorder
from workbench.executors import run_in_database_thread
from workbench.models import Prompt, Run
from workbench.runs.approvals import record_quarantined_files
from workbench.tools.network_approvals import NetworkApprovals
from workbench.tools.output_masking import OutputMasker
from workbench.tools.user_input import UserInputWaiter
from workbench.transcript.record_translator import RecordTranslator
from workbench.workers.worker import Worker


class TaskSpawner(Protocol):
    def __call__(self, coroutine: Coroutine[Any, Any, None]) -> None: ...


@dataclass
class RunContext:
    run: Run
    worker: Worker
    translator: RecordTranslator
    user_input: UserInputWaiter
    network_approvals: NetworkApprovals
    recorder: CheckpointRecorder
    spawn_task: TaskSpawner
    user_command: Prompt | None = None
    """What the user typed after "!". It needs no approval, once."""
    is_stopped: bool = False
    """Whether the run was stopped on purpose, as opposed to a crash of its worker."""

    @cached_property
    def output_masker(self) -> OutputMasker:
        return OutputMasker(self.worker.config)

    @property
    def project_directory(self) -> Path:
        return self.worker.config.launch.project_directory

    async def quarantine_git_files(self, everywhere: bool) -> str:
        """Move aside what commands have left for the user's Git to run. Returns a notice or ""."""
        if not (paths := await self.worker.shells.quarantine_git_files(everywhere)):
            return ""
        return await run_in_database_thread(
            record_quarantined_files, self.run, self.project_directory, paths
        )
