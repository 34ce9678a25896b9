"""What is particular to PostgreSQL: restarts, roles, and sharing a database."""

import traceback

import psycopg
import pytest
from dbos import run_dbos_database_migrations

from tests.database.samples import HERE, matmul, packed_matmul, record
from tunewell.compiler.errors import Error
from tunewell.database import open_sql, open_store, upgrade
from tunewell.database.connection import DatabaseError, ReadOnlyError

WORKLOAD = matmul()


def run_sql(url, statement):
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(statement)


def test_every_spelling_of_the_url_works(postgres_url):
    for number, scheme in enumerate(["postgresql", "postgres", "postgresql+psycopg"], 1):
        with open_store(postgres_url.replace("postgresql", scheme, 1)) as store:
            store.commit([WORKLOAD], [record(WORKLOAD, number)])
            assert store.stats().records == number


@pytest.mark.slow
@pytest.mark.parametrize("crash", [False, True])
def test_an_open_store_outlasts_a_restart(postgres, postgres_url, crash):
    first, second = record(WORKLOAD, 1), record(WORKLOAD, 2)
    with open_store(postgres_url) as store:
        store.commit([WORKLOAD], [first])
        postgres.restart(crash=crash)
        store.commit([], [second])
        postgres.stop(crash=crash)
        with pytest.raises(DatabaseError, match="cannot be used"):
            store.best([WORKLOAD], HERE)
        postgres.start()
        assert store.best([WORKLOAD], HERE, None) == {WORKLOAD.hash: [first, second]}


def test_a_wrong_password_is_named_and_not_shown(postgres, postgres_url):
    url = f"postgresql://tunewell:hunter2@{postgres_url.partition('@')[2]}"
    with pytest.raises(Error, match="password authentication failed") as caught:
        upgrade(url)
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))
    with pytest.raises(Error, match='"absent" does not exist'):
        upgrade(postgres.url("absent"))


def test_another_programs_database_is_refused(postgres_url):
    run_sql(postgres_url, "CREATE TABLE invoices (total int)")
    with pytest.raises(Error, match=r"another program.*invoices"):
        upgrade(postgres_url)


def test_dbos_and_extensions_may_come_first(postgres_url):
    run_dbos_database_migrations(postgres_url)
    run_sql(postgres_url, "CREATE EXTENSION pg_stat_statements")
    assert upgrade(postgres_url).before is None


def test_dbos_may_share_the_database(sql, sql_db):
    sql.commit([WORKLOAD], [record(WORKLOAD, 1)])
    run_dbos_database_migrations(sql.connector.engine.url.render_as_string(hide_password=False))
    with open_sql(sql_db) as again:
        assert again.stats().records == 1


def test_a_session_that_may_not_write_serves_a_compile(postgres_url):
    trace, rewritten = packed_matmul()
    source = record(WORKLOAD, 1, trace=trace)
    with open_store(postgres_url) as store:
        store.commit([WORKLOAD], [source])
    for setting in ("default_transaction_read_only%3Don", "role%3Dpg_read_all_data"):
        with open_store(f"{postgres_url}?options=-c{setting}") as store:
            store.derive([(source, rewritten)])
            assert len(store.dummies([(source.id, rewritten.hash)])) == 1
            with pytest.raises(ReadOnlyError):
                store.commit([], [record(WORKLOAD, 2)])
