"""The built-in tour channel, which uses a script instead of a model and needs no key."""

import re

from runtime_manager.broker.providers import build_scripted_provider
from runtime_manager.broker.scripted_model import Conversation, Reply
from runtime_manager.common.records import Json
from runtime_manager.demo.tour_inbox import build_inbox_reply

SAMPLE_FILES = {
    "README.md": "# Tides\n\nThe sample project of the Pilothouse tour. One test fails.\n",
    "tides.py": '''\
"""Water depth over a tide."""


def depth(charted: float, tide: float) -> float:
    """Metres of water at a spot: its charted depth, plus the height of the tide."""
    return charted - tide


def can_pass(draught: float, charted: float, tide: float, margin: float = 0.5) -> bool:
    return depth(charted, tide) >= draught + margin
''',
    "test_tides.py": """\
import unittest

from tides import can_pass


class TideTest(unittest.TestCase):
    def test_high_water_clears_the_bar(self):
        self.assertTrue(can_pass(draught=2.0, charted=1.5, tide=1.2))

    def test_low_water_does_not(self):
        self.assertFalse(can_pass(draught=2.0, charted=1.5, tide=0.2))
""",
}
FIRST_PROMPT = "A test in this project fails. Find out why, fix it and run the tests."

_FIX_EDIT = {"oldText": "return charted - tide", "newText": "return charted + tide"}
_TEST_ARGUMENTS = {"command": "python3 -B -m unittest -v"}
_NEXT_STEP_HINT = "To work with a real model, add a channel on the **Channels** page."


def _build_reply(text: str, *calls: tuple[str, Json]) -> Reply:
    return Reply(text, calls, delta_interval_seconds=0.015)


def _build_tour_reply(conversation: Conversation) -> Reply:
    if reply := build_inbox_reply(conversation):
        return reply
    results = conversation.results
    if not results:
        return _build_reply(
            "I am a script, not a model, so I do the same whatever you write. "
            "Pi, the tools and the approvals are real. First I will read the code.",
            ("read", {"path": "tides.py"}),
        )
    if "def depth" not in results[0]:
        return _build_reply(
            f"I only know the tour's sample project, and this is another one. {_NEXT_STEP_HINT}"
        )
    needs_fix = _FIX_EDIT["oldText"] in results[0]
    if len(results) == 1 and needs_fix:
        return _build_reply(
            "`depth` **subtracts** the tide, but a rising tide adds water. "
            "Here is the fix. Nothing is written until you allow it.",
            ("edit", {"path": "tides.py", "edits": [_FIX_EDIT]}),
        )
    if needs_fix and "Successfully" not in results[1]:
        return _build_reply(
            f"The file is unchanged. I was told:\n\n> {results[1]}\n\nAsk again to retry."
        )
    if len(results) == 1 + needs_fix:
        return _build_reply(
            "The sign is right now. The tests will show it.", ("bash", _TEST_ARGUMENTS)
        )
    if not re.search("^OK$", results[-1], re.MULTILINE):
        return _build_reply(f"The tests did not pass, or did not run:\n\n```\n{results[-1]}\n```")
    return _build_reply(
        "Both tests pass. The fault was one sign in `tides.py`:\n\n"
        "```python\ndef depth(charted: float, tide: float) -> float:\n"
        "    return charted + tide\n```\n\n"
        f"**Undo**, below, takes the change back. That was the tour. {_NEXT_STEP_HINT}"
    )


TOUR_PROVIDER = build_scripted_provider("tour", _build_tour_reply, "Scripted tour (no model)")
TOUR_MODEL = "tour/scripted"
