import os
import random
import shutil
import sqlite3
import traceback
from contextlib import closing
from pathlib import Path

import pytest

from tests.database.samples import HERE, matmul, record
from tunewell.compiler.errors import Error
from tunewell.database import MemoryStore, open_store, upgrade
from tunewell.database.opening import Upgrade
from tunewell.database.tables import REVISION

WORKLOAD = matmul()
RECORD = record(WORKLOAD, 1)


def fill(db):
    with open_store(db) as store:
        store.commit([WORKLOAD], [RECORD])


def count(db):
    with open_store(db) as store:
        return store.stats().records


def run_sql(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_every_form_names_the_same_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("TUNEWELL_DB", "team.db")
    path = tmp_path / "team.db"
    fill(path)
    for db in (str(path), "team.db", "~/team.db", f"sqlite:///{path}", "sqlite:///team.db", None):
        assert count(db) == 1


@pytest.mark.parametrize("name", ["a b#c?mode=ro&%41.db", "é:x@y.db"])
def test_odd_characters_in_a_path_stay_text(tmp_path, name):
    fill(tmp_path / name)
    assert os.listdir(tmp_path) == [name]


def test_the_default_is_in_the_users_data_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "new"))
    fill(None)
    assert count(tmp_path / "new/tunewell/tunewell.db") == 1


@pytest.mark.parametrize("db", [":memory:", "sqlite://", "sqlite:///:memory:"])
def test_memory_starts_empty_each_time(db):
    fill(db)
    assert count(db) == 0


def test_an_open_store_stays_open(store):
    fill(store)
    assert count(store) == store.stats().records == 1


def test_the_default_reads_as_empty_until_it_is_written(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "new"))
    with open_store(create=False) as store:
        assert isinstance(store, MemoryStore)
    assert os.listdir(tmp_path) == []


def test_upgrade_migrates_an_empty_file_once(tmp_path):
    path = tmp_path / "new.db"
    path.touch()
    assert upgrade(path) == Upgrade(str(path), None, REVISION)
    before = contents(tmp_path)
    assert upgrade(path) == Upgrade(str(path), REVISION, REVISION)
    assert contents(tmp_path) == before
    with closing(sqlite3.connect(path)) as connection:
        assert connection.execute("PRAGMA journal_mode").fetchone() == ("wal",)


def newer(path):
    fill(path)
    run_sql(path, "UPDATE alembic_version SET version_num = '9999'")


def cut(path):
    fill(path)
    os.truncate(path, 5000)


FOREIGN = "CREATE TABLE invoices (total);"
ALEMBIC = "CREATE TABLE alembic_version (version_num); INSERT INTO alembic_version VALUES ('0001');"


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda path: path.write_text("\n"), "not a database"),
        (lambda path: path.write_text("some notes"), "not a database"),
        (lambda path: path.write_bytes(random.Random(0).randbytes(9000)), "not a database"),
        (lambda path: run_sql(path, FOREIGN), "another program.*invoices"),
        (lambda path: run_sql(path, FOREIGN + ALEMBIC), "another program"),
        (lambda path: run_sql(path, "PRAGMA journal_mode = WAL;" + FOREIGN), "another program"),
        (Path.mkdir, "directory"),
        (os.mkfifo, "not a database"),
        (newer, "newer release.*9999"),
        (cut, "malformed"),
    ],
)
@pytest.mark.parametrize("use", [fill, upgrade])
def test_what_is_not_ours_is_refused_and_left_alone(tmp_path, make, cause, use):
    path = tmp_path / "given.db"
    make(path)
    before = contents(tmp_path)
    with pytest.raises(Error, match=cause) as caught:
        use(path)
    assert str(path) in str(caught.value)
    assert contents(tmp_path) == before


def test_another_programs_leftover_log_is_not_folded_in(tmp_path):
    with closing(sqlite3.connect(tmp_path / "live")) as connection:
        connection.executescript("PRAGMA journal_mode = WAL;" + FOREIGN)
        for suffix in ("", "-wal"):
            shutil.copy(tmp_path / f"live{suffix}", tmp_path / f"killed{suffix}")
    before = contents(tmp_path)
    with pytest.raises(Error, match="another program"):
        fill(tmp_path / "killed")
    assert before.items() <= contents(tmp_path).items()


def test_a_missing_folder_is_not_created(tmp_path):
    with pytest.raises(Error, match=r"folder of .*typo/team\.db does not exist"):
        fill(tmp_path / "typo/team.db")
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize("db", ["", 3, b"x.db", "a\0b", "x" * 5000, "sqlite://host/x.db"])
def test_bad_forms(db):
    with pytest.raises(Error):
        fill(db)


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("https://me:hunter2@127.0.0.1/", "TUNEWELL_TOKEN"),
        ("http://127.0.0.1/?token=hunter2", "TUNEWELL_TOKEN"),
        ("mysql://me:hunter2@127.0.0.1/x", "neither SQLite nor PostgreSQL"),
        ("postgresql+nosuch://me:hunter2@127.0.0.1/x", "no usable driver"),
        ("postgresql+nosuch://127.0.0.1/x?password=hunter2", "no usable driver"),
        ("postgresql+nosuch://me:a@hunter2@127.0.0.1/x", "%40"),
        ("postgresql+nosuch://me:hunter2@127.0.0.1:port/x", "not well formed"),
        ("postgresql:/me:hunter2@127.0.0.1/x", "not well formed"),
    ],
)
def test_a_refused_url_shows_no_password(url, cause):
    with pytest.raises(Error, match=cause) as caught:
        fill(url)
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


def test_a_read_only_database_serves_a_compile(tmp_path):
    fill(tmp_path / "team.db")
    before = contents(tmp_path)
    rewritten = matmul(n=64)
    with open_store(f"sqlite:///file:{tmp_path}/team.db?mode=ro&uri=true") as store:
        assert store.best([WORKLOAD], HERE) == {WORKLOAD.hash: [RECORD]}
        store.derive([(RECORD, rewritten)])
        assert len(store.dummies([(RECORD.id, rewritten.hash)])) == 1
        with pytest.raises(Error, match=r"team\.db is read-only"):
            store.commit([WORKLOAD], [record(WORKLOAD, 2)])
    assert contents(tmp_path) == before
