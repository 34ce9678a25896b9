"""What a compile asks of a database."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Protocol, TypeVar, runtime_checkable

from tunewell.compiler.records.record import DummyKey, Record
from tunewell.compiler.records.workload import ArgType, SymbolSizes, Workload
from tunewell.compiler.target.target import Target

T = TypeVar("T")


def at_their_sizes(
    workloads: Iterable[Workload], ask: Callable[[Sequence[Workload], SymbolSizes], Mapping[str, T]]
) -> dict[str, T]:
    """Ask a store once for each set of sizes. The answers come back by `Workload.key`."""
    groups: dict[SymbolSizes, list[Workload]] = {}
    for workload in workloads:
        groups.setdefault(workload.dims, []).append(workload)
    answers = ((group, ask(group, dims)) for dims, group in groups.items())
    return {w.key: found[w.hash] for group, found in answers for w in group if w.hash in found}


@runtime_checkable
class Store(Protocol):
    """Each call serves a whole model, so that a remote store needs few round trips.

    Results are keyed by workload hash, and leave out the workloads that have nothing. Only
    `dummies` returns dummy entries. The lookups that take `dims` see only records of the current
    timing method, at those sizes.
    """

    def best(
        self,
        workloads: Sequence[Workload],
        target: Target,
        limit: int | None = 1,
        dims: SymbolSizes = (),
    ) -> dict[str, list[Record]]:
        """The first `limit` ok records that may serve each workload, in `ranking.lookup_order`.

        Those that this release cannot read are dropped with a warning, so a list may be empty.
        """

    def other_targets(
        self, workloads: Sequence[Workload], target: Target, dims: SymbolSizes = ()
    ) -> dict[str, list[Target]]:
        """The targets of other machines on which these workloads have ok records, by id."""

    def sizes(self, workloads: Sequence[Workload], target: Target) -> dict[str, list[SymbolSizes]]:
        """The sizes at which these workloads have ok records on the target's machine, on any
        number of threads: at most `MAX_STORED_SIZES` for each, in ascending order."""

    def measured_types(
        self, names: Sequence[str], target: Target
    ) -> dict[str, tuple[ArgType, ...]]:
        """For each workload with one of these names that has ok records on the target's machine, at
        any size, the parameters' types in one of those."""

    def derive(self, entries: Sequence[tuple[Record, Workload]]) -> None:
        """Commit the `dummy_entry` of each source record and rewritten workload.

        A store that may not write, or no longer has the source, keeps the entry in memory.
        """

    def dummies(self, keys: Sequence[DummyKey]) -> dict[DummyKey, Record]:
        """The dummy entries that exist for these keys."""

    def targets(self) -> list[Target]:
        """Every stored target, by id."""
