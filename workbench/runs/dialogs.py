"""Stores dialogs and builds their cards."""

from django.db import transaction

from workbench.models import Dialog
from workbench.runs.approvals import lock_session, update_session_status
from workbench.transcript.items import DialogCard


def build_dialog_card(dialog: Dialog) -> DialogCard:
    expires = dialog.expires_at.timestamp() if dialog.expires_at else None
    options = tuple(dialog.options)
    return DialogCard(
        f"d{dialog.pk}", dialog.pk, dialog.method, dialog.title, dialog.text, options, expires
    )


@transaction.atomic
def open_dialog(dialog: Dialog) -> None:
    lock_session(dialog.session_id)
    dialog.save()
    update_session_status(dialog.session_id)


@transaction.atomic
def close_dialog(dialog: Dialog, state: Dialog.State, answer: str = "") -> bool:
    """Return False if it was closed already. In both cases `dialog` is reloaded."""
    lock_session(dialog.session_id)
    updated_count = Dialog.objects.filter(pk=dialog.pk, state=Dialog.State.PENDING).update(
        state=state, answer=answer
    )
    dialog.refresh_from_db()
    update_session_status(dialog.session_id)
    return bool(updated_count)
