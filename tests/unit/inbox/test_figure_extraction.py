"""Matching of numbers, dates and identifiers across notations."""

from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from panel.inbox.verification.extraction import detect_decimal_separators, extract_figures, is_money


def find_unsourced_figures(draft, source):
    source_figures = extract_figures(source, detect_decimal_separators(source), is_source=True)
    source_readings = {reading for figure in source_figures for reading in figure.interpretations}
    draft_figures = list(extract_figures(draft, detect_decimal_separators(draft)))
    assert draft_figures, "The draft has no figure."
    return [
        draft[figure.start : figure.end]
        for figure in draft_figures
        if not figure.interpretations & source_readings
    ]


@pytest.mark.parametrize(
    ("source", "drafts"),
    [
        ('{"net": 1850.0}', ["1.850,00 €", "€1,850.00", "EUR1850", "1.850,- €", "1'850.00 CHF"]),
        ("1850", ["1\u202f850,00\u00a0€", "**1.850 €**", "(1,850)", "1850EUR"]),
        ("HP-200,20,1850.00", ["20x hp200", "20 Stk. HP‑200 à 1.850,00"]),
        ('"vat": 0.19', ["19 %", "19%"]),
        ('"lead_days": 5', ["a 5-day lead time", "5 Tage"]),
        ("2027-02-01T08:00:00Z", ["01.02.2027", "1.2.27", "am 1. Februar 2027", "1.Februar 2027"]),
        ("2027-02-01", ["February 1st, 2027", "1st of Feb", "02/01/2027", "01-Feb-2027"]),
        ("2027/02/15", ["bis 15.02. bei Ihnen", "15 Feb. 2027"]),
    ],
)
def test_figure_matches_its_source_in_any_notation(source, drafts):
    assert {
        draft: missing for draft in drafts if (missing := find_unsourced_figures(draft, source))
    } == {}


@pytest.mark.parametrize(
    ("source", "figure"),
    [
        ("1850.0", "1.850,01"),
        ("1850.0", "185"),
        ("1850.0", "18,50"),
        ("1.85", "1.850,00"),
        ('{"weight": 1.850, "net": 12.5}', "1850"),
        ("HP-200", "200"),
        ("HP-200", "HP-2000"),
        ("HP-200", "HP-200-B"),
        ("12-345", "123-45"),
        ("2027-02-01", "02.01.2027"),
        ("2027-02-01", "1 February 2028"),
        ("2027-02-01", "2027"),
    ],
)
def test_similar_but_different_figure_is_flagged(source, figure):
    assert find_unsourced_figures(f"It is {figure} then.", source) == [figure]


def test_list_numbers_are_not_figures():
    assert find_unsourced_figures("1. HP-200", "HP-200") == []


def test_price_is_detected_by_its_currency():
    line = "20 x at $5.50, 6,- € or 7 Euro, in 8 European ports"
    prices = [
        line[figure.start : figure.end]
        for figure in extract_figures(line, ".,")
        if is_money(line, figure)
    ]
    assert prices == ["5.50", "6", "7"]


@settings(derandomize=True, deadline=None)
@given(st.integers(1, 10**11), st.sampled_from([",.", ".,", "'.", "\u00a0,"]))
def test_amount_matches_itself_but_not_one_cent_more(cents, separators):
    amount = Decimal(cents).scaleb(-2)
    formatted = f"{amount:,}".translate(str.maketrans(",.", separators))
    assert find_unsourced_figures(f"Preis: {formatted} €", str(amount)) == []
    assert find_unsourced_figures(f"Preis: {formatted} €", str(amount + Decimal("0.01"))) == [
        formatted
    ]


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.lists(st.sampled_from([*"019.,-/_ %T٣²", "2027", "1 May", "März", "of ", "1st"])))
def test_extracted_figures_never_overlap(tokens):
    line = "".join(tokens)
    offsets = [
        offset
        for figure in extract_figures(line, detect_decimal_separators(line), True)
        for offset in (figure.start, figure.end)
    ]
    assert offsets == sorted(offsets)
