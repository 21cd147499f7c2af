"""Isolates the faults from the host, with private tmpfs mounts and a PID namespace."""

import errno
import os
import subprocess
import sys
from contextlib import contextmanager, suppress

import psutil

from tests.support.waiting import is_alive

NAMESPACE_VARIABLE = "FAULTS_IN_NAMESPACE"
DISK_SIZE_MB = 96


def enter_namespace():
    """Re-execute this program as PID 1 of new user, mount and PID namespaces, without root.

    There it can mount filesystems and sees only its descendants, which exit with it.
    """
    if not os.getenv(NAMESPACE_VARIABLE):
        unshare = ["unshare", "--map-root-user", "--mount-proc", "--pid", "--kill-child"]
        command = [*unshare, sys.executable, *sys.orig_argv[1:]]
        os.execvpe("unshare", command, os.environ | {NAMESPACE_VARIABLE: "1"})
    assert os.getpid() == 1


@contextmanager
def mount_small_disk(directory):
    directory.mkdir()
    subprocess.run(
        ["mount", "-t", "tmpfs", "-o", f"size={DISK_SIZE_MB}m", "faults", directory], check=True
    )
    try:
        yield directory
    finally:
        subprocess.run(["umount", "--lazy", directory], check=True)


def exhaust_disk_space(disk):
    assert disk.is_mount()
    with (disk / "filler").open("ab", buffering=0) as filler:
        try:
            for _ in range(DISK_SIZE_MB + 1):
                filler.write(bytes(2**20))
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise


def free_disk_space(disk):
    (disk / "filler").unlink(missing_ok=True)


def list_descendants():
    return [process for process in psutil.Process().children(recursive=True) if is_alive(process)]


def get_command_line(process):
    with suppress(psutil.Error):
        return " ".join(process.cmdline())
    return ""


def kill_process(process):
    """Return whether `process` still existed."""
    with suppress(psutil.NoSuchProcess):
        process.kill()
        return True
    return False
