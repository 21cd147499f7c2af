"""The requests that the relay sends to the panel. Field names are the wire format."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, FiniteFloat, TypeAdapter


class _Request(BaseModel):
    call: str
    tool: str


class SearchOptions(BaseModel):
    """The input of a grep or find call."""

    pattern: str
    ignore_case: bool = Field(False, alias="ignoreCase")
    literal: bool = False
    context: FiniteFloat | None = None
    limit: FiniteFloat | None = None


class ReadRequest(_Request):
    op: Literal["read"]
    path: str
    glob: str | None = None
    """The file pattern of a search tool call."""
    search: SearchOptions | None = None
    replaced_texts: list[str] | None = None
    """For an edit, the texts that it replaces."""


class WriteRequest(_Request):
    op: Literal["write"]
    path: str
    content: str
    base: str | None = None
    """For an edit, the SHA-256 of the original file content."""


class BashRequest(_Request):
    op: Literal["run"]
    command: str
    timeout: float | None = None


class CommandToolRequest(_Request):
    """A call of one of the profile's command tools."""

    op: Literal["program"]
    arguments: list[str]


class ExtensionToolRequest(_Request):
    """A call of a tool that the relay does not execute itself."""

    op: Literal["use"]
    input: Any = None


class ResultRequest(_Request):
    """The result of a call that Pi has executed. Pi stores the response's `result` instead."""

    op: Literal["result"]
    result: dict[str, Any]


class StepRequest(BaseModel):
    """Pi is between two steps of a run, and blocks until the panel responds."""

    op: Literal["step"]
    more: bool
    """Whether Pi would call the model again."""


class EnvironmentRequest(BaseModel):
    """Pi is starting a run, and needs the system prompt's variable part and the hidden tools."""

    op: Literal["environment"]


class QuestionRequest(_Request):
    """The model asks the user. `relay.mjs` declares the same limits."""

    op: Literal["question"]
    question: str = Field(min_length=1, max_length=2000)
    options: list[Annotated[str, Field(min_length=1, max_length=300)]] = Field(max_length=8)


CallRequest = ReadRequest | WriteRequest | BashRequest | CommandToolRequest | ExtensionToolRequest
ToolRequest = CallRequest | ResultRequest | StepRequest | EnvironmentRequest | QuestionRequest

TOOL_REQUEST_ADAPTER: TypeAdapter[ToolRequest] = TypeAdapter(
    Annotated[ToolRequest, Field(discriminator="op")]
)
