"""Buffers the tail of a command's output in bounded memory."""

import os

from workbench.ansi import strip_ansi_escapes

# Just under Pi's limits of 50 KB and 2,000 lines, above which it would truncate again.
MAX_MODEL_BYTES = 45_000
MAX_MODEL_LINES = 1_900
MAX_LIVE_BYTES = 4_000
MAX_DROPPED_LINE_LENGTH = 1_000


def _decode_output(data: bytes) -> str:
    return strip_ansi_escapes(data.decode(errors="replace"))


def _trim_partial_line(text: str) -> str:
    """Drop the cut first line, or mark a long one so that the rest of a cut secret is masked."""
    line, _, remainder = text.partition("\n")
    if remainder and len(line) <= MAX_DROPPED_LINE_LENGTH:
        return remainder
    return "[truncated] ..." + text.lstrip("\ufffd")


class OutputBuffer:
    """Reads a non-blocking pipe and retains the last `MAX_MODEL_BYTES`."""

    def __init__(self, pipe_fd: int) -> None:
        self.pipe_fd = pipe_fd
        self.total_bytes = 0
        self.is_at_eof = False
        self._tail = b""

    def read(self) -> bool:
        """Read the available data. Returns False if there was none."""
        try:
            chunk = os.read(self.pipe_fd, 2**20)
        except BlockingIOError:
            return False
        self.is_at_eof = not chunk
        self.total_bytes += len(chunk)
        self._tail = (self._tail + chunk[-MAX_MODEL_BYTES:])[-MAX_MODEL_BYTES:]
        return bool(chunk)

    def get_live_text(self) -> str:
        text = _decode_output(self._tail[-MAX_LIVE_BYTES:])
        return _trim_partial_line(text) if self.total_bytes > MAX_LIVE_BYTES else text

    def get_model_text(self) -> str:
        tail = b"\n".join(self._tail.split(b"\n")[-MAX_MODEL_LINES:])
        # Truncate again, because replacement characters are longer than invalid UTF-8 bytes.
        decoded_tail = _decode_output(tail).encode()
        text = decoded_tail[-MAX_MODEL_BYTES:].decode(errors="ignore")
        if len(tail) == self.total_bytes and len(decoded_tail) <= MAX_MODEL_BYTES:
            return text
        return (
            f"[The command printed {self.total_bytes:,} bytes, and this is the end of them. "
            f"For the rest, send the output to a file and search that.]\n{_trim_partial_line(text)}"
        )
