"""The store on a SQL database."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial

import sqlalchemy as sa

from tunewell.compiler.errors import Error
from tunewell.compiler.records.ranking import Ranked, lookup_order, oldest_first
from tunewell.compiler.records.record import DummyKey, Record, dummy_entry
from tunewell.compiler.records.workload import ArgType, SymbolSizes, Workload
from tunewell.compiler.target.target import Target
from tunewell.database import queries, rows, similar, tables
from tunewell.database.connection import Connector, ReadOnlyError
from tunewell.database.queries import ListQuery, select_in
from tunewell.database.rows import stored_targets
from tunewell.database.similar import FamilyKey, FamilyMember
from tunewell.database.store import (
    Hashed,
    SimilarWorkload,
    Stats,
    TargetStats,
    WorkloadKey,
    check_batch,
    listed_sizes,
)
from tunewell.database.writes import add_records, add_workloads, promote


class SqlStore:
    """Every call is one transaction. The service runs its own through `connector`."""

    def __init__(self, connector: Connector) -> None:
        self.connector = connector
        self._unstored: dict[DummyKey, Record] = {}

    def commit(self, workloads: Sequence[Workload], records: Sequence[Record]) -> None:
        with self.connector.transaction(write=True) as connection:
            keys, _ = add_workloads(connection, workloads, (record.workload for record in records))
            check_batch(records, keys)
            promote(connection, add_records(connection, records, keys))

    def best(
        self,
        workloads: Sequence[Hashed],
        target: Target,
        limit: int | None = 1,
        dims: SymbolSizes = (),
    ) -> dict[str, list[Record]]:
        with self.connector.transaction() as connection:
            targets = stored_targets(connection)
            by_anchor = defaultdict(list)
            query = partial(queries.candidates, machine=target.machine, dims=dims, limit=limit)
            for row in select_in(connection, query, (workload.anchor for workload in workloads)):
                ranked_by = row["seconds"], row["promoted"], row["created"]
                candidate = Ranked(row["id"], row["hash"], targets[row["target_key"]], *ranked_by)
                by_anchor[row["anchor"]].append(candidate)
            chosen = {
                w.hash: lookup_order(by_anchor[w.anchor], w.hash, target.threads)[:limit]
                for w in workloads
                if w.anchor in by_anchor
            }
            ids = (candidate.id for group in chosen.values() for candidate in group)
            found = self._records(connection, queries.by_id, ids)
        return {key: [found[c.id] for c in group if c.id in found] for key, group in chosen.items()}

    def history(
        self, workloads: Sequence[Hashed], target: Target, dims: SymbolSizes = ()
    ) -> dict[str, list[Record]]:
        query = partial(queries.history, machine=target.machine, threads=target.threads, dims=dims)
        with self.connector.transaction() as connection:
            found = self._records(connection, query, (workload.hash for workload in workloads))
        tried: dict[str, list[Record]] = {}
        for record in oldest_first(found.values()):
            tried.setdefault(record.workload, []).append(record)
        return tried

    def other_targets(
        self, workloads: Sequence[Hashed], target: Target, dims: SymbolSizes = ()
    ) -> dict[str, list[Target]]:
        others, hashes = defaultdict(list), (workload.hash for workload in workloads)
        query = partial(queries.other_targets, machine=target.machine, dims=dims)
        for row in self._select(query, hashes):
            others[row["hash"]].append(rows.read_target(row))
        return {key: sorted(found, key=lambda other: other.id) for key, found in others.items()}

    def sizes(self, workloads: Sequence[Hashed], target: Target) -> dict[str, list[SymbolSizes]]:
        measured, hashes = defaultdict(list), (workload.hash for workload in workloads)
        for row in self._select(partial(queries.sizes, machine=target.machine), hashes):
            with suppress(ValueError, TypeError):  # A damaged record would be skipped anyway.
                measured[row["hash"]].append(rows.read_dims(row["dims"]))
        return {key: sizes for key, dims in measured.items() if (sizes := listed_sizes(dims))}

    def measured_types(
        self, names: Sequence[str], target: Target
    ) -> dict[str, tuple[ArgType, ...]]:
        types = {}
        for row in self._select(partial(queries.measured_types, machine=target.machine), names):
            with suppress(ValueError, TypeError):  # It has no record, or a damaged one.
                types[row["hash"]] = rows.read_arg_types(row["arg_types"])
        return types

    def similar(
        self, workloads: Sequence[FamilyMember], target: Target, dims: SymbolSizes = ()
    ) -> list[SimilarWorkload]:
        found = []
        for function, records in self.similar_as_stored(workloads, target, dims):
            with suppress(Error, ValueError):  # Another release's workload is no loss to a search.
                workload = rows.read_workload(function, dims)
                found.append(SimilarWorkload(workload, records))
        return found

    def similar_as_stored(
        self, workloads: Sequence[FamilyMember], target: Target, dims: SymbolSizes
    ) -> list[tuple[str, tuple[Record, ...]]]:
        """`similar`, with each workload's function as its JSON text."""
        with self.connector.transaction() as connection:
            samples = _nearest_samples(connection, workloads, target, dims)
            ids = (candidate.id for sample in samples for candidate in sample)
            found = self._records(connection, queries.by_id, ids)
            stored = select_in(connection, queries.functions, (r.workload for r in found.values()))
        functions = {row["hash"]: row["function"] for row in stored}
        readable = (tuple(found[c.id] for c in sample if c.id in found) for sample in samples)
        return [(functions[own[0].workload], own) for own in readable if own]

    def derive(self, entries: Sequence[tuple[Record, Workload]]) -> None:
        # A repeated compile finds them all, and so never waits for the write lock.
        wanted = {(source.id, new.hash): (source, new) for source, new in entries}
        for key in self.dummies(list(wanted)):
            del wanted[key]
        if not wanted:
            return
        derived = {key: dummy_entry(*entry) for key, entry in wanted.items()}
        stored: list[DummyKey] = []
        with suppress(ReadOnlyError), self.connector.transaction(write=True) as connection:
            sources = select_in(connection, queries.held, (source for source, _ in wanted))
            present = {row["id"] for row in sources}
            storable = [key for key in wanted if key[0] in present]
            keys, _ = add_workloads(connection, [wanted[key][1] for key in storable], [])
            add_records(connection, [derived[key] for key in storable], keys)
            stored = storable
        self._unstored.update({key: derived[key] for key in derived.keys() - stored})

    def dummies(self, keys: Sequence[DummyKey]) -> dict[DummyKey, Record]:
        with self.connector.transaction() as connection:
            found = self._records(connection, queries.dummies, (source for source, _ in keys))
        stored = {(entry.derived_from, entry.workload): entry for entry in found.values()}
        return {key: entry for key in keys if (entry := stored.get(key, self._unstored.get(key)))}

    def targets(self) -> list[Target]:
        with self.connector.transaction() as connection:
            return sorted(stored_targets(connection).values(), key=lambda target: target.id)

    def stats(self) -> Stats:
        column = tables.records.c.target_key
        derived = tables.records.c.derived_from.is_not(None)
        with self.connector.transaction() as connection:
            targets = stored_targets(connection)
            workloads, records, failed, stranded = connection.execute(queries.counts()).one()
            grouped = connection.execute(queries.counts().add_columns(column).group_by(column))
            each = [TargetStats(targets[key], *counts) for *counts, key in grouped]
            dummies = connection.execute(sa.select(sa.func.count()).where(derived)).scalar_one()
            revision = connection.scalar(sa.select(tables.version.c.version_num))
        by_id = tuple(sorted(each, key=lambda stats: stats.target.id))
        location = self.connector.location
        return Stats(location, revision, workloads, records, failed, stranded, dummies, by_id)

    def keys(self, hashes: Iterable[str]) -> dict[str, WorkloadKey]:
        """The stored workloads among these, without reading their functions."""
        found = self._select(queries.anchors, hashes)
        return {row["hash"]: WorkloadKey(row["hash"], row["anchor"]) for row in found}

    def workloads(self, hashes: Iterable[str]) -> dict[str, Workload]:
        """The stored workloads among these. Their weights have no data."""
        found = self._select(queries.functions, hashes)
        return {row["hash"]: rows.read_workload(row["function"]) for row in found}

    def records(self, ids: Iterable[str]) -> dict[str, Record]:
        """The stored records among these, dummy entries included."""
        with self.connector.transaction() as connection:
            return self._records(connection, queries.by_id, ids)

    def _select(self, query: ListQuery, values: Iterable[str]) -> list[sa.RowMapping]:
        with self.connector.transaction() as connection:
            return select_in(connection, query, values)

    def _records(
        self, connection: sa.Connection, query: ListQuery, values: Iterable[str]
    ) -> dict[str, Record]:
        """The readable records that a query selects, by their stored ids."""
        found = select_in(connection, query, values)
        targets, location = stored_targets(connection), self.connector.location
        return {
            row["id"]: record
            for row in found
            if (record := rows.read_record(row, row["hash"], targets[row["target_key"]], location))
        }


def _nearest_samples(
    connection: sa.Connection, workloads: Sequence[FamilyMember], target: Target, dims: SymbolSizes
) -> list[list[Ranked]]:
    query = partial(queries.measured_members, dims=dims)
    found = select_in(connection, query, (workload.family for workload in workloads))
    targets = stored_targets(connection)
    keys = {other: key for key, other in targets.items()}
    members = (FamilyKey(r["hash"], r["family"], tuple(json.loads(r["extents"]))) for r in found)
    measured = zip(members, (targets[row["key"]] for row in found), strict=True)
    samples = []
    for member, other in similar.nearest_pairs(workloads, target, measured):
        fastest = queries.fastest(member.hash, keys[other], dims, similar.CONSIDERED)
        fast = (Ranked(id, member.hash, other, *rest) for id, *rest in connection.execute(fastest))
        samples.append(similar.sample(fast))
    return samples
