"""Taking records out of use, and putting them back."""

import re
from collections.abc import Sequence
from datetime import datetime, tzinfo

import sqlalchemy as sa

from tunewell.compiler.errors import Error
from tunewell.compiler.records.record import storable
from tunewell.database.connection import take_lock
from tunewell.database.sql import SqlStore
from tunewell.database.tables import records, withdrawn_records

_AT_ONCE = 5000


def withdraw(
    store: SqlStore,
    *,
    ids: Sequence[str] = (),
    author: str | None = None,
    since: float | None = None,
    undo: bool = False,
    dry_run: bool = False,
) -> int:
    """Move the records that fit every filter, and count them. An id may be just its start."""
    if not ids and author is None and since is None:
        raise Error("say which records: give an id, an author, or a date since which")
    source, sink = (withdrawn_records, records) if undo else (records, withdrawn_records)
    with store.connector.transaction(write=not dry_run) as connection:
        take_lock(connection, "promotion")
        fitting = sa.select(source.c.id).where(source.c.derived_from.is_(None))
        if ids:
            fitting = fitting.where(source.c.id.in_([_whole_id(connection, id) for id in ids]))
        if author is not None:
            fitting = fitting.where(source.c.author == storable(author))
        if since is not None:
            fitting = fitting.where(sa.func.coalesce(source.c.dated, source.c.created) >= since)
        # Listed first, since on PostgreSQL more may come to fit between the copy and the deletion.
        found = connection.scalars(fitting).all()
        for start in range(0, 0 if dry_run else len(found), _AT_ONCE):
            some = source.c.id.in_(found[start : start + _AT_ONCE])
            missing = sa.select(source).where(some, ~sa.exists().where(sink.c.id == source.c.id))
            connection.execute(sink.insert().from_select(sink.c.keys(), missing))
            connection.execute(source.delete().where(some))
    return len(found)


def read_date(text: str, zone: tzinfo | None = None) -> float:
    """Its Unix time. One that names no zone is in this `zone`, or else in local time."""
    try:
        date = datetime.fromisoformat(text.strip())
        return date.replace(tzinfo=date.tzinfo or zone).timestamp()
    except (ValueError, OverflowError):
        raise Error(f"{text!r:.80} is no date; write 2026-03-02 or 2026-03-02T14:00") from None


def withdrawn_by_author(store: SqlStore) -> list[tuple[str, int, float, float]]:
    """Each author's count, and the dates of the oldest and the newest."""
    column = withdrawn_records.c
    date = sa.func.coalesce(column.dated, column.created)
    query = sa.select(column.author, sa.func.count(), sa.func.min(date), sa.func.max(date))
    with store.connector.transaction() as connection:
        rows = connection.execute(query.group_by(column.author).order_by(column.author))
        return [(author, count, oldest, newest) for author, count, oldest, newest in rows]


def _whole_id(connection: sa.Connection, start: str) -> str:
    if not re.fullmatch("[0-9a-f]{8,64}", start := start.strip().lower()):
        raise Error("a record's id is hexadecimal; give at least its first 8 digits")
    ends = start.ljust(64, "0"), start.ljust(64, "f")
    # A dummy entry stands for its source.
    fitting = (
        sa.select(sa.func.coalesce(table.c.derived_from, table.c.id)).where(
            table.c.id.between(*ends)
        )
        for table in (records, withdrawn_records)
    )
    match connection.scalars(sa.union(*fitting).limit(2)).all():
        case [str(id)]:
            return id
        case []:
            raise Error(f"no record has the id {start}; check it, and the database")
    raise Error(f"several records' ids begin with {start}; give more digits")
