"""The SQL store's questions. Each is answered from an index, on SQLite and on PostgreSQL."""

import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import sqlalchemy as sa

from tunewell.compiler.records.record import TIMING_VERSION
from tunewell.compiler.records.stranded import RELOWERED, name_parts
from tunewell.compiler.records.workload import SymbolSizes
from tunewell.database.codec import json_text
from tunewell.database.tables import records, targets, withdrawn_records, workloads

Query: TypeAlias = "sa.Select[*tuple[Any, ...]] | sa.CompoundSelect[*tuple[Any, ...]]"
ListQuery: TypeAlias = Callable[[Sequence[str]], Query]

_MAX_PARAMETERS = 5000  # in one list; a statement may have 32,766
_WHOLE_RECORDS = sa.select(records, workloads.c.hash).join_from(records, workloads)
_LAST_PROMOTED = records.c.promoted.desc(), records.c.id.desc()


def select_in(
    connection: sa.Connection, query: ListQuery, values: Iterable[str]
) -> list[sa.RowMapping]:
    """The rows of a query that takes a list, however long the list is."""
    distinct = sorted(set(values))
    found: list[sa.RowMapping] = []
    for start in range(0, len(distinct), _MAX_PARAMETERS):
        found += connection.execute(query(distinct[start : start + _MAX_PARAMETERS])).mappings()
    return found


def candidates(anchors: Sequence[str], machine: str, dims: SymbolSizes, limit: int | None) -> Query:
    """For each workload with one of these anchors and each of the machine's thread counts: the
    `limit` fastest records and the incumbent, without their traces.

    The subqueries run once for each such pair, so the number of records hardly matters.
    """
    slowest: sa.ColumnElement[float] = sa.literal(sys.float_info.max)
    if limit is not None:
        times = sa.select(records.c.seconds).where(_of_pair(dims), records.c.seconds >= 0)
        last = times.order_by(records.c.seconds).offset(limit - 1).limit(1)
        slowest = sa.func.coalesce(last.scalar_subquery(), slowest)
    finals = sa.select(records.c.id).where(_of_pair(dims), records.c.promoted.is_not(None))
    newest = finals.order_by(*_LAST_PROMOTED).limit(1)
    pairs = (
        sa.select(
            *workloads.c["hash", "anchor", "key"],
            targets.c.key.label("target_key"),
            slowest.label("slowest"),
            newest.scalar_subquery().label("newest"),
        )
        .join_from(workloads, targets, targets.c.machine == machine)
        .where(workloads.c.anchor.in_(anchors))
        .distinct()  # Else the planner merges this with the join, and runs it for each record.
        .cte("pairs")
    )
    summary = sa.select(
        *records.c["id", "target_key", "seconds", "promoted", "created"], *pairs.c["hash", "anchor"]
    )
    fast = _of_pair(dims, pairs.c.key, pairs.c.target_key) & (records.c.seconds <= pairs.c.slowest)
    return sa.union(summary.where(fast), summary.where(records.c.id == pairs.c.newest))


def keys(hashes: Sequence[str]) -> Query:
    return sa.select(*workloads.c["hash", "key"]).where(workloads.c.hash.in_(hashes))


def anchors(hashes: Sequence[str]) -> Query:
    return sa.select(*workloads.c["hash", "anchor"]).where(workloads.c.hash.in_(hashes))


def functions(hashes: Sequence[str]) -> Query:
    return sa.select(*workloads.c["hash", "function"]).where(workloads.c.hash.in_(hashes))


def by_id(ids: Sequence[str]) -> Query:
    return _WHOLE_RECORDS.where(records.c.id.in_(ids))


def known(ids: Sequence[str]) -> Query:
    """Those that are stored, withdrawn or not."""
    return sa.union(
        *(sa.select(t.c.id).where(t.c.id.in_(ids)) for t in (records, withdrawn_records))
    )


def held(ids: Sequence[str]) -> Query:
    """Those that exist, which nobody can then prune until the transaction ends."""
    found = sa.select(records.c.id).where(records.c.id.in_(ids))
    return found.with_for_update(read=True, key_share=True)


def history(hashes: Sequence[str], machine: str, threads: int, dims: SymbolSizes) -> Query:
    return sa.select(records, workloads.c.hash).where(
        workloads.c.hash.in_(hashes),
        targets.c.machine == machine,
        targets.c.threads == threads,
        _of_pair(dims),
    )


def other_targets(hashes: Sequence[str], machine: str, dims: SymbolSizes) -> Query:
    measured = sa.exists().where(_of_pair(dims), records.c.seconds >= 0)
    pairs = workloads.join(targets, targets.c.machine != machine)
    chosen = sa.select(workloads.c.hash, targets).select_from(pairs)
    return chosen.where(workloads.c.hash.in_(hashes), measured)


def sizes(hashes: Sequence[str], machine: str) -> Query:
    """Each of these workloads, once for each of the sizes at which it has an ok record."""
    # Asking for a time in WHERE would draw SQLite to an index that lacks the dims.
    groups = (
        sa.select(workloads.c.hash, records.c.dims)
        .group_by(workloads.c.hash, records.c.dims)
        .having(sa.func.count(records.c.seconds) > 0)
    )
    return groups.where(
        workloads.c.hash.in_(hashes),
        records.c.workload_key == workloads.c.key,
        records.c.target_key.in_(sa.select(targets.c.key).where(targets.c.machine == machine)),
        records.c.timing_version == TIMING_VERSION,
        records.c.derived_from.is_(None),
    )


def measured_types(names: Sequence[str], machine: str) -> Query:
    """Each workload with one of these names, with the `arg_types` of an ok record, or else NULL."""
    own = sa.select(records.c.arg_types).where(
        records.c.workload_key == workloads.c.key,
        records.c.target_key.in_(sa.select(targets.c.key).where(targets.c.machine == machine)),
        records.c.timing_version == TIMING_VERSION,
        records.c.derived_from.is_(None),
        records.c.status == "ok",
    )
    types = own.limit(1).scalar_subquery().label("arg_types")
    return sa.select(workloads.c.hash, types).where(workloads.c.name.in_(names))


def measured_members(families: Sequence[str], dims: SymbolSizes) -> Query:
    """Each member of these families, once for each target on which it has an ok record."""
    measured = sa.exists().where(_of_pair(dims), records.c.seconds >= 0)
    member = workloads.c["hash", "family", "extents"]
    pairs = sa.select(*member, targets.c.key).join_from(workloads, targets, sa.true())
    return pairs.where(workloads.c.family.in_(families), measured)


def fastest(hash: str, target_key: int, dims: SymbolSizes, limit: int) -> Query:
    """One workload's `limit` fastest records and its incumbent, without their traces."""
    key = sa.select(workloads.c.key).where(workloads.c.hash == hash).scalar_subquery()
    summary = sa.select(*records.c["id", "seconds", "promoted", "created"])
    own = summary.where(_of_pair(dims, key, sa.literal(target_key)))
    fast = own.where(records.c.seconds >= 0).order_by(records.c.seconds).limit(limit)
    final = own.where(records.c.promoted.is_not(None)).order_by(*_LAST_PROMOTED).limit(1)
    return sa.union(fast.subquery().select(), final.subquery().select())


def dummies(sources: Sequence[str]) -> Query:
    return _WHOLE_RECORDS.where(records.c.derived_from.in_(sources))


def counts() -> "sa.Select[*tuple[Any, ...]]":
    """Of measurements: their workloads, themselves, those that failed, and the stranded."""
    count = sa.func.count
    failed = count() - count(records.c.seconds)
    totals = sa.select(
        count(records.c.workload_key.distinct()), count(), failed, count().filter(_is_stranded())
    )
    return totals.where(records.c.derived_from.is_(None))


def _is_stranded() -> sa.ColumnElement[bool]:
    """As `stranded.is_stranded`."""
    relowered = (
        (records.c.compiler_version == release)
        & records.c.workload_key.in_(
            sa.select(workloads.c.key).where(workloads.c.name.contains(part, autoescape=True))
        )
        for release in RELOWERED
        for part in name_parts(release)
    )
    return sa.or_(records.c.timing_version != TIMING_VERSION, *relowered)


def _of_pair(
    dims: SymbolSizes,
    workload: sa.ColumnElement[int] = workloads.c.key,
    target: sa.ColumnElement[int] = targets.c.key,
) -> sa.ColumnElement[bool]:
    """The comparable measurements of the enclosing query's workload and target."""
    return sa.and_(
        records.c.workload_key == workload,
        records.c.target_key == target,
        records.c.timing_version == TIMING_VERSION,
        records.c.dims == json_text(dims),
        records.c.derived_from.is_(None),
    )
