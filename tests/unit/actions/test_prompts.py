"""Prompt idempotence, the queue limit and the recorded sender."""

import pytest
from django.utils import timezone

from runtime_manager.common.exceptions import ConflictError, InvalidInputError
from runtime_manager.permissions import build_owner_actor, build_token_actor
from workbench.actions import prompts
from workbench.models import Prompt, Run
from workbench.runs.lifecycle import end_run

OWNER = build_owner_actor("owner")


def test_same_sender_id_stores_one_prompt(session):
    first_prompt = prompts.submit_prompt(OWNER, session, "1", "Hello")
    assert prompts.submit_prompt(OWNER, session, "1", "Different text") == first_prompt
    assert (session.prompts.get().text, session.runs.count()) == ("Hello", 1)


def test_full_queue_rejects_a_new_prompt_but_not_a_retry(session):
    for index in range(prompts.MAX_QUEUED_PROMPTS + 1):  # The first prompt starts the run.
        prompts.submit_prompt(OWNER, session, str(index), "Hello")
    with pytest.raises(ConflictError) as raised:
        prompts.submit_prompt(OWNER, session, "extra", "Hello")
    assert raised.value.code == "queue_full"
    assert prompts.submit_prompt(OWNER, session, "1", "Hello").state == Prompt.State.QUEUED
    prompts.recall_prompt(OWNER, session, "1")
    assert prompts.submit_prompt(OWNER, session, "extra", "Hello").state == Prompt.State.QUEUED


@pytest.mark.parametrize(
    ("sender_id", "length", "expected_code"),
    [
        ("", 1, "invalid_prompt_id"),
        ("1", 0, "prompt_empty"),
        ("1", prompts.MAX_PROMPT_LENGTH + 1, "prompt_too_long"),
    ],
)
def test_invalid_prompt_is_not_stored(session, sender_id, length, expected_code):
    with pytest.raises(InvalidInputError) as raised:
        prompts.submit_prompt(OWNER, session, sender_id, "x" * length)
    assert raised.value.code == expected_code
    assert not session.prompts.exists()


def test_continue_resubmits_once_under_the_original_sender(session):
    prompts.submit_prompt(build_token_actor(1, "ci", ["prompt"]), session, "1", "Hello")
    session.runs.update(state=Run.State.FAILED, ended_at=timezone.now(), last_seq=0)
    prompts.continue_run(OWNER, session)
    prompts.continue_run(OWNER, session)
    assert list(session.prompts.values_list("text", "sent_by")) == [("Hello", "token ci")] * 2


def test_compaction_records_its_actor(session):
    prompts.compact_session(OWNER, session)
    assert session.prompts.values_list("kind", "sent_by").get() == ("compact", "owner")


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        ("message", "!important"),
        ("message", "/compact the table"),
        ("message", "![image](a.png)"),
        ("command", "[ -f a ]"),
        ("compact", ""),
    ],
)
def test_prompt_keeps_its_kind_in_the_composer(kind, text):
    draft = prompts.format_composer_input(text, kind)
    parsed_kind, parsed_text = prompts.parse_composer_input(draft, Prompt.Kind.MESSAGE)
    assert (parsed_kind, parsed_text.strip()) == (kind, text)


def test_withdrawn_prompt_does_not_run_if_it_arrives_late(session):
    assert prompts.withdraw_prompt(OWNER, session, "late")
    prompts.submit_prompt(OWNER, session, "late", "Outdated")
    assert not session.runs.exists()
    prompts.submit_prompt(OWNER, session, "stored", "Hello")
    assert not prompts.withdraw_prompt(OWNER, session, "stored")


def test_api_lists_a_prompt_that_was_stopped_before_delivery(session, create_api_client):
    api, path = create_api_client("admin"), f"/api/v1/sessions/{session.pk}"
    run = prompts.submit_prompt(OWNER, session, "1", "Hello").run
    end_run(run, Run.State.STOPPED, was_delivered=False)
    assert api.get(f"{path}/prompts/1").json()["state"] == "stopped"
    assert [item["state"] for item in api.get(f"{path}/queue").json()["items"]] == ["held"]
    assert api.delete(f"{path}/queue/1").json()["state"] == "recalled"
