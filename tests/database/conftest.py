import pytest

from tunewell.database import open_store


@pytest.fixture(params=["memory", "sqlite"])
def store(request, tmp_path):
    with open_store(":memory:" if request.param == "memory" else tmp_path / "store.db") as opened:
        yield opened
