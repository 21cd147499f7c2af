"""Extracts text from untrusted files. Parsers run in a subprocess with time and memory limits."""

import json
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass

from runtime_manager.common.exceptions import InvalidInputError
from workbench.documents.decoding import (
    EncodingPreview,
    decode_text,
    describe_uncertain_encoding,
    list_encoding_previews,
    validate_encoding,
)

MAX_TEXT_LENGTH = 200_000
PARSER_TIMEOUT_SECONDS = 20
_OFFICE_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


@dataclass(frozen=True)
class Document:
    text: str
    warnings: Sequence[str] = ()
    """How `text` may differ from the file. The model reads these, so they are not translated."""
    encoding_previews: Sequence[EncodingPreview] = ()
    """Empty unless the encoding is uncertain. The first is the encoding of `text`."""


def extract_document(content: bytes, charset: str = "", *, is_strict: bool = False) -> Document:
    """Extract the text of a PDF, a Word file, a spreadsheet or a text file.

    With `is_strict`, a `charset` that does not fit a text file is an error.
    The message of an InvalidInputError has no subject, so that callers can prefix the file name.
    """
    if content.startswith(_OFFICE_SIGNATURES):
        document = _parse_in_subprocess("office", content)
    elif content[:1024].lstrip().startswith(b"%PDF-"):
        document = _parse_in_subprocess("pdf", content)
    elif len(content) > 4 * MAX_TEXT_LENGTH:
        raise InvalidInputError(
            "document_too_large",
            "is not a PDF, a Word file, a spreadsheet or a text of up to {max_length:,} characters",
            max_length=MAX_TEXT_LENGTH,
        )
    else:
        if is_strict and charset:
            validate_encoding(content, charset)
        if not (document := decode_document(content, charset)):
            raise _build_binary_error()
    if document is None:
        raise InvalidInputError(
            "document_unreadable",
            "is damaged, locked by a password, too large, "
            "or not a PDF, a .docx file or a spreadsheet",
        )
    if "\0" in document.text:
        raise _build_binary_error()
    if len(document.text) > MAX_TEXT_LENGTH:
        raise InvalidInputError(
            "document_text_too_long",
            "has more than {max_length:,} characters of text",
            max_length=MAX_TEXT_LENGTH,
        )
    if not document.text.strip():
        raise InvalidInputError("document_has_no_text", "holds no text: it is empty, or a scan")
    return document


def _build_binary_error() -> InvalidInputError:
    return InvalidInputError(
        "document_is_binary", "is not a PDF, a Word file, a spreadsheet or text"
    )


def decode_document(content: bytes, charset: str = "") -> Document | None:
    """Return None for binary content."""
    if not (decoded := decode_text(content, charset)):
        return None
    # UTF-7 can hold lone surrogates, which cannot be stored.
    text = decoded.text.encode(errors="replace").decode().replace("\r\n", "\n").replace("\r", "\n")
    if not decoded.is_uncertain:
        return Document(text)
    previews = list_encoding_previews(content, decoded)
    return Document(text, [describe_uncertain_encoding(previews)], previews)


def extract_html_text(html: str) -> str:
    """Uses the subprocess too, because a few kilobytes of tables can render as gigabytes."""
    if (document := _parse_in_subprocess("html", html.encode(errors="replace"))) is None:
        raise InvalidInputError("html_unreadable", "is HTML that cannot be laid out")
    return document.text


def _parse_in_subprocess(kind: str, content: bytes) -> Document | None:
    """Return None if the parser fails or exceeds a limit."""
    module, max_length = "workbench.documents.parser_process", str(MAX_TEXT_LENGTH + 1)
    try:
        output = subprocess.run(
            [sys.executable, "-P", "-m", module, kind, max_length],
            input=content,
            capture_output=True,
            timeout=PARSER_TIMEOUT_SECONDS,
            check=True,
        ).stdout
    except subprocess.SubprocessError:
        return None
    return Document(**json.loads(output))
