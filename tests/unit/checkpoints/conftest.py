from contextlib import closing

import pytest

from tests.support.checkpoints import CheckpointSession


@pytest.fixture
def session(transactional_db, configure, tmp_path, project):
    configure(data_dir=tmp_path / "data")
    with closing(CheckpointSession(project)) as session:
        yield session


@pytest.fixture
def scan_session(session):
    session.uses_journal = False
    return session
