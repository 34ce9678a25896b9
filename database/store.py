"""What every store offers beyond the compiler's needs, and the rules that they share."""

from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from tunewell.compiler.errors import Error
from tunewell.compiler.records.ranking import spread
from tunewell.compiler.records.record import MAX_STORED_SIZES, Record
from tunewell.compiler.records.store import Store
from tunewell.compiler.records.workload import SymbolSizes, Workload, sizes_of
from tunewell.compiler.target.target import Target
from tunewell.compiler.tir.index import MAX_DIMENSION


class Hashed(Protocol):
    """What a lookup needs of a workload."""

    @property
    def hash(self) -> str: ...
    @property
    def anchor(self) -> str: ...


@dataclass(frozen=True, slots=True)
class WorkloadKey:
    """Stands for a workload in a lookup, where its function is not at hand."""

    hash: str
    anchor: str


@dataclass(frozen=True, slots=True)
class TargetStats:
    target: Target
    workloads: int
    records: int
    failed: int
    stranded: int


@dataclass(frozen=True, slots=True)
class Stats:
    """Counts of measurements, and of the workloads that have some. Dummy entries count apart.

    `stranded` records no longer apply in this release.
    `revision` is that of the tables, and None for a store that has none.
    """

    location: str
    revision: str | None
    workloads: int
    records: int
    failed: int
    stranded: int
    dummies: int
    targets: tuple[TargetStats, ...]


@dataclass(frozen=True, slots=True)
class SimilarWorkload:
    """Some ok records of a workload on one target: the best, and then others from fast to slow."""

    workload: Workload
    records: tuple[Record, ...]

    @property
    def target(self) -> Target:
        return self.records[0].target


@runtime_checkable
class Database(Store, Protocol):
    """What a tune and the commands need besides."""

    def commit(self, workloads: Sequence[Workload], records: Sequence[Record]) -> None:
        """Store measurements with their workloads, all or none. Repeating it changes nothing."""

    def history(
        self, workloads: Sequence[Workload], target: Target, dims: SymbolSizes = ()
    ) -> dict[str, list[Record]]:
        """Everything tried for exactly these workloads and this target, the oldest first."""

    def similar(
        self, workloads: Sequence[Workload], target: Target, dims: SymbolSizes = ()
    ) -> list[SimilarWorkload]:
        """A bounded sample of what is nearest to these workloads on this target, among their
        families' members on all targets. A workload's own history is not near to it."""

    def stats(self) -> Stats: ...


def check_batch(records: Sequence[Record], workloads: Container[str]) -> None:
    """Refuse all but measurements of the workloads with these hashes."""
    for record in records:
        if record.derived_from is not None:
            raise Error(f"record {record.id[:12]} is a dummy entry; commit its source instead")
        if record.workload not in workloads:
            raise Error(f"record {record.id[:12]} has an unknown workload; commit the two together")


def comparable_groups(records: Iterable[Record]) -> list[list[Record]]:
    """Each group has records that rank against each other."""
    groups: dict[object, list[Record]] = {}
    for r in records:
        groups.setdefault((r.workload, r.target, r.timing_version, r.dims), []).append(r)
    return list(groups.values())


def fitting_sizes(dims: SymbolSizes, symbols: int) -> tuple[int, ...]:
    """A record's dims as sizes, which must be those of a workload with so many symbols."""
    sizes = sizes_of(dims)
    if sizes is None or len(sizes) != symbols or max(sizes, default=0) > MAX_DIMENSION:
        names = ", ".join(f"d{n}" for n in range(symbols))
        wanted = f"a size up to {MAX_DIMENSION} for each of {names}" if symbols else "none"
        raise Error(f"the record's dims are {dict(dims)}, but its workload takes {wanted}")
    return sizes


def listed_sizes(measured: Iterable[SymbolSizes]) -> list[SymbolSizes]:
    """What `Store.sizes` gives of these. Of too many, the smallest and the largest are kept."""
    by_sizes = {sizes: dims for dims in measured if (sizes := sizes_of(dims))}
    ascending = [by_sizes[sizes] for sizes in sorted(by_sizes)]
    return spread(ascending[:-1], MAX_STORED_SIZES - 1) + ascending[-1:]
