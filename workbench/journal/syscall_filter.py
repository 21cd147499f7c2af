"""Compiles the journal's seccomp filter with the system's libseccomp."""

import ctypes
import errno
import os
import platform
import tempfile
from dataclasses import dataclass
from functools import cache

from workbench.journal.operations import SYSCALLS, OperationKind, Syscall

_ACTION_ALLOW, _ACTION_NOTIFY, _ACTION_ERRNO = 0x7FFF0000, 0x7FC00000, 0x00050000
_COMPARE_MASKED_EQUAL = 7
# The filter tests these itself, so that opening a file for reading costs nothing.
_WRITE_FLAGS = (os.O_WRONLY, os.O_RDWR, os.O_CREAT, os.O_TRUNC)
# The filter cannot see their flags. Programs fall back to the classic calls on ENOSYS.
_DISABLED_SYSCALLS = ("openat2", "io_uring_setup")
_COMPATIBLE_ARCHITECTURES = {"x86_64": [b"x86"], "aarch64": [b"arm"]}


class _ArgumentComparison(ctypes.Structure):
    _fields_ = (
        ("index", ctypes.c_uint),
        ("operator", ctypes.c_int),
        ("mask", ctypes.c_uint64),
        ("value", ctypes.c_uint64),
    )


@dataclass(frozen=True)
class SyscallFilter:
    program: bytes
    seccomp_number: int
    """The number of the system call that installs `program`."""
    syscalls: dict[tuple[int, int], Syscall]
    """By the architecture and the number that a notification contains."""


def _check_result(result: int) -> None:
    if result < 0:
        raise OSError(-result, f"libseccomp failed: {os.strerror(-result)}")


@cache
def compile_filter() -> SyscallFilter:
    """Raises OSError if libseccomp is missing, or if it or the kernel lacks user notification."""
    library = ctypes.CDLL("libseccomp.so.2")
    library.seccomp_init.restype = ctypes.c_void_p
    context = ctypes.c_void_p(library.seccomp_init(_ACTION_ALLOW))

    def add_rule(name: str, action: int, *comparisons: _ArgumentComparison) -> None:
        # -1 is a call that this libseccomp predates, and so does the system's C library.
        if (number := library.seccomp_syscall_resolve_name(name.encode())) != -1:
            array = (_ArgumentComparison * len(comparisons))(*comparisons)
            _check_result(
                library.seccomp_rule_add_array(context, action, number, len(array), array)
            )

    try:
        architectures = [library.seccomp_arch_native()]
        for architecture_name in _COMPATIBLE_ARCHITECTURES.get(platform.machine(), ()):
            architectures.append(library.seccomp_arch_resolve_name(architecture_name))
            _check_result(library.seccomp_arch_add(context, architectures[-1]))
        for name in _DISABLED_SYSCALLS:
            add_rule(name, _ACTION_ERRNO | errno.ENOSYS)
        for name, syscall in SYSCALLS.items():
            if syscall.kind != OperationKind.WRITE or syscall.flags is None:
                add_rule(name, _ACTION_NOTIFY)
                continue
            for flag in _WRITE_FLAGS:
                comparison = _ArgumentComparison(syscall.flags, _COMPARE_MASKED_EQUAL, flag, flag)
                add_rule(name, _ACTION_NOTIFY, comparison)
        with tempfile.TemporaryFile() as file:
            _check_result(library.seccomp_export_bpf(context, file.fileno()))
            file.seek(0)
            program = file.read()
    finally:
        library.seccomp_release(context)
    resolve_number = library.seccomp_syscall_resolve_name_arch
    syscalls = {
        (architecture, resolve_number(architecture, name.encode())): syscall
        for architecture in architectures
        for name, syscall in SYSCALLS.items()
    }
    return SyscallFilter(program, library.seccomp_syscall_resolve_name(b"seccomp"), syscalls)
