"""Fixtures of the operations tests."""

import pytest

from tests.fixtures.generate import create_inbox_model


@pytest.fixture(scope="session")
def model():
    server = create_inbox_model()
    yield server
    server.close()
