"""The store on a SQL database."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

import sqlalchemy as sa

from tunewell.compiler.errors import Error
from tunewell.compiler.records.ranking import Ranked, lookup_order, oldest_first
from tunewell.compiler.records.record import DummyKey, Record, dummy_entry
from tunewell.compiler.records.workload import ArgType, Dims, Workload
from tunewell.compiler.target.target import Target
from tunewell.database import precedents, queries, rows, tables
from tunewell.database.codec import sized_workload_from_json
from tunewell.database.connection import Connector, ReadOnlyError
from tunewell.database.precedents import Kin, KinKey
from tunewell.database.queries import select_in
from tunewell.database.rows import stored_targets
from tunewell.database.store import (
    Hashed,
    Precedent,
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
        self, workloads: Sequence[Hashed], target: Target, limit: int | None = 1, dims: Dims = ()
    ) -> dict[str, list[Record]]:
        with self.connector.transaction() as connection:
            targets = stored_targets(connection)
            by_anchor = defaultdict(list)
            for row in select_in(
                connection,
                lambda anchors: queries.contenders(anchors, target.machine, dims, limit),
                (workload.anchor for workload in workloads),
            ):
                ranked_by = row["seconds"], row["promoted"], row["created"]
                contender = Ranked(row["id"], row["hash"], targets[row["target_key"]], *ranked_by)
                by_anchor[row["anchor"]].append(contender)
            chosen = {
                w.hash: lookup_order(by_anchor[w.anchor], w.hash, target.threads)[:limit]
                for w in workloads
                if w.anchor in by_anchor
            }
            ids = (contender.id for group in chosen.values() for contender in group)
            found = self._records(connection, queries.by_id, ids)
        return {key: [found[c.id] for c in group if c.id in found] for key, group in chosen.items()}

    def history(
        self, workloads: Sequence[Hashed], target: Target, dims: Dims = ()
    ) -> dict[str, list[Record]]:
        with self.connector.transaction() as connection:
            found = self._records(
                connection,
                lambda hashes: queries.history(hashes, target.machine, target.threads, dims),
                (workload.hash for workload in workloads),
            )
        tried: dict[str, list[Record]] = {}
        for record in oldest_first(found.values()):
            tried.setdefault(record.workload, []).append(record)
        return tried

    def other_targets(
        self, workloads: Sequence[Hashed], target: Target, dims: Dims = ()
    ) -> dict[str, list[Target]]:
        others = defaultdict(list)
        with self.connector.transaction() as connection:
            for row in select_in(
                connection,
                lambda hashes: queries.other_targets(hashes, target.machine, dims),
                (workload.hash for workload in workloads),
            ):
                others[row["hash"]].append(rows.read_target(row))
        return {key: sorted(found, key=lambda other: other.id) for key, found in others.items()}

    def sizes(self, workloads: Sequence[Hashed], target: Target) -> dict[str, list[Dims]]:
        measured = defaultdict(list)
        with self.connector.transaction() as connection:
            for row in select_in(
                connection,
                lambda hashes: queries.sizes(hashes, target.machine),
                (workload.hash for workload in workloads),
            ):
                with suppress(ValueError, TypeError):  # A damaged record would be skipped anyway.
                    measured[row["hash"]].append(rows.read_dims(row["dims"]))
        return {key: sizes for key, dims in measured.items() if (sizes := listed_sizes(dims))}

    def measured_types(
        self, names: Sequence[str], target: Target
    ) -> dict[str, tuple[ArgType, ...]]:
        with self.connector.transaction() as connection:
            found = select_in(
                connection, lambda some: queries.measured_types(some, target.machine), names
            )
        types = {}
        for row in found:
            with suppress(ValueError, TypeError):  # It has no record, or a damaged one.
                types[row["hash"]] = rows.read_arg_types(row["arg_types"])
        return types

    def similar(self, workloads: Sequence[Kin], target: Target, dims: Dims = ()) -> list[Precedent]:
        found = []
        for function, records in self.similar_as_stored(workloads, target, dims):
            with suppress(Error, ValueError):  # Another release's workload is no loss to a search.
                workload = sized_workload_from_json({"function": json.loads(function)}, dims)
                found.append(Precedent(workload, records))
        return found

    def similar_as_stored(
        self, workloads: Sequence[Kin], target: Target, dims: Dims
    ) -> list[tuple[str, tuple[Record, ...]]]:
        """`similar`, with each workload's function as its JSON text."""
        with self.connector.transaction() as connection:
            samples = _nearest_samples(connection, workloads, target, dims)
            ids = (contender.id for sample in samples for contender in sample)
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
        with self.connector.transaction() as connection:
            found = select_in(connection, queries.anchors, hashes)
        return {row["hash"]: WorkloadKey(row["hash"], row["anchor"]) for row in found}

    def workloads(self, hashes: Iterable[str]) -> dict[str, Workload]:
        """The stored workloads among these. Their weights have no data."""
        with self.connector.transaction() as connection:
            found = select_in(connection, queries.functions, hashes)
        return {row["hash"]: rows.read_workload(row["function"]) for row in found}

    def records(self, ids: Iterable[str]) -> dict[str, Record]:
        """The stored records among these, dummy entries included."""
        with self.connector.transaction() as connection:
            return self._records(connection, queries.by_id, ids)

    def _records(
        self,
        connection: sa.Connection,
        query: Callable[[Sequence[str]], queries.Query],
        values: Iterable[str],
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
    connection: sa.Connection, workloads: Sequence[Kin], target: Target, dims: Dims
) -> list[list[Ranked]]:
    found = select_in(
        connection,
        lambda families: queries.measured_kin(families, dims),
        (workload.family for workload in workloads),
    )
    targets = stored_targets(connection)
    keys = {other: key for key, other in targets.items()}
    measured = (
        (KinKey(row["hash"], row["family"], tuple(json.loads(row["extents"]))), targets[row["key"]])
        for row in found
    )
    samples = []
    for kin, other in precedents.nearest_pairs(workloads, target, measured):
        query = queries.fastest(kin.hash, keys[other], dims, precedents.CONSIDERED)
        fast = (Ranked(id, kin.hash, other, *rest) for id, *rest in connection.execute(query))
        samples.append(precedents.sample(fast))
    return samples
