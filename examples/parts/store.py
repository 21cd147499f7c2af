"""The database that the ERP and CRM tools share, and the lookup of the current customer."""

import json
import os
import sqlite3
import sys
from contextlib import closing, suppress
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from tempfile import TemporaryDirectory


@dataclass(frozen=True)
class Customer:
    id: str
    name: str
    discount_percent: Decimal
    vat_percent: Decimal
    days_to_pay: int


def _require_environment_variable(name: str) -> str:
    return os.environ.get(name) or sys.exit(f"{name} is not set.")


def connect_database() -> sqlite3.Connection:
    path = Path(_require_environment_variable("PILOTHOUSE_STATE"), "parts.sqlite3")
    if not path.exists():
        # Create the database atomically, because two cases may make their first call concurrently.
        with TemporaryDirectory(dir=path.parent) as directory:
            with closing(
                sqlite3.connect(temporary_path := Path(directory, path.name))
            ) as connection:
                connection.executescript(Path(__file__).with_name("data.sql").read_text("utf-8"))
            with suppress(FileExistsError):
                os.link(temporary_path, path)
    database = sqlite3.connect(path)
    database.row_factory = sqlite3.Row
    return database


def get_current_customer(database: sqlite3.Connection) -> Customer:
    """Read CUSTOMER_ID, not an argument: the model writes arguments, and a mail can inject them."""
    customer_id = _require_environment_variable("CUSTOMER_ID")
    row = database.execute("SELECT * FROM customers WHERE id = ?", [customer_id]).fetchone()
    if not row:
        sys.exit(f"The ERP has no customer {customer_id}.")
    rates = Decimal(row["discount_percent"]), Decimal(row["vat_percent"])
    return Customer(row["id"], row["name"], *rates, row["days_to_pay"])


def print_record(**fields: object) -> None:
    """Print one record per line, so that a figure's source excerpt is readable beside the draft."""
    print(json.dumps(fields, ensure_ascii=False, default=str))
