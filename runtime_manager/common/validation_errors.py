"""Describes pydantic's validation errors in the panel's words, with the violated limit."""

from collections.abc import Iterable, Mapping
from typing import Any

from runtime_manager.common.exceptions import InvalidInputError

# An item of `ValidationError.errors()`. Django Ninja's items have no "input".
ErrorDetails = Mapping[str, Any]
MAX_ECHOED_LENGTH = 80


def format_field_path(location: Iterable[object]) -> str:
    """Format a `loc` as in `commands.shop.run[0]`."""
    parts = (
        f"[{part}]" if isinstance(part, int) else f".{str(part)[:MAX_ECHOED_LENGTH]}"
        for part in location
        if part != "[key]"
    )
    return "".join(parts).removeprefix(".")


def build_reason(
    details: ErrorDetails, pattern_advice: Mapping[str, object] | None = None
) -> InvalidInputError:
    """Return the clause that follows the field's name, for use as another error's parameter.

    `pattern_advice` maps a field's regular expression to a description of what it accepts.
    """
    code, context = details["type"], details.get("ctx", {})
    match code:
        case "value_error":  # Raised by one of the panel's own validators.
            return InvalidInputError("invalid_field", "{reason}", reason=context["error"])
        case "missing" | "union_tag_not_found":
            return InvalidInputError("invalid_field", "it is missing, so add it")
        case "extra_forbidden":
            return InvalidInputError(
                "invalid_field",
                "there is no such setting here, so check its spelling and location",
            )
        case "literal_error" | "enum" | "union_tag_invalid":
            choices = context.get("expected") or context["expected_tags"]
            return InvalidInputError(
                "invalid_field", "choose {choices}", choices=choices.replace("'", "")
            )
        case "string_pattern_mismatch" if pattern_advice and context["pattern"] in pattern_advice:
            advice = pattern_advice[context["pattern"]]
            if "input" not in details:
                return InvalidInputError("invalid_field", "{advice}", advice=advice)
            value = details["input"][:MAX_ECHOED_LENGTH]
            return InvalidInputError(
                "invalid_field", "“{value}” does not fit, so {advice}", value=value, advice=advice
            )
    return (
        _build_limit_reason(code, context)
        or _build_type_reason(code)
        or InvalidInputError(
            "invalid_field", "it has the wrong format, so check it against the documentation"
        )
    )


def _build_limit_reason(code: str, context: Mapping[str, Any]) -> InvalidInputError | None:
    limits = {
        name: f"{value:,}".removesuffix(".0")
        for name, value in context.items()
        if isinstance(value, int | float)
    }
    match code:
        case "string_too_short" | "too_short" if context["min_length"] == 1:
            return InvalidInputError("field_out_of_range", "it is empty, so fill it in")
        case "string_too_short":
            return InvalidInputError(
                "field_out_of_range", "use at least {limit} characters", limit=limits["min_length"]
            )
        case "string_too_long":
            return InvalidInputError(
                "field_out_of_range", "use at most {limit} characters", limit=limits["max_length"]
            )
        case "too_short":
            return InvalidInputError(
                "field_out_of_range", "list at least {limit} items", limit=limits["min_length"]
            )
        case "too_long":
            return InvalidInputError(
                "field_out_of_range", "list at most {limit} items", limit=limits["max_length"]
            )
        case "greater_than":
            return InvalidInputError(
                "field_out_of_range", "use a number above {limit}", limit=limits["gt"]
            )
        case "greater_than_equal":
            return InvalidInputError(
                "field_out_of_range", "use {limit} or more", limit=limits["ge"]
            )
        case "less_than":
            return InvalidInputError(
                "field_out_of_range", "use a number below {limit}", limit=limits["lt"]
            )
        case "less_than_equal":
            return InvalidInputError(
                "field_out_of_range", "use {limit} or less", limit=limits["le"]
            )
    return None


def _build_type_reason(code: str) -> InvalidInputError | None:
    """pydantic's codes start with the expected type, as `int_parsing` and `int_type` do."""
    match code.split("_"):
        case ["string", "type"]:
            return InvalidInputError("field_has_wrong_type", "write text, in quotes")
        case ["string", "unicode"]:
            return InvalidInputError(
                "field_has_wrong_type", "it has an unpaired surrogate, so send valid Unicode"
            )
        case ["int", *_]:
            return InvalidInputError("field_has_wrong_type", "write a whole number")
        case ["float" | "finite", *_]:
            return InvalidInputError("field_has_wrong_type", "write a number, as in 2.5")
        case ["bool", *_]:
            return InvalidInputError("field_has_wrong_type", "write true or false")
        case ["list" | "tuple" | "set", *_]:
            return InvalidInputError("field_has_wrong_type", 'write a list, as in ["one", "two"]')
        case ["dict" | "model", *_]:
            return InvalidInputError(
                "field_has_wrong_type", "write names with values: a JSON object or a TOML table"
            )
        case ["date", *_]:
            return InvalidInputError("field_has_wrong_type", "write a date, as in 2026-01-31")
        case ["uuid", *_]:
            return InvalidInputError("field_has_wrong_type", "write the whole id, which is a UUID")
        case ["path", "not", "file"]:
            return InvalidInputError("field_has_wrong_type", "name a file that exists")
    return None


def build_field_error(
    details: ErrorDetails, pattern_advice: Mapping[str, object] | None = None
) -> InvalidInputError:
    return InvalidInputError(
        "invalid_field",
        "{field} is not valid: {reason}.",
        field=format_field_path(details["loc"]) or "The request",
        reason=build_reason(details, pattern_advice),
    )
