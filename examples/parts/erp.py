"""Parts and quotes, at the prices of the customer in CUSTOMER_ID."""

import argparse
import re
import sqlite3
import sys
from collections import Counter
from dataclasses import dataclass
from datetime import date, timedelta
from decimal import ROUND_HALF_UP, Decimal
from typing import Self

from store import Customer, connect_database, get_current_customer, print_record

STOCK_DELIVERY_DAYS, QUOTE_VALIDITY_DAYS = 3, 30


def compute_percentage(amount: Decimal, percent: Decimal) -> Decimal:
    return (amount * percent / 100).quantize(Decimal("0.01"), ROUND_HALF_UP)


@dataclass(frozen=True)
class Part:
    number: str
    name: str
    name_de: str
    list_price: Decimal
    stock: int
    lead_days: int

    @classmethod
    def from_row(cls, row: sqlite3.Row) -> Self:
        number, name, name_de, price, stock, lead_days = row
        return cls(number, name, name_de, Decimal(price), stock, lead_days)

    def get_net_price(self, customer: Customer) -> Decimal:
        return compute_percentage(self.list_price, 100 - customer.discount_percent)


def find_part(database: sqlite3.Connection, number: str) -> Part:
    row = database.execute("SELECT * FROM parts WHERE number = ?", [number]).fetchone()
    return Part.from_row(row) if row else sys.exit(f"There is no part {number}. Try search.")


def search_parts(database: sqlite3.Connection, words: list[str]) -> list[Part]:
    search_terms = " ".join(words).casefold().split()
    parts = map(Part.from_row, database.execute("SELECT * FROM parts ORDER BY number"))
    return [
        part
        for part in parts
        if all(
            word in f"{part.number} {part.name} {part.name_de}".casefold() for word in search_terms
        )
    ]


def print_part(part: Part, customer: Customer) -> None:
    print_record(
        part=part.number,
        name=part.name,
        name_de=part.name_de,
        list_price=part.list_price,
        net_price=part.get_net_price(customer),
        stock=part.stock,
        lead_days=part.lead_days,
    )


def print_quote(quantities: Counter[Part], customer: Customer, today: date) -> None:
    """The unit price is rounded first, so that each line can be checked with a calculator."""
    net_total = Decimal(0)
    for part, quantity in quantities.items():
        price = part.get_net_price(customer)
        net_total += price * quantity
        days = STOCK_DELIVERY_DAYS if quantity <= part.stock else part.lead_days
        print_record(
            part=part.number,
            name=part.name,
            name_de=part.name_de,
            quantity=quantity,
            net_price=price,
            line_total=price * quantity,
            delivery=today + timedelta(days),
        )
    vat = compute_percentage(net_total, customer.vat_percent)
    print_record(
        discount_percent=customer.discount_percent,
        net_total=net_total,
        vat_percent=customer.vat_percent,
        vat=vat,
        gross_total=net_total + vat,
        valid_until=today + timedelta(QUOTE_VALIDITY_DAYS),
    )


def parse_quote_line(argument: str) -> tuple[str, int]:
    if not (match := re.fullmatch(r"(.+)=([1-9][0-9]{0,5})", argument)):
        raise argparse.ArgumentTypeError("write NUMBER=QUANTITY, with 1 to 999999 pieces")
    return match[1], int(match[2])


def main() -> None:
    parser = argparse.ArgumentParser(prog="erp", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("search").add_argument("words", nargs="+")
    commands.add_parser("part").add_argument("number")
    commands.add_parser("quote").add_argument("lines", nargs="+", type=parse_quote_line)
    arguments, database = parser.parse_args(), connect_database()
    customer = get_current_customer(database)
    if arguments.command == "search":
        for part in search_parts(database, arguments.words) or sys.exit(
            "No part has all those words."
        ):
            print_part(part, customer)
    elif arguments.command == "part":
        print_part(find_part(database, arguments.number), customer)
    else:
        quantities: Counter[Part] = Counter()
        for number, quantity in arguments.lines:
            quantities[find_part(database, number)] += quantity
        print_quote(quantities, customer, date.today())


if __name__ == "__main__":
    main()
