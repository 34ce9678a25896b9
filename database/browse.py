"""Reading a SQL store a page at a time. A cursor holds a place in an index, so any page is as quick
as the first, and records that arrive meanwhile neither repeat nor hide others."""

import json
import math
import re
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import sqlalchemy as sa

from tunewell.compiler.errors import Error
from tunewell.compiler.records.record import Record
from tunewell.database import rows, tables
from tunewell.database.codec import is_digest
from tunewell.database.rows import stored_targets
from tunewell.database.sql import SqlStore

T = TypeVar("T")

_SUMMARIES = sa.select(*tables.workloads.c["hash", "anchor", "name", "flops"])
_FAILED = "failed"


class CursorError(Error):
    def __init__(self) -> None:
        super().__init__("the cursor is not valid; give the `next` of an earlier page, or none")


@dataclass(frozen=True, slots=True)
class Page(Generic[T]):
    items: list[T]
    next: str | None


@dataclass(frozen=True, slots=True)
class WorkloadSummary:
    hash: str
    anchor: str
    name: str
    flops: float


def workloads(store: SqlStore, limit: int, cursor: str | None = None) -> Page[WorkloadSummary]:
    """By hash, the rewritten ones included."""
    if cursor is not None and not is_digest(cursor):
        raise CursorError
    column = tables.workloads.c.hash
    query = _SUMMARIES.where(column > (cursor or "")).order_by(column).limit(limit + 1)
    with store.connector.transaction() as connection:
        found = [WorkloadSummary(*row) for row in connection.execute(query)]
    return Page(found[:limit], found[limit - 1].hash if len(found) > limit else None)


def workload(store: SqlStore, hash: str) -> tuple[WorkloadSummary, dict[str, Any]] | None:
    """With its function as JSON data."""
    if not is_digest(hash):
        return None
    query = _SUMMARIES.add_columns(tables.workloads.c.function)
    with store.connector.transaction() as connection:
        row = connection.execute(query.where(tables.workloads.c.hash == hash)).first()
    return row and (WorkloadSummary(*row[:-1]), json.loads(row.function))


def records(
    store: SqlStore, workload: str, limit: int, cursor: str | None = None
) -> Page[Record] | None:
    """Of all targets, dummy entries included: the fastest first, and then those that failed.

    None if no workload has this hash.
    """
    after = _place(cursor)
    if not is_digest(workload):
        return None
    column = tables.records.c
    with store.connector.transaction() as connection:
        key = connection.scalar(
            sa.select(tables.workloads.c.key).where(tables.workloads.c.hash == workload)
        )
        if key is None:
            return None
        own = sa.select(tables.records).where(column.workload_key == key)
        # The two databases put NULL at opposite ends of an index, so each part has its own query.
        ok = own.where(sa.tuple_(column.seconds, column.id) > after)
        failed = own.where(column.seconds.is_(None))
        parts = [failed.where(column.id > after[1])] if after[0] == math.inf else [ok, failed]
        found: list[sa.RowMapping] = []
        for part in parts:
            if wanted := limit + 1 - len(found):
                ordered = part.order_by(column.seconds, column.id).limit(wanted)
                found += connection.execute(ordered).mappings()
        targets = stored_targets(connection)
    location = store.connector.location
    read = (
        rows.read_record(r, workload, targets[r["target_key"]], location) for r in found[:limit]
    )
    return Page(list(filter(None, read)), _cursor(found[limit - 1]) if len(found) > limit else None)


def _cursor(row: sa.RowMapping) -> str:
    seconds = _FAILED if row["seconds"] is None else repr(row["seconds"]).replace("+", "")
    return f"{seconds}_{row['id']}"


def _place(cursor: str | None) -> tuple[float, str]:
    if cursor is None:
        return -1.0, ""
    seconds, _, id = cursor.partition("_")
    if not (is_digest(id) and re.fullmatch(rf"{_FAILED}|[0-9]+(\.[0-9]+)?(e-?[0-9]+)?", seconds)):
        raise CursorError
    return math.inf if seconds == _FAILED else float(seconds), id
