"""What every store offers beyond the compiler's needs, and the rules that they share."""

from collections.abc import Container, Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from tunewell.compiler.errors import Error
from tunewell.compiler.records import Record, Store
from tunewell.compiler.target import Target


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


@dataclass(frozen=True, slots=True)
class Stats:
    """Counts of measurements, and of the workloads that have some. Dummy entries count apart.

    `revision` is that of the tables, and None for a store that has none.
    """

    location: str
    revision: str | None
    workloads: int
    records: int
    failed: int
    dummies: int
    targets: tuple[TargetStats, ...]


@runtime_checkable
class Database(Store, Protocol):
    def stats(self) -> Stats: ...


def check_batch(records: Sequence[Record], workloads: Container[str]) -> None:
    """Refuse all but measurements of the workloads with these hashes."""
    for record in records:
        if record.derived_from is not None:
            raise Error(f"record {record.id[:12]} is a dummy entry; commit its source instead")
        if record.workload not in workloads:
            raise Error(f"record {record.id[:12]} has an unknown workload; commit the two together")
