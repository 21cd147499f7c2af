"""Record and undo turns in the test process, with the real shell host and journal."""

import asyncio
import os
import threading
from contextlib import contextmanager
from pathlib import Path

from django.utils import timezone

from runtime_manager.permissions import SYSTEM_ACTOR
from tests.support.waiting import wait_until
from workbench.actions.changes import preview_undo
from workbench.checkpoints.command_journal import CommandJournal, RecorderSlot
from workbench.checkpoints.recorder import CheckpointRecorder
from workbench.checkpoints.selection import ChangeSelector
from workbench.checkpoints.summary import build_receipt
from workbench.checkpoints.undo import begin_undo, finish_undo
from workbench.history.branches import ensure_history
from workbench.models import Project, Session
from workbench.shell.client import Shell, ShellLaunchConfig, build_host_command
from workbench.tools.file_writes import prepare_write
from workbench.workers.scratch import get_worker_process_registry

GIT_ENVIRONMENT = {
    "GIT_OPTIONAL_LOCKS": "0",
    **dict.fromkeys(("GIT_AUTHOR_NAME", "GIT_COMMITTER_NAME"), "Agent"),
    **dict.fromkeys(("GIT_AUTHOR_EMAIL", "GIT_COMMITTER_EMAIL"), "agent@example.invalid"),
}


class RecordedTurn:
    """Calls `CheckpointRecorder` in the same order as the tool handlers."""

    def __init__(self, session):
        self._session, self.run = session, session.record.runs.create()
        self.directory, self.recorder = session.directory, CheckpointRecorder(self.run)
        self.allows_loss, self.lost_paths = False, []

    @contextmanager
    def start_command(self, command):
        """The block runs while the command does."""
        journal = None
        if self._session.uses_journal:
            self._session.slot.activate_recorder(self.recorder)
            journal = CommandJournal(self._session.slot, self._approve_loss)
        else:
            self.recorder.prepare_scan()
        future = self._session.submit(self._session.shell.run(command, 60, len, journal))
        yield future
        future.result()
        self.recorder.record_scan()

    def run_command(self, command, check=True):
        with self.start_command(command) as future:
            result = future.result()
        assert not (check and result.exit_code), result.output
        return result

    @contextmanager
    def pause_command(self, before, after=":"):
        """The block runs between the two parts of one command."""
        paused, resumed = self.directory.parent / "paused", self.directory.parent / "resumed"
        wait = f"sleep 0.3; : > {paused}; until [ -e {resumed} ]; do sleep 0.01; done"
        with self.start_command(f"{before}; {wait}; {after}"):
            wait_until(paused.exists)
            yield
            resumed.touch()
        paused.unlink()
        resumed.unlink()

    def write_file(self, name, content):
        write = prepare_write(self.directory, name, self.directory / name, content, None)
        self._session.slot.activate_recorder(self.recorder)
        self.recorder.prepare_write(write.path)
        try:
            write.execute()
        finally:
            self.recorder.release_writer()

    @property
    def selector(self):
        return ChangeSelector(turn=self.recorder.checkpoint.pk)

    @property
    def receipt(self):
        return build_receipt(self.run)

    def _approve_loss(self, path, cause):
        self.lost_paths.append(os.path.basename(os.fsdecode(path)))
        return self.allows_loss


class CheckpointSession:
    """A session without Pi or a sandbox, for tests that need an exact order of events."""

    def __init__(self, directory, uses_journal=True):
        project = Project.objects.get_or_create(path=str(directory))[0]
        self.record = Session.objects.create(project=project, mode="auto")
        self.directory, self.uses_journal, self.slot = directory, uses_journal, RecorderSlot()
        ensure_history(self.record)
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        environment = {"PATH": os.environ["PATH"], "HOME": str(directory.parent)} | GIT_ENVIRONMENT
        launch_config = ShellLaunchConfig(build_host_command(), Path(directory), environment)
        registry = get_worker_process_registry()
        self.shell = self.submit(Shell.start(launch_config, registry, lambda _: None)).result()

    def submit(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop)

    def close(self):
        self.submit(self.shell.close()).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    @contextmanager
    def record_turn(self):
        turn = RecordedTurn(self)
        yield turn
        turn.recorder.close()
        self.end_runs()

    def run_turn(self, *commands):
        with self.record_turn() as turn:
            for command in commands:
                turn.run_command(command)
        return turn

    def end_runs(self):
        self.record.runs.update(ended_at=timezone.now(), state="finished")

    def plan_undo(self, selector=None):
        return preview_undo(SYSTEM_ACTOR, self.record, selector or ChangeSelector())

    def get_conflicts(self, selector=None):
        return {
            step.change.name: step.conflict
            for step in self.plan_undo(selector).steps
            if step.conflict
        }

    def apply_undo(self, selector=None, overwrite=False):
        plan = self.plan_undo(selector)
        overwritten_ids = [step.change.last for step in plan.steps if overwrite]
        finish_undo(undo := begin_undo(self.record, plan, overwritten_ids, None))
        return ChangeSelector(turn=undo.pk)
