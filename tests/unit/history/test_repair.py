"""Repair of history files."""

import io

import pytest

from workbench.history.repair import HistoryRepair


@pytest.mark.parametrize(("depth", "expected_unreadable_count"), [(800, 0), (1000, 1), (50_000, 1)])
def test_line_above_the_nesting_limit_is_dropped(depth, expected_unreadable_count):
    content = b'{"type": "custom", "data": %s}\n{"type": "label"}\n' % (b"[" * depth + b"]" * depth)
    repair = HistoryRepair()
    assert len(list(repair.repair_lines(io.BytesIO(content)))) == 2
    assert repair.unreadable_line_count == expected_unreadable_count
