"""Reading a file that this user may not write."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import tunewell
from tests.database.samples import HERE, matmul, record
from tests.database.stored.model import TARGETS, dense
from tunewell.database import open_store, prune


def read_only(path):
    return f"sqlite:///file:{path}?mode=ro&uri=true"


def test_a_reader_keeps_up_with_an_owner_who_comes_and_goes(tmp_path):
    workloads = [matmul(m=rows) for rows in range(1, 12)]
    with open_store(path := tmp_path / "team.db"):
        pass
    with open_store(read_only(path)) as reader:
        for count, workload in enumerate(workloads, 1):
            with open_store(path) as owner:
                owner.commit([workload], [record(workload, n + 1) for n in range(50)])
                if count % 2:
                    assert len(reader.best(workloads, HERE)) == count
            assert reader.stats().records == 50 * count
    assert list(tmp_path.iterdir()) == [path]


def test_an_owner_who_rewrites_the_file_does_not_disturb_a_reader_midway(tmp_path):
    with open_store(path := tmp_path / "team.db") as owner:
        owner.commit([matmul()], [record(matmul(), n + 1) for n in range(500)])
    with open_store(read_only(path)) as reader, reader.connector.transaction() as connection:
        assert connection.exec_driver_sql("SELECT count(*) FROM workloads").scalar() == 1
        with closing(sqlite3.connect(path)) as raw:
            raw.executescript("DELETE FROM records; VACUUM")
        assert len(connection.exec_driver_sql("SELECT trace FROM records").all()) == 500


@pytest.mark.parametrize("revision", ["0001", "0002"])
def test_an_earlier_revision_is_read_as_it_is(tmp_path, revision):
    with closing(sqlite3.connect(path := tmp_path / "old.db")) as raw:
        raw.executescript((Path(__file__).parent / f"stored/{revision}.sql").read_text())
    before, [target, *_] = path.read_bytes(), TARGETS.values()
    with open_store(read_only(path)) as store:
        program = tunewell.compile(dense(), db=store, target=target.id, missing="error")
        assert program.report["kernels"][0]["recorded_seconds"] == 2e-6  # the final record's
        assert prune(store, dry_run=True).kept
    assert path.read_bytes() == before
