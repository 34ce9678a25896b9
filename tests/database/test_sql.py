"""What is particular to the SQL store: its tables, damage, and other processes."""

import os
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from tests.database.samples import HERE, matmul, record
from tunewell.compiler.errors import Error
from tunewell.compiler.records.lookup import lookup
from tunewell.database import connection, open_store, tables

WORKLOAD = matmul()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "team.db"


@pytest.fixture
def store(path):
    with open_store(path) as opened:
        yield opened


@pytest.fixture
def raw(store, path):
    with closing(sqlite3.connect(path, isolation_level=None)) as opened:
        opened.execute("PRAGMA foreign_keys = ON")
        yield opened


def start(script, *args):
    command = [sys.executable, "-c", script, *map(str, args)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen(command, cwd=Path(__file__).parents[2], text=True, **pipes)


def test_a_dummy_entry_goes_with_its_source(store, raw):
    source, rewritten = record(WORKLOAD, 1), matmul(n=64)
    store.commit([WORKLOAD], [source])
    store.derive([(source, rewritten)])
    assert raw.execute("SELECT count(*) FROM records").fetchone() == (2,)
    raw.execute("DELETE FROM records WHERE id = ?", [source.id])
    assert store.dummies([(source.id, rewritten.hash)]) == {}


@pytest.mark.parametrize(
    "trace",
    [
        "{",
        "[]",
        '{"version": 99, "instructions": []}',
        "[" * 9000,
        '{"version":1,"instructions":[}',
    ],
)
def test_a_damaged_record_gives_way_to_the_next(store, raw, trace):
    damaged, good = record(WORKLOAD, 1), record(WORKLOAD, 2)
    store.commit([WORKLOAD], [damaged, good])
    raw.execute("UPDATE records SET trace = ? WHERE id = ?", [trace, damaged.id])
    with pytest.warns(UserWarning, match=r"team\.db that cannot be read"):
        assert lookup([WORKLOAD], HERE, store)[WORKLOAD.hash].record == good


def test_a_failure_midway_is_an_error_and_stores_nothing(store, raw):
    raw.execute(
        "CREATE TRIGGER fail BEFORE INSERT ON records WHEN (SELECT count(*) FROM records) = 1 "
        "BEGIN SELECT RAISE(FAIL, 'out of luck'); END"
    )
    with pytest.raises(Error, match=r"team\.db.*out of luck"):
        store.commit([WORKLOAD], [record(WORKLOAD, 1), record(WORKLOAD, 2)])
    for table in tables.metadata.tables.keys() - {"identity"}:
        assert raw.execute(f"SELECT count(*) FROM {table}").fetchone() == (0,)


def test_a_held_lock_stops_writers_but_not_readers(raw, path, monkeypatch):
    monkeypatch.setattr(connection, "BUSY_SECONDS", 0.05)
    raw.execute("BEGIN IMMEDIATE")
    with open_store(path) as store:
        assert store.best([WORKLOAD], HERE) == {}
        with pytest.raises(Error, match="another process holds it"):
            store.commit([WORKLOAD], [record(WORKLOAD, 1)])


WRITER = """
import sys
import alembic.command
from tests.database.samples import matmul, record
from tunewell.database import open_store

workload = matmul()
print("ready", flush=True)
for path in sys.stdin:
    with open_store(path.strip()) as store:
        for seconds in range(5):
            store.commit([workload], [record(workload, seconds), record(workload, 9, created=0.0)])
    print("done", flush=True)
"""


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["sqlite", "postgresql"])
def test_two_processes_migrate_and_fill_one_database_at_once(kind, tmp_path, request):
    with ExitStack() as stack:
        paths = [tmp_path / f"{n}.db" for n in range(10)]
        if kind == "postgresql":
            server = request.getfixturevalue("postgres")
            paths = [stack.enter_context(server.database()) for _ in range(5)]
        one, two = (stack.enter_context(start(WRITER)) for _ in range(2))
        assert one.stdout.readline() == two.stdout.readline() == "ready\n"
        for path in paths:
            for writer in (one, two):
                print(path, file=writer.stdin, flush=True)
            assert one.stdout.readline() == two.stdout.readline() == "done\n"
            with open_store(path) as store:
                assert store.stats().records == 11


READER = """
import os, sys
import sqlalchemy.dialects.sqlite
from tests.database.samples import HERE, matmul
from tunewell.compiler.errors import Error
from tunewell.database import open_store

workload = matmul()
if os.getuid() == 0:  # Permissions do not bind root.
    os.setuid(65534)
with open_store(sys.argv[1]) as store:
    print(len(store.best([workload], HERE)), "alembic" in sys.modules)
    try:
        store.commit([workload], [])
    except Error as error:
        print(error)
"""


@pytest.mark.slow
@pytest.mark.parametrize("folder_mode", [0o555, 0o777])
def test_a_user_who_may_not_write_can_read_without_alembic(folder_mode):
    with tempfile.TemporaryDirectory() as folder:  # Only its owner can enter `tmp_path`.
        path = Path(folder, "team.db")
        with open_store(path) as store:
            store.commit([WORKLOAD], [record(WORKLOAD, 1)])
        path.chmod(0o444)
        path.parent.chmod(folder_mode)
        output, _ = start(READER, path).communicate()
        assert output.startswith("1 False\n")
        assert "read-only" in output
        assert os.listdir(folder) == ["team.db"]
