"""Removes terminal escape sequences from command output."""

import re

_ESCAPE_SEQUENCE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)|\x00")


def strip_ansi_escapes(text: str) -> str:
    return _ESCAPE_SEQUENCE.sub("", text)
