"""The thread that receives a command's seccomp notifications, outside the sandbox.

If the panel dies, the kernel fails every notified call, so no change happens unrecorded.
"""

import errno
import fcntl
import os
import select
import socket
import struct
import threading
import time
from contextlib import suppress

from workbench.journal.operations import FileOperation, OperationHandler
from workbench.journal.path_resolution import PathResolver
from workbench.journal.syscall_filter import compile_filter

TICK_INTERVAL_SECONDS = 0.05
# See linux/seccomp.h.
_IOCTL_RECEIVE, _IOCTL_SEND, _IOCTL_SET_FLAGS = 0xC0502100, 0xC0182101, 0x40082104
_FLAG_CONTINUE = _FLAG_SYNC_WAKE_UP = 1
_NOTIFICATION, _RESPONSE = struct.Struct("QIIiiQ6Q"), struct.Struct("QqiI")


class JournalListener:
    def __init__(self, handler: OperationHandler) -> None:
        self._handler, self._path_resolver = handler, PathResolver()
        self._socket, self.command_socket = socket.socketpair()
        """The command sends its notification descriptor here."""
        self._fd: int | None = None
        self._has_ended = False
        self.is_command_paused = False
        """Whether a call is waiting for the handler, which may be asking the user."""
        self._fd_lock = threading.Lock()
        self._thread = threading.Thread(target=self._listen, name="journal", daemon=True)

    def start(self) -> None:
        """Call it once `command_socket` has been sent."""
        self.command_socket.close()
        self._thread.start()

    @property
    def is_running(self) -> bool:
        return self._thread.is_alive()

    def has_processes(self) -> bool:
        """False once the command and all its descendants have exited. This does not block."""
        with self._fd_lock:
            if self._fd is None:
                return not self._has_ended
            poller = select.poll()
            poller.register(self._fd, 0)
            return not poller.poll(0)

    def join(self, timeout_seconds: float | None = None) -> None:
        self._thread.join(timeout_seconds)

    def _listen(self) -> None:
        with self._socket:
            descriptors = socket.recv_fds(self._socket, 1, 1)[1]
        if not descriptors:
            return
        os.set_inheritable(descriptors[0], False)
        self._fd = descriptors[0]
        try:
            self._serve_notifications(self._fd)
        finally:
            with self._fd_lock:
                os.close(self._fd)
                self._fd, self._has_ended = None, True
            self._handler.handle_exit()

    def _serve_notifications(self, fd: int) -> None:
        with suppress(OSError):  # Since Linux 6.6. It saves a switch between cores for each call.
            fcntl.ioctl(fd, _IOCTL_SET_FLAGS, _FLAG_SYNC_WAKE_UP)
        poller = select.poll()
        poller.register(fd, select.POLLIN)
        next_tick_at: float | None = None
        while True:
            events = poller.poll(None if next_tick_at is None else TICK_INTERVAL_SECONDS * 1000)
            if events and not events[0][1] & select.POLLIN:
                return
            if events:
                with suppress(FileNotFoundError, InterruptedError):  # A signal ended the call.
                    self._serve_notification(fd)
                next_tick_at = next_tick_at or time.monotonic() + TICK_INTERVAL_SECONDS
            if next_tick_at and time.monotonic() >= next_tick_at:
                needs_tick = self._handler.handle_tick()
                next_tick_at = time.monotonic() + TICK_INTERVAL_SECONDS if needs_tick else None

    def _serve_notification(self, fd: int) -> None:
        notification = fcntl.ioctl(fd, _IOCTL_RECEIVE, bytes(_NOTIFICATION.size))
        call_id, thread_id, _, number, architecture, _, *arguments = _NOTIFICATION.unpack(
            notification
        )
        syscall = compile_filter().syscalls[architecture, number]
        operation: FileOperation | OSError | None
        try:
            operation = self._path_resolver.resolve_operation(thread_id, syscall, arguments)
        except OSError as error:
            operation = error
        self.is_command_paused = True
        is_allowed = operation is None or self._handler.handle_operation(operation)
        self.is_command_paused = False
        if is_allowed:
            response = _RESPONSE.pack(call_id, 0, 0, _FLAG_CONTINUE)
        else:
            response = _RESPONSE.pack(call_id, 0, -errno.EPERM, 0)
        fcntl.ioctl(fd, _IOCTL_SEND, response)
