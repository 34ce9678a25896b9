"""Telling what a database holds, and bringing its tables up to date."""

import re
from pathlib import Path
from threading import Lock

import sqlalchemy as sa

from tunewell import migrations
from tunewell.compiler.errors import Error
from tunewell.database import tables
from tunewell.database.connection import CHOOSE_ANOTHER, Connector, take_lock

_alembic_lock = Lock()  # Alembic keeps the running migration in a global.


def stored_revision(connector: Connector) -> str | None:
    """None for an empty database. Refuses one that is not ours to read, and writes nothing."""
    with connector.transaction() as connection:
        inspector = sa.inspect(connection)
        # On PostgreSQL this is one schema, so DBOS's is not seen. Extensions put views here.
        names = set(inspector.get_table_names())
        if on_file := connection.dialect.name == "sqlite":
            names.update(inspector.get_view_names())
        if not names:
            return None
        ours = {tables.version.name, tables.workloads.name, tables.records.name} <= names
        revision = connection.scalar(sa.select(tables.version.c.version_num)) if ours else None
    if revision is None:
        remedy = CHOOSE_ANOTHER if on_file else "give Tunewell a database of its own"
        raise Error(
            f"the database {connector.location} belongs to another program, as it has the tables "
            f"{', '.join(sorted(names)[:5])}; {remedy}"
        )
    if not re.fullmatch("[0-9]{4}", str(revision)) or not "0001" <= revision <= tables.REVISION:
        raise Error(
            f"the database {connector.location} is from a newer release: its revision is "
            f"{revision}, and this release knows up to {tables.REVISION}; upgrade Tunewell"
        )
    return str(revision)


def read_as_current(connector: Connector) -> None:
    """Have the queries on an earlier revision do without the columns that it lacks."""
    columns = re.compile(rf"\b(records(?:_\d+)?)\.({'|'.join(tables.EARLIER_COLUMNS)})\b")

    def stand_in(column: re.Match[str]) -> str:
        return tables.EARLIER_COLUMNS[column[2]].format(records=column[1])

    def rewrite(_: object, __: object, text: str, values: object, *___: object) -> object:
        return columns.sub(stand_in, text), values

    sa.event.listen(connector.engine, "before_cursor_execute", rewrite, retval=True)


def migrate(connector: Connector) -> None:
    """Apply the missing revisions, all or none.

    Alembic reads the revision under the write lock, so a second process finds nothing to do.
    """
    from alembic import command  # Slow to load, and seldom needed.
    from alembic.config import Config

    with _alembic_lock, connector.transaction(write=True) as connection:
        take_lock(connection, "migration")
        config = Config(attributes={"connection": connection})
        folder = str(Path(migrations.__file__).parent)
        config.set_main_option("script_location", folder.replace("%", "%%"))
        command.upgrade(config, tables.REVISION)
