"""Full-text search over the sessions. This is the one module that queries FTS5."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Container, Iterable
from dataclasses import dataclass
from functools import cache

from django.db import connection

from runtime_manager.common.exceptions import InvalidInputError
from runtime_manager.common.records import (
    Json,
    get_content_blocks,
    get_content_text,
    get_object_field,
    get_string_field,
    split_think_tags,
)
from runtime_manager.permissions import Actor, may_see_all_sessions
from workbench.ansi import strip_ansi_escapes
from workbench.lookups import list_visible
from workbench.models import HistoryIndex, Session
from workbench.transcript.pi_messages import get_call_target

# A rowid is the index number followed by the entry's seq, so a session's rows are contiguous.
SEQ_BITS = 32
MAX_INDEXED_OUTPUT_LENGTH = 4000
MAX_QUERY_LENGTH = 500
MAX_SESSIONS_PER_PAGE = 20
MAX_HITS_PER_SESSION = 3
ROW_BATCH_SIZE = 200
SNIPPET_LENGTH = 160
# These scripts put no space between words, so each character is indexed as a word.
_UNSPACED_SCRIPT_PATTERN = re.compile(
    "[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U0003ffff]"
)
_ZERO_WIDTH_SPACE = "\u200b"


@dataclass(frozen=True)
class SearchHit:
    seq: int
    parts: list[str]
    """The snippet. Every second part is a match."""


@dataclass(frozen=True)
class SessionSearchResult:
    session: Session
    hits: list[SearchHit]


@dataclass(frozen=True)
class SearchResults:
    found: list[SessionSearchResult]
    next: int | None


def get_searchable_text(record: Json) -> str:
    message = get_object_field(record, "message")
    text = get_content_text(message.get("content")) if message.get("role") != "system" else ""
    if message.get("role") == "toolResult":
        return text[:MAX_INDEXED_OUTPUT_LENGTH]
    if message.get("role") == "assistant":
        text = split_think_tags(text)[1]
    call_targets = (
        get_call_target(get_object_field(block, "arguments"))
        for block in get_content_blocks(message.get("content"))
    )
    command_texts = (
        get_string_field(message, "command"),
        get_string_field(message, "output")[:MAX_INDEXED_OUTPUT_LENGTH],
    )
    return "\n".join(
        filter(None, [text, *call_targets, *command_texts, get_string_field(record, "summary")])
    )


def _normalize_text(text: str) -> str:
    if not text.isascii():
        text = _UNSPACED_SCRIPT_PATTERN.sub(
            rf"{_ZERO_WIDTH_SPACE}\g<0>{_ZERO_WIDTH_SPACE}", unicodedata.normalize("NFKC", text)
        )
    # An ANSI escape would be tokenized as part of the next word.
    return strip_ansi_escapes(text.replace("\0", " "))


def add_texts(index_number: int, texts: Iterable[tuple[int, str]]) -> None:
    rows = [(index_number << SEQ_BITS | seq, _normalize_text(text)) for seq, text in texts if text]
    with connection.cursor() as cursor:
        cursor.executemany("INSERT INTO workbench_search (rowid, text) VALUES (%s, %s)", rows)


def remove_texts(index_number: int) -> None:
    with connection.cursor() as cursor:
        bounds = [index_number << SEQ_BITS, index_number + 1 << SEQ_BITS]
        cursor.execute("DELETE FROM workbench_search WHERE rowid >= %s AND rowid < %s", bounds)


def search_sessions(actor: Actor, query: str, before: int | None = None) -> SearchResults:
    """Find sessions in which one message has every word of `query`, newest index first."""
    sessions, indexes = list_visible(actor, Session), list_visible(actor, HistoryIndex)
    if len(query) > MAX_QUERY_LENGTH:
        raise InvalidInputError(
            "query_too_long",
            "A search can have {max_length} characters. Shorten it.",
            max_length=MAX_QUERY_LENGTH,
        )
    query = query.replace("\0", " ").strip()
    words = [word for word in query.split() if re.search(r"[^\W_]", word)]
    visible_numbers = (
        None if may_see_all_sessions(actor) else set(indexes.values_list("number", flat=True))
    )
    rows, next_cursor = _find_matching_rows(words, before, visible_numbers) if words else ({}, None)
    texts = _read_texts([row for group in rows.values() for row in group])
    indexes = indexes.filter(number__in=rows).select_related("session__project")
    hits_by_session = {
        index.session: [
            SearchHit(row % (1 << SEQ_BITS), _build_snippet(texts.get(row, ""), words))
            for row in rows[index.number]
        ]
        for index in indexes.order_by("-number")
    }
    if query and not before:  # An edited title appears in no message.
        title_matches = sessions.filter(title__icontains=query).select_related("project")
        hits_by_session = {
            session: [] for session in title_matches.order_by("-active_at")[:MAX_HITS_PER_SESSION]
        } | hits_by_session
    return SearchResults(
        [SessionSearchResult(*pair) for pair in hits_by_session.items()], next_cursor
    )


def _find_matching_rows(
    words: list[str], before: int | None, visible_numbers: Container[int] | None
) -> tuple[dict[int, list[int]], int | None]:
    """Invisible sessions are skipped before paging, so that the cursor does not reveal them."""
    phrases = ['"' + _normalize_text(word).replace('"', '""') + '"' for word in words]
    match = " ".join(
        f"{phrase}*" if len(word) > 2 else phrase
        for phrase, word in zip(phrases, words, strict=True)
    )
    sql = (
        "SELECT rowid FROM workbench_search WHERE workbench_search MATCH %s AND rowid < %s "
        f"ORDER BY rowid DESC LIMIT {ROW_BATCH_SIZE}"
    )
    groups: dict[int, list[int]] = {}
    max_rowid = min(before or 2**30, 2**30) << SEQ_BITS
    with connection.cursor() as cursor:
        while rows := [row for (row,) in cursor.execute(sql, [match, max_rowid]).fetchall()]:
            for row in rows:
                is_skipped = visible_numbers is not None and row >> SEQ_BITS not in visible_numbers
                if is_skipped:
                    continue
                if row >> SEQ_BITS not in groups and len(groups) == MAX_SESSIONS_PER_PAGE:
                    return groups, min(groups)
                if len(group := groups.setdefault(row >> SEQ_BITS, [])) < MAX_HITS_PER_SESSION:
                    group.append(row)
                is_skipped = len(group) == MAX_HITS_PER_SESSION
            if len(rows) < ROW_BATCH_SIZE:
                break
            # Skip the remaining rows of a session that is invisible or has MAX_HITS_PER_SESSION.
            max_rowid = row >> SEQ_BITS << SEQ_BITS if is_skipped else row
    return groups, None


def _read_texts(rows: list[int]) -> dict[int, str]:
    with connection.cursor() as cursor:
        placeholders = ", ".join(["%s"] * len(rows))
        cursor.execute(
            f"SELECT rowid, text FROM workbench_search WHERE rowid IN ({placeholders})", rows
        )
        return dict(cursor.fetchall())


@cache
def _build_accent_classes() -> dict[str, str]:
    """Map each Latin letter to a character class of the letters that FTS5 treats as equal."""
    variants: dict[str, str] = defaultdict(str)
    for letter in filter(str.isalpha, map(chr, [*range(0x250), *range(0x1E00, 0x1F00)])):
        variants[unicodedata.normalize("NFD", letter)[0]] += letter
    return {letter: f"[{letters}]" for letters in variants.values() for letter in letters}


def _build_token_pattern(token: str) -> str:
    return "".join(_build_accent_classes().get(letter, letter) for letter in token)


def _build_snippet(text: str, words: list[str]) -> list[str]:
    tokens = re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", " ".join(words)))
    token_patterns = map(_build_token_pattern, sorted(tokens, key=len, reverse=True))
    pattern = re.compile(f"({'|'.join(token_patterns)})", re.IGNORECASE)
    text = text.replace(_ZERO_WIDTH_SPACE, "")
    start = max(
        0,
        (first_match.start() if (first_match := pattern.search(text)) else 0) - SNIPPET_LENGTH // 4,
    )
    snippet = " ".join(text[start : start + SNIPPET_LENGTH].split())
    return pattern.split("…" * (start > 0) + snippet + "…" * (start + SNIPPET_LENGTH < len(text)))
