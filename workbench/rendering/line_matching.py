"""Finds the changed regions between two lists of lines, in about linear time."""

import difflib
from collections.abc import Iterator, Sequence
from typing import Any

# The patience algorithm matches unique lines only, so repetitive text needs a second pass.
MIN_REFINED_LINES = 8
# That pass takes time in proportion to the lines and the edits. Past this, a region is replaced.
MAX_REFINED_EDITS = 2000

type Opcode = tuple[Any, int, int, int, int]
"""A tag, and the ranges in the old and the new lines, as in difflib."""


class _LineMatcher(difflib.SequenceMatcher[str]):
    """Supplies the matches. difflib only groups them."""

    def __init__(self, old: Sequence[str], new: Sequence[str]) -> None:
        super().__init__()
        self._old, self._new = old, new

    def get_matching_blocks(self) -> list[difflib.Match]:
        from patiencediff import PatienceSequenceMatcher

        matches: list[difflib.Match] = []
        old_start = new_start = 0
        matcher = PatienceSequenceMatcher(None, self._old, self._new)
        for old_end, new_end, size in matcher.get_matching_blocks():
            if min(old_end - old_start, new_end - new_start) >= MIN_REFINED_LINES:
                matches += self._match_repeated_lines(old_start, old_end, new_start, new_end)
            matches.append(difflib.Match(old_end, new_end, size))
            old_start, new_start = old_end + size, new_end + size
        return matches

    def _match_repeated_lines(
        self, old_start: int, old_end: int, new_start: int, new_end: int
    ) -> Iterator[difflib.Match]:
        from rapidfuzz.distance import Levenshtein

        line_ids: dict[str, int] = {}  # The library would compare hashes, which can collide.
        old, new = (
            [line_ids.setdefault(line, len(line_ids)) for line in lines]
            for lines in (self._old[old_start:old_end], self._new[new_start:new_end])
        )
        edit_count = Levenshtein.distance(old, new, score_cutoff=MAX_REFINED_EDITS)
        # In a rewritten region, only blank lines and braces would match.
        if edit_count <= min(MAX_REFINED_EDITS, len(old) // 2):
            edits = Levenshtein.editops(old, new, score_hint=edit_count)
            for block in edits.as_matching_blocks()[:-1]:
                yield difflib.Match(old_start + block.a, new_start + block.b, block.size)


def group_changes(
    old: Sequence[str], new: Sequence[str], context: int
) -> Iterator[Sequence[Opcode]]:
    """Yield each hunk's opcodes, with `context` unchanged lines around its changes."""
    yield from _LineMatcher(old, new).get_grouped_opcodes(context)
