"""Finds the source of each figure in a draft. The model's own output is never a source."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from django.urls import reverse
from django.utils.translation import gettext

from panel.inbox.models import Case, Inbox
from panel.inbox.verification.extraction import detect_decimal_separators, extract_figures, is_money
from runtime_manager.common.records import get_content_text, get_object_field, get_string_field
from workbench.history.index import read_entries
from workbench.history.pagination import TOOL_RESULT_ROLE

MAX_TOOL_RESULTS = 200
MAX_CANDIDATES = 200
EXCERPT_CONTEXT_LENGTH = 70


@dataclass(frozen=True)
class Source:
    label: str
    url: str
    text: str
    from_customer: bool = False


@dataclass(frozen=True)
class Occurrence:
    source: Source
    excerpt: list[str]
    """The text before the figure, the figure, and the text after it."""
    line_interpretations: frozenset[object]
    """The interpretations of all figures on the same line."""


@dataclass(frozen=True)
class Segment:
    """A substring of a draft. A figure whose `occurrence` is None has no source."""

    text: str
    is_figure: bool = False
    occurrence: Occurrence | None = None
    is_customer_only_price: bool = False
    """True for a price that occurs only in the customer's mail."""


def iter_sources(case: Case) -> Iterator[Source]:
    """Yield tool results, then mail, each newest first, then the operator's own texts."""
    if session := case.session:
        rows = session.entries.filter(role=TOOL_RESULT_ROLE).order_by("-seq")[:MAX_TOOL_RESULTS]
        for row, record in read_entries(session, rows):
            if not (message := get_object_field(record, "message")).get("isError"):
                url = f"{reverse('session', args=[session.pk])}?at={row.seq}"
                label = gettext("The tool {name}").format(
                    name=get_string_field(message, "toolName")
                )
                yield Source(label, url, get_content_text(message.get("content")))
    mails = list(case.mails.select_related("content").order_by("-id"))
    for mail in mails:
        # Only the first mail's quotation is a source, because later mails quote drafts.
        content, url = mail.content, reverse("mail", args=[mail.pk])
        quoted = content.quoted if mail is mails[-1] else ""
        texts = [(gettext("The customer's mail"), f"{mail.subject}\n{content.text}\n{quoted}")]
        texts += [(attachment["name"], attachment["text"]) for attachment in content.attachments]
        yield from (Source(label, url, text, from_customer=True) for label, text in texts)
    customer = case.customer
    yield Source(
        gettext("Your notes"),
        reverse("customer", args=[customer.pk]),
        f"{customer.name}\n{customer.notes}",
    )
    yield Source(gettext("This case"), reverse("case", args=[case.pk]), case.number)
    yield Source(
        gettext("Your signature"), reverse("inbox-settings"), Inbox.objects.get().signature
    )


class ProvenanceChecker:
    def __init__(self, case: Case) -> None:
        self._case = case

    @cached_property
    def _occurrences(self) -> dict[object, list[Occurrence]]:
        occurrences: dict[object, list[Occurrence]] = defaultdict(list)
        for source in iter_sources(self._case):
            separators = detect_decimal_separators(source.text)
            for line in source.text.splitlines():
                figures = list(extract_figures(line, separators, is_source=True))
                line_interpretations = frozenset(
                    interpretation
                    for figure in figures
                    for interpretation in figure.interpretations
                )
                for figure in figures:
                    before = line[max(0, figure.start - EXCERPT_CONTEXT_LENGTH) : figure.start]
                    excerpt = [
                        before,
                        line[figure.start : figure.end],
                        line[figure.end : figure.end + EXCERPT_CONTEXT_LENGTH],
                    ]
                    for interpretation in figure.interpretations:
                        occurrences[interpretation].append(
                            Occurrence(source, excerpt, line_interpretations)
                        )
        return occurrences

    def split_segments(self, text: str) -> list[Segment]:
        """Split `text` at its figures, and link each figure to its best occurrence.

        The best occurrence is the one whose line shares the most figures with the draft's line.
        """
        segments, separators = [], detect_decimal_separators(text)
        for line in text.splitlines(keepends=True):
            figures, offset = list(extract_figures(line, separators)), 0
            line_interpretations = frozenset(
                interpretation for figure in figures for interpretation in figure.interpretations
            )
            for figure in figures:
                candidates = [
                    occurrence
                    for interpretation in figure.interpretations
                    for occurrence in self._occurrences.get(interpretation, [])[:MAX_CANDIDATES]
                ]
                trusted_candidates = [
                    occurrence for occurrence in candidates if not occurrence.source.from_customer
                ]
                if is_price := is_money(line, figure):
                    candidates = trusted_candidates or candidates
                best_occurrence = max(
                    candidates,
                    key=lambda occurrence: len(
                        occurrence.line_interpretations & line_interpretations
                    ),
                    default=None,
                )
                segments += [
                    Segment(line[offset : figure.start]),
                    Segment(
                        line[figure.start : figure.end],
                        True,
                        best_occurrence,
                        is_price and bool(best_occurrence) and not trusted_candidates,
                    ),
                ]
                offset = figure.end
            segments.append(Segment(line[offset:]))
        return segments
