"""Bare Pi and Pilothouse send the same requests, write the same bytes and report the same cost."""

from dataclasses import replace

import pytest

from tests.integration.providers import jobs
from tests.integration.providers.comparison import assert_same_outcome, list_responses
from tests.integration.providers.jobs import (
    EDIT_REPLY,
    EDITED_BYTES,
    FINAL_REPLY,
    SECOND_REPLY,
    Job,
)
from tests.integration.providers.script import Usage

# The last request has 300,000 input tokens, which is in the higher price tier of GPT-5.5.
TIERED_STEPS = (
    EDIT_REPLY,
    FINAL_REPLY,
    replace(SECOND_REPLY, usage=Usage(input=296_700, cache_read=3300, output=50)),
)
TIERED_MICRODOLLARS = (3500 * 5 + 2900 * 0.5 + 500 * 30) + (296_700 * 10 + 3300 * 1 + 50 * 45)

# The job, its cost as tokens times dollars per million, and fields of its first request.
CASES = {
    "anthropic-adaptive": (
        Job(jobs.ANTHROPIC),
        300 * 4 + 3500 * 5 + 6200 * 0.2 + 550 * 20,
        {"thinking.type": "adaptive", "thread.type": "create", "max_tokens": 128_000},
    ),
    "anthropic-budget": (
        Job(jobs.ANTHROPIC_BUDGET),
        300 * 1 + 3500 * 1.25 + 6200 * 0.1 + 550 * 5,
        {"thinking.type": "enabled"},
    ),
    "openai": (
        Job(jobs.OPENAI, TIERED_STEPS),
        TIERED_MICRODOLLARS,
        {"reasoning.effort": "xhigh"},
    ),
    "azure": (
        Job(jobs.AZURE, TIERED_STEPS),
        TIERED_MICRODOLLARS,
        {"reasoning.effort": "high"},
    ),
    "google": (
        Job(jobs.GOOGLE),
        3800 * 2 + 6200 * 0.2 + 550 * 12,
        {"generationConfig.thinkingConfig.thinkingLevel": "LOW"},
    ),
    "openrouter-claude": (
        Job(jobs.OPENROUTER_CLAUDE),
        300 * 3 + 3500 * 3.75 + 6200 * 0.3 + 550 * 15,
        {"thinking.type": "adaptive", "system.0.cache_control.type": "ephemeral"},
    ),
    "openrouter-chat": (
        Job(jobs.OPENROUTER_CHAT),
        4000 + 2000 + 1000,  # The billed cost in each reply replaces the catalogue's prices.
        {"reasoning.effort": "medium"},
    ),
    "deepseek": (
        Job(jobs.DEEPSEEK),
        3800 * 1.32 + 6200 * 0.044 + 550 * 3.96,
        {"thinking.type": "enabled", "reasoning_effort": "max"},
    ),
    "mistral": (
        Job(jobs.MISTRAL),
        3800 * 1.5 + 6200 * 0.15 + 550 * 7.5,
        {"reasoning_effort": "high"},
    ),
}


def get_field(value, path):
    for name in path.split("."):
        value = value[int(name) if name.isdigit() else name]
    return value


@pytest.mark.parametrize(("job", "microdollars", "expected_fields"), CASES.values(), ids=CASES)
def test_job_matches_bare_pi(testbed, job, microdollars, expected_fields):
    bare, panel = testbed.run_job(job)

    assert list_responses(bare.exchanges) == [(200, None)] * 3
    assert_same_outcome(bare, panel)
    assert panel.errors == bare.errors == ["", ""]
    first_body = panel.exchanges[0].request.body
    assert {path: get_field(first_body, path) for path in expected_fields} == expected_fields
    assert panel.approval_count == 1
    assert panel.file_bytes == EDITED_BYTES
    for reply in job.steps:
        assert reply.thinking in panel.page_text
        assert reply.text in panel.page_text
    expected_cost = microdollars / 1e6
    assert panel.cost == pytest.approx(expected_cost)
    assert panel.meter_text.endswith(f"${expected_cost:.{4 if expected_cost < 0.01 else 2}f}")
