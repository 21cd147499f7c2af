"""What is on file about the customer in CUSTOMER_ID."""

import argparse
from dataclasses import asdict

from store import connect_database, get_current_customer, print_record

ORDERS_QUERY = "SELECT number, day, part, quantity FROM orders WHERE customer = ? ORDER BY day DESC"


def main() -> None:
    parser = argparse.ArgumentParser(prog="crm", description=__doc__)
    parser.add_argument("command", choices=["customer", "orders"])
    arguments, database = parser.parse_args(), connect_database()
    customer = get_current_customer(database)
    if arguments.command == "customer":
        print_record(**asdict(customer))
    elif orders := database.execute(ORDERS_QUERY, [customer.id]).fetchall():
        for order in orders:
            print_record(**order)
    else:
        print("This customer has no orders.")


if __name__ == "__main__":
    main()
