"""Form fields for dollar amounts and token counts, in the notations that people type."""

import re
import unicodedata
from decimal import Decimal
from typing import Any

from django import forms
from django.utils.translation import gettext, gettext_lazy

MAX_AMOUNT_LENGTH = 60

_MULTIPLIERS = {
    "": 1,
    **dict.fromkeys(("k", "thousand"), 10**3),
    **dict.fromkeys(("m", "mio", "million"), 10**6),
    **dict.fromkeys(("b", "billion"), 10**9),
}
_DOLLAR_UNIT = r"(?:us ?\$|\$ ?usd?|\$|usd|(?:us )?dollars?)"
_CENT_UNIT = r"(?:¢|cents?)"
_PER_MILLION_SUFFIX = r" ?(?:/|per) ?1? ?(?:million|mtok|m)(?: tokens)?$"
_OTHER_CURRENCY = re.compile(
    r"(?<![a-z])(?:(?!usd?\b)[a-z]{1,3}\$|(?:eur|euros?|gbp|pounds?|chf|jpy|yen|cny|rmb|yuan|inr"
    r"|rupees?|cad|aud|nzd|sgd|hkd|twd|krw|brl|mxn|sek|nok|dkk|kr|pln|zł|czk|huf|rub|uah|zar"
    r"|元|円)(?![a-z]))"
)
# A decimal separator differs from the group separator, and a group has three digits.
_GROUPED_NUMBER = re.compile(
    r"(?P<integer>[1-9]\d{0,2}(?P<separator>[,.'’_ ])\d{3}(?:(?P=separator)\d{3})*)"
    r"(?:(?!(?P=separator))[.,](?P<fraction>\d*))?"
)
_PLAIN_NUMBER = re.compile(r"(?:\d+[.,]?\d*|[.,]\d+)(?:e[+-]?\d{1,2})?")


def _normalize_text(value: object) -> str:
    """NFKC converts full-width characters and no-break spaces."""
    text = unicodedata.normalize("NFKC", "" if value is None else str(value))
    return " ".join(text.lower().split())


def _parse_number(text: str, grouping_separators: str, ambiguous_pattern: str) -> Decimal | None:
    """Return the value of `text`, which may end in a multiplier, or None if it is no number.

    A single comma or point before three digits groups thousands if it is in
    `grouping_separators` and there is no multiplier. Otherwise it is the decimal separator,
    unless the number matches `ambiguous_pattern`, which raises ValidationError.
    """
    match = re.fullmatch(r"([+-]?)(.*?) ?([a-z]*)", text)
    if len(text) > MAX_AMOUNT_LENGTH or not match or match[3] not in _MULTIPLIERS:
        return None
    sign, digits, suffix = match.groups()
    factor = _MULTIPLIERS[suffix] * (-1 if sign == "-" else 1)
    grouped = _GROUPED_NUMBER.fullmatch(digits)
    if re.fullmatch(r"\d+[.,]\d{3}", digits) and (suffix or digits[-4] not in grouping_separators):
        if grouped and re.fullmatch(ambiguous_pattern, digits):
            raise forms.ValidationError(
                gettext("{text} can be read two ways. Write {integer} or {fraction}.").format(
                    text=digits + suffix,
                    integer=re.sub(r"\D", "", digits) + suffix,
                    fraction=f"{Decimal(digits.replace(',', '.')).normalize():f}{suffix}",
                ),
                code="ambiguous",
            )
    elif grouped:
        integer = re.sub(r"\D", "", grouped["integer"])
        return Decimal(f"{integer}.{grouped['fraction'] or 0}") * factor
    return Decimal(digits.replace(",", ".")) * factor if _PLAIN_NUMBER.fullmatch(digits) else None


class TokensField(forms.IntegerField):
    """Parses 128000, 128,000, 128 000, 128k, 1.5M and "2 million tokens"."""

    # No `inputmode`: a numeric keypad has no k or M.
    widget = forms.TextInput(attrs={"placeholder": gettext_lazy("automatic")})

    def to_python(self, value: Any) -> int | None:
        if not (text := _normalize_text(value)):
            return None
        count = _parse_number(re.sub(r" ?tokens?$", "", text), ",.", r"\d+,\d+")
        if count is None or count != count.to_integral_value():
            raise forms.ValidationError(
                gettext("Enter a whole number of tokens, such as 500k, 2M or 128,000."), "invalid"
            )
        return int(count)


class DollarsField(forms.FloatField):
    """Parses 5, $5, 5 USD, 5,50, 1,000.50, 1.000,50 and "50 cents"."""

    widget = forms.TextInput(
        attrs={"inputmode": "decimal", "placeholder": gettext_lazy("automatic")}
    )
    # 1,000 and 1.000. Only a group of thousands would give 1.000 its trailing zero.
    ambiguous_pattern = r"\d+(?:,\d{3}|\.\d\d0)"

    def to_python(self, value: Any) -> Any:
        if not (text := _normalize_text(value)):
            return None
        symbols = [char for char in text if unicodedata.category(char) == "Sc" and char not in "$¢"]
        if currencies := symbols or _OTHER_CURRENCY.findall(text):
            raise forms.ValidationError(
                gettext("{currency} is another currency. Convert the amount to US dollars.").format(
                    currency=currencies[0].upper()
                ),
                code="other_currency",
            )
        number, cent_unit_count = re.subn(rf" ?{_CENT_UNIT}$", "", text)
        if not cent_unit_count:
            number = re.sub(rf"^{_DOLLAR_UNIT} ?| ?{_DOLLAR_UNIT}$", "", text)
        if (amount := _parse_number(number, "", self.ambiguous_pattern)) is None:
            raise forms.ValidationError(
                gettext("Enter an amount in US dollars, such as 5 or 2.50."), "invalid"
            )
        return float(amount / 100 if cent_unit_count else amount)


class PriceField(DollarsField):
    """Dollars per million tokens. Providers write prices such as 1.250, so a point is decimal."""

    ambiguous_pattern = r"\d+,\d{3}"

    def to_python(self, value: Any) -> Any:
        return super().to_python(
            re.sub(rf"(?<=.){_PER_MILLION_SUFFIX}", "", _normalize_text(value))
        )
