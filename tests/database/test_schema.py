"""The migrations, and the databases and exports that each revision wrote."""

import io
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory

import tunewell
from tests.compiling import assert_close, noise
from tests.database.stored.model import TARGETS, WEIGHT, dense
from tunewell import migrations
from tunewell.compiler.target.host import host_target
from tunewell.database import (
    export_records,
    import_records,
    open_sql,
    opening,
    service_tables,
    tables,
    upgrade,
)
from tunewell.database.transfer import Imported

STORED = Path(__file__).with_name("stored")
SCRIPTS = ScriptDirectory(Path(migrations.__file__).parent)
REVISIONS = sorted(script.revision for script in SCRIPTS.walk_revisions())

_INDEXES = {
    "sqlite": "SELECT sql FROM sqlite_master WHERE type = 'index' AND sql NOT NULL ORDER BY name",
    "postgresql": "SELECT indexdef FROM pg_indexes WHERE schemaname = 'public' ORDER BY indexname",
}


def load_file(revision, path):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript((STORED / f"{revision}.sql").read_text())


def load_server(revision, url, tmp_path):
    """The dump's rows, in the tables that its revision makes on PostgreSQL."""
    with pytest.MonkeyPatch.context() as patch:
        for module in (tables, opening):
            patch.setattr(module, "REVISION", revision[:4])
        with open_sql(url) as store, store.connector.transaction(write=True) as connection:
            load_file(revision, tmp_path / "dump.db")
            dump = sa.create_engine(f"sqlite:///{tmp_path}/dump.db", poolclass=sa.NullPool)
            found = sa.MetaData()
            found.reflect(dump)
            with dump.connect() as source:
                for table in found.sorted_tables:
                    rows = source.execute(table.select()).mappings().all()
                    if rows and table.name != tables.version.name:
                        connection.execute(table.delete())  # A migration may have made a row.
                        connection.execute(table.insert(), rows)


def check_compile(db):
    target = TARGETS[host_target().arch]
    program = tunewell.compile(dense(), db=db, target=target.id, missing="error")
    [kernel] = program.report["kernels"]
    assert (kernel["schedule"], kernel["layout_rewritten"]) == ("exact", True)
    x = noise(8, 32)
    assert_close(program.run({"x": x})["y"], np.maximum(x @ WEIGHT, 0))


def test_the_tables_match_the_migrations(sql):
    assert SCRIPTS.get_heads() == [tables.REVISION]
    with sql.connector.transaction(write=True) as connection:
        context = MigrationContext.configure(connection, opts={"compare_server_default": True})
        assert compare_metadata(context, tables.metadata) == []

        # Alembic compares neither primary keys nor the conditions of partial indexes.
        def describe():
            keys = sa.inspect(connection).get_multi_pk_constraint()
            return keys, connection.exec_driver_sql(_INDEXES[connection.dialect.name]).all()

        migrated = describe()
        tables.metadata.drop_all(connection)
        tables.metadata.create_all(connection)
        assert describe() == migrated


def test_each_database_has_an_id_of_its_own(sql, tmp_path):
    def ids(store):
        with store.connector.transaction() as connection:
            return connection.scalars(service_tables.identity.select()).all()

    load_file("0002", tmp_path / "old.db")
    with open_sql(tmp_path / "old.db") as upgraded:
        [one], [other] = ids(sql), ids(upgraded)
    assert one != other


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("revision", REVISIONS)
def test_a_stored_database_upgrades_and_serves_a_compile(revision, sql_db, tmp_path):
    if sql_db.startswith("postgresql"):
        load_server(revision, sql_db, tmp_path)
    else:
        load_file(revision, sql_db)
    done = upgrade(sql_db)
    assert (done.before, done.after) == (revision, tables.REVISION)
    check_compile(sql_db)
    with open_sql(sql_db) as store:
        stats = store.stats()
        export_records(store, file := io.BytesIO())
    assert (stats.records, stats.failed, stats.dummies) == (6, 2, 2)
    assert file.getvalue().count(b"\n") == 9


@pytest.mark.parametrize("revision", REVISIONS)
def test_a_stored_export_serves_a_compile(revision, sql):
    with (STORED / f"{revision}.jsonl").open("rb") as file:
        assert import_records(sql, file, "stored") == Imported(1, 6, 0)
    check_compile(sql)


def test_an_older_file_that_may_not_be_written_serves_a_compile(tmp_path):
    load_file(tables.OLDEST_READABLE, path := tmp_path / "old.db")
    before = path.read_bytes()
    check_compile(url := f"sqlite:///file:{path}?mode=ro&uri=true")
    with pytest.raises(tunewell.Error, match="read-only"):
        upgrade(url)
    assert path.read_bytes() == before
