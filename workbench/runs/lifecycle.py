"""The state transitions of a run in the database."""

import logging
import textwrap
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from uuid import UUID

from django.db import OperationalError, transaction
from django.utils import timezone
from django.utils.translation import gettext, gettext_noop

from runtime_manager.common.records import Json, get_object_field
from workbench.checkpoints.summary import build_receipt
from workbench.history.branches import ensure_history, sync_history
from workbench.history.index import (
    HistoryUnreadableError,
    get_stored_index,
    read_entries,
    update_index,
)
from workbench.history.pagination import build_prompt_item
from workbench.models import (
    Approval,
    Attachment,
    Dialog,
    HistoryIndex,
    Prompt,
    Run,
    Session,
    Status,
)
from workbench.runs.approvals import lock_session, update_session_status
from workbench.runs.attachments import build_prompt_arguments
from workbench.transcript.items import ITEM_LIST_ADAPTER, Item, Text
from workbench.transcript.pi_messages import build_message_items, get_message_key

logger = logging.getLogger(__name__)

MAX_TITLE_LENGTH = 70
HISTORY_LOST_MESSAGE = gettext_noop(
    "The history file was deleted, replaced or truncated during this run, and could not be "
    "restored, so messages may be missing. Restore a backup to recover earlier ones."
)
_ROLE_BY_PROMPT_KIND: dict[str, str] = {
    Prompt.Kind.COMMAND: "bashExecution",
    Prompt.Kind.COMPACT: "compaction",
}
_STATUS_BY_RUN_STATE = {Run.State.INTERRUPTED: Status.INTERRUPTED, Run.State.FAILED: Status.FAILED}


def build_title(text: str) -> str:
    line = " ".join(text[:1000].split())
    shortened = textwrap.shorten(line, MAX_TITLE_LENGTH, placeholder="…")
    # Chinese text or a long URL has no space to break at.
    return (
        shortened
        if len(shortened) >= min(len(line), MAX_TITLE_LENGTH // 2)
        else f"{line[:MAX_TITLE_LENGTH]}…"
    )


def get_active_run(session_id: UUID) -> Run | None:
    return Run.objects.filter(session=session_id, ended_at=None).first()


def get_next_prompt(session_id: UUID) -> Prompt | None:
    """The first prompt of the session's active run, with the run and session reloaded."""
    prompts = Prompt.objects.filter(run__session=session_id, run__ended_at=None)
    return prompts.select_related("run__session__project").first()


def start_run(prompt: Prompt) -> Run:
    """Call it in the transaction that locked the session and checked for an active run.

    The constraint `one_run_at_a_time` rejects a second active run.
    """
    index = HistoryIndex.objects.filter(session=prompt.session_id).first()
    prompt.run = Run.objects.create(
        session_id=prompt.session_id,
        first_seq=index.last_seq if index else 0,
        cost_before=index.cost if index else 0,
        unpriced_tokens_before=index.unpriced_tokens if index else 0,
    )
    prompt.state = Prompt.State.TAKEN
    prompt.save()
    Session.objects.filter(pk=prompt.session_id).update(
        status=Status.WAITING, active_at=timezone.now(), archived=False
    )
    return prompt.run


def rebase_run(run: Run) -> bool:
    """Move positions that are past the end of the history to its end. Returns whether any were.

    That happens if the file was deleted or shortened while no worker could restore it.
    """
    if not run.first_seq or (index := update_index(run.session)).last_seq >= run.first_seq:
        return False
    run.first_seq, run.cost_before = index.last_seq, index.cost
    run.unpriced_tokens_before = index.unpriced_tokens
    with transaction.atomic():
        run.save(update_fields=["first_seq", "cost_before", "unpriced_tokens_before"])
        for rows in (run.session.runs, run.session.checkpoints):
            rows.filter(last_seq__gt=index.last_seq).update(last_seq=index.last_seq)
    return True


@transaction.atomic
def mark_running(run: Run) -> None:
    lock_session(run.session_id)
    Run.objects.filter(pk=run.pk).update(state=Run.State.RUNNING)
    Session.objects.filter(pk=run.session_id).update(status=Status.RUNNING)
    update_session_status(run.session_id)


@transaction.atomic
def take_steering_messages(run: Run) -> list[Json]:
    """Assign queued steering prompts to `run`, after which they cannot be recalled.

    A slash command stays queued until the run ends.
    """
    lock_session(run.session_id)
    queued = run.session.prompts.filter(state=Prompt.State.QUEUED, kind=Prompt.Kind.STEER)
    steering_prompts = list(queued.exclude(text__startswith="/"))
    if steering_prompts:
        queued.filter(pk__in=[prompt.pk for prompt in steering_prompts]).update(
            state=Prompt.State.TAKEN, run=run
        )
    return list(map(build_prompt_arguments, steering_prompts))


def save_partial_reply(run: Run, items: list[Item]) -> None:
    serialized_items = ITEM_LIST_ADAPTER.dump_python(items, mode="json")
    Run.objects.filter(pk=run.pk, ended_at=None).update(unsaved=serialized_items)


def end_run(
    run: Run,
    state: Run.State,
    error: str = "",
    channel: str = "",
    unsaved: Sequence[Item] | None = None,
    was_delivered: bool = True,
) -> None:
    """Record the run's final state. The next queued prompt starts only if it is FINISHED.

    `was_delivered` is False only if it is certain that Pi did not act on the run's prompt.
    """
    session = run.session
    run.state, run.error, run.channel, run.ended_at = state, error, channel, timezone.now()
    try:
        _summarize_run(run, unsaved, was_delivered)
    except OperationalError:
        raise  # The caller retries once the disk has space.
    except Exception as summary_error:
        # Unreadable files must neither keep the run active nor prevent a start.
        logger.exception("Failed to summarize run %s", run.pk)
        template = gettext("The run's results cannot be read ({cause}). The log has the details.")
        run.state, run.error = Run.State.FAILED, template.format(cause=summary_error)
        run.last_seq = get_stored_index(session).last_seq
    with transaction.atomic():
        # Otherwise a prompt could be queued behind this run after the queue was read below.
        lock_session(session.pk)
        run.save()
        session.checkpoints.filter(run=run).update(last_seq=run.last_seq)
        session.approvals.filter(state=Approval.State.PENDING).update(
            state=Approval.State.CANCELLED, decided_at=run.ended_at, uncovered_parts=[]
        )
        session.dialogs.filter(state=Dialog.State.PENDING).update(state=Dialog.State.CANCELLED)
        Session.objects.filter(pk=session.pk).update(
            status=_STATUS_BY_RUN_STATE.get(run.state, Status.IDLE),
            active_at=run.ended_at,
            unread=True,
        )
        prompt_ids = list(run.prompts.values_list("pk", flat=True))
        persisted_count = _count_persisted_prompts(run)
        Attachment.objects.filter(prompt__in=prompt_ids[:persisted_count]).delete()
        if _should_hold_prompt(run, was_delivered):
            # It keeps its run, whose state and error the API reports.
            Prompt.objects.filter(pk__in=prompt_ids[:1]).update(state=Prompt.State.HELD)
        # Hold the steering prompts that Pi received but did not process.
        Prompt.objects.filter(pk__in=prompt_ids[max(persisted_count, 1) :]).update(
            state=Prompt.State.HELD, run=None
        )
        queued = session.prompts.filter(state=Prompt.State.QUEUED)
        if run.state != Run.State.FINISHED:
            queued.update(state=Prompt.State.HELD)
        elif next_prompt := queued.first():
            start_run(next_prompt)


def _should_hold_prompt(run: Run, was_delivered: bool) -> bool:
    """Whether the run's prompt had no effect, and therefore returns to the queue."""
    if is_prompt_persisted(run) or not (prompt := run.prompts.first()):
        return False
    # Pi can be aborted before it records a message. A command can act without any record.
    is_message = prompt.kind not in _ROLE_BY_PROMPT_KIND and not prompt.text.startswith("/")
    return not was_delivered or (is_message and run.state == Run.State.STOPPED)


def _summarize_run(run: Run, streamed_items: Sequence[Item] | None, was_delivered: bool) -> None:
    """Set the cost and the items that the history lacks. None takes the saved partial reply."""
    try:
        if run.first_seq or get_stored_index(run.session).last_seq:
            ensure_history(run.session)  # Otherwise the index would describe a deleted file.
        if rebase_run(run):
            run.state, run.error = Run.State.FAILED, gettext(HISTORY_LOST_MESSAGE)
        # The end of the run deletes attachments and partial replies that only the file then holds.
        sync_history(run.session)
        index = update_index(run.session)
    except HistoryUnreadableError as history_error:
        index = get_stored_index(run.session)
        run.state, run.error = Run.State.FAILED, str(history_error)
    run.last_seq, run.cost = index.last_seq, max(0, index.cost - run.cost_before)
    if streamed_items is None:
        streamed_items = ITEM_LIST_ADAPTER.validate_python(run.unsaved)
    unpriced_tokens = max(0, index.unpriced_tokens - run.unpriced_tokens_before)
    unsaved_items = _find_unpersisted_items(run, streamed_items)
    is_prompt_shown = is_prompt_persisted(run) or _should_hold_prompt(run, was_delivered)
    if not is_prompt_shown and (prompt := run.prompts.first()):
        unsaved_items.insert(0, build_prompt_item(prompt))
    receipt = replace(build_receipt(run), unpriced_tokens=unpriced_tokens)
    if receipt.checkpoint or (run.state == Run.State.FINISHED and not unsaved_items):
        unsaved_items.append(receipt)
    run.unsaved = ITEM_LIST_ADAPTER.dump_python(unsaved_items, mode="json")


def get_reply_texts(run: Run) -> list[Text]:
    """The persisted reply texts of `run`, without reasoning."""
    last_seq = update_index(run.session).last_seq if run.last_seq is None else run.last_seq
    rows = run.session.entries.filter(seq__gt=run.first_seq, seq__lte=last_seq, role="assistant")
    records = read_entries(run.session, rows.order_by("seq"))
    messages = (get_object_field(record, "message") for _, record in records)
    items = [
        item
        for message in messages
        for item in build_message_items(get_message_key(message), message)
    ]
    items += ITEM_LIST_ADAPTER.validate_python(run.unsaved) if run.ended_at else []
    return [item for item in items if isinstance(item, Text) and not item.thinking]


def _count_persisted_prompts(run: Run) -> int:
    entries = run.session.entries.filter(seq__gt=run.first_seq, seq__lte=run.last_seq or 0)
    first_kind = run.prompts.values_list("kind", flat=True).first()
    return entries.filter(role=_ROLE_BY_PROMPT_KIND.get(first_kind or "", "user")).count()


def is_prompt_persisted(run: Run) -> bool:
    """Whether Pi wrote the run's prompt to the history file."""
    return _count_persisted_prompts(run) > 0


def _find_unpersisted_items(run: Run, streamed_items: Sequence[Item]) -> list[Item]:
    missing: list[Item] = []
    if streamed_items:
        # The items were saved shortly before the run ended, so few replies can follow them.
        replies = run.session.entries.filter(seq__gt=run.first_seq, role="assistant")
        records = []
        with suppress(HistoryUnreadableError):
            records = read_entries(run.session, replies.order_by("-seq")[:100])
        persisted_keys = {
            get_message_key(get_object_field(record, "message")) for _, record in records
        }
        missing += [
            item for item in streamed_items if item.key.rpartition("-")[0] not in persisted_keys
        ]
    return missing
