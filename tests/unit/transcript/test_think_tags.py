"""Splitting `<think>` blocks from reply text."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runtime_manager.common.records import split_think_tags
from workbench.transcript.think_tags import ThinkTagSplitter


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("<think>\nA < B\n</think>\n\nYes", ("A < B", "Yes")),
        ("\n<think>Unfinished", ("Unfinished", "")),
        ("Opened by the template\n</think>\n\nYes", ("Opened by the template", "Yes")),
        ("Use `<think>` and `</think>`.", None),
        ("Like this:\n```\n</think>\n```", None),
    ],
)
def test_only_a_leading_think_block_is_reasoning(text, expected):
    assert split_think_tags(text) == (expected or ("", text))


@given(st.lists(st.sampled_from(["<think>", "</think>", "<", " ", "a"])), st.integers(1, 9))
def test_streamed_think_tags_split_like_the_complete_text(parts, chunk_size):
    text, splitter, streamed = "".join(parts) + ".", ThinkTagSplitter(), {True: "", False: ""}
    for start in range(0, len(text), chunk_size):
        for is_thinking, chunk in splitter.feed(text[start : start + chunk_size]):
            streamed[is_thinking] += chunk
    expected = [part.strip() for part in split_think_tags(text)]
    assert [streamed[True].strip(), streamed[False].strip()] == expected
