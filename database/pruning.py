"""Dropping the records that no compile is likely to want."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import islice
from operator import itemgetter

import sqlalchemy as sa

from tunewell.compiler.building.kernels import BUILD_SECONDS, CHILD_MODULE, build_apart
from tunewell.compiler.errors import Error
from tunewell.compiler.records.record import BEFORE_EVIDENCE, impossibility
from tunewell.compiler.system.cores import usable_cores
from tunewell.compiler.system.process import Child, ChildFailure, open_pool
from tunewell.database.codec import at_dims
from tunewell.database.connection import DatabaseError, clock
from tunewell.database.queries import select_in
from tunewell.database.sql import SqlStore
from tunewell.database.tables import record_date, records, workloads

_WORKLOADS_AT_ONCE = 50  # Short transactions let a running tune commit in between.
_HAND_MADE = records.c.evidence.is_(None) & (records.c.compiler_version != BEFORE_EVIDENCE)
_DAY = 24 * 60 * 60


@dataclass(frozen=True, slots=True)
class Pruned:
    """The measurements that go, the dummy entries that go with them, and those that stay."""

    records: int
    dummies: int
    kept: int


def prune(
    store: SqlStore, *, keep: int = 10, older_than_days: float = 0, dry_run: bool = False
) -> Pruned:
    """Of the records that are at least this old, drop the failed and the slow ones.

    Among those that rank against each other, the incumbent and the `keep` fastest stay. A record
    that no tuner made, or that no compile could use, counts as slower than any other. The default
    schedule's record stays too, if the best one's gain is known only from that.
    """
    if not 1 <= keep < 2**31:
        raise Error(f"keep is {keep}; give from 1 to {2**31 - 1}, as the best record always stays")
    if not 0 <= older_than_days < math.inf:
        raise Error(f"the age is {older_than_days} days; give 0 or more")
    with store.connector.transaction() as connection:
        keys = connection.scalars(sa.select(workloads.c.key).order_by(workloads.c.key)).all()
        newest = clock(connection) - older_than_days * _DAY if older_than_days else math.inf

    dropped = dummies = total = 0
    with open_pool(CHILD_MODULE, usable_cores()) as pool:
        for start in range(0, len(keys), _WORKLOADS_AT_ONCE):
            groups = _groups(store, keys[start : start + _WORKLOADS_AT_ONCE])
            jobs = [pool.submit(partial(_surplus, store, g, keep, newest)) for g in groups]
            surplus = [id for job in jobs for id in job.result()]
            total, dropped = total + sum(map(len, groups)), dropped + len(surplus)
            with store.connector.transaction(write=not dry_run) as connection:
                dummies += len(select_in(connection, _dummies, surplus))
                if surplus and not dry_run:
                    deletion = records.delete().where(records.c.id == sa.bindparam("gone"))
                    connection.execute(deletion, [{"gone": id} for id in surplus])
    return Pruned(dropped, dummies, total - dropped)


def _groups(store: SqlStore, keys: Sequence[int]) -> list[list[sa.RowMapping]]:
    """These workloads' measurements without their traces, those that rank together in one list."""
    comparable = "workload_key", "target_key", "timing_version", "dims"
    columns = (
        *records.c[*comparable, "id", "seconds", "promoted", "created"],
        record_date.label("date"),
        _HAND_MADE.label("hand_made"),
    )
    query = sa.select(*columns).where(records.c.workload_key.in_(keys))
    groups = defaultdict(list)
    with store.connector.transaction() as connection:
        for row in connection.execute(query.where(records.c.derived_from.is_(None))).mappings():
            groups[tuple(row[name] for name in comparable)].append(row)
    return list(groups.values())


def _surplus(
    store: SqlStore, group: Sequence[sa.RowMapping], keep: int, newest: float, child: Child
) -> list[str]:
    """The ids to drop. Ties fall as they do in `ranking.rank`."""
    worked = [row for row in group if row["seconds"] is not None]
    by_time = sorted(worked, key=itemgetter("hand_made", "seconds", "created", "id"))
    promoted = (row for row in worked if row["promoted"] is not None)
    incumbents = sorted(promoted, key=itemgetter("promoted", "id"), reverse=True)
    kept = {row["id"] for row in (*by_time[:keep], *incumbents[:1])}
    if any(row["id"] not in kept and row["date"] <= newest for row in worked):
        is_usable = cache(partial(_is_usable, store, child))
        kept = set()
        for ranked, count in (by_time, keep), (incumbents, 1):
            ids = [row["id"] for row in ranked]
            usable = list(islice(filter(is_usable, ids), count))
            kept.update(list(dict.fromkeys([*usable, *ids]))[:count])
        first = min(worked, key=itemgetter("created"))["id"]
        found = store.records([first, best := (incumbents or by_time)[0]["id"]])
        if {first, best} <= found.keys() and found[first].is_default and not found[best].gain:
            kept.add(first)
    return [row["id"] for row in group if row["id"] not in kept and row["date"] <= newest]


def _is_usable(store: SqlStore, child: Child, id: str) -> bool:
    if not (record := store.records([id]).get(id)):
        return False
    if record.evidence:
        return True
    try:
        workload = at_dims(store.workloads([record.workload])[record.workload], record.dims)
    except DatabaseError:
        raise
    except (Error, ValueError):
        return False
    if impossibility(record, workload):
        return False
    try:
        build_apart(child, workload, record.trace, record.target, BUILD_SECONDS)
    except ChildFailure:
        return False
    return True


def _dummies(sources: Sequence[str]) -> "sa.Select[str]":
    return sa.select(records.c.id).where(records.c.derived_from.in_(sources))
