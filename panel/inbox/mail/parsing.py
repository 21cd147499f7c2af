"""Parses a mail into text and attachments, within size and time limits."""

import hashlib
import re
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from email.message import Message
from email.parser import BytesParser
from functools import cache
from itertools import count, groupby
from typing import Any

from panel.inbox.mail.headers import decode_header_text, get_raw_header
from runtime_manager.common.exceptions import ApplicationError, InvalidInputError
from workbench.documents.extraction import (
    MAX_TEXT_LENGTH,
    Document,
    decode_document,
    extract_document,
    extract_html_text,
)

MAX_PARTS, MAX_NESTING_DEPTH = 300, 20
# A base64 mail of MAX_MAIL_BYTES has about half this many lines.
MAX_LINES = 1_200_000
MAX_HEADERS, MAX_HEADER_LENGTH, MAX_CONTENT_HEADER_LENGTH = 1000, 8000, 2000
MAX_BODY_BYTES = 2 * 2**20
PARSE_TIMEOUT_SECONDS = 60
# The reply parser's regular expressions are slow on long text, and a quotation starts early.
MAX_QUOTE_SEARCH_LENGTH, MAX_QUOTE_SEARCH_LINE_LENGTH = 10_000, 300
_FORWARD_SUBJECT_PATTERN = re.compile(r"(?i)^(fwd?|wg|tr|rv|doorst)\s?:")
_FORWARD_BODY_PATTERN = re.compile(r"(?i)forwarded message|weitergeleitete[nr]? nachricht")
_SIGNATURE_CONTENT_TYPES = (
    "application/pkcs7-signature",
    "application/x-pkcs7-signature",
    "application/pgp-signature",
)


class _BoundedMessage(Message):
    """Adds limits to the email parser, whose run time is quadratic in some input sizes."""

    depth = 0

    def attach(self, payload: Any) -> None:
        payload.depth = self.depth + 1
        if payload.depth > MAX_NESTING_DEPTH:
            raise InvalidInputError(
                "mail_nested_too_deep",
                "It is nested more than {max_depth} deep.",
                max_depth=MAX_NESTING_DEPTH,
            )
        super().attach(payload)

    def set_raw(self, name: str, value: str) -> None:
        max_length = (
            MAX_CONTENT_HEADER_LENGTH if name.lower().startswith("content-") else MAX_HEADER_LENGTH
        )
        if len(self) < MAX_HEADERS:
            super().set_raw(name, value[:max_length])


def parse_headers(content: bytes) -> Message:
    header_block = re.split(rb"\n\r?\n", content[: 2**18], maxsplit=1)[0]
    return BytesParser(_BoundedMessage).parsebytes(header_block, headersonly=True)


def parse_mail(content: bytes) -> Message:
    if content.count(b"\n") + content.count(b"\r") - content.count(b"\r\n") > MAX_LINES:
        raise InvalidInputError(
            "mail_has_too_many_lines", "It has more than {max_lines:,} lines.", max_lines=MAX_LINES
        )
    part_counter = count()

    def create_part() -> Message:
        if next(part_counter) > MAX_PARTS:
            raise InvalidInputError(
                "mail_has_too_many_parts",
                "It has more than {max_parts} parts.",
                max_parts=MAX_PARTS,
            )
        return _BoundedMessage()

    return BytesParser(create_part).parsebytes(content)


@dataclass
class ParsedMail:
    texts: list[str] = field(default_factory=list)
    attachments: list[dict[str, str]] = field(default_factory=list)
    started_at: float = field(default_factory=time.monotonic)

    @property
    def text(self) -> str:
        return "\n\n".join(filter(None, self.texts))[:MAX_TEXT_LENGTH]

    def add_attachment(
        self, name: str, text: str = "", problem: str = "", warnings: Sequence[str] = ()
    ) -> None:
        attachment = {"name": name, "text": text, "problem": problem}
        self.attachments.append(attachment | ({"warning": " ".join(warnings)} if warnings else {}))


def _get_payload(part: Message) -> bytes:
    payload = part.get_payload(decode=True)
    return payload if isinstance(payload, bytes) else b""


def _get_children(part: Message) -> list[Message]:
    payload = part.get_payload()
    return (
        [subpart for subpart in payload if isinstance(subpart, Message)]
        if isinstance(payload, list)
        else []
    )


def compute_fingerprint(message: Message) -> str:
    """Return a digest that is the same for IMAP and upload, and does not rely on Message-ID."""
    names = ["Message-ID", "Date", "From", "To", "Subject"]
    if not (get_raw_header(message, "Message-ID") or get_raw_header(message, "Date")):
        names.append("Received")
    digest = hashlib.sha256(repr([get_raw_header(message, name) for name in names]).encode())
    for part in message.walk():
        digest.update(b"\0" + _get_payload(part).replace(b"\r\n", b"\n").strip())
    return digest.hexdigest()


def _get_quote_prefix(line: str) -> str:
    return line[: len(line) - len(line.lstrip(">"))]


def _unwrap_flowed_text(text: str, separator: str) -> str:
    """Join each line that ends in a space to the next line of equal quote depth (RFC 3676)."""
    blocks = []
    for quote_prefix, lines in groupby(text.split("\n"), _get_quote_prefix):
        unquoted = "\n".join(line[len(quote_prefix) :].removeprefix(" ") for line in lines)
        joined = re.sub(r"(?m)(?<!^--) \n(?!\n|-- $)", separator, unquoted)
        blocks += [
            f"{quote_prefix} {line}" if quote_prefix else line for line in joined.split("\n")
        ]
    return "\n".join(blocks)


def _extract_body(part: Message) -> Document:
    if len(payload := _get_payload(part)) > MAX_BODY_BYTES and part.get_content_subtype() == "html":
        payload = re.sub(rb";base64,[\w+/=\s]+", b"", payload)  # Strip inline images.
    if len(payload) > MAX_BODY_BYTES:
        raise InvalidInputError(
            "mail_part_too_large", "has over {max_megabytes} MB", max_megabytes=MAX_BODY_BYTES >> 20
        )
    if not (document := decode_document(payload, part.get_content_charset() or "")):
        raise InvalidInputError("unknown_charset", "is in no known character set")
    text = document.text.replace("\0", "")
    if part.get_content_subtype() == "html":
        text = extract_html_text(text)
    elif str(part.get_param("format", "")).lower() == "flowed":
        text = _unwrap_flowed_text(
            text, "" if str(part.get_param("delsp", "")).lower() == "yes" else " "
        )
    text = re.sub(r"\n{3,}", "\n\n", "\n".join(map(str.rstrip, text.split("\n")))).strip()
    return replace(document, text=text)


def _iter_leaf_parts(part: Message) -> Iterator[Message]:
    if part.get_content_maintype() != "multipart" or not (children := _get_children(part)):
        yield part
    elif part.get_content_subtype() == "alternative":
        # Use the first alternative that has text. Collect attachments from all of them, because
        # some clients put attachments only in the last.
        alternatives = [list(_iter_leaf_parts(child)) for child in children]
        bodies = (
            [
                subpart
                for subpart in alternative
                if _is_body(subpart) and _get_payload(subpart).strip()
            ]
            for alternative in alternatives
        )
        yield from next(filter(None, bodies), [])
        yield from (
            subpart
            for alternative in alternatives
            for subpart in alternative
            if not _is_body(subpart)
        )
    else:
        for child in children:
            yield from _iter_leaf_parts(child)


def _is_body(part: Message) -> bool:
    content_type = part.get_content_type()
    is_text = content_type in ("text/plain", "text/html") or content_type.startswith("multipart/")
    return is_text and part.get_content_disposition() != "attachment" and not part.get_filename()


def read_mail(message: Message, parent: ParsedMail | None = None) -> ParsedMail:
    parsed_mail, texts = parent or ParsedMail(), []
    for part in _iter_leaf_parts(message):
        name = "The text" if (is_body := _is_body(part)) else _get_part_name(part)
        try:
            if time.monotonic() - parsed_mail.started_at > PARSE_TIMEOUT_SECONDS:
                raise InvalidInputError(
                    "mail_parse_timeout", "was not read, because the parts before it took too long"
                )
            if is_body:
                texts.append((body := _extract_body(part)).text)
                if body.warnings:
                    parsed_mail.add_attachment(name, warnings=body.warnings)
            elif part.get_content_type() not in _SIGNATURE_CONTENT_TYPES:
                document = _extract_attachment(part, parsed_mail)
                parsed_mail.add_attachment(name, document.text, warnings=document.warnings)
        except ApplicationError as error:
            # A part's error is a predicate without a subject. The model reads the result.
            parsed_mail.add_attachment(name, problem=f"It {error.model_message}.")
    parsed_mail.texts = texts
    if sum(map(len, texts)) > MAX_TEXT_LENGTH:
        parsed_mail.add_attachment(
            "The end of the text", problem=f"It has over {MAX_TEXT_LENGTH:,} characters."
        )
    return parsed_mail


def _get_part_name(part: Message) -> str:
    content_type = part.get_content_type()
    default_name = "Forwarded mail" if content_type == "message/rfc822" else content_type
    return decode_header_text(part.get_filename() or default_name)[:200]


def _extract_attachment(part: Message, parsed_mail: ParsedMail) -> Document:
    if part.get_content_type() == "message/rfc822" and (embedded_messages := _get_children(part)):
        header_lines = [
            f"{name}: {decode_header_text(get_raw_header(embedded_messages[0], name))}"
            for name in ("From", "Date", "Subject")
        ]
        body_text = read_mail(embedded_messages[0], parsed_mail).text
        return Document("\n".join([*header_lines, "", body_text]))
    if part.get_content_maintype() == "image":
        raise InvalidInputError("attachment_is_image", "is an image")
    if part.get_content_type() != "text/html":
        return extract_document(_get_payload(part), part.get_content_charset() or "")
    if len((document := _extract_body(part)).text) > MAX_TEXT_LENGTH:
        raise InvalidInputError(
            "attachment_too_long",
            "has more than {max_length:,} characters of text",
            max_length=MAX_TEXT_LENGTH,
        )
    return document


@cache
def _get_reply_parser() -> Any:
    from mailparser_reply import EmailReplyParser

    return EmailReplyParser(languages=["en", "de", "fr", "it", "nl"])


def split_quoted(subject: str, text: str) -> tuple[str, str]:
    """Return the new text and the quoted text. A forward is all new text: it is the request."""
    if _FORWARD_SUBJECT_PATTERN.match(subject) or _FORWARD_BODY_PATTERN.search(text):
        return text, ""
    lines = text.split("\n")
    search_text = "\n".join(line[:MAX_QUOTE_SEARCH_LINE_LENGTH].strip() for line in lines)
    replies = _get_reply_parser().read(search_text[:MAX_QUOTE_SEARCH_LENGTH]).replies
    header = "".join([reply.headers for reply in replies if reply.headers][:1]).strip().splitlines()
    # Without a reply header, a line such as "> 10 bar" may not be a quotation.
    if not header:
        return text, ""
    start = next(
        (index for index, line in enumerate(lines) if header[:1] == [line.strip()]), len(lines)
    )
    remaining_lines = lines[start + len(header) :]
    # If quoted lines start with ">", the reply may be inline or below them.
    has_quote_prefix = next((line for line in remaining_lines if line.strip()), "").startswith(">")
    new_lines = [
        line
        for line in lines[:start] + remaining_lines * has_quote_prefix
        if not line.startswith(">")
    ]
    quoted_lines = [line for line in lines[:start] if line.startswith(">")] + lines[start:]
    new_text = re.sub(r"\n{3,}", "\n\n", "\n".join(new_lines)).strip()
    return (new_text, "\n".join(quoted_lines).strip()) if new_text else (text, "")
