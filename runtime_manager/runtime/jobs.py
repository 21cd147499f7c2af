"""The runtime lock, and job progress that is stored in files for any process to read."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from enum import StrEnum

from django.dispatch import Signal
from django.utils.translation import gettext
from filelock import FileLock, Timeout
from pydantic import BaseModel, ValidationError

from runtime_manager.common.atomic_files import is_locked, write_atomically
from runtime_manager.common.exceptions import ConflictError, UnavailableError
from runtime_manager.common.redaction import redact
from runtime_manager.runtime.state import get_runtime_path

running_sessions = Signal()
"""Receivers return the titles of the sessions that have a task running."""

MAX_DISPLAYED_LOG_LENGTH = 20_000
LOCK_TIMEOUT_SECONDS = 0.3


class JobState(StrEnum):
    RUNNING = "running"
    DONE = "done"
    FAILED = "failed"
    CANCELLED = "cancelled"


class Job(BaseModel):
    title: str
    pid: int
    state: JobState = JobState.RUNNING
    step: str = ""
    percent: int = 0
    error: str = ""


def is_runtime_locked() -> bool:
    return is_locked(get_runtime_path("manage.lock"))


def _require_no_running_sessions() -> None:
    for _, titles in running_sessions.send(None):
        for title in titles or ():
            raise ConflictError(
                "session_running",
                "A task is running in “{title}”. Stop it or let it finish, then retry.",
                title=title,
            )


@contextmanager
def acquire_runtime_lock() -> Iterator[None]:
    """Exclude other runtime jobs, in any process. New prompts wait while the lock is held."""
    lock = FileLock(get_runtime_path("manage.lock"), timeout=LOCK_TIMEOUT_SECONDS)
    try:
        lock.acquire()
    except Timeout:
        job = get_last_job()
        title = (
            job.title
            if job and job.state is JobState.RUNNING
            else gettext("Another management step")
        )
        raise ConflictError(
            "runtime_locked", "{title} is under way. Wait for it to finish.", title=title
        ) from None
    try:
        _require_no_running_sessions()
        yield
    finally:
        lock.release()


def get_last_job() -> Job | None:
    is_lock_held = is_runtime_locked()
    try:
        job = Job.model_validate_json(get_runtime_path("job.json").read_bytes())
    except FileNotFoundError, ValidationError:
        return None
    if job.state is JobState.RUNNING and not is_lock_held:
        job.state, job.error = JobState.FAILED, gettext("It was interrupted. Start it again.")
    return job


def read_job_log() -> str:
    try:
        return get_runtime_path("job.log").read_text(errors="replace")[-MAX_DISPLAYED_LOG_LENGTH:]
    except FileNotFoundError:
        return ""


class Progress:
    def __init__(self, title: str, echo: Callable[[str], None]) -> None:
        self.job = Job(title=title, pid=os.getpid())
        self._echo = echo

    def start_step(self, text: str, percent: int) -> None:
        self.set_percent(percent, text)
        self.append_log(text)
        self._echo(text)

    def set_percent(self, percent: int, text: str = "") -> None:
        if text or percent != self.job.percent:
            self.job.step, self.job.percent = text or self.job.step, percent
            self.save_job()

    def append_log(self, line: str) -> None:
        with get_runtime_path("job.log").open("a") as file:
            print(redact(line.rstrip()), file=file)

    def save_job(self) -> None:
        write_atomically(get_runtime_path("job.json"), self.job.model_dump_json().encode())


@contextmanager
def report_progress(title: str, echo: Callable[[str], None]) -> Iterator[Progress]:
    """Record a job's progress and result. The caller must hold the runtime lock."""
    progress = Progress(title, echo)
    job = progress.job
    try:
        get_runtime_path("job.log").write_bytes(b"")
        progress.save_job()
        yield progress
        job.state, job.percent = JobState.DONE, 100
    except KeyboardInterrupt:
        job.state = JobState.CANCELLED
        raise
    except Exception as error:
        job.state, job.error = JobState.FAILED, redact(str(error))
        if isinstance(error, OSError):
            job.error += f". Check the free space and permissions of {get_runtime_path()}."
        raise UnavailableError("runtime_job_failed", "{reason}", reason=job.error) from error
    finally:
        with suppress(OSError):  # On a full disk, `get_last_job` reports it as interrupted.
            progress.save_job()
