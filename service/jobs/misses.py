"""The queue of misses: workloads that compiles found no record for.

Whoever changes several rows takes one lock first, so that none deadlock. A claim takes none, and
passes over the rows that others hold.
"""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import sqlalchemy as sa

from tunewell.compiler.records.lookup import best_records
from tunewell.compiler.records.record import storable
from tunewell.compiler.records.workload import Workload
from tunewell.compiler.target.codec import target_from_text, target_to_text
from tunewell.compiler.target.target import Target
from tunewell.compiler.tir.hashing import digest
from tunewell.database.browse import CursorError, Page
from tunewell.database.codec import json_text, workload_to_json
from tunewell.database.connection import clock, take_lock
from tunewell.database.queries import select_in
from tunewell.database.service_tables import misses, wishes
from tunewell.database.sql import SqlStore
from tunewell.service.jobs.placement import can_measure

BATCH = 8
MAX_FAILURES = 3
_ASIDE_SECONDS = 24 * 3600
_MAX_FUNCTION = 2**20  # characters, far more than any kernel has
_PLAIN = "id", "workload", "name", "wanted", "reported", "failures", "error"
_LISTED = [column for column in misses.c if column.name != "function"]


class MissState(StrEnum):
    WAITING = "waiting"
    TUNING = "tuning"
    ASIDE = "aside"


_IS = {state: misses.c.state == str(state) for state in MissState}
_RELEASED = {"state": str(MissState.WAITING), "batch": None}

_FIRST_TARGET = (
    sa.select(misses.c.target)
    .where(_IS[MissState.WAITING], misses.c.cpu_model == sa.bindparam("cpu"))
    .where(misses.c.target_id.not_in(sa.bindparam("passed", expanding=True)))
    .order_by(misses.c.wanted.desc())
    .limit(1)
)
_NEXT_IN_LINE = (
    sa.select(*misses.c["id", "failures", "sizes", "function"])
    .where(_IS[MissState.WAITING], misses.c.target_id == sa.bindparam("id"))
    .order_by(misses.c.wanted.desc())
    .limit(BATCH)
    .with_for_update(skip_locked=True)
)


@dataclass(frozen=True, slots=True)
class Miss:
    """`wanted_by` has each token's largest share for it, and `wanted` is their sum."""

    id: str
    state: MissState
    workload: str
    name: str
    sizes: list[int]
    target: Target
    wanted: float
    wanted_by: dict[str, float]
    reported: float
    failures: int
    error: str | None


@dataclass(frozen=True, slots=True)
class Claim:
    """Misses of one target: each one's function and sizes as JSON texts, by id."""

    target: Target
    workloads: dict[str, tuple[str, str]]
    failures: int


def miss_id(hash: str, sizes: Sequence[int], target: Target) -> str:
    return digest([hash, list(sizes), target.id])


def known_misses(store: SqlStore, ids: Collection[str]) -> set[str]:
    with store.connector.transaction() as connection:
        return _known(connection, ids)


def add_misses(
    store: SqlStore,
    target: Target,
    author: str,
    shares: Mapping[str, float],
    workloads: Mapping[str, Workload],
    limit: int,
) -> int:
    """Both go by id, and only new misses need a workload. Gives how many of them are queued.

    Past the `limit`, the least wanted make room.
    """
    best = best_records(list(workloads.values()), target, store)
    new = {
        id: _row(id, workload, target)
        for id, workload in workloads.items()
        # A tune may have ended since the compile looked.
        if not (
            (own := best.get(workload.key))
            and own.workload == workload.hash
            and own.target == target
        )
    }
    with _changing(store) as connection:
        known, now = _known(connection, shares), clock(connection)
        rows = [
            r for id, r in new.items() if id not in known and len(r["function"]) < _MAX_FUNCTION
        ]
        if rows:
            connection.execute(misses.insert().values(reported=now), rows)
        ids = sorted(known | {row["id"] for row in rows})
        if not ids:
            return 0
        mine = wishes.c.miss.in_(ids), wishes.c.author == author
        before = connection.execute(
            wishes.delete().where(*mine).returning(*wishes.c["miss", "share"])
        )
        earlier = {row.miss: row.share for row in before}
        connection.execute(
            wishes.insert().values(author=author),
            [{"miss": id, "share": max(shares[id], earlier.get(id, 0))} for id in ids],
        )
        total = sa.select(sa.func.sum(wishes.c.share)).where(wishes.c.miss == misses.c.id)
        own_rows = misses.update().where(misses.c.id.in_(ids), ~_IS[MissState.ASIDE])
        connection.execute(own_rows.values(wanted=total.scalar_subquery(), reported=now))
        count = connection.execute(sa.select(sa.func.count()).select_from(misses)).scalar_one()
        if count > limit:
            spare = sa.select(misses.c.id).where(~_IS[MissState.TUNING])
            least = spare.order_by(misses.c.wanted, misses.c.reported).limit(count - limit)
            unclaimed = least.with_for_update(skip_locked=True)
            connection.execute(misses.delete().where(misses.c.id.in_(unclaimed)))
        return len(_known(connection, ids))


def waiting_targets(store: SqlStore) -> dict[Target, int]:
    """How many misses wait for each."""
    counts = sa.select(misses.c.target_id, sa.func.count().label("misses"))
    groups = counts.where(_IS[MissState.WAITING]).group_by(misses.c.target_id).subquery()
    own = _IS[MissState.WAITING], misses.c.target_id == groups.c.target_id
    target = sa.select(misses.c.target).where(*own).limit(1).scalar_subquery()
    with store.connector.transaction() as connection:
        found = connection.execute(sa.select(target, groups.c.misses).order_by(groups.c.target_id))
        return {target_from_text(text): count for text, count in found}


def claim(store: SqlStore, batch: str, worker: Target) -> Claim | None:
    """The most wanted misses of one target that the worker can measure for.

    A batch that is repeated gives up those that it had. A miss that has failed goes alone, so that
    it takes no others with it.
    """
    asked: dict[str, Any] = {"cpu": digest([worker.cpu_model]), "passed": []}
    with store.connector.transaction(write=True) as connection:
        connection.execute(misses.update().where(misses.c.batch == batch), _RELEASED)
        while text := connection.scalar(_FIRST_TARGET, asked):
            is_ours = can_measure(worker, target := target_from_text(text))
            if is_ours and (rows := connection.execute(_NEXT_IN_LINE, {"id": target.id}).all()):
                break
            asked["passed"].append(target.id)
        else:
            return None
        rows = rows[:1] if rows[0].failures else [row for row in rows if not row.failures]
        own = misses.update().where(misses.c.id.in_([row.id for row in rows]))
        connection.execute(own, {"state": str(MissState.TUNING), "batch": batch})
    return Claim(target, {row.id: (row.function, row.sizes) for row in rows}, rows[0].failures)


def finish(store: SqlStore, batch: str, tuned: Collection[str], cause: str | None) -> None:
    """The batch's other misses have failed, for this `cause`. With none, they only wait again."""
    own = misses.c.batch == batch
    with _changing(store) as connection:
        connection.execute(misses.delete().where(own, misses.c.id.in_(tuned)))
        if cause is None:
            connection.execute(misses.update().where(own), _RELEASED)
            return
        is_last = misses.c.failures + 1 >= MAX_FAILURES
        state = sa.case((is_last, str(MissState.ASIDE)), else_=str(MissState.WAITING))
        failed = {
            "failures": misses.c.failures + 1,
            "error": storable(cause),
            "reported": clock(connection),
        }
        connection.execute(misses.update().where(own).values(state=state, batch=None, **failed))


def claimed_batches(store: SqlStore) -> set[str]:
    with store.connector.transaction() as connection:
        claimed = sa.select(misses.c.batch).where(misses.c.batch > "")
        return set(connection.scalars(claimed.distinct()))


def release(store: SqlStore, batches: Collection[str]) -> None:
    """Their misses wait again, through no fault of their own."""
    if batches:
        with _changing(store) as connection:
            connection.execute(misses.update().where(misses.c.batch.in_(batches)), _RELEASED)


def forget(store: SqlStore, before: float) -> None:
    """Drop those that nobody has reported since then. One that has been aside for a day goes too,
    so that the next report gives it new tries."""
    with _changing(store) as connection:
        rested = _IS[MissState.ASIDE] & (misses.c.reported < clock(connection) - _ASIDE_SECONDS)
        stale = (misses.c.reported < before) & ~_IS[MissState.TUNING]
        connection.execute(misses.delete().where(rested | stale))


def count_misses(store: SqlStore) -> dict[MissState, int]:
    query = sa.select(misses.c.state, sa.func.count()).group_by(misses.c.state)
    with store.connector.transaction() as connection:
        counts = {row[0]: row[1] for row in connection.execute(query)}
    return {state: counts.get(state, 0) for state in MissState}


def list_misses(
    store: SqlStore, limit: int, cursor: str | None = None, *, aside: bool = False
) -> Page[Miss]:
    """Those that wait or are being tuned, or else those set `aside`. The most wanted come first."""
    query = sa.select(*_LISTED).where(_IS[MissState.ASIDE] if aside else ~_IS[MissState.ASIDE])
    if cursor is not None:
        if not (
            place := re.fullmatch(
                r"([0-9]{1,9}(?:\.[0-9]+)?(?:e-[0-9]{1,3})?)_([0-9a-f]{64})", cursor
            )
        ):
            raise CursorError
        query = query.where(sa.tuple_(*misses.c["wanted", "id"]) < (float(place[1]), place[2]))
    query = query.order_by(misses.c.wanted.desc(), misses.c.id.desc()).limit(limit + 1)
    wanted_by: dict[str, dict[str, float]] = defaultdict(dict)
    with store.connector.transaction() as connection:
        rows = connection.execute(query).all()
        theirs = sa.select(wishes).where(wishes.c.miss.in_([row.id for row in rows]))
        for wish in connection.execute(theirs.order_by(wishes.c.share.desc(), wishes.c.author)):
            wanted_by[wish.miss][wish.author] = wish.share
    listed = [
        Miss(
            state=MissState(row.state),
            sizes=json.loads(row.sizes),
            target=target_from_text(row.target),
            wanted_by=wanted_by[row.id],
            **{name: getattr(row, name) for name in _PLAIN},
        )
        for row in rows[:limit]
    ]
    return Page(listed, f"{listed[-1].wanted!r}_{listed[-1].id}" if len(rows) > limit else None)


@contextmanager
def _changing(store: SqlStore) -> Iterator[sa.Connection]:
    with store.connector.transaction(write=True) as connection:
        take_lock(connection, "misses")
        yield connection


def _known(connection: sa.Connection, ids: Collection[str]) -> set[str]:
    rows = select_in(
        connection, lambda some: sa.select(misses.c.id).where(misses.c.id.in_(some)), ids
    )
    return {row["id"] for row in rows}


def _row(id: str, workload: Workload, target: Target) -> dict[str, Any]:
    return {
        "id": id,
        "state": str(MissState.WAITING),
        "cpu_model": digest([target.cpu_model]),
        "target_id": target.id,
        "target": target_to_text(target),
        "wanted": 0.0,
        "failures": 0,
        "workload": workload.hash,
        "sizes": json_text(workload.sizes),
        "name": storable(workload.name),
        "function": json_text(workload_to_json(workload)["function"]),
    }
