"""Adding workloads, targets and records to a SQL database, within a caller's transaction."""

import math
from collections.abc import Iterable, Sequence
from importlib import import_module
from typing import Any

import sqlalchemy as sa

from tunewell.compiler.errors import Error
from tunewell.compiler.records.ranking import promotions
from tunewell.compiler.records.record import Record
from tunewell.compiler.records.workload import Workload
from tunewell.compiler.target.target import Target
from tunewell.database import queries, rows, tables
from tunewell.database.codec import json_text
from tunewell.database.connection import clock, take_lock
from tunewell.database.queries import select_in
from tunewell.database.rows import stored_targets
from tunewell.database.store import comparable_groups


def add_workloads(
    connection: sa.Connection, workloads: Iterable[Workload], hashes: Iterable[str]
) -> tuple[dict[str, int], int]:
    """Gives the keys of them all and of the stored ones in `hashes`, and how many were new."""

    def keys(wanted: Iterable[str]) -> dict[str, int]:
        return {row["hash"]: row["key"] for row in select_in(connection, queries.keys, wanted)}

    given = {workload.hash: workload for workload in workloads}
    known = keys([*given, *hashes])
    new = sorted(given.keys() - known.keys())  # One order, so that writers cannot deadlock.
    added = _insert_new(connection, tables.workloads, [rows.workload_row(given[h]) for h in new])
    return known | keys(new), added


def add_records(
    connection: sa.Connection, records: Sequence[Record], workload_keys: dict[str, int]
) -> list[Record]:
    """Gives those that were new, for `promote`. One that was withdrawn stays so."""
    target_keys = _add_targets(connection, {record.target for record in records})
    given, now = {record.id: record for record in records}, clock(connection)
    known = {row["id"] for row in select_in(connection, queries.known, given)}
    new = [given[id] for id in sorted(given.keys() - known)]
    values = [
        rows.record_row(record, workload_keys[record.workload], target_keys[record.target])
        | {"dated": now if record.created > now else None}
        for record in new
    ]
    _insert_new(connection, tables.records, values)
    return new


def promote(connection: sa.Connection, new: Iterable[Record]) -> None:
    """Let the final ones among records that were just added challenge the incumbents."""
    if not (groups := comparable_groups(record for record in new if record.final)):
        return
    take_lock(connection, "promotion")
    column, now = tables.records.c, clock(connection)
    target_keys = {target: key for key, target in stored_targets(connection).items()}
    keys = add_workloads(connection, [], (group[0].workload for group in groups))[0]
    for group in groups:
        one = group[0]
        comparable = sa.and_(
            column.workload_key == keys[one.workload],
            column.target_key == target_keys[one.target],
            column.timing_version == one.timing_version,
            column.dims == json_text(one.dims),
            column.derived_from.is_(None),
        )
        promoted = sa.select(tables.records).where(comparable, column.promoted.is_not(None))
        row = (
            connection.execute(promoted.order_by(column.promoted.desc()).limit(1))
            .mappings()
            .first()
        )
        incumbent = rows.read_record(row, one.workload, one.target, "the database") if row else None
        times = sa.select(column.seconds).where(comparable, column.seconds >= 0)
        moment = max(now, row["promoted"] if row else 0)
        for record in promotions(group, incumbent, connection.scalars(times).all()):
            moment = math.nextafter(moment, math.inf)
            own = tables.records.update().where(column.id == record.id)
            connection.execute(own, {"promoted": moment})


def _add_targets(connection: sa.Connection, used: set[Target]) -> dict[Target, int]:
    def keys() -> dict[Target, int]:
        return {target: key for key, target in stored_targets(connection).items()}

    known = keys()
    if new := sorted(used - known.keys(), key=lambda target: target.id):
        _insert_new(connection, tables.targets, [rows.target_row(target) for target in new])
        known = keys()
    if clashing := used - known.keys():
        raise Error(f"another target has the id {clashing.pop().id}; change its cpu_model")
    return known


def _insert_new(connection: sa.Connection, table: sa.Table, values: list[dict[str, Any]]) -> int:
    if not values:
        return 0
    insert = import_module(f"sqlalchemy.dialects.{connection.dialect.name}").insert
    statement = insert(table).on_conflict_do_nothing().execution_options(preserve_rowcount=True)
    return connection.execute(statement, values).rowcount
