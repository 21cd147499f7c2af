"""Separates a leading <think> block from the answer while the text streams."""

from collections.abc import Iterator

from runtime_manager.common.records import THINK_END, THINK_START


class ThinkTagSplitter:
    def __init__(self) -> None:
        self._buffer = ""
        self._is_thinking: bool | None = None
        """None until the start of the text shows whether it opens a block."""

    def feed(self, delta: str) -> Iterator[tuple[bool, str]]:
        """Yields (is_thinking, text). A possible start of a tag is withheld."""
        text, self._buffer = self._buffer + delta, ""
        if self._is_thinking is None:
            stripped = text.lstrip()
            if len(stripped) < len(THINK_START) and THINK_START.startswith(stripped):
                self._buffer = text
                return
            self._is_thinking = stripped.startswith(THINK_START)
            text = stripped.removeprefix(THINK_START) if self._is_thinking else text
        if self._is_thinking:
            reasoning, end_tag, text = text.partition(THINK_END)
            tag_start = reasoning.rfind("<")
            if not end_tag and tag_start >= 0 and THINK_END.startswith(reasoning[tag_start:]):
                reasoning, self._buffer = reasoning[:tag_start], reasoning[tag_start:]
            self._is_thinking = not end_tag
            if reasoning:
                yield True, reasoning
        if text:
            yield False, text
