"""A channel's key and headers, encrypted at rest and resolved for each request."""

import json
import os
import re
from pathlib import Path

from django.db import transaction

from runtime_manager.broker.credentials import Credentials
from runtime_manager.common.exceptions import InvalidInputError, UnavailableError
from runtime_manager.models import ChannelSettings, KeySource, ModelChannel, SyncedChannel
from runtime_manager.permissions import Actor, Permission, require_permission
from runtime_manager.runtime.jobs import acquire_runtime_lock
from runtime_manager.secrets import encryption
from runtime_manager.secrets.store import reencrypt_secrets

MAX_KEY_LENGTH = 8192


def clean_key(raw_key: str) -> str:
    key = raw_key.strip(" \t\r\n\"'\u00a0\u200b\ufeff").removeprefix("Bearer ").strip()
    if re.search(r"[•●…]|\*{3}|\.{3}|\[redacted\]", key):
        raise InvalidInputError(
            "key_masked", "That is a masked key, with most of it hidden. Paste the whole key."
        )
    if re.match(r"(export )?[A-Z][A-Z0-9]*_[A-Z0-9_]*=[^=]", key):
        raise InvalidInputError(
            "key_is_assignment", "That is a NAME=value line. Give only the value."
        )
    if "\0" in key:
        raise InvalidInputError(
            "key_not_utf8",
            "That is not UTF-8 text; Windows often writes UTF-16. Save the key as UTF-8.",
        )
    if len(key) > MAX_KEY_LENGTH or not re.fullmatch(r"[!-~]*", key):
        raise InvalidInputError(
            "invalid_key",
            "A key is one line of plain characters without spaces. Give only the key.",
        )
    return key


def encrypt_credentials(credentials: Credentials) -> str:
    if not credentials.key and not credentials.headers:
        return ""
    return encryption.encrypt_secret(
        json.dumps({"key": credentials.key, "headers": dict(credentials.headers)})
    )


def decrypt_credentials(channel: ChannelSettings) -> Credentials | None:
    """Return None if the encryption key is lost."""
    if not channel.sealed:
        return Credentials()
    plaintext = encryption.decrypt_secret(channel.sealed)
    return None if plaintext is None else Credentials(**json.loads(plaintext))


def resolve_credentials(channel: ChannelSettings) -> Credentials:
    stored_credentials, reference = decrypt_credentials(channel), channel.key_reference
    if stored_credentials is None:
        raise UnavailableError(
            "encryption_key_lost",
            "The key of {channel_name} cannot be read, because the encryption key was lost. "
            "Enter it again and sync.",
            channel_name=channel.name,
        )
    if channel.key_source == KeySource.ENVIRONMENT:
        key = os.getenv(reference, "")
    elif channel.key_source == KeySource.FILE:
        key = _read_key_file(Path(reference))
    else:
        return stored_credentials
    try:
        key = clean_key(key)
    except InvalidInputError as error:
        raise UnavailableError(
            "referenced_key_invalid",
            "{reference} holds no usable key for {channel_name}. {cause}",
            reference=reference,
            channel_name=channel.name,
            cause=error,
        ) from None
    if not key and channel.key_source == KeySource.ENVIRONMENT:
        raise UnavailableError(
            "key_variable_unset",
            "The channel {channel_name} has no key: {variable} is not set for the panel. "
            "Set it and restart the panel.",
            channel_name=channel.name,
            variable=reference,
        )
    if not key:
        raise UnavailableError(
            "key_file_unreadable",
            "The channel {channel_name} has no key: {path} is missing, empty or unreadable. "
            "Put the key there.",
            channel_name=channel.name,
            path=reference,
        )
    return Credentials(key, stored_credentials.headers)


def _read_key_file(path: Path) -> str:
    try:
        if not path.is_file():  # Opening a pipe would block the whole panel.
            return ""
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            return file.read(MAX_KEY_LENGTH + 1)
    except OSError:
        return ""


def get_key_files() -> frozenset[Path]:
    """Return the paths of all key files, to which the agent is denied access."""
    return frozenset(
        Path(path).resolve()
        for model in (ModelChannel, SyncedChannel)
        for path in model.objects.filter(key_source=KeySource.FILE).values_list(
            "key_reference", flat=True
        )
    )


def rotate_encryption_key(actor: Actor) -> None:
    require_permission(actor, Permission.ADMIN)
    with acquire_runtime_lock(), encryption.rotate_key(), transaction.atomic():
        reencrypt_secrets(actor)
        for channel in [*ModelChannel.objects.all(), *SyncedChannel.objects.all()]:
            if credentials := decrypt_credentials(channel):
                channel.sealed = encrypt_credentials(credentials)
                channel.save(update_fields=["sealed"])
