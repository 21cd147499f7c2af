"""Applies Pi's RPC records to the event log, before the history file contains them."""

import json
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from typing import Any

from django.utils.translation import gettext, gettext_noop

from runtime_manager.common.records import (
    Json,
    get_content_blocks,
    get_object_field,
    get_string_field,
)
from workbench.transcript.event_log import SessionEventLog
from workbench.transcript.items import CallState, Item, Notice, Text, Tone, ToolCall
from workbench.transcript.pi_messages import (
    THINK_KEY_SUFFIX,
    build_block_items,
    build_message_items,
    get_message_key,
)
from workbench.transcript.think_tags import ThinkTagSplitter

UNFINISHED_STATES = (CallState.PREPARING, CallState.WAITING, CallState.RUNNING)
MERGED_CALLS_MESSAGE = gettext_noop(
    "The model gave several tool calls the same id, and Pi read them as one call, so they did "
    "not all run. Ask for one call at a time, or update the model's server."
)


class RecordTranslator:
    def __init__(self, event_log: SessionEventLog) -> None:
        self._event_log = event_log
        self._message_key = ""
        self._call_keys: dict[str, list[str]] = {}
        """For each call id, the keys of its calls from the current one on."""
        self._unsaved_keys: dict[str, None] = {}
        self._splitters: dict[str, ThinkTagSplitter] = defaultdict(ThinkTagSplitter)
        self._argument_deltas: dict[str, list[str]] = defaultdict(list)
        self.notices: list[Notice] = []
        """Notices of this run, which are not in the history file."""

    def translate(self, record: Json) -> None:
        match record.get("type"):
            case "message_update":
                self._apply_update(get_object_field(record, "assistantMessageEvent"))
            case "message_start":
                self._message_key = get_message_key(get_object_field(record, "message"))
            case "message_end":
                self._end_message(get_object_field(record, "message"))
            case "tool_execution_start":
                key = self.get_call_key(get_string_field(record, "toolCallId"))
                self.update_call(key, state=CallState.RUNNING, started=time.time())
            case "tool_execution_end":
                self._end_call(get_string_field(record, "toolCallId"), record)

    def get_call_key(self, call_id: str) -> str:
        """Blank for a call that the model did not make itself, or that has not been read yet."""
        return self._call_keys.get(call_id, [""])[0]

    def is_call_identified(self, call_id: str) -> bool:
        """False while unread records could change the result of `get_call_key`."""
        return len(self._call_keys.get(call_id, ())) == 1

    def update_call(self, key: str, **changes: Any) -> None:
        if isinstance(call := self._event_log.items.get(key), ToolCall):
            self._event_log.put_item(replace(call, **changes))

    def add_notice(self, notice: Notice) -> None:
        """Add `notice`, replacing any earlier notice with the same key."""
        self.notices = [
            *(existing for existing in self.notices if existing.key != notice.key),
            notice,
        ]
        self._event_log.put_item(notice)

    def get_unsaved_items(self) -> list[Item]:
        """The text items that may not be in the history file yet, and that a crash would lose."""
        texts = [
            item
            for item in map(self._event_log.items.get, self._unsaved_keys)
            if isinstance(item, Text)
        ]
        return [replace(text, streaming=False, partial=True) for text in texts]

    def end_turn(self, is_persisted: bool = True) -> None:
        """Reset the state of the turn. Some servers reuse call ids."""
        if is_persisted:
            self._unsaved_keys.clear()
        for state in (self._call_keys, self._splitters, self._argument_deltas):
            state.clear()

    def _apply_update(self, update: Json) -> None:
        key = f"{self._message_key}-{update.get('contentIndex')}"
        match update.get("type"):
            case "text_delta":
                for is_thinking, text in self._splitters[key].feed(
                    get_string_field(update, "delta")
                ):
                    self._add_text(key + THINK_KEY_SUFFIX * is_thinking, text, is_thinking)
            case "thinking_delta":
                self._add_text(key, get_string_field(update, "delta"), is_thinking=True)
            case "text_end":
                self._end_block(key, {"type": "text", "text": get_string_field(update, "content")})
            case "thinking_end":
                self._end_block(
                    key, {"type": "thinking", "thinking": get_string_field(update, "content")}
                )
            case "toolcall_start":
                self._event_log.put_item(
                    ToolCall(key, get_string_field(update, "toolName"), "", CallState.PREPARING)
                )
            case "toolcall_delta":
                self._argument_deltas[key].append(get_string_field(update, "delta"))
            case "toolcall_end":
                self._end_block(key, get_object_field(update, "toolCall"))
                if _has_second_object("".join(self._argument_deltas.pop(key, ()))):
                    notice = Notice(
                        f"m{self._message_key}",
                        gettext("Calls merged"),
                        gettext(MERGED_CALLS_MESSAGE),
                        Tone.WARNING,
                    )
                    self.add_notice(notice)

    def _add_text(self, key: str, text: str, is_thinking: bool) -> None:
        if key in self._event_log.items:
            self._event_log.add_text(key, text)
        elif text.strip():
            self._unsaved_keys[key] = None
            self._event_log.put_item(Text(key, text, is_thinking, streaming=True))

    def _end_block(self, key: str, block: Json) -> None:
        items = list(build_block_items(key, block))
        if items and items[0].key not in self._event_log.items:
            # A closing tag without an opening tag: the streamed text began with reasoning.
            self._event_log.remove_item(key)
        for item in items:
            self._event_log.put_item(item)

    def _end_message(self, message: Json) -> None:
        key = get_message_key(message)
        for item in build_message_items(key, message):
            self._event_log.put_item(item)
        if message.get("role") == "assistant":
            self._call_keys.clear()
            for index, block in enumerate(get_content_blocks(message.get("content"))):
                if block.get("type") == "toolCall":
                    self._call_keys.setdefault(get_string_field(block, "id"), []).append(
                        f"{key}-{index}"
                    )

    def _end_call(self, call_id: str, record: Json) -> None:
        key = self.get_call_key(call_id)
        if len(self._call_keys.get(call_id, ())) > 1:  # Calls that share an id run in order.
            del self._call_keys[call_id][0]
        call = self._event_log.items.get(key)
        if isinstance(call, ToolCall) and call.state in UNFINISHED_STATES:
            state = CallState.FAILED if record.get("isError") else CallState.DONE
            seconds = time.time() - call.started if call.started else None
            self.update_call(key, state=state, seconds=seconds, started=None)


def _has_second_object(arguments: str) -> bool:
    """In Chat Completions, Pi concatenates the arguments of calls that share an id."""
    with suppress(ValueError, RecursionError):
        _, end = json.JSONDecoder().raw_decode(arguments := arguments.lstrip())
        return arguments[end:].lstrip().startswith("{")
    return False
