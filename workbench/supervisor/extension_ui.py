"""The dialogs, notices, statuses and widgets of Pi's extensions."""

from dataclasses import replace
from uuid import UUID

from runtime_manager.common.records import Json, get_string_field
from workbench.ansi import strip_ansi_escapes
from workbench.models import Dialog
from workbench.tools.user_input import UserInputWaiter
from workbench.transcript.events import ExtensionOutput
from workbench.transcript.items import Notice, Tone

Method = Dialog.Method
KeyedTexts = tuple[tuple[str, str], ...]

DIALOG_METHODS = (Method.SELECT, Method.CONFIRM, Method.INPUT, Method.EDITOR)
YES, NO = "Yes", "No"
MAX_TEXT_LENGTH = 4000
MAX_OPTIONS = 1000
MAX_KEYED_TEXTS = 8
MAX_NOTICES = 3


def is_extension_record(record: Json) -> bool:
    return record.get("type") in ("extension_ui_request", "extension_error")


def is_dialog_request(record: Json) -> bool:
    return is_extension_record(record) and record.get("method") in DIALOG_METHODS


async def ask_extension_dialog(
    user_input: UserInputWaiter, session_id: UUID, request: Json
) -> Json:
    """The fields of the `extension_ui_response` for `request`."""
    method, timeout_ms = request["method"], request.get("timeout")
    raw_options = request.get("options") if method == Method.SELECT else []
    options = list(map(str, raw_options))[:MAX_OPTIONS] if isinstance(raw_options, list) else []
    text = get_string_field(request, "message") or get_string_field(request, "placeholder")
    dialog = Dialog(
        session_id=session_id,
        method=method,
        title=_sanitize_text(get_string_field(request, "title")),
        text=get_string_field(request, "prefill") or _sanitize_text(text),
        options=[YES, NO] if method == Method.CONFIRM else options,
    )
    has_timeout = isinstance(timeout_ms, int | float) and 0 < timeout_ms < 2**31
    answer = await user_input.ask_dialog(dialog, request["timeout"] / 1000 if has_timeout else None)
    if answer is None:
        return {"cancelled": True}
    return {"confirmed": answer == YES} if method == Method.CONFIRM else {"value": answer}


def clear_transient_output(output: ExtensionOutput) -> ExtensionOutput:
    """Notices and drafts last until the next run. Statuses and widgets stay."""
    return replace(output, notices=(), draft="", draft_id="")


def apply_extension_record(output: ExtensionOutput, record: Json) -> ExtensionOutput:
    def get_text(name: str) -> str:
        return get_string_field(record, name)

    record_id = get_text("id")[:100]
    match record.get("method") or record.get("type"):
        case "notify" | "extension_error":
            tones = {"warning": Tone.WARNING, "error": Tone.ERROR}
            tone = (
                Tone.ERROR if "error" in record else tones.get(get_text("notifyType"), Tone.PLAIN)
            )
            text = _sanitize_text(get_text("message") or get_text("error"))
            notices = (*output.notices, Notice(record_id, "", text, tone))
            return replace(output, notices=notices[-MAX_NOTICES:])
        case "setStatus":
            statuses = _set_text(output.statuses, get_text("statusKey"), get_text("statusText"))
            return replace(output, statuses=statuses)
        case "setWidget":
            lines = record.get("widgetLines")
            text = "\n".join(map(str, lines)) if isinstance(lines, list) else ""
            return replace(output, widgets=_set_text(output.widgets, get_text("widgetKey"), text))
        case "set_editor_text":
            return replace(output, draft=get_text("text"), draft_id=record_id)
    return output


def _sanitize_text(text: str) -> str:
    return strip_ansi_escapes(text[:MAX_TEXT_LENGTH])


def _set_text(texts: KeyedTexts, key: str, text: str) -> KeyedTexts:
    """An empty `text` removes `key`."""
    updated = dict(texts) | {key: _sanitize_text(text)}
    return tuple(pair for pair in updated.items() if pair[1])[-MAX_KEYED_TEXTS:]
