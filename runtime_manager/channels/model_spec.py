"""User-configured values of one model."""

import re
from collections.abc import Iterable, Mapping
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat, ValidationError

from runtime_manager.common.validation_errors import build_field_error

MAX_MODELS = 1000
MAX_TOKENS = 10**9
TokenCount = Annotated[int, Field(gt=0, le=MAX_TOKENS)]
# Most model lists state no type, so these are recognized by id.
_NON_CHAT_ID_PATTERN = re.compile(
    r"embed|rerank|whisper|transcribe|moderation|dall-e|realtime|stable-diffusion"
    r"|\b(tts|sora|veo|imagen|lyria|flux|bge|minilm)\b|(chat)?gpt-(image|audio)"
    r"|^(davinci|babbage)-|gpt-3\.5-turbo-instruct",
    re.IGNORECASE,
)


class ModelValues(BaseModel):
    """Null means: use Pi's catalogue. Prices are US dollars per million tokens."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, str_max_length=1000)

    name: str = ""
    context: TokenCount | None = None
    output: TokenCount | None = None
    images: bool | None = None
    reasoning: bool | None = None
    input_price: NonNegativeFloat | None = None
    output_price: NonNegativeFloat | None = None
    cache_read_price: NonNegativeFloat | None = None
    cache_write_price: NonNegativeFloat | None = None


class ModelSpec(ModelValues):
    """Null means: use Pi's catalogue. Prices are US dollars per million tokens."""

    id: str


def parse_model_spec(values: Mapping[str, object]) -> ModelSpec:
    """Parse user input. Raises InvalidInputError."""
    try:
        return ModelSpec.model_validate(values)
    except ValidationError as error:
        details = error.errors()[0]
        raise build_field_error({**details, "loc": ("model", *details["loc"])}) from None


def parse_model_specs(model_list: Iterable[object]) -> tuple[ModelSpec, ...]:
    """Parse the `model_list` field of a channel."""
    return tuple(map(ModelSpec.model_validate, model_list))


def is_chat_model_id(model_id: str) -> bool:
    return not _NON_CHAT_ID_PATTERN.search(model_id)
