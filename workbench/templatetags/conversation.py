"""Template filters for transcripts, diffs and source files."""

from django import template
from django.utils.safestring import SafeString, mark_safe
from django.utils.translation import gettext_lazy

from workbench.rendering import diffs
from workbench.rendering.highlighting import highlight_code
from workbench.rendering.markdown import render_markdown
from workbench.transcript.items import CallState

register = template.Library()

# A longer diff on a card is truncated, with a link to the full diff. A command never is.
MAX_CARD_DIFF_LINES = 1500
_CALL_STATE_LABELS = {
    CallState.WAITING: gettext_lazy("Waiting for you"),
    CallState.NOT_RUN: gettext_lazy("Not run"),
    CallState.UNKNOWN: gettext_lazy("Outcome unknown"),
}
_TOOL_ICONS = {
    "read": "file-text",
    "grep": "search",
    "find": "folder-search",
    "ls": "folder",
    "edit": "pencil",
    "write": "file-plus",
    "bash": "terminal",
    "powershell": "terminal",
    "ask_with_options": "message-circle",
    "!": "square-terminal",
    "bash_outside_sandbox": "shield-off",
}


@register.filter("markdown")
def format_markdown(text: str) -> SafeString:
    return mark_safe(render_markdown(text))


@register.filter("visible")
def escape_invisible_characters(text: str) -> SafeString:
    return mark_safe(diffs.escape_invisible_characters(text))


@register.filter("diff")
def format_diff(text: str, untruncated: bool = False) -> SafeString:
    if not untruncated and (omitted_count := count_omitted_lines(text)):
        text = text.rsplit("\n", omitted_count + 1)[0] + "\n"
    return mark_safe(diffs.render_diff(text))


@register.filter
def count_omitted_lines(text: str) -> int:
    return max(0, text.count("\n") - MAX_CARD_DIFF_LINES)


@register.filter("call_state")
def get_call_state_label(state: CallState) -> str:
    return str(_CALL_STATE_LABELS.get(state, state.capitalize()))


@register.filter("tool_icon")
def get_tool_icon(name: str) -> str:
    return _TOOL_ICONS.get(name, "wrench")


@register.filter("times")
def build_range(count: int) -> range:
    return range(count)


@register.filter("review")
def format_review_diff(text: str, language: str) -> SafeString:
    return mark_safe(diffs.render_review(text, language))


@register.filter("source")
def format_source(text: str, language: str) -> SafeString:
    return mark_safe(highlight_code(text, language))
