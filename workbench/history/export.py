"""Streams a conversation as Markdown, HTML or JSONL."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from html import escape

from django.template.loader import render_to_string

from runtime_manager.common.records import (
    Json,
    get_content_text,
    get_object_field,
    get_string_field,
)
from workbench.history.branches import iterate_path_entries
from workbench.history.tool_calls import format_arguments
from workbench.models import Session
from workbench.rendering.markdown import render_for_export
from workbench.transcript.items import Text
from workbench.transcript.pi_messages import build_block_items, get_message_blocks


@dataclass(frozen=True)
class ExportSection:
    heading: str
    text: str
    is_markdown: bool = False
    is_collapsed: bool = False


def _build_sections(record: Json) -> Iterator[ExportSection]:
    message = get_object_field(record, "message") or record
    role = get_string_field(message, "role") or record.get("type")
    text = get_content_text(message.get("content"))
    if role == "user":
        image_count = sum(block.get("type") == "image" for block in get_message_blocks(message))
        yield ExportSection("You", text + "\n[image]" * image_count)
    elif role == "toolResult":
        yield ExportSection(
            "Error" if message.get("isError") else "Result", text, is_collapsed=True
        )
    elif role == "bashExecution":
        output = f"$ {get_string_field(message, 'command')}\n{get_string_field(message, 'output')}"
        yield ExportSection("Your command", output, is_collapsed=True)
    elif summary := get_string_field(record, "summary"):
        yield ExportSection("Summary", summary, is_markdown=True, is_collapsed=True)
    elif message.get("display"):
        yield ExportSection("Note", text, is_collapsed=True)
    for block in get_message_blocks(message) if role == "assistant" else ():
        if block.get("type") == "toolCall":
            name = re.sub(r"[^\w-]", "", get_string_field(block, "name"))
            yield ExportSection(f"Tool: {name}", format_arguments(block), is_collapsed=True)
        for item in build_block_items("", block):
            if isinstance(item, Text):
                heading = "Thinking" if item.thinking else "Agent"
                yield ExportSection(
                    heading, item.text, is_markdown=True, is_collapsed=item.thinking
                )


def export_markdown(session: Session) -> Iterator[str]:
    yield f"# {session.label}\n"
    for _, record in iterate_path_entries(session):
        for section in _build_sections(record):
            fence = "`" * max([2, *map(len, re.findall("`+", section.text))]) + "`"
            is_verbatim = section.is_collapsed and not section.is_markdown
            text = f"{fence}\n{section.text}\n{fence}" if is_verbatim else section.text
            yield f"\n{'###' if section.is_collapsed else '##'} {section.heading}\n\n{text}\n"


def export_html(session: Session) -> Iterator[str]:
    yield render_to_string("session/export.html", {"session": session})
    for _, record in iterate_path_entries(session):
        for section in _build_sections(record):
            body = (
                render_for_export(section.text)
                if section.is_markdown
                else f"<pre>{escape(section.text)}</pre>"
            )
            if section.is_collapsed:
                yield f"<details><summary>{section.heading}</summary>{body}</details>\n"
            else:
                heading = section.heading
                yield f"<section class={heading}><h2>{heading}</h2>{body}</section>\n"


def export_jsonl(session: Session) -> Iterator[bytes]:
    with session.history_file.open("rb") as file:
        yield from file


EXPORT_FORMATS: dict[str, tuple[Callable[[Session], Iterator[str | bytes]], str]] = {
    "md": (export_markdown, "text/markdown; charset=utf-8"),
    "html": (export_html, "text/html; charset=utf-8"),
    "jsonl": (export_jsonl, "application/jsonl"),
}
