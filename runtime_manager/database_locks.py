"""Locks that make a check and the write that depends on it atomic.

Each lasts until the end of the current transaction. SQLite needs neither, because its IMMEDIATE
transactions already exclude each other, so there they only assert that a transaction is open.
"""

from django.db import connection
from django.db.models import Model


def lock_row(instance: Model) -> None:
    """For a rule about the rows that belong to `instance`, such as a session's one active run."""
    assert connection.in_atomic_block, f"{instance!r} was locked outside a transaction."
    if connection.features.has_select_for_update:
        rows = type(instance)._base_manager.select_for_update().filter(pk=instance.pk)
        list(rows.values_list("pk"))


def lock_table(model: type[Model]) -> None:
    """For a rule about a whole table, such as a unique name. It does not block readers."""
    assert connection.in_atomic_block, f"{model.__name__} was locked outside a transaction."
    if connection.vendor == "postgresql":
        table = connection.ops.quote_name(model._meta.db_table)
        with connection.cursor() as cursor:
            cursor.execute(f"LOCK TABLE {table} IN SHARE ROW EXCLUSIVE MODE")
