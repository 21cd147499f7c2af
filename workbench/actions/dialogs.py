"""Answering dialogs."""

from runtime_manager.common.exceptions import ConflictError, InvalidInputError
from runtime_manager.database_durability import sync_on_commit
from runtime_manager.permissions import Actor, Permission, require_permission
from workbench.actions.prompts import MAX_PROMPT_LENGTH
from workbench.actions.sessions import parse_dollars, parse_tokens
from workbench.event_bus import commands
from workbench.event_bus.bus import event_bus
from workbench.models import Dialog
from workbench.runs.dialogs import build_dialog_card, close_dialog


def answer_dialog(actor: Actor, dialog: Dialog, value: str | None) -> None:
    """A `value` of None cancels the dialog. The first answer wins."""
    require_permission(actor, Permission.APPROVE)
    state = Dialog.State.CANCELLED if value is None else Dialog.State.ANSWERED
    if not close_dialog(dialog, state, "" if value is None else _clean_answer(dialog, value)):
        raise ConflictError(
            "dialog_already_closed", "This question was {state} already.", state=dialog.state
        )
    sync_on_commit()
    event_bus.send(commands.DeliverAnswer(dialog.session_id, build_dialog_card(dialog).key))


def _clean_answer(dialog: Dialog, value: str) -> str:
    if dialog.method == Dialog.Method.QUESTION:
        if not value.strip():
            raise InvalidInputError("answer_required", "Choose an option, or enter an answer.")
    elif dialog.options and value not in dialog.options:
        raise InvalidInputError(
            "unknown_dialog_option",
            "Answer with one of: {options}.",
            options=", ".join(dialog.options)[:500],
        )
    if len(value) > MAX_PROMPT_LENGTH:
        raise InvalidInputError(
            "answer_too_long",
            "An answer can have {max_length:,} characters. Shorten it.",
            max_length=MAX_PROMPT_LENGTH,
        )
    if dialog.method == Dialog.Method.LIMIT:
        return str(parse_dollars(value) or "")
    if dialog.method == Dialog.Method.TOKEN_LIMIT:
        if not (token_limit := parse_tokens(value)):
            raise InvalidInputError(
                "token_limit_required", "Enter the new token limit, or stop the run."
            )
        return str(token_limit)
    return value
