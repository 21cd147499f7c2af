import logging

import pytest
from blockbuster import blockbuster_ctx
from django.db import connection

from tests.support.in_process_panel import InProcessPanel


@pytest.fixture
def forbid_blocking_calls():
    """A blocking call in the event loop raises BlockingError."""
    with blockbuster_ctx(["panel", "workbench", "runtime_manager"]) as blockbuster:
        for function in blockbuster.functions.values():
            # After a browser test, Playwright's loop counts as running in the tests' own thread.
            function.can_block_in("_pytest/runner.py", "call_and_report")
        yield


@pytest.fixture
def logged_errors(caplog):
    """The test fails unless it clears this list."""
    records = []
    handler = logging.Handler(logging.ERROR)
    handler.emit = records.append
    logging.getLogger().addHandler(handler)
    yield records
    logging.getLogger().removeHandler(handler)
    assert [logging.Formatter().format(record) for record in records] == []


@pytest.fixture
def panel(transactional_db, configure, tmp_path, project, logged_errors, forbid_blocking_calls):
    configure(data_dir=tmp_path / "data", sandbox="off", max_workers=2)
    running = InProcessPanel(project).start()
    yield running
    running.stop()
    with connection.cursor() as cursor:  # Django flushes only the tables of models.
        cursor.execute("DELETE FROM workbench_search")


@pytest.fixture
def session(panel):
    return panel.create_session()
