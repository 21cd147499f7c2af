"""The shell host, which executes a session's commands. A script that imports no panel code.

Its standard input is a control socket. For each command the panel sends two descriptors over it: a
channel socket and the output pipe. The host forks a subreaper, which reads the command from the
channel, writes its exit status there, and runs until all of the command's processes have exited.
When a channel closes, because of Stop or a panel crash, its subreaper kills them all. A third
descriptor, if there is one, is a socket to the command's journal listener.

Its arguments are the directory that contains psutil, the maximum process count, the memory limit in
MB, and the proxy port. In a sandbox it is process 1, and sends the panel a socket that listens on
that port, and a descriptor of the sandbox's root directory.
"""

import ctypes
import json
import os
import select
import signal
import socket
import struct
import subprocess
import sys
import threading
from contextlib import suppress

sys.path.extend([os.path.abspath(f"{__file__}/../../.."), sys.argv[1]])
import psutil

from workbench.shell.isolation import drop_capabilities, isolate_process
from workbench.shell.memory_monitor import MemoryMonitor, set_oom_score_adjustment

PR_SET_DUMPABLE, PR_SET_NAME, PR_SET_CHILD_SUBREAPER, PR_SET_NO_NEW_PRIVS = 4, 15, 36, 38
SECCOMP_SET_FILTER, SECCOMP_NEW_LISTENER, SECCOMP_WAIT_KILLABLE = 1, 8, 32
BPF_INSTRUCTION_BYTES = 8
CANNOT_EXECUTE_EXIT_CODE = 126
TERMINATION_SIGNALS = {signal.SIGTERM, signal.SIGINT, signal.SIGHUP}


def prctl(option: int, value: int | bytes) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, value, 0, 0, 0)


def kill_descendants() -> None:
    while descendants := psutil.Process().children(recursive=True):
        for process in descendants:
            with suppress(psutil.Error):
                process.kill()
        select.select([], [], [], 0.005)


def install_journal_filter(journal_fd: int, program: bytes, seccomp_number: int) -> None:
    """Apply the filter to this process and its descendants, and send the panel its listener."""
    buffer = ctypes.create_string_buffer(program)
    header = struct.pack("HP", len(program) // BPF_INSTRUCTION_BYTES, ctypes.addressof(buffer))
    prctl(PR_SET_NO_NEW_PRIVS, 1)
    # Since Linux 5.19, a signal need not interrupt a call that the panel is handling.
    for flags in (SECCOMP_NEW_LISTENER | SECCOMP_WAIT_KILLABLE, SECCOMP_NEW_LISTENER):
        listener_fd = ctypes.CDLL(None).syscall(seccomp_number, SECCOMP_SET_FILTER, flags, header)
        if listener_fd >= 0:
            socket.send_fds(socket.socket(fileno=journal_fd), [b"j"], [listener_fd])
            return
    os._exit(CANNOT_EXECUTE_EXIT_CODE)


def run_subreaper(channel: socket.socket, output_fd: int, *journal_fds: int) -> None:
    # A process that daemonizes is reparented to this one, so it can still be killed.
    prctl(PR_SET_CHILD_SUBREAPER, 1)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    request = json.loads(channel.makefile("rb").readline())
    is_sandboxed = sys.argv[-1] != "0"  # Only a sandbox has a proxy port.

    def prepare_shell() -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        if "hidden_paths" in request:
            isolate_process(request["hidden_paths"])
        if is_sandboxed:
            drop_capabilities()
        for journal_fd in journal_fds:
            program = bytes.fromhex(request["filter"])
            install_journal_filter(journal_fd, program, request["seccomp_number"])

    # Not posix_spawn, whose setsid is unavailable in a Python that was built for old systems.
    shell = subprocess.Popen(
        request["words"],
        cwd=request.get("directory"),
        stdout=output_fd,
        stderr=output_fd,
        start_new_session=True,
        preexec_fn=prepare_shell,
    )
    for descriptor in (output_fd, *journal_fds):
        os.close(descriptor)

    def kill_on_hangup() -> None:
        with suppress(OSError):
            channel.recv(1)
        with suppress(OSError):
            os.killpg(shell.pid, signal.SIGKILL)
        kill_descendants()

    threading.Thread(target=kill_on_hangup, daemon=True).start()
    with suppress(ChildProcessError):
        while True:
            pid, status = os.wait()
            if pid == shell.pid:
                exit_code = os.waitstatus_to_exitcode(status)
                with suppress(OSError):
                    channel.sendall(b"%d\n" % (exit_code if exit_code >= 0 else 128 - exit_code))
    # Report that all descendants have exited. A killed subreaper never sends this.
    channel.sendall(b".")


def wait_for_request(control: socket.socket, max_processes: int, memory: MemoryMonitor) -> None:
    """Enforce the limits while waiting. RLIMIT_NPROC exempts root and kills nothing."""
    is_sandboxed = os.getpid() == 1
    memory.record_baseline()
    while not select.select([control], [], [], 0.05 if is_sandboxed else 0.5)[0]:
        process_count = (
            len(psutil.pids()) - 1 if is_sandboxed else len(psutil.Process().children(True))
        )
        if process_count > max_processes:
            control.sendall(b'{"limit": "processes"}\n')
            os.kill(-1, signal.SIGKILL) if is_sandboxed else kill_descendants()
        elif not process_count:
            return
        elif report := memory.select_victim():
            control.sendall(json.dumps({"limit": "memory", **report}).encode() + b"\n")
        memory.kill_victims()


def main() -> None:
    control = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    # If the machine runs out of memory, the kernel kills a command and not the panel. This must
    # precede PR_SET_DUMPABLE, which makes root the owner of the process's files in /proc.
    set_oom_score_adjustment(os.getpid(), 1000)
    # Commands cannot ptrace this process, and an agent's `pkill python` does not match it.
    prctl(PR_SET_DUMPABLE, 0)
    prctl(PR_SET_NAME, b"pilothouse")
    signal.pthread_sigmask(signal.SIG_BLOCK, TERMINATION_SIGNALS)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    os.nice(5)  # The panel must stay responsive under a busy command.
    max_processes, max_memory_mb, proxy_port = map(int, sys.argv[2:])
    memory_monitor = MemoryMonitor(max_memory_mb * 2**20)
    if proxy_port:
        with socket.create_server(("127.0.0.1", proxy_port)) as listener:
            root_fd = os.open("/", os.O_RDONLY | os.O_DIRECTORY)
            socket.send_fds(control, [b"ready"], [listener.fileno(), root_fd])
            os.close(root_fd)
    else:
        control.sendall(b"ready")
    while descriptors := socket.recv_fds(control, 1, 3)[1]:
        if os.fork() == 0:
            try:
                control.close()
                for descriptor in descriptors:
                    os.set_inheritable(descriptor, False)
                run_subreaper(socket.socket(fileno=descriptors[0]), *descriptors[1:])
            finally:
                os._exit(0)
        for descriptor in descriptors:
            os.close(descriptor)
        wait_for_request(control, max_processes, memory_monitor)


if __name__ == "__main__":
    main()
