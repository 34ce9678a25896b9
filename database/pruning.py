"""Dropping the records that no compile is likely to want."""

import math
import time
from dataclasses import dataclass

import sqlalchemy as sa

from tunewell.compiler.errors import Error
from tunewell.database.sql import SqlStore
from tunewell.database.tables import records, workloads

_WORKLOADS_AT_ONCE = 50  # Short transactions let a running tune commit in between.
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

    Among those that rank against each other, the `keep` fastest and the newest final one stay.
    """
    if not 1 <= keep < 2**31:
        raise Error(f"keep is {keep}; give from 1 to {2**31 - 1}, as the best record always stays")
    if not 0 <= older_than_days < math.inf:
        raise Error(f"the age is {older_than_days} days; give 0 or more")
    # With no age given, a clock that is ahead protects nothing.
    newest = time.time() - older_than_days * _DAY if older_than_days else math.inf
    with store.connector.transaction() as connection:
        keys = connection.scalars(sa.select(workloads.c.key).order_by(workloads.c.key)).all()

    dropped = dummies = total = 0
    count = sa.select(sa.func.count())
    for start in range(0, len(keys), _WORKLOADS_AT_ONCE):
        some = records.c.workload_key.in_(keys[start : start + _WORKLOADS_AT_ONCE])
        measured = some & records.c.derived_from.is_(None)
        surplus = _surplus(measured, keep, newest)
        with store.connector.transaction(write=not dry_run) as connection:
            total += connection.execute(count.where(measured)).scalar_one()
            derived = count.where(records.c.derived_from.in_(surplus))
            dummies += connection.execute(derived).scalar_one()
            if dry_run:
                dropped += connection.execute(count.select_from(surplus.subquery())).scalar_one()
            else:
                deletion = records.delete().where(records.c.id.in_(surplus))
                dropped += connection.execute(deletion).rowcount
    return Pruned(dropped, dummies, total - dropped)


def _surplus(among: sa.ColumnElement[bool], keep: int, newest: float) -> "sa.Select[str]":
    """The ids to drop. Ties fall as they do in `ranking.rank`."""
    column = records.c
    rivals = column["workload_key", "target_key", "timing_version", "dims"]
    by_time = column.seconds.nulls_last(), column.created, column.id
    by_age = column.final.desc(), column.created.desc(), column.id.desc()
    ranked = (
        sa.select(
            *column["id", "seconds", "final", "created"],
            sa.func.row_number().over(partition_by=rivals, order_by=by_time).label("by_time"),
            sa.func.row_number().over(partition_by=rivals, order_by=by_age).label("by_age"),
        )
        .where(among)
        .subquery()
    )
    fast = ranked.c.seconds.is_not(None) & (ranked.c.by_time <= keep)
    winner = ranked.c.final & (ranked.c.by_age == 1)
    return sa.select(ranked.c.id).where(~fast, ~winner, ranked.c.created <= newest)
