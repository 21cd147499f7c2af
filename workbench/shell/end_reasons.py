"""Why the panel has ended a background command."""

from enum import StrEnum, auto


class EndReason(StrEnum):
    USER = auto()
    WORKER_CLOSED = auto()
    ARCHIVED = auto()
    UNDO = auto()
    SETTINGS = auto()
    GIT_FILES = auto()
    SANDBOX_LIMIT = auto()
    OUTPUT_LIMIT = auto()
    MEMORY_LIMIT = auto()
    PROCESS_LIMIT = auto()
    SHELL_KILLED = auto()
    PANEL_STOPPED = auto()
