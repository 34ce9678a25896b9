from contextlib import ExitStack

import pytest

from tests.postgres import POSTGRESQL
from tests.service.live import serving
from tunewell.database import MemoryStore, open_sql, open_store, union


@pytest.fixture(params=["memory", "sqlite", POSTGRESQL, "http", "first-hit", "fastest-hit"])
def stores(request, tmp_path):
    """Each kind of store, and the one that holds its records."""
    with ExitStack() as stack:
        if request.param == "http":
            db = stack.enter_context(serving(tmp_path))
            [path] = tmp_path.glob("*.db")
            yield stack.enter_context(open_store(db)), stack.enter_context(open_store(path))
            return
        if request.param == "postgresql":
            db = request.getfixturevalue("postgres_url")
        else:
            db = ":memory:" if request.param == "memory" else tmp_path / "store.db"
        db = backing = stack.enter_context(open_store(db))
        if request.param.endswith("-hit"):
            db = union(backing, MemoryStore(), pick=request.param.removesuffix("-hit"))
        yield stack.enter_context(open_store(db)), backing


@pytest.fixture
def store(stores):
    return stores[0]


@pytest.fixture
def backing(stores):
    return stores[1]


@pytest.fixture
def sql(sql_db):
    with open_sql(sql_db) as opened:
        yield opened
