import dataclasses
import inspect
import typing
from uuid import uuid4

import pytest
from django.db import transaction
from pydantic import TypeAdapter

from runtime_manager.common.exceptions import UnavailableError
from workbench.event_bus import commands
from workbench.event_bus.bus import EventBus, event_bus
from workbench.event_bus.events import SessionListChanged, SessionUpdated
from workbench.executors import run_in_database_thread

COMMAND_CLASSES = [
    member
    for _, member in inspect.getmembers(commands, inspect.isclass)
    if issubclass(member, commands.Command) and not member.__type_params__
]
SAMPLE_VALUES = {"session_id": uuid4(), "overwrite": (1, 2), "rewind_to": None}


def round_trip(value, value_type):
    adapter = TypeAdapter(value_type)
    return adapter.validate_json(adapter.dump_json(value))


@pytest.mark.parametrize("command_class", COMMAND_CLASSES)
def test_command_survives_json(command_class):
    fields = dataclasses.fields(command_class)
    command = command_class(
        *(SAMPLE_VALUES.get(f.name, "a" if f.type is str else 1) for f in fields)
    )
    assert round_trip(command, command_class) == command


def test_results_and_events_survive_json(panel, session):
    panel.run(session)
    cursor = event_bus.request_blocking(commands.ReadEvents(session.pk, "")).cursor
    panel.run(session)
    queries = [
        commands.ListWorkers(),
        commands.ListOpenSessions(),
        commands.GetSnapshot(session.pk),
    ]
    for command in [*queries, commands.ReadEvents(session.pk, cursor)]:
        result = event_bus.request_blocking(command)
        (result_type,) = typing.get_args(type(command).__orig_bases__[0])
        assert result and round_trip(result, result_type) == result
    (row,) = event_bus.request_blocking(commands.ListOpenSessions())
    for event in (SessionListChanged(row), SessionUpdated(session.pk, is_urgent=True)):
        assert round_trip(event, type(event)) == event


def test_command_of_a_rolled_back_transaction_is_dropped(panel, session):
    other_session = panel.create_session()
    with transaction.atomic():
        event_bus.send_on_commit(commands.RefreshSession(other_session.pk))
        transaction.set_rollback(True)
    panel.run(session)
    rows = event_bus.request_blocking(commands.ListOpenSessions())
    assert [row.id for row in rows] == [session.pk]


def test_blocking_request_is_rejected_where_it_would_deadlock(panel):
    async def request_in_loop():
        event_bus.request_blocking(commands.ListWorkers())

    in_database = run_in_database_thread(event_bus.request_blocking, commands.ListWorkers())
    for coroutine in (request_in_loop(), in_database):
        with pytest.raises(AssertionError, match="A blocking request was made"):
            panel.run_in_loop(coroutine)


def test_request_without_a_supervisor_names_the_next_step():
    with pytest.raises(UnavailableError, match="pilothouse serve"):
        EventBus().request_blocking(commands.ListWorkers())
