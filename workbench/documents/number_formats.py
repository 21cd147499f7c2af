"""Formats a cell's value by an Excel number format (ECMA-376, 18.8.31), in the en-US locale."""

import calendar
import operator
import re
from datetime import date, timedelta
from decimal import ROUND_HALF_UP, Context, Decimal
from fractions import Fraction
from functools import lru_cache

_TOKEN_PATTERN = re.compile(
    r'"[^"]*"|\[[^\]]*\]|[\\_*].|general|am/pm|a/p|e[+-]|y+|m+|d+|h+|s+|(?<=[s\]])\.0+|.',
    re.IGNORECASE | re.DOTALL,
)
_DATE_TOKEN_PATTERN = re.compile(r"(?i)y+|m+|d+|h+|s+|\[(h+|m+|s+)\]")
_CONDITION_PATTERN = re.compile(r"\[(<=|>=|<>|<|>|=)\s*(-?\d+\.?\d*)\]")
_COMPARISONS = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "=": operator.eq,
    "<>": operator.ne,
}
# What each digit placeholder shows where the number has no digit.
_PADDING = {"0": "0", "#": "", "?": " "}
_SECONDS_BY_UNIT = {"h": 3600, "m": 60, "s": 1}
_ROUNDING_CONTEXT = Context(prec=1000, rounding=ROUND_HALF_UP)
_DAYS_FROM_1900_TO_1904 = 1462
# Era and Buddhist years, and Japanese weekdays.
_LOCAL_CALENDAR_TOKENS = {"g", "e", "b", "a"}
# Excel shows most of these built-in formats by the reader's regional settings, and ISO 8601 is
# unambiguous. openpyxl's definitions of 44 and 47 lack their separators.
BUILT_IN_FORMATS = {
    **dict.fromkeys((14, *range(27, 32), 36, *range(50, 59)), "yyyy-mm-dd"),
    **dict.fromkeys(range(32, 36), "h:mm:ss"),
    22: "yyyy-mm-dd hh:mm",
    44: r'_("$"* #,##0.00_);_("$"* \(#,##0.00\);_("$"* "-"??_);_(@_)',
    47: "mm:ss.0",
}


def format_cell(value: object, number_format: str = "General", is_1904: bool = False) -> str:
    """`is_1904` selects the workbook's date system. Padding for alignment is stripped."""
    if isinstance(value, bool):
        return str(value).upper()
    sections = _parse_sections(number_format or "General")
    if not isinstance(value, int | float):
        text = "" if value is None else str(value)
        if text and (len(sections) > 3 or "@" in sections[-1]):
            return "".join(text if t == "@" else _get_literal(t) for t in sections[-1]).strip()
        return text
    number = Decimal(f"{value:.15g}")  # Excel keeps 15 significant digits.
    tokens, needs_sign = _select_section(sections, number)
    try:
        # Beside a digit placeholder, letters are an unquoted unit, as in `0.00 USD`.
        if any(map(_DATE_TOKEN_PATTERN.fullmatch, tokens)) and not _count_placeholders(tokens):
            if _LOCAL_CALENDAR_TOKENS & {token.lower() for token in tokens}:
                has_time = any(token.lower() in ("h", "hh") for token in tokens)
                tokens = _parse_sections(BUILT_IN_FORMATS[22 if has_time else 14])[0]
            text = _format_date(abs(number), tokens, is_1904)
        else:
            text = _format_number(abs(number), tokens)
    except ArithmeticError, ValueError:  # Such as a date after 9999, which Excel shows as ####.
        return f"{value:.15g}"
    return ("-" if needs_sign and re.search("[1-9]", text) else "") + text.strip()


@lru_cache(maxsize=1000)
def _parse_sections(number_format: str) -> list[list[str]]:
    sections: list[list[str]] = [[]]
    for token in _TOKEN_PATTERN.findall(number_format):
        if token == ";":
            sections.append([])
        else:
            sections[-1].append(token)
    return sections


def _select_section(sections: list[list[str]], number: Decimal) -> tuple[list[str], bool]:
    """Return the section for `number`, and whether a minus sign must precede it."""
    sections = [tokens for tokens in sections[:3] if "@" not in tokens] or [["General"]]
    default_conditions = [(">" if len(sections) > 2 else ">=", "0"), ("<", "0"), None]
    has_conditions = False
    for index, tokens in enumerate(sections):
        match = next(filter(None, map(_CONDITION_PATTERN.fullmatch, tokens)), None)
        if not match and index == len(sections) - 1:
            return tokens, number < 0 and (index != 1 or has_conditions)
        has_conditions |= bool(match)
        comparison, limit = match.groups() if match else default_conditions[index] or ("=", "0")
        if _COMPARISONS[comparison](number, Decimal(limit)):
            is_negative_only = comparison == "<" and Decimal(limit) <= 0
            return tokens, number < 0 and not is_negative_only
    return ["General"], number < 0


def _get_literal(token: str) -> str:
    match token[0]:
        case '"':
            return token[1:-1]
        case "\\":
            return token[1:]
        case "[":  # A currency such as [$€-407]. Colors and conditions show nothing.
            return token[2:-1].partition("-")[0] if token.startswith("[$") else ""
        case "_" | "*":
            return ""
    return token


def _round(number: Decimal, decimal_count: int) -> Decimal:
    return number.quantize(Decimal(1).scaleb(-decimal_count), context=_ROUNDING_CONTEXT)


def _count_placeholders(tokens: list[str]) -> int:
    return sum(token in _PADDING for token in tokens)


def _fill_integer(integer: int, tokens: list[str], has_grouping: bool = False) -> str:
    """Fill the placeholders from the right. The leftmost takes all remaining digits."""
    digits, parts = list(str(integer or "")), []
    remaining_count, digit_count = _count_placeholders(tokens), 0
    for token in reversed(tokens):
        if token not in _PADDING:
            parts.append(_get_literal(token))
            continue
        remaining_count -= 1
        for _ in range(1 if remaining_count else max(1, len(digits))):
            if (digit := digits.pop() if digits else _PADDING[token]).isdigit():
                if has_grouping and digit_count and digit_count % 3 == 0:
                    parts.append(",")
                digit_count += 1
            parts.append(digit)
    return "".join(reversed(parts))


def _format_decimal(number: Decimal, tokens: list[str], has_grouping: bool = False) -> str:
    point_index = tokens.index(".") if "." in tokens else len(tokens)
    integer_tokens, decimal_tokens = tokens[:point_index], tokens[point_index:]
    if not _count_placeholders(integer_tokens):
        integer_tokens.append("#")
    integer, _, decimals = f"{_round(number, _count_placeholders(decimal_tokens)):f}".partition(".")
    digits = iter(decimals.rstrip("0"))
    return _fill_integer(int(integer), integer_tokens, has_grouping) + "".join(
        next(digits, _PADDING[token]) if token in _PADDING else _get_literal(token)
        for token in decimal_tokens
    )


def _format_number(number: Decimal, tokens: list[str]) -> str:
    if not _count_placeholders(tokens):
        general = f"{float(number):.15g}".upper()
        return "".join(general if t.lower() == "general" else _get_literal(t) for t in tokens)
    number *= 100 ** tokens.count("%")
    # A comma between placeholders groups thousands. One after the last divides by 1,000.
    has_grouping, remaining_tokens = False, list[str]()
    for index, token in enumerate(tokens):
        if token != "," or not remaining_tokens or remaining_tokens[-1] not in _PADDING:
            remaining_tokens.append(token)
        elif _count_placeholders(tokens[index + 1 : index + 2]):
            has_grouping = True
        else:
            number /= 1000
    tokens = remaining_tokens
    for index, token in enumerate(tokens):
        if token.upper() in ("E+", "E-"):
            return _format_scientific(number, tokens[:index], token, tokens[index + 1 :])
        if token == "/" and index and tokens[index - 1] in _PADDING:
            return _format_fraction(number, tokens[:index], tokens[index + 1 :])
    return _format_decimal(number, tokens, has_grouping)


def _format_scientific(number: Decimal, before: list[str], marker: str, after: list[str]) -> str:
    point_index = before.index(".") if "." in before else len(before)
    step = _count_placeholders(before[:point_index]) or 1  # 3 for engineering notation.
    exponent = number.adjusted() // step * step if number else 0
    if _round(number.scaleb(-exponent), _count_placeholders(before[point_index:])) >= 10**step:
        exponent += step
    sign = "-" if exponent < 0 else marker[1].strip("-")
    mantissa = _format_decimal(number.scaleb(-exponent), before)
    return f"{mantissa}{marker[0]}{sign}{_fill_integer(abs(exponent), after)}"


def _format_fraction(number: Decimal, before: list[str], after: list[str]) -> str:
    while before and before[-1] in _PADDING:  # The numerator's placeholders.
        before.pop()
    denominator_format = ""
    while after and (after[0] in _PADDING or after[0].isdecimal()):
        denominator_format += after.pop(0)
    if denominator_format.isdecimal() and (denominator := int(denominator_format)):
        numerator = int(_round(number * denominator, 0))
    else:
        fraction = Fraction(number).limit_denominator(10 ** len(denominator_format) - 1)
        numerator, denominator = fraction.as_integer_ratio()
    suffix = "".join(map(_get_literal, after))
    if not _count_placeholders(before):
        return f"{_fill_integer(0, before)}{numerator}/{denominator}{suffix}"
    integer, numerator = divmod(numerator, denominator)
    if numerator:
        return f"{_fill_integer(integer, before)}{numerator}/{denominator}{suffix}"
    return (_fill_integer(integer, before).rstrip() or "0") + suffix


def _format_date(number: Decimal, tokens: list[str], is_1904: bool) -> str:
    decimal_count = max((len(token) - 1 for token in tokens if token.startswith(".0")), default=0)
    total_seconds = _round(number * 86400, decimal_count)
    day_count, seconds = divmod(int(total_seconds), 86400)
    day_count += _DAYS_FROM_1900_TO_1904 * is_1904
    # Excel counts a 29 February 1900, which did not exist, and shows 0 as 0 January 1900.
    day = date(1899, 12, 30) + timedelta(max(day_count, 1) + (day_count < 60))
    day_of_month = day.day if day_count else 0
    is_12_hour = any(token.lower() in ("am/pm", "a/p") for token in tokens)
    # The letter of each date or time token, between two sentinels.
    units = ["", *(t.lower().strip("[")[0] for t in tokens if _DATE_TOKEN_PATTERN.fullmatch(t)), ""]
    parts, index = [], 0
    for token in tokens:
        if token.lower() in ("am/pm", "a/p"):
            parts.append(token.split("/")[seconds >= 43200])
            continue
        if not _DATE_TOKEN_PATTERN.fullmatch(token):
            is_decimals = token.startswith(".0")
            parts.append(f"{total_seconds % 1:f}"[1:] if is_decimals else _get_literal(token))
            continue
        index += 1
        unit, width = units[index], len(token.strip("[]"))
        is_minutes = width < 3 and (units[index - 1] == "h" or units[index + 1] == "s")
        if token.startswith("["):
            part = str(int(total_seconds) // _SECONDS_BY_UNIT[unit]).zfill(width)
        elif unit == "h":
            hour = seconds // 3600
            part = str((hour % 12 or 12) if is_12_hour else hour).zfill(min(width, 2))
        elif unit == "s" or (unit == "m" and is_minutes):
            part = str(seconds // _SECONDS_BY_UNIT[unit] % 60).zfill(min(width, 2))
        elif unit == "y":
            part = str(day.year)[0 if width > 2 else 2 :]
        elif width < 3:
            part = str(day.month if unit == "m" else day_of_month).zfill(width)
        else:
            name = calendar.month_name[day.month] if unit == "m" else f"{day:%A}"
            part = name[: {3: 3, 5: 1 if unit == "m" else None}.get(width)]
        parts.append(part)
    return "".join(parts)
