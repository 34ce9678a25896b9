import pytest

from tests.service.live import running


@pytest.fixture
def live(tmp_path):
    with running(tmp_path) as service:
        yield service


@pytest.fixture
def sql_live(tmp_path, sql_db):
    """On SQLite, and on PostgreSQL."""
    with running(tmp_path, sql_db) as service:
        yield service
