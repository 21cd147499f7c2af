"""Submits each mail to its case's agent, and extracts the draft from the agent's reply."""

import secrets

from django.db import transaction
from django.db.models import F, Max, QuerySet
from django.utils.translation import gettext

from panel.inbox import tasks
from panel.inbox.actions.drafts import add_agent_version
from panel.inbox.models import Case, Inbox, Mail
from panel.inbox.prompts import (
    CUSTOMER_VALUE_NAME,
    MAX_AGENT_MAIL_LENGTH,
    build_instructions,
    build_prompt,
    format_mail_for_model,
    get_inbox_model,
)
from runtime_manager.common.atomic_files import ensure_private_directory
from runtime_manager.common.config import get_config
from runtime_manager.common.exceptions import ApplicationError, ConflictError, InvalidInputError
from runtime_manager.permissions import (
    Actor,
    Permission,
    require_permission,
)
from workbench.actions.projects import add_project
from workbench.actions.prompts import submit_prompt
from workbench.actions.sessions import create_session
from workbench.models import Mode, Run
from workbench.notifications.pending_items import FAILURE_STATUSES
from workbench.projects.validation import get_managed_projects_directory
from workbench.runs.lifecycle import get_reply_texts

# Id prefixes of prompts that request a draft. Other prompts come from the workbench.
_DRAFT_REQUEST_PREFIXES = ("mail-", "revise-", "continue-")


_processed_run_id = 0
"""Every run with an id up to this one has been processed."""


def advance_cases() -> bool:
    """Process the runs that have ended, and submit one queued mail. Return whether one was due."""
    global _processed_run_id
    max_run_id = Run.objects.aggregate(max_id=Max("pk"))["max_id"] or 0
    unprocessed_runs = list(
        _get_unprocessed_runs().filter(pk__gt=_processed_run_id).select_related("session__case")
    )
    _processed_run_id = min([max_run_id, *(run.pk - 1 for run in unprocessed_runs)])
    for run in unprocessed_runs:
        if run.ended_at:
            _extract_draft(run)
    inbox, busy_session_ids = (
        Inbox.objects.get(),
        [run.session_id for run in unprocessed_runs if not run.ended_at],
    )
    # Reserve one worker for interactive sessions.
    if len(busy_session_ids) >= max(1, get_config().max_workers - 1) or not inbox.profile:
        return False
    queued_mail = Mail.objects.filter(state=Mail.State.QUEUED, case__problem="").order_by("id")
    mail = (
        queued_mail.exclude(case__session__status__in=FAILURE_STATUSES)
        .exclude(case__session__in=busy_session_ids)
        .first()
    )
    if mail and mail.case:
        try:
            _submit_mail(inbox, mail, mail.case)
        except ApplicationError as error:
            Case.objects.filter(pk=mail.case.pk).update(problem=str(error))
        tasks.notify_inbox_changed()
    return bool(mail)


def _get_unprocessed_runs() -> QuerySet[Run]:
    return Run.objects.filter(pk__gt=F("session__case__last_run")).order_by("pk")


def has_active_run(case: Case) -> bool:
    return _get_unprocessed_runs().filter(session__case=case).exists()


@transaction.atomic
def _submit_mail(inbox: Inbox, mail: Mail, case: Case) -> None:
    """Store the prompt and the mail's state in one transaction, so it is submitted exactly once."""
    assert inbox.profile
    values = dict.fromkeys(
        set(inbox.profile.spec.values) & {CUSTOMER_VALUE_NAME}, case.customer.reference
    )
    if not case.session:
        project_directory = ensure_private_directory(get_managed_projects_directory() / "inbox")
        case.session = create_session(
            tasks.INBOX_ACTOR,
            add_project(tasks.INBOX_ACTOR, str(project_directory)),
            Mode.ASK,
            get_inbox_model(inbox),
            profile=inbox.profile,
            values=values,
            title=f"{case.number} {case.subject}"[:200].strip(),
            embedded=True,
        )
        case.save(update_fields=["session"])
    session = case.session
    session.instructions, session.values = build_instructions(case.customer), values
    session.profile, session.model = inbox.profile, get_inbox_model(inbox)
    session.save(update_fields=["instructions", "values", "profile", "model"])
    submit_prompt(
        tasks.INBOX_ACTOR,
        session,
        f"mail-{mail.pk}",
        build_prompt(mail, case.drafts.order_by("id").last()),
    )
    Mail.objects.filter(pk=mail.pk).update(state=Mail.State.HANDED)


def is_truncated(mail: Mail) -> bool:
    return not format_mail_for_model(mail, MAX_AGENT_MAIL_LENGTH).endswith(">")


def _split_reply(reply: str) -> tuple[str | None, str]:
    """Return the text in the <draft> tags, or None if there are none, and the note around it."""
    before, opening_tag, rest = reply.rpartition("<draft>")
    text, closing_tag, after = rest.partition("</draft>")
    unclosed_note = gettext("The draft has no end mark, so it may have been cut short.")
    note = f"{before.strip()}\n\n{after.strip() if closing_tag else unclosed_note}".strip()
    return (text.strip(), note) if opening_tag else (None, reply)


def _extract_draft(run: Run) -> None:
    case, texts = run.session.case, [item.text for item in get_reply_texts(run)]
    tagged_texts = [text for text in texts if "<draft>" in text]
    text, note = _split_reply("".join((tagged_texts or texts)[-1:]))
    is_draft_requested = any(
        prompt.sender_id.startswith(_DRAFT_REQUEST_PREFIXES) for prompt in run.prompts.all()
    )
    if text is None and is_draft_requested:
        text, note = note.strip(), ""
    with transaction.atomic():
        mail = case.mails.filter(state=Mail.State.HANDED).order_by("id").last()
        problem = ""
        if text and mail and run.state == Run.State.FINISHED:
            add_agent_version(mail, text, note, run.last_seq or 0)
        elif is_draft_requested and run.state in (Run.State.FINISHED, Run.State.STOPPED):
            problem = gettext("The agent wrote no draft. {note}").format(note=note[:500]).strip()
        Case.objects.filter(pk=case.pk).update(last_run=run.pk, problem=problem)
        tasks.notify_inbox_changed()


def request_revision(actor: Actor, case: Case, instruction: str) -> None:
    require_permission(actor, Permission.PROMPT)
    if not case.session:
        raise ConflictError(
            "case_not_started", "This case's agent has not started yet. Try again when it has."
        )
    if not instruction.strip():
        raise InvalidInputError("empty_revision_request", "Say what the agent should change.")
    draft = case.drafts.order_by("id").last()
    edited_text = draft.current.text if draft and draft.current and draft.current.by else ""
    base_version_section = f"\n\nStart from their version:\n\n{edited_text}" if edited_text else ""
    text = f"Your colleague asks for a new draft: {instruction.strip()}{base_version_section}"
    submit_prompt(actor, case.session, f"revise-{secrets.token_hex(8)}", text)
    clear_problem(actor, case)


def clear_problem(actor: Actor, case: Case) -> None:
    """Clear `case.problem`, so that the case's queued mail is retried."""
    require_permission(actor, Permission.PROMPT)
    Case.objects.filter(pk=case.pk).update(problem="")
    tasks.notify_inbox_changed()
