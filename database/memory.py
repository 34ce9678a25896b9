"""A store that lasts as long as the object."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from threading import RLock

from tunewell.compiler.errors import Error
from tunewell.compiler.records.ranking import Ranked, lookup_order, oldest_first, promotions, rank
from tunewell.compiler.records.record import TIMING_VERSION, DummyKey, Record, Status, dummy_entry
from tunewell.compiler.records.stranded import is_stranded
from tunewell.compiler.records.workload import ArgType, SymbolSizes, Workload
from tunewell.compiler.target.target import Target
from tunewell.compiler.tir.deserialize import from_json
from tunewell.compiler.tir.serialize import to_json
from tunewell.database.codec import at_dims
from tunewell.database.similar import nearest_pairs, sample
from tunewell.database.store import (
    SimilarWorkload,
    Stats,
    TargetStats,
    check_batch,
    comparable_groups,
    listed_sizes,
)


class MemoryStore:
    def __init__(self, location: str = ":memory:") -> None:
        self._location = location
        self._lock = RLock()
        self._workloads: dict[str, Workload] = {}
        self._records: dict[str, dict[str, Record]] = defaultdict(dict)  # by anchor, then by id
        self._promoted: dict[str, int] = {}  # by id
        self._dummies: dict[DummyKey, Record] = {}

    def commit(self, workloads: Sequence[Workload], records: Sequence[Record]) -> None:
        new = [w for w in workloads if w.hash not in self._workloads]
        # The JSON form has no weights, whose data would otherwise live as long as the store.
        bare = {w.hash: Workload(from_json(to_json(w.function))) for w in new}
        with self._lock:
            check_batch(records, bare.keys() | self._workloads.keys())
            self._workloads.update(bare)
            finals = []
            for record in records:
                stored = self._records[self._workloads[record.workload].anchor]
                finals += [record] * (record.final and record.id not in stored)
                stored.setdefault(record.id, record)
            for group in comparable_groups(finals):
                self._promote(group)

    def best(
        self,
        workloads: Sequence[Workload],
        target: Target,
        limit: int | None = 1,
        dims: SymbolSizes = (),
    ) -> dict[str, list[Record]]:
        found = {}
        for workload in workloads:
            usable = _ok(self._comparable(workload, dims))
            if here := [record for record in usable if record.target.machine == target.machine]:
                order = partial(lookup_order, workload=workload.hash, threads=target.threads)
                found[workload.hash] = self._ordered(here, order)[:limit]
        return found

    def history(
        self, workloads: Sequence[Workload], target: Target, dims: SymbolSizes = ()
    ) -> dict[str, list[Record]]:
        return {
            workload.hash: oldest_first(tried)
            for workload in workloads
            if (tried := [r for r in self._own(workload, dims) if r.target == target])
        }

    def other_targets(
        self, workloads: Sequence[Workload], target: Target, dims: SymbolSizes = ()
    ) -> dict[str, list[Target]]:
        found = {}
        for workload in workloads:
            known = _targets(_ok(self._own(workload, dims)))
            if others := [other for other in known if other.machine != target.machine]:
                found[workload.hash] = others
        return found

    def sizes(self, workloads: Sequence[Workload], target: Target) -> dict[str, list[SymbolSizes]]:
        with self._lock:
            groups = {w.hash: list(self._records.get(w.anchor, {}).values()) for w in workloads}
        found = {}
        for hash, group in groups.items():
            wanted = hash, target.machine, TIMING_VERSION
            own = (r for r in group if (r.workload, r.target.machine, r.timing_version) == wanted)
            if sizes := listed_sizes(record.dims for record in _ok(own)):
                found[hash] = sizes
        return found

    def measured_types(
        self, names: Sequence[str], target: Target
    ) -> dict[str, tuple[ArgType, ...]]:
        named = {hash for hash, each in dict(self._workloads).items() if each.name in names}
        return {
            r.workload: r.arg_types
            for r in _ok(self._all())
            if r.workload in named
            and (r.target.machine, r.timing_version) == (target.machine, TIMING_VERSION)
        }

    def similar(
        self, workloads: Sequence[Workload], target: Target, dims: SymbolSizes = ()
    ) -> list[SimilarWorkload]:
        groups = defaultdict(list)
        for record in _ok(self._all()):
            if (record.timing_version, record.dims) == (TIMING_VERSION, dims):
                groups[record.workload, record.target].append(record)
        measured = ((self._workloads[hash], other) for hash, other in groups)
        found = []
        for member, other in nearest_pairs(workloads, target, measured):
            with suppress(Error):  # Records at sizes that do not fit are no loss to a search.
                sized = at_dims(self._workloads[member.hash], dims)
                found.append(
                    SimilarWorkload(sized, tuple(self._ordered(groups[member.hash, other], sample)))
                )
        return found

    def derive(self, entries: Sequence[tuple[Record, Workload]]) -> None:
        derived = {(source.id, new.hash): dummy_entry(source, new) for source, new in entries}
        with self._lock:
            self._dummies.update(derived)

    def dummies(self, keys: Sequence[DummyKey]) -> dict[DummyKey, Record]:
        with self._lock:
            return {key: self._dummies[key] for key in keys if key in self._dummies}

    def targets(self) -> list[Target]:
        return _targets(self._all())

    def stats(self) -> Stats:
        def count(records: list[Record]) -> tuple[int, int, int, int]:
            workloads = {record.workload for record in records}
            stranded = sum(is_stranded(r, self._workloads[r.workload].name) for r in records)
            return len(workloads), len(records), len(records) - len(_ok(records)), stranded

        records = self._all()
        targets = tuple(
            TargetStats(target, *count([record for record in records if record.target == target]))
            for target in _targets(records)
        )
        return Stats(self._location, None, *count(records), len(self._dummies), targets)

    def _promote(self, finals: Sequence[Record]) -> None:
        own = self._own(self._workloads[finals[0].workload], finals[0].dims)
        comparable = self._ordered([r for r in _ok(own) if r.target == finals[0].target], rank)
        incumbent = next((r for r in comparable if r.id in self._promoted), None)
        for record in promotions(finals, incumbent, [r.seconds for r in comparable or finals]):
            self._promoted[record.id] = len(self._promoted)

    def _ordered(
        self, records: Sequence[Record], order: Callable[[Iterable[Ranked]], list[Ranked]]
    ) -> list[Record]:
        by_id = {record.id: record for record in records}
        ranked = order(Ranked.of(record, self._promoted.get(record.id)) for record in records)
        return [by_id[each.id] for each in ranked]

    def _all(self) -> list[Record]:
        with self._lock:
            return [record for group in self._records.values() for record in group.values()]

    def _comparable(self, workload: Workload, dims: SymbolSizes) -> list[Record]:
        """The records of every workload with this one's anchor."""
        with self._lock:
            group = self._records.get(workload.anchor, {}).values()
            return [r for r in group if (r.timing_version, r.dims) == (TIMING_VERSION, dims)]

    def _own(self, workload: Workload, dims: SymbolSizes) -> list[Record]:
        return [r for r in self._comparable(workload, dims) if r.workload == workload.hash]


def _ok(records: Iterable[Record]) -> list[Record]:
    return [record for record in records if record.status == Status.OK]


def _targets(records: Iterable[Record]) -> list[Target]:
    return sorted({record.target for record in records}, key=lambda target: target.id)
