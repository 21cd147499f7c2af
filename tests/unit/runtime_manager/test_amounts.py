"""Dollar amounts and token counts, as people type them."""

import pytest

from runtime_manager.channels.forms import parse_model_values
from runtime_manager.common.exceptions import InvalidInputError
from workbench.actions.sessions import parse_dollars, parse_tokens


def parse_price(text):
    return parse_model_values({"input_price": text})["input_price"]


@pytest.mark.parametrize(
    ("parse", "expected", "texts"),
    [
        (parse_dollars, 5, ["5", "5 USD", "$5", "5$", "US$ 5", "usd5", "$5 USD", "5 dollars"]),
        (parse_dollars, 5, [" 5. ", "＄５", "5\xa0US$", "5.00", "500¢"]),
        (parse_dollars, 5.5, ["5,50", "5.5", "$5,5"]),
        (parse_dollars, 0.5, [".5", "0,500", "0.500", "50 cents"]),
        (parse_dollars, 1000.5, ["1,000.50", "1.000,50", "1 000,50", "$1'000.5", "1000,500"]),
        (parse_dollars, 1000, ["1 000", "$1k", "1,000.00"]),
        (parse_dollars, 1.125, ["1.125"]),
        (parse_dollars, None, ["", " "]),
        (parse_price, 1.25, ["1.250", "$1.25/M", "1,25 USD per million tokens", "$1.25 / MTok"]),
        (parse_price, 0.00001, ["1e-05"]),
        (parse_price, 0, ["0", 0]),
        (parse_tokens, 2_000_000, ["2M", "2 m", "2 million tokens", "2,000,000", "2.000.000"]),
        (parse_tokens, 1_500_000, ["1.5M", "1,5M", "1500k", "1.500M", "1 500 000", "1.5e6"]),
        (parse_tokens, 128_000, ["128,000", "128.000", "128K", "128_000", "128000 tokens"]),
    ],
)
def test_amount_is_parsed(parse, expected, texts):
    assert {text: parse(text) for text in texts} == dict.fromkeys(texts, expected)


@pytest.mark.parametrize(
    ("parse", "expected_message", "texts"),
    [
        (parse_dollars, "two ways. Write 1000 or 1.", ["1,000", "$1.000"]),
        (parse_price, "two ways. Write 1250 or 1.25.", ["1,250"]),
        (parse_tokens, "two ways. Write 1500k or 1.5k.", ["1,500k"]),
        (parse_dollars, "€ is another currency", ["5 €", "€5"]),
        (parse_dollars, "EUR is another currency", ["5 EUR", "5eur"]),
        (parse_price, r"CA\$ is another currency", ["CA$5"]),
        (
            parse_dollars,
            "such as 5",
            ["five", "$", "nan", "inf", "1,2,3", "5 5", "9" * 99, "1e999"],
        ),
        (parse_dollars, "greater than", ["-5", "0"]),
        (parse_tokens, "whole number of tokens", ["2.5", "$5", "M", "tokens", "2MB"]),
        (parse_tokens, "less than", ["1e99"]),
    ],
)
def test_error_names_the_problem(parse, expected_message, texts):
    for text in texts:
        with pytest.raises(InvalidInputError, match=expected_message):
            parse(text)
