"""Extracts prices, quantities, part numbers and dates from text, in English and German formats."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal

_MONTHS = (
    "jan(?:uary?)?|jänner", "feb(?:ruary?)?", "mar(?:ch)?|mär(?:z)?", "apr(?:il)?", "may|mai",
    "jun[ei]?", "jul[yi]?", "aug(?:ust)?", "sep(?:t(?:ember)?)?", "o[ck]t(?:ober)?",
    "nov(?:ember)?", "de[cz](?:ember)?",
)  # fmt: skip
_MONTH, _DAY = "|".join(_MONTHS), r"\d\d?(?:st|nd|rd|th|\.)?"
_UNITS = r"x|k?g|[cmk]?m|t|l|pcs?|stk?|stück|eur|usd|chf|gbp"
_FIGURE_PATTERN = re.compile(
    rf"""(?<![^\W_])(?:
      (?P<iso>\d{{4}}[-/]\d\d[-/]\d\d)(?![\d-])(?:T[\d:.]+Z?)?
    | (?P<short>\d\d?[./]\d\d?[./](?:\d{{4}}|\d\d))(?![.,]?\d)
    | (?P<named>(?:{_DAY}(?:\sof\s|[\s-]|(?<=\.))(?:{_MONTH})|(?:{_MONTH})\.?\s{_DAY})(?![^\W_])
               (?:\.?,?[\s-]\d{{4}}(?!\d))?)
    | (?:eur|usd|chf|gbp)?
      (?P<number>\d{{1,3}}(?:[\u00a0\u202f\u2009'’]\d{{3}})+(?:[.,]\d+)?|\d+(?:[.,]\d+){{0,30}})
      (?=(?:{_UNITS})?(?![^\W_]|[-/_]\w|[.,]\d))
    | (?P<code>[^\W_]{{1,60}}(?:(?:[-/_‑]|\.(?=\d))[^\W_]{{1,60}}){{0,10}})
    )""",
    re.VERBOSE | re.IGNORECASE,
)
_LIST_MARKER_PATTERN = re.compile(r"\s*\d\d?[.)]\s")

_CURRENCY = r"(?:[€$£]|eur|euros?|usd|chf|gbp)"


@dataclass(frozen=True)
class Figure:
    start: int
    end: int
    interpretations: frozenset[object]
    """The normalized values. Two figures are equal if they share an interpretation."""


def is_money(line: str, figure: Figure) -> bool:
    before, after = line[max(0, figure.start - 6) : figure.start], line[figure.end :][:10]
    return bool(
        re.search(rf"(?i){_CURRENCY}\s?$", before)
        or re.match(rf"(?i)(,[-–]+)?\s?{_CURRENCY}(?![a-z])", after)
    )


def _parse_amount(text: str, separator: str) -> Decimal | None:
    group_separator = "," if separator == "." else "."
    pattern = rf"(\d+|[1-9]\d{{0,2}}(\{group_separator}\d{{3}})+)(\{separator}\d+)?"
    normalized = text.replace(group_separator, "").replace(separator, ".")
    return Decimal(normalized) if re.fullmatch(pattern, text) else None


def detect_decimal_separators(text: str) -> str:
    """Return the possible decimal separators of `text`, judged by its unambiguous numbers."""
    numbers = (match["number"] for match in _FIGURE_PATTERN.finditer(text) if match["number"])
    valid_separators = (
        [separator for separator in ".," if _parse_amount(number, separator) is not None]
        for number in numbers
    )
    return (
        "".join({separators[0] for separators in valid_separators if len(separators) == 1}) or ".,"
    )


def _parse_numbers(text: str, separators: str) -> set[object]:
    text = re.sub(r"[^\d.,]", "", text)
    amounts = {_parse_amount(text, separator) for separator in separators} - {None}
    return set(amounts or {_parse_amount(text, separator) for separator in ".,"} - {None})


def _parse_dates(match: re.Match[str]) -> set[tuple[int, int, int]]:
    """Return each possible (year, month, day). The year is 0 if `match` has none."""
    numbers = [int(digits) for digits in re.findall(r"\d+", match["iso"] or match[0])]
    if match["iso"]:
        return {(numbers[0], numbers[1], numbers[2])}
    if match["named"]:
        month = next(
            month_number
            for month_number, name in enumerate(_MONTHS, 1)
            if re.search(f"(?i){name}", match[0])
        )
        return {(sum(numbers[1:]), month, numbers[0])}
    day, month, year = numbers[0], numbers[1], numbers[2] + 2000 * (numbers[2] < 100)
    return {(year, month, day), *([(year, day, month)] if "/" in match[0] else [])}


def extract_figures(line: str, separators: str, is_source: bool = False) -> Iterator[Figure]:
    """Yield the figures in `line`, given its possible decimal `separators`.

    With `is_source`, partial values match too: a date without its year, and the cells of a CSV row.
    """
    for match in _FIGURE_PATTERN.finditer(line):
        start, end = match.span("number") if match["number"] else match.span()
        interpretations: set[object]
        if text := match["number"]:
            interpretations = _parse_numbers(text, separators)
            if re.match(r"\s?%", line[end : end + 2]):
                interpretations |= {
                    value / 100 for value in interpretations if isinstance(value, Decimal)
                }
            if day := re.fullmatch(r"(\d\d?)\.(\d\d?)\.", line[start : end + 1]):
                # "15.02." is a German date, or the number 15.02 and a full stop.
                interpretations.add((0, int(day[2]), int(day[1])))
            is_in_csv_row = (
                not interpretations
                or line[start - 1 : start] == ","
                or re.match(r",\S", line[end : end + 2])
            )
            if is_source and is_in_csv_row:
                interpretations.update(*(_parse_numbers(cell, ".") for cell in text.split(",")))
            interpretations = interpretations or {text}
            if not is_source and not line[:start].strip() and _LIST_MARKER_PATTERN.match(line):
                continue
        elif text := match["code"]:
            if not re.search(r"\d", text):
                continue
            # HP200 equals HP-200, but 12-34 does not equal 123-4.
            interpretations = {re.sub(r"(?<!\d)-|-(?!\d)", "", re.sub(r"[/_‑]", "-", text.upper()))}
            if count_match := re.fullmatch(r"(\d+)-[a-zäöü]{3,}|(\d+)(?:st|nd|rd|th)", text):
                # As in "a 5-day lead time".
                interpretations.add(Decimal(count_match[1] or count_match[2]))
        else:
            dates = _parse_dates(match)
            interpretations = {*dates, *((0, month, day) for _, month, day in dates if is_source)}
        yield Figure(start, end, frozenset(interpretations))
