"""Pilothouse recovers from each failure with the same requests as bare Pi."""

import json
from dataclasses import replace

import pytest

from tests.integration.providers import jobs
from tests.integration.providers.comparison import assert_same_outcome, list_statuses
from tests.integration.providers.jobs import (
    EDIT_REPLY,
    EDITED_BYTES,
    FINAL_REPLY,
    PROMPTS,
    SECOND_REPLY,
    Job,
)
from tests.integration.providers.script import Delivery, ErrorReply, Reply, Usage
from tests.integration.providers.stand_ins import anthropic_messages, openai_responses

OVERLOADED = ErrorReply(529, anthropic_messages.build_error_body("overloaded_error", "Overloaded"))
SERVER_ERROR = ErrorReply(
    500, openai_responses.build_error_body("server_error", "The server had an error.")
)
CLOSED_BEFORE_HEADERS = replace(FINAL_REPLY, delivery=Delivery.CLOSED_BEFORE_HEADERS)
# The stream ends in the thinking, so there is no partial text for Pilothouse to pass on.
CLOSED_IN_STREAM = replace(
    FINAL_REPLY, thinking="This reasoning is interrupted. " * 10, delivery=Delivery.CLOSED_IN_STREAM
)
CLOSED_IN_TEXT = replace(
    FINAL_REPLY, text="This answer is interrupted. " * 10, delivery=Delivery.CLOSED_IN_STREAM
)
SECOND_CALL = jobs.build_edit_call(EDIT_REPLY.calls[0].id, "retries = 1", "retries = 5")
DUPLICATE_ID_REPLY = replace(EDIT_REPLY, calls=(*EDIT_REPLY.calls, SECOND_CALL))
TRANSIENT_FAILURES = {
    "anthropic-529": (jobs.ANTHROPIC, OVERLOADED),
    "openai-500": (jobs.OPENAI, SERVER_ERROR),
    "anthropic-closed-before-headers": (jobs.ANTHROPIC, CLOSED_BEFORE_HEADERS),
    "google-closed-before-headers": (jobs.GOOGLE, CLOSED_BEFORE_HEADERS),
    "anthropic-closed-in-thinking": (jobs.ANTHROPIC, CLOSED_IN_STREAM),
    "deepseek-closed-in-text": (jobs.DEEPSEEK, CLOSED_IN_TEXT),
}


def assert_same_recovery(bare, panel, expected_bytes=EDITED_BYTES):
    assert not any(bare.errors)
    assert_same_outcome(bare, panel)
    assert panel.errors == bare.errors
    assert panel.file_bytes == expected_bytes
    assert SECOND_REPLY.text in panel.page_text


@pytest.mark.parametrize(("target", "failure"), TRANSIENT_FAILURES.values(), ids=TRANSIENT_FAILURES)
def test_transient_failure_is_retried_once(testbed, target, failure):
    bare, panel = testbed.run_job(Job(target, (EDIT_REPLY, failure, FINAL_REPLY, SECOND_REPLY)))

    assert len(bare.exchanges) == 4
    assert_same_recovery(bare, panel)


def test_expired_thread_is_replaced(testbed):
    steps = (replace(EDIT_REPLY, expires_thread=True), FINAL_REPLY, SECOND_REPLY)
    bare, panel = testbed.run_job(Job(jobs.ANTHROPIC, steps))

    assert_same_recovery(bare, panel)
    assert list_statuses(panel.exchanges) == [200, 404, 200, 200]
    thread_types = [exchange.request.body["thread"]["type"] for exchange in panel.exchanges]
    assert thread_types == ["create", "continue", "create", "continue"]


def test_overflow_named_only_in_raw_metadata_starts_compaction(testbed):
    cause = {"error": {"message": "This model's maximum context length is 131072 tokens."}}
    metadata = {"raw": json.dumps(cause), "provider_name": "Example"}
    error = {"code": 400, "message": "Provider returned error", "metadata": metadata}
    summary = Reply(
        "Summarize.", "Summary: env is production.", usage=Usage(900, output=30, billed_cost=0.003)
    )
    overflow = ErrorReply(400, {"error": error})
    steps = (EDIT_REPLY, FINAL_REPLY, overflow, summary, summary, SECOND_REPLY)
    # Pi keeps only the last 20,000 tokens. It summarizes the first turn, and then this prompt.
    long_prompt = "Compare it with this log.\n" + "The service started in production.\n" * 2500
    bare, panel = testbed.run_job(Job(jobs.OPENROUTER_CHAT, steps, (PROMPTS[0], long_prompt)))

    assert_same_recovery(bare, panel)
    assert list_statuses(panel.exchanges) == [200, 200, 400, 200, 200, 200]
    last_messages = json.dumps(panel.exchanges[-1].request.body["messages"])
    assert summary.text in last_messages
    assert PROMPTS[0] not in last_messages
    assert panel.cost == pytest.approx(0.004 + 0.002 + 2 * 0.003 + 0.001)


def test_gzip_encoded_stream_is_decoded(testbed):
    replies = (EDIT_REPLY, FINAL_REPLY, SECOND_REPLY)
    steps = tuple(replace(reply, delivery=Delivery.GZIP) for reply in replies)
    bare, panel = testbed.run_job(Job(jobs.ANTHROPIC, steps))

    assert_same_recovery(bare, panel)
    assert list_statuses(panel.exchanges) == [200, 200, 200]


def test_two_calls_with_one_id_both_run(testbed):
    steps = (DUPLICATE_ID_REPLY, FINAL_REPLY, SECOND_REPLY)
    bare, panel = testbed.run_job(Job(jobs.ANTHROPIC, steps))

    assert_same_recovery(bare, panel, EDITED_BYTES.replace(b"retries = 1", b"retries = 5"))
    assert panel.approval_count == 2


def test_duplicate_ids_in_a_new_thread_fail_in_both_with_the_cause(testbed):
    steps = (replace(DUPLICATE_ID_REPLY, expires_thread=True),)
    bare, panel = testbed.run_job(Job(jobs.ANTHROPIC, steps, PROMPTS[:1]))

    assert_same_outcome(bare, panel)
    assert list_statuses(panel.exchanges) == [200, 404, 400]
    assert "`tool_use` ids must be unique" in bare.errors[0]
    assert "`tool_use` ids must be unique" in panel.page_text
