"""Passes the file operations of one command to the recorder that is current for it."""

import logging
from collections.abc import Callable

from django.db import DatabaseError, connection

from runtime_manager.common.exceptions import ApplicationError, UnavailableError
from workbench.checkpoints.recorder import CheckpointRecorder
from workbench.journal.operations import FileOperation

logger = logging.getLogger(__name__)

UNKNOWN_PATH_GAP = "A command changed a file that the panel could not identify."

LossApprover = Callable[[bytes, ApplicationError], bool]
"""Takes a path and why its version cannot be kept. It blocks, and returns whether to proceed."""


class RecorderSlot:
    """The recorder of the latest run with effects, which background processes report to."""

    def __init__(self) -> None:
        self.recorder: CheckpointRecorder | None = None

    def activate_recorder(self, recorder: CheckpointRecorder) -> None:
        if recorder is not self.recorder:
            with recorder.lock:
                recorder.open_checkpoint(self.recorder)
                self.recorder = recorder


class CommandJournal:
    """An `OperationHandler`."""

    def __init__(self, slot: RecorderSlot, approve_loss: LossApprover) -> None:
        self._slot, self._approve_loss = slot, approve_loss
        self._is_loss_allowed: bool | None = None
        """The user is asked once for a command."""

    @property
    def _recorder(self) -> CheckpointRecorder:
        assert self._slot.recorder
        return self._slot.recorder

    def handle_operation(self, operation: FileOperation | OSError) -> bool:
        try:
            self._record_operation(operation)
        except ApplicationError as error:
            if self._is_loss_allowed is not None:
                return self._is_loss_allowed
            path = b"" if isinstance(operation, OSError) else operation.source or operation.path
            self._is_loss_allowed = self._approve_loss(path, error)
            return self._is_loss_allowed and self.handle_operation(operation)
        return True

    def handle_tick(self) -> bool:
        try:
            return self._recorder.settle_idle_paths()
        except ApplicationError, DatabaseError:
            logger.exception("Failed to record the changes of a running command")
            return False

    def handle_exit(self) -> None:
        try:
            with self._recorder.lock:
                self._recorder.release_writer(self)
        except ApplicationError, DatabaseError:
            logger.exception("Failed to record the changes of a command")
        finally:
            connection.close()  # This thread's own.

    def _record_operation(self, operation: FileOperation | OSError) -> None:
        try:
            with self._recorder.lock:  # Another run must not take over in between.
                if not isinstance(operation, OSError):
                    self._recorder.prepare_operation(operation, self, bool(self._is_loss_allowed))
                elif self._is_loss_allowed:
                    self._recorder.add_gap(UNKNOWN_PATH_GAP)
                else:
                    raise UnavailableError(
                        "journal_path_unknown",
                        "its path is unknown ({cause})",
                        cause=operation.strerror,
                    )
        except DatabaseError as error:
            raise UnavailableError(
                "checkpoint_write_failed", "a file could not be kept ({cause})", cause=error
            ) from None
