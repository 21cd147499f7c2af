"""The schema of a profile's settings, shared by profile.toml, the form and the API."""

from collections.abc import Mapping, Sequence
from itertools import product
from typing import Annotated, Any, Literal, Self, get_args

from django.utils.translation import gettext, gettext_lazy
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from runtime_manager.common.exceptions import InvalidInputError, ToolDeniedError
from runtime_manager.common.validation_errors import build_reason, format_field_path

POWERSHELL_TOOL_NAME, QUESTION_TOOL_NAME = "powershell", "ask_with_options"
BuiltInToolName = Literal[
    "read", "grep", "find", "ls", "edit", "write", "bash", "powershell", "ask_with_options"
]
BUILT_IN_TOOL_NAMES: tuple[BuiltInToolName, ...] = get_args(BuiltInToolName)
ModeName = Literal["read-only", "ask", "auto-edit", "auto"]
MAX_INSTRUCTIONS_LENGTH = 100_000

_NAME_PATTERN, _VARIABLE_PATTERN = r"^[a-z][a-z0-9_-]{0,39}$", r"^[A-Z][A-Z0-9_]{0,63}$"
_LINE_PATTERN, _SUBCOMMAND_PATTERN = r"^[^\x00\n]+$", r"^\w[\w.:-]*( \w[\w.:-]*)*$"
PATTERN_ADVICE = {
    _NAME_PATTERN: gettext_lazy(
        "use up to 40 small letters, digits, - and _, starting with a letter"
    ),
    _VARIABLE_PATTERN: gettext_lazy("use capital letters, digits and _, as in SHOP_TOKEN"),
    _LINE_PATTERN: gettext_lazy("keep it on one line"),
    _SUBCOMMAND_PATTERN: gettext_lazy("use plain words, as in search or order show"),
}
_RESERVED_VARIABLES = {
    *("PATH", "LANG", "HOME"),
    *("PILOTHOUSE_PROJECT", "PILOTHOUSE_SESSION", "PILOTHOUSE_STATE"),
}

Name = Annotated[str, Field(pattern=_NAME_PATTERN)]
VariableName = Annotated[str, Field(pattern=_VARIABLE_PATTERN)]
Line = Annotated[str, Field(min_length=1, max_length=4096, pattern=_LINE_PATTERN)]
Subcommand = Annotated[str, Field(max_length=200, pattern=_SUBCOMMAND_PATTERN)]
InstructionLayer = Annotated[str, Field(max_length=MAX_INSTRUCTIONS_LENGTH)]


class CommandTool(BaseModel):
    """A program that the panel runs for the agent."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    run: list[Line] = Field(min_length=1, max_length=50, description="With its fixed arguments.")
    description: str = Field(min_length=1, max_length=10_000)
    read: list[Subcommand] = Field([], max_length=200, description="These run unasked.")
    approve: list[Subcommand] = Field([], max_length=200, description="These need approval.")
    secrets: list[VariableName] = Field([], max_length=50)
    values: list[VariableName] = Field([], max_length=50, description="Each session gives its own.")
    timeout_seconds: float = Field(30, gt=0, le=3600)
    output_kb: int = Field(50, gt=0, le=1000)

    @model_validator(mode="after")
    def _validate_declarations(self) -> Self:
        if not self.read and not self.approve:
            raise ValueError(gettext("list its subcommands under read or approve"))
        if duplicates := set(self.read) & set(self.approve) or set(self.secrets) & set(self.values):
            raise ValueError(
                gettext("{name} is in two lists, so keep it in one").format(name=min(duplicates))
            )
        if reserved := _RESERVED_VARIABLES.intersection([*self.secrets, *self.values]):
            raise ValueError(
                gettext("the panel sets {name} itself, so choose another name").format(
                    name=min(reserved)
                )
            )
        for read_subcommand, write_subcommand in product(self.read, self.approve):
            if write_subcommand.startswith(f"{read_subcommand} "):  # As in `order --quiet cancel`.
                raise ValueError(
                    gettext("{write} could pass as {read}, so list in full what only reads").format(
                        write=write_subcommand, read=read_subcommand
                    )
                )
        return self

    def get_subcommand(self, arguments: Sequence[str]) -> str:
        """The longest declared subcommand that is a prefix of `arguments`."""
        subcommands = sorted([*self.read, *self.approve], key=len, reverse=True)
        for name in subcommands:
            if list(arguments[: len(words := name.split())]) == words:
                return name
        raise ToolDeniedError(
            "unknown_subcommand",
            "The first argument must be one of: {subcommands}.",
            subcommands=", ".join(sorted(subcommands)),
        )

    @property
    def model_description(self) -> str:
        lists = {"Subcommands that only read": self.read, "A person approves": self.approve}
        lines = [f"{label}: {', '.join(names)}." for label, names in lists.items() if names]
        return "\n".join([self.description.strip(), *lines])


class ProfileSpec(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    name: Name
    description: str = Field("", max_length=500)
    instructions: list[InstructionLayer] = Field([], max_length=20, description="Layers, in order.")
    coding_prompt: bool = Field(True, description="Whether Pi's own prompt comes before them.")
    model: str = Field("", max_length=400)
    mode: ModeName = "ask"
    tools: list[BuiltInToolName] = Field([], max_length=len(BUILT_IN_TOOL_NAMES))
    skills: list[Line] = Field([], max_length=100)
    extensions: list[Line] = Field([], max_length=100)
    workspace: str = Field("", max_length=4096, description="Copied once, as its own project.")
    commands: dict[Name, CommandTool] = Field({}, max_length=50)

    @model_validator(mode="after")
    def _validate_consistency(self) -> Self:
        # A command can have one of these two names unless the profile also lists that tool.
        reserved_names = {*BUILT_IN_TOOL_NAMES} - {POWERSHELL_TOOL_NAME, QUESTION_TOOL_NAME}
        for name in self.commands:
            if name.startswith("bash") or name in reserved_names.union(self.tools):
                raise ValueError(
                    gettext("{name} is named like a built-in tool, so rename the command").format(
                        name=name
                    )
                )
        if self.skills and "read" not in self.tools:
            raise ValueError(gettext("skills need the tool read, so add it"))
        if not self.coding_prompt and not any(map(str.strip, self.instructions)):
            raise ValueError(
                gettext("without the coding prompt it needs instructions, so add some")
            )
        return self

    @property
    def secrets(self) -> list[str]:
        return sorted({name for tool in self.commands.values() for name in tool.secrets})

    @property
    def values(self) -> list[str]:
        return sorted({name for tool in self.commands.values() for name in tool.values})


def parse_spec(settings: Mapping[str, Any]) -> ProfileSpec:
    try:
        return ProfileSpec.model_validate(settings)
    except ValidationError as error:
        first_error = error.errors()[0]
        raise InvalidInputError(
            "profile_invalid",
            "{location} is not valid: {reason}.",
            location=format_field_path(first_error["loc"]) or gettext("The profile"),
            reason=build_reason(first_error, PATTERN_ADVICE),
        ) from None
