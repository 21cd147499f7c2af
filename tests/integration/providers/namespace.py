"""Hosts an object in a child process whose network namespace has only the loopback interface.

The tests name real provider addresses, which must stay unreachable even if a client ignores its
proxy. Only the method calls cross the boundary, so each assertion runs in pytest's own process.
"""

import fcntl
import multiprocessing
import socket
import struct
import subprocess
import sys
import traceback
from contextlib import closing
from multiprocessing.connection import Connection

from tests.support.runtime import REPOSITORY_ROOT, build_clean_environment

SIOCSIFFLAGS = 0x8914
IFF_UP = 1
EXIT_TIMEOUT_SECONDS = 120


class IsolatedObject:
    """Forwards method calls to `factory(*arguments)`. Arguments and results are pickled."""

    def __init__(self, factory, *arguments):
        self._connection, child_end = multiprocessing.Pipe()
        environment = build_clean_environment()
        unshare = ["unshare", "--user", "--map-root-user", "--net"]
        with child_end:
            self._process = subprocess.Popen(
                [*unshare, sys.executable, "-m", __name__, str(child_end.fileno())],
                cwd=REPOSITORY_ROOT,
                env={k: v for k, v in environment.items() if not k.lower().endswith("_proxy")},
                stdin=subprocess.DEVNULL,
                pass_fds=[child_end.fileno()],
            )
        self._connection.send((factory, arguments))

    def __getattr__(self, method_name):
        return lambda *arguments: self._call_method(method_name, arguments)

    def _call_method(self, method_name, arguments):
        try:
            self._connection.send((method_name, arguments))
            result, error = self._connection.recv()
        except EOFError, ConnectionError:
            status = self._process.wait(EXIT_TIMEOUT_SECONDS)
            error = f"The process exited with status {status}. See the captured stderr."
        except BaseException:
            self._connection.close()  # After a timeout, the next call would read this result.
            raise
        if error:
            raise RuntimeError(f"{method_name} failed in the network namespace.\n{error}")
        return result

    def close(self):
        self._connection.close()
        status = self._process.wait(EXIT_TIMEOUT_SECONDS)
        assert status == 0, f"The process in the network namespace exited with status {status}."


def assert_only_loopback():
    interfaces = [name for _, name in socket.if_nameindex()]
    assert interfaces == ["lo"], f"Expected only the loopback interface, found {interfaces}."


def _enable_loopback():
    with socket.socket() as control_socket:
        fcntl.ioctl(control_socket, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))


def _serve_calls(connection):
    assert_only_loopback()
    _enable_loopback()
    factory, arguments = connection.recv()
    with closing(factory(*arguments)) as target:
        while True:
            try:
                method_name, arguments = connection.recv()
            except EOFError:
                return
            try:
                response = getattr(target, method_name)(*arguments), None
            except Exception:
                response = None, traceback.format_exc()
            connection.send(response)


if __name__ == "__main__":
    _serve_calls(Connection(int(sys.argv[1])))
