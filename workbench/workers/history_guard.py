"""Restores a history file that changes under a live worker, from the entries in Pi's memory."""

import asyncio
import logging
from contextlib import suppress
from pathlib import Path
from uuid import UUID

from django.db import OperationalError

from runtime_manager.common.exceptions import ApplicationError
from runtime_manager.common.records import Json
from runtime_manager.pi.rpc import PiConnection
from workbench.executors import run_in_database_thread, run_in_worker_thread
from workbench.history.index import update_index
from workbench.history.restoration import Fingerprint, Restoration, restore_history
from workbench.models import Run, Session

logger = logging.getLogger(__name__)

RPC_TIMEOUT_SECONDS = 30


class HistoryGuard:
    def __init__(self, session_id: UUID, path: Path) -> None:
        self.is_detached = False
        """The file has changed, so the worker must be replaced. A sandbox mounts the file's inode,
        and until then Pi appends to one that no longer has a path."""
        self.restoration: Restoration | None = None
        self._session_id, self._path = session_id, path
        self._fingerprint: Fingerprint | None = None
        self._lock = asyncio.Lock()

    async def detect_change(self) -> bool:
        """Whether anything but an append has happened since the previous call or restoration."""
        async with self._lock:
            has_changed = await asyncio.to_thread(self._update_fingerprint)
            self.is_detached |= has_changed
            return has_changed

    async def check_detached(self) -> bool:
        return self.is_detached or await self.detect_change()

    async def verify_run(self, pi: PiConnection, run: Run) -> None:
        """Compare entry counts. A fingerprint misses the loss of lines that are newer than it."""
        if await self.check_detached():
            return
        with suppress(ApplicationError, OperationalError, OSError):
            since, stored_count = await run_in_database_thread(_count_run_entries, run)
            entries = await _fetch_entries(pi, **({"since": since} if since else {}))
            if len(entries) > stored_count:
                # An extension may have appended an entry after the first count.
                _, stored_count = await run_in_database_thread(_count_run_entries, run)
                self.is_detached |= len(entries) > stored_count

    async def restore_if_detached(self, pi: PiConnection) -> bool:
        """False if the file may lack entries. Never call it from Pi's record listener."""
        if not await self.check_detached():
            return True
        async with self._lock:
            try:
                restoration = await run_in_worker_thread(self._restore, await _fetch_entries(pi))
            except Exception as error:
                logger.warning("Failed to restore the history %s: %r", self._path, error)
                return False
        if restoration and (not self.restoration or restoration.displaced_file):
            self.restoration = restoration
            logger.warning("Restored the history %s from its worker: %s", self._path, restoration)
        return True

    def _update_fingerprint(self) -> bool:
        # Read first, so that a change between the two reads is detected now or in the next call.
        previous, self._fingerprint = self._fingerprint, Fingerprint.read(self._path)
        if previous is None or previous == self._fingerprint:
            return False
        return not previous.is_prefix_of(self._path)

    def _restore(self, entries: list[Json]) -> Restoration | None:
        session = Session.objects.select_related("project").get(pk=self._session_id)
        restoration = restore_history(session, entries)
        self._fingerprint = Fingerprint.read(self._path)
        return restoration


async def _fetch_entries(pi: PiConnection, **arguments: str) -> list[Json]:
    response = await asyncio.wait_for(pi.call("get_entries", **arguments), RPC_TIMEOUT_SECONDS)
    return list(response.get("entries", []))


def _count_run_entries(run: Run) -> tuple[str | None, int]:
    """Returns the id of the last entry before `run`, and the number of entries after it."""
    entry_count = update_index(run.session).last_seq - run.first_seq
    preceding_entry = run.session.entries.filter(seq=run.first_seq)
    return preceding_entry.values_list("uid", flat=True).first(), entry_count
