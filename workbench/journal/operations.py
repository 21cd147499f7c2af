"""The file operations that the journal reports, and the system calls that perform them."""

from enum import Enum, auto
from typing import NamedTuple, Protocol


class OperationKind(Enum):
    WRITE = auto()
    """Changes the content, under every hard link of the file."""
    CHMOD = auto()
    ENTRY = auto()
    """Creates or removes a directory entry."""
    SYMLINK = auto()
    LINK = auto()
    RENAME = auto()
    EXCHANGE = auto()


class FileOperation(NamedTuple):
    """Its paths are absolute, and their parent directories contain no symlink."""

    kind: OperationKind
    path: bytes
    source: bytes = b""
    thread_id: int = 0


class OperationHandler(Protocol):
    """Serves one command and its descendants. Its methods run in the listener's thread."""

    def handle_operation(self, operation: FileOperation | OSError) -> bool:
        """Return whether the call may proceed. An error means that its path is unknown."""

    def handle_tick(self) -> bool:
        """Return whether another tick is needed even if no operation follows."""

    def handle_exit(self) -> None:
        """The last process has exited."""


class PathArguments(NamedTuple):
    """The indexes of the arguments that name a file."""

    descriptor: int | None
    """None stands for the working directory."""
    path: int | None
    """None stands for the file of `descriptor` itself."""


class Syscall(NamedTuple):
    kind: OperationKind
    target: PathArguments
    source: PathArguments | None = None
    flags: int | None = None


_FIRST, _SECOND = PathArguments(None, 0), PathArguments(None, 1)
_FIRST_AT, _SECOND_AT = PathArguments(0, 1), PathArguments(2, 3)

SYSCALLS = {
    "open": Syscall(OperationKind.WRITE, _FIRST, flags=1),
    "openat": Syscall(OperationKind.WRITE, _FIRST_AT, flags=2),
    **dict.fromkeys(("creat", "truncate", "truncate64"), Syscall(OperationKind.WRITE, _FIRST)),
    "chmod": Syscall(OperationKind.CHMOD, _FIRST),
    "fchmod": Syscall(OperationKind.CHMOD, PathArguments(0, None)),
    **dict.fromkeys(("fchmodat", "fchmodat2"), Syscall(OperationKind.CHMOD, _FIRST_AT)),
    **dict.fromkeys(("unlink", "rmdir", "mkdir", "mknod"), Syscall(OperationKind.ENTRY, _FIRST)),
    **dict.fromkeys(("unlinkat", "mkdirat", "mknodat"), Syscall(OperationKind.ENTRY, _FIRST_AT)),
    "symlink": Syscall(OperationKind.SYMLINK, _SECOND),
    "symlinkat": Syscall(OperationKind.SYMLINK, PathArguments(1, 2)),
    "link": Syscall(OperationKind.LINK, _SECOND, _FIRST),
    "linkat": Syscall(OperationKind.LINK, _SECOND_AT, _FIRST_AT),
    "rename": Syscall(OperationKind.RENAME, _SECOND, _FIRST),
    "renameat": Syscall(OperationKind.RENAME, _SECOND_AT, _FIRST_AT),
    "renameat2": Syscall(OperationKind.RENAME, _SECOND_AT, _FIRST_AT, flags=4),
}
