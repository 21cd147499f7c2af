"""The subprocess that parses a file from stdin, and prints its text and warnings as JSON.

Usage: python -m workbench.documents.parser_process html|pdf|office MAX_LENGTH
"""

import io
import json
import resource
import sys
import zipfile
from collections.abc import Iterator
from contextlib import redirect_stdout, suppress

MAX_MEMORY_BYTES = 2**30
MAX_WARNINGS = 20


def _iter_html_lines(html: str) -> Iterator[str]:
    from inscriptis import get_text

    return (f"{line.rstrip()}\n" for line in get_text(html).split("\n"))


def _iter_pdf_pages(content: bytes) -> Iterator[str]:
    import pypdfium2

    for page in pypdfium2.PdfDocument(content):
        yield page.get_textpage().get_text_bounded().replace("\0", "").replace("\r", "") + "\n"


def _iter_office_chunks(content: bytes, warnings: list[str]) -> Iterator[str]:
    names = zipfile.ZipFile(io.BytesIO(content)).namelist() if content.startswith(b"PK") else []
    if any(name.startswith("word/document") for name in names):
        from workbench.documents.word import convert_word_to_html

        return _iter_html_lines(convert_word_to_html(content, warnings))
    from workbench.documents.spreadsheets import iter_workbook_lines

    return iter_workbook_lines(content, names, warnings)


def _iter_chunks(kind: str, content: bytes, warnings: list[str]) -> Iterator[str]:
    if kind == "html":
        return _iter_html_lines(content.decode())
    return _iter_pdf_pages(content) if kind == "pdf" else _iter_office_chunks(content, warnings)


def main() -> None:
    # macOS does not support RLIMIT_AS.
    with suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_AS, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    kind, remaining_length = sys.argv[1], int(sys.argv[2])
    chunks: list[str] = []
    warnings: list[str] = []
    with redirect_stdout(sys.stderr):  # Some parsers print diagnostics.
        for chunk in _iter_chunks(kind, sys.stdin.buffer.read(), warnings):
            chunks.append(chunk[:remaining_length])
            if (remaining_length := remaining_length - len(chunk)) <= 0:
                break
    if (excess_count := len(warnings) - MAX_WARNINGS) > 0:
        warnings[MAX_WARNINGS:] = [f"{excess_count} more such warnings are not listed."]
    output = json.dumps({"text": "".join(chunks), "warnings": warnings}, ensure_ascii=False)
    sys.stdout.buffer.write(output.encode(errors="replace"))


if __name__ == "__main__":
    main()
