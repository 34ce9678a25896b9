"""Several stores read as one."""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Literal, TypeAlias

from tunewell.compiler.records.ranking import Ranked, lookup_order, oldest_first
from tunewell.compiler.records.record import DummyKey, Record
from tunewell.compiler.records.workload import ArgType, SymbolSizes, Workload
from tunewell.compiler.target.target import Target
from tunewell.database.similar import nearest_pairs
from tunewell.database.store import Database, SimilarWorkload, Stats, TargetStats, listed_sizes

UnionPolicy: TypeAlias = Literal["first", "fastest"]


class UnionStore:
    """Only the first member is written.

    The lookup order holds across members. Between hits that are as near, `pick` decides.
    """

    def __init__(self, members: Sequence[Database], pick: UnionPolicy) -> None:
        self._members = members
        self._pick = pick

    def commit(self, workloads: Sequence[Workload], records: Sequence[Record]) -> None:
        self._members[0].commit(workloads, records)

    def best(
        self,
        workloads: Sequence[Workload],
        target: Target,
        limit: int | None = 1,
        dims: SymbolSizes = (),
    ) -> dict[str, list[Record]]:
        def settled(key: str) -> bool:
            exact = {
                record.id
                for ranking in rankings.get(key, ())
                for record in ranking
                if (record.workload, record.target) == (key, target)
            }
            return self._pick == "first" and limit is not None and len(exact) >= limit

        rankings: dict[str, list[list[Record]]] = defaultdict(list)
        for member in self._members:
            if pending := [workload for workload in workloads if not settled(workload.hash)]:
                for key, ranking in member.best(pending, target, limit, dims).items():
                    rankings[key].append(ranking)
        return {key: self._merge(found, key, target)[:limit] for key, found in rankings.items()}

    def history(
        self, workloads: Sequence[Workload], target: Target, dims: SymbolSizes = ()
    ) -> dict[str, list[Record]]:
        tried: dict[str, list[Record]] = defaultdict(list)
        for member in self._members:
            for key, records in member.history(workloads, target, dims).items():
                tried[key] += records
        return {key: oldest_first(_distinct(records)) for key, records in tried.items()}

    def other_targets(
        self, workloads: Sequence[Workload], target: Target, dims: SymbolSizes = ()
    ) -> dict[str, list[Target]]:
        others: dict[str, list[Target]] = defaultdict(list)
        for member in self._members:
            for key, targets in member.other_targets(workloads, target, dims).items():
                others[key] += targets
        return {key: _by_id(targets) for key, targets in others.items()}

    def sizes(self, workloads: Sequence[Workload], target: Target) -> dict[str, list[SymbolSizes]]:
        measured: dict[str, list[SymbolSizes]] = defaultdict(list)
        for member in self._members:
            for key, sizes in member.sizes(workloads, target).items():
                measured[key] += sizes
        return {key: listed_sizes(sizes) for key, sizes in measured.items()}

    def measured_types(
        self, names: Sequence[str], target: Target
    ) -> dict[str, tuple[ArgType, ...]]:
        found = (member.measured_types(names, target) for member in self._members)
        return {key: types for each in found for key, types in each.items()}

    def similar(
        self, workloads: Sequence[Workload], target: Target, dims: SymbolSizes = ()
    ) -> list[SimilarWorkload]:
        found: dict[tuple[str, Target], SimilarWorkload] = {}
        for member in self._members:
            for neighbour in member.similar(workloads, target, dims):
                found.setdefault((neighbour.workload.hash, neighbour.target), neighbour)
        pairs = nearest_pairs(workloads, target, ((p.workload, p.target) for p in found.values()))
        return [found[member.hash, other] for member, other in pairs]

    def derive(self, entries: Sequence[tuple[Record, Workload]]) -> None:
        self._members[0].derive(entries)

    def dummies(self, keys: Sequence[DummyKey]) -> dict[DummyKey, Record]:
        found: dict[DummyKey, Record] = {}
        for member in self._members:
            if missing := [key for key in keys if key not in found]:
                found |= member.dummies(missing)
        return found

    def targets(self) -> list[Target]:
        return _by_id(target for member in self._members for target in member.targets())

    def stats(self) -> Stats:
        """The members' sums, so what two of them hold counts twice."""

        def sums(parts: Sequence[Stats | TargetStats]) -> tuple[int, int, int, int]:
            rows = ((p.workloads, p.records, p.failed, p.stranded) for p in parts)
            workloads, records, failed, stranded = map(sum, zip(*rows, strict=True))
            return workloads, records, failed, stranded

        each = [member.stats() for member in self._members]
        by_target = defaultdict(list)
        for part in (part for stats in each for part in stats.targets):
            by_target[part.target].append(part)
        targets = tuple(TargetStats(t, *sums(by_target[t])) for t in _by_id(by_target))
        location = " + ".join(stats.location for stats in each)
        return Stats(location, None, *sums(each), sum(stats.dummies for stats in each), targets)

    def _merge(self, rankings: list[list[Record]], workload: str, target: Target) -> list[Record]:
        """Each member's own order is kept, so its incumbent still beats its luckiest."""

        def place(record: Record | Ranked) -> tuple[int, bool]:
            return record.target.threads, record.workload == workload

        def order(record: Record) -> tuple[int, float]:
            return places.index(place(record)), record.seconds if self._pick == "fastest" else 0

        everything = (Ranked.of(record) for ranking in rankings for record in ranking)
        places = list(dict.fromkeys(map(place, lookup_order(everything, workload, target.threads))))
        return _distinct(heapq.merge(*rankings, key=order))


def _distinct(records: Iterable[Record]) -> list[Record]:
    return list({record.id: record for record in records}.values())


def _by_id(targets: Iterable[Target]) -> list[Target]:
    return sorted(set(targets), key=lambda target: target.id)
