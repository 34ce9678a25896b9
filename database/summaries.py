"""What people ask of a SQL store: which workloads there are, and how their tuning stands."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, Literal, NamedTuple, TypeAlias

import sqlalchemy as sa

from tunewell.compiler.records.record import TIMING_VERSION, Record, storable
from tunewell.compiler.records.workload import SymbolSizes
from tunewell.compiler.target.target import Target
from tunewell.database import queries
from tunewell.database.codec import json_text
from tunewell.database.queries import select_in
from tunewell.database.rows import read_dims, read_record, stored_targets
from tunewell.database.sql import SqlStore
from tunewell.database.tables import records, targets, workloads

SortKey: TypeAlias = Literal["added", "name", "flops", "trials", "time"]

_MEASURED = records.c.derived_from.is_(None) & (records.c.timing_version == TIMING_VERSION)


@dataclass(frozen=True, slots=True)
class Summary:
    """Of the records that rank against each other: one workload's, on one target, at one size.

    `best` is the id of the one that a compile takes, and `gain` is that one's, as `gains` has it.
    """

    target: Target
    dims: SymbolSizes
    trials: int
    failed: int
    best: str | None
    seconds: float | None
    gain: float | None

    @property
    def default_seconds(self) -> float | None:
        return self.seconds and self.gain and self.seconds * self.gain


@dataclass(frozen=True, slots=True)
class WorkloadResults:
    """A workload, with its summaries from the most tried to the least.

    A `rewritten` one takes packed weights, and has only dummy entries.
    """

    hash: str
    name: str
    flops: float
    extents: list[Any]
    summaries: list[Summary]
    rewritten: bool


@dataclass(frozen=True, slots=True)
class WorkloadFilter:
    """`text` is part of a name or the start of a hash. `untried` admits workloads with no
    measurement. The order "time" needs a target, and takes each one's most tried sizes."""

    text: str = ""
    target: Target | None = None
    untried: bool = False
    order: SortKey = "added"
    descending: bool = True


class Trial(NamedTuple):
    id: str
    status: str
    seconds: float | None
    final: bool
    created: float


def search(
    store: SqlStore, wanted: WorkloadFilter, limit: int, offset: int = 0, *, all_gains: bool = True
) -> tuple[list[WorkloadResults], int]:
    """Some of the workloads that fit, and how many fit in all.

    A gain takes reading a trace. Without `all_gains`, only each workload's most tried summary has
    one.
    """
    own = _MEASURED & (records.c.workload_key == workloads.c.key)
    if wanted.target:
        own &= records.c.target_key == _target_key(wanted.target)
    fits: list[sa.ColumnElement[bool]] = []
    if text := storable(wanted.text).lower():
        named = workloads.c.name.icontains(text, autoescape=True)
        fits.append(named | workloads.c.hash.startswith(text, autoescape=True))
    key = _sort_key(wanted.order, own).label("sort_key")
    order = (key.desc() if wanted.descending else key.asc()).nulls_last(), workloads.c.key
    by_count = wanted.order == "trials"  # The count itself tells which are untried.
    if not (wanted.untried or by_count):
        fits.append(sa.exists().where(own))
    query = sa.select(workloads.c.key, key).where(*fits).order_by(*order)
    with store.connector.transaction() as connection:
        # Fetching every key is quicker than filtering a second time for the count.
        if by_count and not wanted.untried:
            keys = [each for each, count in connection.execute(query).all() if count]
        else:
            keys = list(connection.scalars(query).all())
        shown = keys[offset : offset + limit]
        return _entries(connection, shown, wanted.target, all_gains), len(keys)


def entry(store: SqlStore, hash: str) -> WorkloadResults | None:
    query = sa.select(workloads.c.key).where(workloads.c.hash == storable(hash))
    with store.connector.transaction() as connection:
        return next(iter(_entries(connection, connection.scalars(query).all(), None)), None)


def trials(store: SqlStore, hash: str, target: Target, dims: SymbolSizes) -> list[Trial]:
    """All that one summary counts, the oldest first."""
    workload = sa.select(workloads.c.key).where(workloads.c.hash == hash).scalar_subquery()
    query = sa.select(*records.c[Trial._fields]).where(
        _MEASURED,
        records.c.workload_key == workload,
        records.c.target_key == _target_key(target),
        records.c.dims == json_text(dims),
    )
    with store.connector.transaction() as connection:
        found = connection.execute(query).all()
    return sorted(map(Trial._make, found), key=attrgetter("created", "id"))


def gains(store: SqlStore, ids: Iterable[str]) -> dict[str, float | None]:
    """How many times faster than the default schedule each of these records is.

    That is `Record.gain`. For one that was never timed in turns with the default schedule, it is
    the ratio of their records' times. Records that are not stored are left out.
    """
    with store.connector.transaction() as connection:
        return _gains(connection, ids)


def record_id(store: SqlStore, start: str) -> str | None:
    """The id of the one record whose id starts like this."""
    return _completed(store, records.c.id, start)


def workload_hash(store: SqlStore, start: str) -> str | None:
    """Likewise."""
    return _completed(store, workloads.c.hash, start)


def dummy_ids(store: SqlStore, source: str) -> list[str]:
    query = sa.select(records.c.id).where(records.c.derived_from == source).order_by(records.c.id)
    with store.connector.transaction() as connection:
        return list(connection.scalars(query))


def _completed(store: SqlStore, column: sa.Column[str], start: str) -> str | None:
    if not re.fullmatch("[0-9a-f]{8,64}", start):
        return None
    fitting = column.between(start.ljust(64, "0"), start.ljust(64, "f"))
    with store.connector.transaction() as connection:
        found: list[str] = list(connection.scalars(sa.select(column).where(fitting).limit(2)))
    return found[0] if len(found) == 1 else None


def _gains(connection: sa.Connection, ids: Iterable[str]) -> dict[str, float | None]:
    known = stored_targets(connection)

    def read(row: sa.RowMapping) -> Record | None:
        return read_record(row, row["hash"], known[row["target_key"]], "the database")

    def gain(row: sa.RowMapping) -> float | None:
        if not (record := read(row)) or record.gain:
            return record.gain if record else None
        group = (records.c[name] == row[name] for name in ("workload_key", "target_key", "dims"))
        worked = sa.select(records.c.id).where(_MEASURED, *group, records.c.seconds >= 0)
        # A tune tries the default schedule first.
        oldest = connection.scalars(worked.order_by(records.c.created).limit(1))
        for first in filter(None, map(read, select_in(connection, queries.by_id, oldest))):
            if first.is_default and record.seconds:
                return first.seconds / record.seconds
        return None

    return {row["id"]: gain(row) for row in select_in(connection, queries.by_id, ids)}


def _target_key(target: Target) -> sa.ColumnElement[Any]:
    same = targets.c.machine == target.machine, targets.c.threads == target.threads
    return sa.select(targets.c.key).where(*same).scalar_subquery()


def _sort_key(order: SortKey, own: sa.ColumnElement[bool]) -> sa.ColumnElement[Any]:
    match order:
        case "trials":
            return sa.select(sa.func.count()).select_from(records).where(own).scalar_subquery()
        case "time":
            most_tried = sa.select(records.c.dims).where(own).group_by(records.c.dims)
            most_tried = most_tried.order_by(sa.func.count().desc(), records.c.dims).limit(1)
            dims = most_tried.correlate(workloads).scalar_subquery()
            # Most workloads have no sizes, and those need no count.
            return sa.func.coalesce(
                *(
                    _of_best(records.c.seconds, own & (records.c.dims == each))
                    for each in (json_text(()), dims)
                )
            )
        case _:
            return workloads.c["key" if order == "added" else order]


def _of_best(column: sa.Column[Any], comparable: sa.ColumnElement[bool]) -> sa.ColumnElement[Any]:
    """As `ranking.rank` has it: the incumbent, or else the fastest."""
    final = comparable & records.c.promoted.is_not(None)
    return sa.func.coalesce(
        _first(column, final, records.c.promoted.desc()),
        _first(column, comparable & (records.c.seconds >= 0), records.c.seconds),
    )


def _first(
    column: sa.Column[Any], where: sa.ColumnElement[bool], order: sa.ColumnElement[Any]
) -> sa.ColumnElement[Any]:
    return sa.select(column).where(where).order_by(order).limit(1).scalar_subquery()


def _entries(
    connection: sa.Connection, keys: Sequence[int], target: Target | None, all_gains: bool = True
) -> list[WorkloadResults]:
    query = sa.select(*workloads.c["key", "hash", "name", "flops", "extents"])
    summaries = _summaries(connection, keys, target, all_gains)
    untried = records.c.workload_key.in_([key for key in keys if not summaries[key]])
    derived = sa.select(records.c.workload_key).where(untried, records.c.derived_from.is_not(None))
    rewritten = set(connection.scalars(derived.distinct()))
    found = {
        row.key: WorkloadResults(
            row.hash,
            row.name,
            row.flops,
            json.loads(row.extents),
            summaries[row.key],
            row.key in rewritten,
        )
        for row in connection.execute(query.where(workloads.c.key.in_(keys)))
    }
    return [found[key] for key in keys]


def _summaries(
    connection: sa.Connection, keys: Sequence[int], target: Target | None, all_gains: bool
) -> dict[int, list[Summary]]:
    names = ("workload_key", "target_key", "dims")
    counts = sa.func.count().label("trials"), sa.func.count(records.c.seconds).label("worked")
    chosen = sa.select(*records.c[names], *counts).where(records.c.workload_key.in_(keys))
    if target:
        chosen = chosen.where(records.c.target_key == _target_key(target))
    # Grouping follows the index and sorts nothing. An `=` on the version would hide that from
    # SQLite, so it is a range.
    current = records.c.timing_version.between(TIMING_VERSION, TIMING_VERSION)
    chosen = chosen.where(records.c.derived_from.is_(None), current)
    grouped = records.c["workload_key", "target_key", "timing_version", "dims"]
    place = sa.func.row_number().over(
        partition_by=records.c.workload_key,
        order_by=(sa.func.count().desc(), records.c.target_key, records.c.dims),
    )
    groups = chosen.add_columns(place.label("place")).group_by(*grouped).subquery()
    comparable = sa.and_(_MEASURED, *(records.c[name] == groups.c[name] for name in names))
    found = sa.select(groups, _of_best(records.c.id, comparable).label("best")).subquery()
    best = records.alias()
    query = (
        sa.select(found, best.c.seconds)
        .outerjoin_from(found, best, best.c.id == found.c.best)
        .order_by(found.c.place)
    )
    rows = connection.execute(query).all()
    known, summaries = stored_targets(connection), defaultdict(list)
    gain = _gains(connection, (r.best for r in rows if r.best and (all_gains or r.place == 1)))
    for row in rows:
        own = known[row.target_key], read_dims(row.dims), row.trials, row.trials - row.worked
        summaries[row.workload_key].append(Summary(*own, row.best, row.seconds, gain.get(row.best)))
    return summaries
