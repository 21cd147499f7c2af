"""Forms that convert the parameters of page requests. The actions validate the values."""

import shlex
from collections.abc import Mapping
from typing import Any

from django import forms
from django.core.files.uploadedfile import UploadedFile
from django.http import QueryDict
from django.utils.datastructures import MultiValueDict
from pydantic import ValidationError

from runtime_manager.common.exceptions import InvalidInputError
from runtime_manager.common.validation_errors import build_reason
from workbench.actions.approvals import Scope
from workbench.checkpoints.selection import ChangeSelector
from workbench.models import Dialog, Profile
from workbench.models.profile_spec import ProfileSpec, parse_spec
from workbench.runs.audit import AuditFilter

# Longer numbers could overflow a database integer.
MAX_INTEGER_DIGITS = 15


def _is_whole_number(text: str) -> bool:
    return text.isdecimal() and len(text) <= MAX_INTEGER_DIGITS


def _normalize_newlines(text: str) -> str:
    """Browsers submit every line break as CRLF."""
    return text.replace("\r\n", "\n")


class _OptionalField(forms.Field):
    def __init__(self) -> None:
        super().__init__(required=False)


class RawTextField(_OptionalField):
    """The text as submitted, or "". Unlike CharField, it strips and rejects nothing."""

    def to_python(self, value: str | None) -> str:
        return value or ""


class StrippedTextField(RawTextField):
    def to_python(self, value: str | None) -> str:
        return super().to_python(value).strip()


class NullableTextField(_OptionalField):
    """None if the parameter is absent, which differs from blank."""


class PresenceField(_OptionalField):
    """Whether the parameter is present, with any value."""

    def to_python(self, value: str | None) -> bool:
        return value is not None


class TextListField(_OptionalField):
    widget = forms.MultipleHiddenInput


class WholeNumberField(_OptionalField):
    """0 if the parameter is absent or blank."""

    def to_python(self, value: str | None) -> int:
        if not _is_whole_number(value or "0"):
            raise forms.ValidationError("Enter a whole number.", code="invalid")
        return int(value or 0)


class _FileListInput(forms.FileInput):
    allow_multiple_selected = True


class FileListField(_OptionalField):
    widget = _FileListInput


class RequestForm(forms.Form):
    """A form that is never rendered, so an invalid field raises InvalidInputError."""

    @classmethod
    def parse(
        cls, data: QueryDict, files: MultiValueDict[str, UploadedFile[Any]] | None = None
    ) -> dict[str, Any]:
        return cls(data, files).get_values()

    def get_values(self) -> dict[str, Any]:
        for name in self.errors:  # Of this module's fields, only WholeNumberField can be invalid.
            raise InvalidInputError("invalid_number", "“{name}” must be a whole number.", name=name)
        return self.cleaned_data


class OffsetForm(RequestForm):
    start = WholeNumberField()


class BeforeForm(RequestForm):
    before = WholeNumberField()


class SearchForm(RequestForm):
    q = RawTextField()


class HistoryForm(SearchForm, OffsetForm, BeforeForm):
    pass


class PathForm(RequestForm):
    path = RawTextField()


class SessionPageForm(RequestForm):
    at = WholeNumberField()


class TranscriptPageForm(BeforeForm):
    after = WholeNumberField()

    def clean_after(self) -> int | None:
        return self.cleaned_data["after"] if "after" in self.data else None


class ReplySourceForm(RequestForm):
    near = WholeNumberField()


class SessionChangeForm(RequestForm):
    mode = NullableTextField()
    model = NullableTextField()
    thinking = NullableTextField()
    title = NullableTextField()
    limit = NullableTextField()
    token_limit = NullableTextField()
    pinned = NullableTextField()
    archived = NullableTextField()
    folder = NullableTextField()


class QueuedPromptForm(RequestForm):
    id = RawTextField()


class ForkForm(BeforeForm):
    key = RawTextField()


class AttachmentForm(RequestForm):
    file = FileListField()
    encoding = StrippedTextField()


class EncodingForm(RequestForm):
    encoding = StrippedTextField()


class HistoryImportForm(RequestForm):
    files = FileListField()  # type: ignore[assignment]


class UsageForm(RequestForm):
    days = RawTextField()
    by = NullableTextField()


class ApprovalDecisionForm(RequestForm):
    # Any other decision is a denial.
    ALLOW_SCOPES = {
        "allow": Scope.ONCE,
        "session": Scope.SESSION,
        "project": Scope.PROJECT,
        "global": Scope.GLOBAL,
    }

    decision = RawTextField()
    reason = RawTextField()
    pattern = TextListField()


class DialogAnswerForm(RequestForm):
    value = RawTextField()
    # An index, because the browser would change the line endings in an option's text.
    option = WholeNumberField()
    cancel = PresenceField()

    def get_answer(self, dialog: Dialog) -> str | None:
        values = self.get_values()
        if values["cancel"]:
            return None
        if "option" in self.data:
            options: list[str] = dialog.options
            return dict(enumerate(options)).get(values["option"], "")
        return _normalize_newlines(values["value"])


class AuditFilterForm(SearchForm):
    project = RawTextField()
    session = RawTextField()
    kind = RawTextField()
    state = RawTextField()
    sandboxed = RawTextField()
    since = RawTextField()
    until = RawTextField()

    def build_filter(self) -> AuditFilter:
        conditions = {name: value for name, value in self.get_values().items() if value}
        try:
            return AuditFilter.model_validate(conditions)
        except ValidationError as error:
            first_error = error.errors()[0]
            raise InvalidInputError(
                "invalid_audit_filter",
                "The filter “{name}” is not valid: {reason}.",
                name=first_error["loc"][0],
                reason=build_reason(first_error),
            ) from None


class ChangeSelectorForm(RequestForm):
    turn = WholeNumberField()
    since = WholeNumberField()
    change = WholeNumberField()

    def build_selector(self) -> ChangeSelector:
        values = self.get_values()
        return ChangeSelector(values["turn"], values["since"], values["change"])


class UndoForm(ChangeSelectorForm):
    digest = RawTextField()
    overwrite = TextListField()
    overwrite_all = PresenceField()
    rewind = PresenceField()

    def clean_overwrite(self) -> set[int]:
        return {int(text) for text in self.cleaned_data["overwrite"] if _is_whole_number(text)}


class DiffForm(RequestForm):
    undo = PresenceField()


class DefaultModeForm(RequestForm):
    mode = RawTextField()


class RuleForm(RequestForm):
    rule = RawTextField()  # "allow KIND" or "deny KIND".
    pattern = RawTextField()
    is_global = PresenceField()


class CommandCheckForm(RequestForm):
    command = RawTextField()


class ExtraDirectoryForm(PathForm):
    writable = PresenceField()
    remove = NullableTextField()


class ResourceConsentForm(RequestForm):
    consent = RawTextField()


class ResourceOfferForm(RequestForm):
    action = RawTextField()
    offered = TextListField()
    """Each value is KIND:CONSENT."""


class McpSecretForm(RequestForm):
    action = RawTextField()
    name = StrippedTextField()
    value = StrippedTextField()
    entry = RawTextField()


class GlobalResourceForm(RequestForm):
    action = RawTextField()
    value = RawTextField()
    digest = RawTextField()


class WorktreeRemovalForm(RequestForm):
    seen = TextListField()
    discard = PresenceField()


class ProjectRemovalForm(RequestForm):
    delete_sessions = WholeNumberField()  # The session count that the page displayed.


class WebhookForm(RequestForm):
    action = RawTextField()
    url = RawTextField()
    style = RawTextField()


class ProfileLoadForm(RequestForm):
    folder = RawTextField()


class ProfileSessionForm(RequestForm):
    """It also has a field for each value that the profile declares."""

    project = StrippedTextField()

    def __init__(self, data: QueryDict, profile: Profile) -> None:
        super().__init__(data)
        self.fields |= {name: StrippedTextField() for name in profile.spec.values}


_COMMAND_LIST_FIELDS = ("read", "approve", "secrets", "values")
COMMAND_FIELDS = (
    "name",
    "run",
    "description",
    *_COMMAND_LIST_FIELDS,
    "timeout_seconds",
    "output_kb",
)


class ProfileForm(RequestForm):
    """Each command tool is one row of the repeated `command_*` parameters."""

    folder = StrippedTextField()
    tools = TextListField()
    layer = TextListField()
    coding_prompt = PresenceField()

    def __init__(self, data: QueryDict) -> None:
        super().__init__(data)
        self.fields |= {f"command_{name}": TextListField() for name in COMMAND_FIELDS}
        # A setting that is absent gets no field, so that ProfileSpec supplies its default.
        for name in data:
            if name in ProfileSpec.model_fields or name.startswith("secret_"):
                self.fields.setdefault(name, StrippedTextField())

    def get_form_values(self) -> dict[str, Any]:
        """The submitted values, in the structure that the template displays."""
        values = self.get_values()
        columns = [map(_normalize_newlines, values[f"command_{name}"]) for name in COMMAND_FIELDS]
        rows = [dict(zip(COMMAND_FIELDS, row, strict=True)) for row in zip(*columns, strict=False)]
        return values | {
            "instructions": [_normalize_newlines(text) for text in values["layer"] if text.strip()],
            "commands": [row for row in rows if row["name"].strip() or row["run"].strip()],
        }


def build_profile_form_values(spec: ProfileSpec) -> dict[str, Any]:
    commands = [
        tool.model_dump()
        | {
            "name": name,
            "run": shlex.join(tool.run),
            "timeout_seconds": f"{tool.timeout_seconds:g}",
        }
        | {field: ", ".join(getattr(tool, field)) for field in _COMMAND_LIST_FIELDS}
        for name, tool in spec.commands.items()
    ]
    paths = {"skills": ", ".join(spec.skills), "extensions": ", ".join(spec.extensions)}
    return spec.model_dump() | paths | {"commands": commands}


def build_profile_spec(form_values: Mapping[str, Any]) -> ProfileSpec:
    settings = {name: form_values[name] for name in ProfileSpec.model_fields if name in form_values}
    settings |= {name: _split_list(form_values.get(name, "")) for name in ("skills", "extensions")}
    settings["commands"] = {}
    for row in form_values["commands"]:
        tool = {name: value for name, value in row.items() if value.strip()}
        if (name := tool.pop("name", "").strip()) in settings["commands"]:
            raise InvalidInputError(
                "duplicate_command_tool",
                "Two command tools are named {name}. Rename one.",
                name=name,
            )
        try:
            tool["run"] = shlex.split(row["run"])
        except ValueError:
            raise InvalidInputError(
                "unclosed_quote", "The program of {name} has an open quote. Close it.", name=name
            ) from None
        lists = {field: _split_list(row[field]) for field in _COMMAND_LIST_FIELDS}
        settings["commands"][name] = tool | lists
    return parse_spec(settings)


def _split_list(text: str) -> list[str]:
    return [" ".join(part.split()) for part in text.split(",") if part.strip()]
