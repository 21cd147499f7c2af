"""Imports the inbox's configuration from a directory with a profile and an inbox.toml."""

from pathlib import Path
from typing import Any

from django.db import transaction
from django.forms import BaseForm

from panel.inbox.actions.configuration import save_customer, save_inbox_settings
from panel.inbox.actions.ingestion import ingest_upload
from panel.inbox.forms import CustomerForm, InboxForm
from panel.inbox.models import Customer, Inbox
from runtime_manager.common.exceptions import ApplicationError, ConflictError, InvalidInputError
from runtime_manager.demo.tour import TOUR_MODEL
from runtime_manager.permissions import Actor, Permission, require_permission
from workbench.actions.profiles import load_profile
from workbench.profiles.loader import read_toml

CONFIG_FILE_NAME = "inbox.toml"
_TOP_LEVEL_KEYS = {"relevance", "address", "sender_name", "signature", "customers"}
_CUSTOMER_KEYS = {"id", "name", "senders", "notes"}


def _validate_form[F: BaseForm](form: F) -> F:
    if not form.is_valid():
        name, errors = next(iter(form.errors.items()))
        raise InvalidInputError(
            "invalid_inbox_config",
            "{file}: {key}: {cause}",
            file=CONFIG_FILE_NAME,
            key="id" if name == "reference" else name,
            cause=errors[0],
        )
    return form


def _validate_keys(table: dict[str, Any], allowed_keys: set[str], location: str) -> None:
    if unknown_keys := set(table) - allowed_keys:
        raise InvalidInputError(
            "unknown_inbox_setting",
            "{location} has no setting {key}. It has: {allowed_keys}.",
            location=location,
            key=min(unknown_keys),
            allowed_keys=", ".join(sorted(allowed_keys)),
        )


def _ingest_file(actor: Actor, file: Path) -> bool:
    try:
        return ingest_upload(actor, file.read_bytes())[1]
    except (ApplicationError, OSError) as error:
        raise InvalidInputError(
            "mail_file_not_ingested", "{file}: {cause}", file=file.name, cause=error
        ) from None


def import_inbox_config(actor: Actor, directory: Path, tour: bool = False) -> tuple[int, int]:
    """Return the customer count and the new mail count. IMAP and SMTP settings are unchanged."""
    require_permission(actor, Permission.ADMIN)
    settings: dict[str, Any] = read_toml(directory, CONFIG_FILE_NAME)
    _validate_keys(settings, _TOP_LEVEL_KEYS, CONFIG_FILE_NAME)
    customers = settings.pop("customers", [])
    if not isinstance(customers, list) or not all(isinstance(entry, dict) for entry in customers):
        raise InvalidInputError(
            "invalid_customer_table",
            "In {file}, start each customer with [[customers]].",
            file=CONFIG_FILE_NAME,
        )
    for entry in customers:
        _validate_keys(entry, _CUSTOMER_KEYS, f"A customer in {CONFIG_FILE_NAME}")
    if tour and Inbox.objects.exclude(imap_host="").exists():
        raise ConflictError(
            "tour_on_real_mailbox",
            "This inbox has a real mailbox. Take the tour with another PILOTHOUSE_DATA_DIR.",
        )
    profile = load_profile(actor, str(directory))
    with transaction.atomic():
        form_data = dict(InboxForm().initial) | settings | {"profile": profile.name}
        if tour or form_data["model"] == TOUR_MODEL:
            form_data["model"] = TOUR_MODEL if tour else ""
        save_inbox_settings(actor, _validate_form(InboxForm(form_data)))
        for entry in customers:
            existing_customer = Customer.objects.filter(reference=entry.get("id")).first()
            senders = entry.get("senders", [])
            sender_lines = (
                "\n".join(map(str, senders)) if isinstance(senders, list) else str(senders)
            )
            form = CustomerForm(
                entry | {"reference": entry.get("id"), "senders": sender_lines}, existing_customer
            )
            save_customer(actor, _validate_form(form))
    return len(customers), sum(
        _ingest_file(actor, file) for file in sorted(directory.glob("mail/*.eml"))
    )
