"""The testbed fixture, which runs in a private network namespace."""

from contextlib import closing

import pytest

from tests.integration.providers.namespace import IsolatedObject
from tests.integration.providers.testbed import Testbed
from tests.support.runtime import ensure_runtime_installed

pytest.register_assert_rewrite("tests.integration.providers.comparison")


@pytest.fixture(scope="package")
def testbed(tmp_path_factory):
    ensure_runtime_installed()  # Installing needs the network.
    with closing(IsolatedObject(Testbed, tmp_path_factory.mktemp("providers"))) as isolated:
        yield isolated
