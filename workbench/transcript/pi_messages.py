"""Converts Pi's messages to items. History files are untrusted, so every field is checked."""

import json
import re
import shlex
from collections.abc import Iterator, Reversible
from html import unescape

from django.utils.translation import gettext

from runtime_manager.broker.errors import describe_pi_error
from runtime_manager.broker.providers import PROVIDER_PREFIX
from runtime_manager.common.records import (
    Json,
    get_content_blocks,
    get_content_text,
    get_object_field,
    get_string_field,
    split_think_tags,
)
from workbench.transcript.items import CallState, Item, Notice, Text, Tone, ToolCall, UserMessage

_TARGET_ARGUMENT_NAMES = ("command", "pattern", "path", "question")
MAX_TARGET_LENGTH = 300
USER_COMMAND_TOOL = "!"
UNDO_MESSAGE_TYPE = "pilothouse-undo"
MAX_OUTPUT_LENGTH = 4000
# The key of the reasoning that a text block holds in <think> tags.
THINK_KEY_SUFFIX = "t"
# Pi lowers the output limit as the context fills, which is the usual cause of a shorter reply.
MIN_OUTPUT_LIMIT = 256
# Matches an attached file, or a skill that Pi has expanded, in a message's text.
ATTACHMENT_PATTERN = re.compile(
    r'^<(file|skill) name="([^"\n]*)"[^\n]*>\n(?:.*?\n</\1>$|.*)', re.M | re.S
)
# A line that would start a match of ATTACHMENT_PATTERN, with any number of trailing spaces.
_OPENING_TAG = r'^(<(?:file|skill) name="[^"\n]*"[^\n]*> *)'


def escape_attachment_tags(text: str) -> str:
    """Append a space to each opening tag in typed `text`, so that it is not parsed as a file.

    Unlike a visible escape character, the space does not change what the model reads.
    """
    return re.sub(f"{_OPENING_TAG}$", r"\1 ", text, flags=re.M)


def _unescape_attachment_tags(text: str) -> str:
    return re.sub(f"{_OPENING_TAG} $", r"\1", text, flags=re.M)


def get_message_blocks(message: Json) -> list[Json]:
    return get_content_blocks(message.get("content"))


def get_message_key(message: Json, fallback: object = "") -> str:
    """Derive the key from the timestamp, the only identifier in both the stream and the file."""
    timestamp = message.get("timestamp")
    suffix = timestamp if isinstance(timestamp, int) else f"e{fallback}"
    return f"{get_string_field(message, 'role')[:1]}{suffix}"


def get_channel_name(message: Json) -> str:
    recorded_name = get_string_field(get_object_field(message, "pilothouse"), "channel")
    return recorded_name or get_string_field(message, "provider").removeprefix(PROVIDER_PREFIX)


def get_call_target(arguments: Json) -> str:
    values = [get_string_field(arguments, name) for name in _TARGET_ARGUMENT_NAMES]
    target = " in ".join(filter(None, values))
    if not target and list(arguments) == ["args"] and isinstance(arguments["args"], list):
        target = shlex.join(map(str, arguments["args"]))
    if arguments and not target:
        target = json.dumps(arguments, ensure_ascii=False)
    return target[:MAX_TARGET_LENGTH]


def is_interrupted(message: Json) -> bool:
    return message.get("stopReason") in ("aborted", "error")


def build_block_items(key: str, block: Json, partial: bool = False) -> Iterator[Text | ToolCall]:
    match block.get("type"):
        case "text":
            reasoning, reply_text = split_think_tags(get_string_field(block, "text"))
            if reasoning:
                yield Text(key + THINK_KEY_SUFFIX, reasoning, thinking=True, partial=partial)
            if reply_text.strip():
                yield Text(key, reply_text, partial=partial)
        case "thinking" if get_string_field(block, "thinking").strip():
            yield Text(key, block["thinking"], thinking=True, partial=partial)
        case "toolCall":
            target = get_call_target(get_object_field(block, "arguments"))
            yield ToolCall(key, get_string_field(block, "name")[:100], target, CallState.PREPARING)


def find_partial_reply(items: Reversible[Item]) -> str:
    """The text of the interrupted reply with which the conversation ends, if it has one."""
    parts: list[Text] = []
    for item in reversed(items):
        match item:
            case Text(partial=True, thinking=False):
                parts.append(item)
            # A prompt without `seq` never reached the model.
            case UserMessage(seq=0):
                continue
            case Text(partial=False) | UserMessage():
                break
    # Each failed attempt leaves its own prefix of the reply. Use the last attempt's.
    prefix = parts[0].key.rpartition("-")[0] if parts else ""
    return "\n\n".join(part.text for part in reversed(parts) if part.key.startswith(f"{prefix}-"))


def parse_user_text(message: Json) -> tuple[str, list[tuple[str, str]]]:
    """Return the text that the user typed, and the name and text of each attached file."""
    files = []

    def replace_attachment(match: re.Match[str]) -> str:
        closing_tag = f"\n</{match[1]}>"
        if not match[0].endswith(closing_tag):
            return match[0]
        if match[1] == "skill":
            return f"/skill:{match[2]}"
        files.append((unescape(match[2]), match[0].partition("\n")[2].removesuffix(closing_tag)))
        return ""

    text = ATTACHMENT_PATTERN.sub(replace_attachment, get_content_text(message.get("content")))
    return _unescape_attachment_tags(text.rstrip() if files else text), files


def get_image_blocks(message: Json) -> list[Json]:
    return [block for block in get_message_blocks(message) if block.get("type") == "image"]


def _build_user_message(key: str, message: Json) -> UserMessage:
    text, files = parse_user_text(message)
    return UserMessage(key, text, tuple(name for name, _ in files), len(get_image_blocks(message)))


def build_message_items(key: str, message: Json) -> Iterator[Item]:
    match message.get("role"):
        case "user":
            yield _build_user_message(key, message)
        case "bashExecution":
            state = CallState.FAILED if message.get("exitCode") else CallState.DONE
            state = CallState.STOPPED if message.get("cancelled") else state
            command = get_string_field(message, "command")
            output = get_string_field(message, "output")
            yield ToolCall(
                key,
                USER_COMMAND_TOOL,
                command[:MAX_TARGET_LENGTH],
                state,
                output=output[-MAX_OUTPUT_LENGTH:],
            )
        case "assistant":
            for index, block in enumerate(get_content_blocks(message.get("content"))):
                yield from build_block_items(f"{key}-{index}", block, is_interrupted(message))
        case "custom" | "hookMessage" if message.get("display"):
            yield Notice(
                key,
                get_string_field(message, "customType"),
                get_content_text(message.get("content")),
            )


def build_stop_reason_notice(key: str, message: Json) -> Notice | None:
    """A notice for an assistant message that ended abnormally or is empty."""
    match message.get("stopReason"):
        case "aborted":
            return Notice(f"{key}-end", gettext("Stopped"))
        case "error":
            reason = describe_pi_error(get_string_field(message, "errorMessage"))
            return Notice(
                f"{key}-end",
                gettext("Request failed"),
                reason,
                Tone.WARNING,
                get_channel_name(message),
            )
        case "length":
            output_tokens = get_object_field(message, "usage").get("output")
            advice = gettext("The reply reached the model's output limit. Ask it to go on.")
            if isinstance(output_tokens, int) and 0 < output_tokens < MIN_OUTPUT_LIMIT:
                advice = gettext(
                    "The reply ended after {output_tokens} tokens. If the context is full, "
                    "compact the session. Otherwise raise the model's output limit."
                ).format(output_tokens=output_tokens)
            return Notice(f"{key}-end", gettext("Cut short"), advice, Tone.WARNING)
        case "stop" if all(
            isinstance(item, Text) and item.thinking for item in build_message_items(key, message)
        ):
            advice = gettext(
                "The model ended its turn without an answer. Ask again, or choose another."
            )
            return Notice(f"{key}-end", gettext("Empty reply"), advice, Tone.WARNING)
    return None
