"""Reads addresses, message ids and authentication results from mail headers."""

import re
from collections.abc import Iterator
from contextlib import suppress
from email.headerregistry import HeaderRegistry
from email.message import Message
from email.utils import getaddresses

from django.utils.translation import gettext

from workbench.documents.decoding import decode_text

DRAFT_HEADER = "X-Pilothouse-Draft"
# Parse every header as unstructured text, because the structured parsers raise on malformed values.
_unstructured_header_registry = HeaderRegistry(use_default_map=False)


def _decode_raw_header(value: str) -> str:
    """Mail programs write 8-bit headers in one of two encodings. Control characters are spaces."""
    raw_bytes = re.sub(rb"[\0-\x1f]", b" ", value.encode("utf-8", "surrogateescape"))
    decoded = decode_text(raw_bytes, candidates=("utf-8", "cp1252"))
    return decoded.text if decoded else ""


def iter_raw_headers(message: Message, name: str) -> Iterator[str]:
    for key, value in message.raw_items():
        if key.lower() == name.lower():
            yield " ".join((value if value.isascii() else _decode_raw_header(value)).split())


def get_raw_header(message: Message, name: str) -> str:
    return next(iter_raw_headers(message, name), "")


def decode_header_text(value: str) -> str:
    with suppress(ValueError, LookupError):
        value = str(_unstructured_header_registry("subject", value))
    return " ".join(value.encode(errors="replace").decode().replace("\0", "").split())


def clean_address(raw_address: str) -> str:
    """Return the address in lowercase with an IDNA domain, or "" if it is invalid."""
    local_part, _, domain = raw_address.strip().lower().rpartition("@")
    with suppress(UnicodeError):
        address = f"{local_part}@{domain.encode('idna').decode()}"
        if re.fullmatch(r"[\w.!#$%&'*+/=?^`{|}~-]{1,64}@[a-z0-9.-]{1,253}", address):
            return address if "=?" not in address else ""
    return ""


def get_addresses(message: Message, name: str) -> list[tuple[str, str]]:
    """Return (name, address) pairs. Names are decoded after splitting, to prevent spoofing."""
    pairs = []
    for value in iter_raw_headers(message, name):
        with suppress(RecursionError):  # Raised for deeply nested comments.
            pairs += _parse_unquoted_name(value) or getaddresses([value])
    return [
        (decode_header_text(display_name), address)
        for display_name, raw_address in pairs
        if (address := clean_address(raw_address))
    ]


def _parse_unquoted_name(value: str) -> list[tuple[str, str]]:
    """Parse an unquoted display name such as `Shop [DE]`, unless it is a different address."""
    if match := re.fullmatch(r'([^"<>(),;]+)<([^<>\s]+)>', value):
        display_name, address = match[1].strip(), match[2]
        if "@" not in display_name or display_name.lower() == address.lower():
            return [(display_name, address)]
    return []


def get_message_ids(message: Message, *names: str) -> list[str]:
    values = " ".join(get_raw_header(message, name) for name in names)
    return list(dict.fromkeys(re.findall(r"<[!-;=?-~]{1,900}>", values)))


def get_skip_reason(message: Message, own_address: str) -> str:
    sender = "".join(address for _, address in get_addresses(message, "From")[:1])

    def has_header(name: str, pattern: str = ".") -> bool:
        return bool(re.search(pattern, get_raw_header(message, name), re.IGNORECASE))

    if (
        message.get_content_type() == "multipart/report"
        or has_header("From", r"\b(mailer-daemon|postmaster)\b")
        or has_header("X-Failed-Recipients")
    ):
        return gettext("It is a bounce or a delivery report.")
    if has_header(DRAFT_HEADER) or (sender and sender == clean_address(own_address)):
        return gettext("It is our own mail.")
    if (
        has_header("Auto-Submitted", r"^(?!no\b).")
        or has_header("X-Autoreply")
        or has_header("X-Autorespond")
        or has_header("Precedence", "auto.reply")
        or has_header("Return-Path", r"^<\s*>$")
    ):
        return gettext("It is an automatic message.")
    if (
        has_header("List-Id")
        or has_header("List-Unsubscribe")
        or has_header("Precedence", "bulk|list|junk")
    ):
        return gettext("It comes from a mailing list.")
    return ""


def get_sender_warning(message: Message) -> str:
    """Return why the sender is not trusted, or "" if there is no such reason.

    A sender can forge Authentication-Results headers, so a pass counts only in the topmost one.
    """
    senders = {address for _, address in get_addresses(message, "From")}
    if len(senders) != 1:
        return gettext("It names several senders.") if senders else gettext("It names no sender.")
    results = [value.lower() for value in iter_raw_headers(message, "Authentication-Results")]
    results += [f"spf={value.lower()}" for value in iter_raw_headers(message, "Received-SPF")]
    dmarc_pass = re.search(
        r";\s*dmarc\s*=\s*pass\b", re.sub(r"\([^()]*\)", "", "".join(results[:1]))
    )
    methods = "dmarc" if dmarc_pass else "dmarc|spf|dkim|compauth"
    failure_pattern = rf"\b({methods})\s*=\s*(?:fail|softfail|hardfail|permerror)"
    failure_match = re.search(failure_pattern, " ".join(results))
    if not failure_match:
        return ""
    return gettext("Its sender failed authentication ({method}).").format(
        method=failure_match[1].upper()
    )
