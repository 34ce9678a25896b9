"""Workloads, the records of their measurements, and what the compiler asks of a database."""

from __future__ import annotations

import json
import math
import os
import platform
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cache, cached_property, lru_cache
from hashlib import sha256
from importlib.metadata import version
from statistics import median
from typing import Protocol, TypeAlias, TypeVar, runtime_checkable

from tunewell.compiler.codegen.abi import KernelCode
from tunewell.compiler.errors import Error
from tunewell.compiler.schedule.trace import TRACE_VERSION, Trace
from tunewell.compiler.target import Target
from tunewell.compiler.tir import nodes as tir
from tunewell.compiler.tir.family import family_extents, family_hash
from tunewell.compiler.tir.hashing import anchor_hash, exact_hash

# Raise this when times stop being comparable with those that earlier releases stored.
TIMING_VERSION = 1
MAX_STORED_SIZES = 16
MAX_RIVALS = 64
_MAX_TEXT = 2000
# No core comes near these, so a time that needs more was not measured.
_MOST_FLOPS, _MOST_BYTES, _LEAST_SECONDS = 2e12, 1e12, 1.5e-9

_compact = json.JSONEncoder(separators=(",", ":")).encode

T = TypeVar("T")

ArgType: TypeAlias = tuple[str, tuple[int, ...]]  # dtype, shape
Dims: TypeAlias = tuple[tuple[str, int], ...]  # the sizes of symbolic dimensions, sorted by name
DummyKey: TypeAlias = tuple[str, str]  # the source record's id, the rewritten workload's hash


@dataclass(frozen=True, eq=False)
class Workload:
    """A plain TIR function, with the hashes that key the database.

    `outside` is the code of one that an outside back end computes. It is never stored. One that
    is not `tunable` cannot be run on random inputs, or elsewhere, so no database hears of it.
    """

    function: tir.Function
    outside: KernelCode | None = None
    tunable: bool = True

    @cached_property
    def hash(self) -> str:
        return exact_hash(self.function)

    @property
    def sizes(self) -> tuple[int, ...]:
        """Those that it is scheduled and measured at, one for each of its symbols."""
        return tuple(symbol.size for symbol in self.function.symbols)

    @property
    def dims(self) -> Dims:
        return dims_of(self.sizes)

    @cached_property
    def key(self) -> str:
        """Its hash, which all its sizes share, and then those sizes if it has any."""
        return "@".join((self.hash, *map(str, self.sizes)))

    @cached_property
    def anchor(self) -> str:
        return anchor_hash(self.function)

    @cached_property
    def family(self) -> str:
        return family_hash(self.function)

    @cached_property
    def extents(self) -> tuple[int, ...]:
        return family_extents(self.function)

    @cached_property
    def flops(self) -> int:
        return self.function.flops

    @property
    def name(self) -> str:
        return self.function.name

    @property
    def arg_types(self) -> tuple[ArgType, ...]:
        return tuple((buffer.dtype, buffer.sized_shape) for buffer in self.function.params)

    def least_seconds(self, threads: int) -> float:
        written = sum(buffer.nbytes for buffer in self.function.outputs)
        return max(max(self.flops / _MOST_FLOPS, written / _MOST_BYTES) / threads, _LEAST_SECONDS)


def dims_of(sizes: Sequence[int]) -> Dims:
    """Names are no part of a workload, so a record calls its symbols d0, d1 and so on."""
    return tuple(sorted((f"d{n}", size) for n, size in enumerate(sizes)))


def sizes_of(dims: Dims) -> tuple[int, ...] | None:
    """The inverse of `dims_of`. None for other names."""
    named = dict(dims)
    sizes = tuple(named[name] for n in range(len(dims)) if (name := f"d{n}") in named)
    return sizes if len(sizes) == len(dims) else None


def at_their_sizes(
    workloads: Iterable[Workload], ask: Callable[[Sequence[Workload], Dims], Mapping[str, T]]
) -> dict[str, T]:
    """Ask a store once for each set of sizes. The answers come back by `Workload.key`."""
    groups: dict[Dims, list[Workload]] = {}
    for workload in workloads:
        groups.setdefault(workload.dims, []).append(workload)
    answers = ((group, ask(group, dims)) for dims, group in groups.items())
    return {w.key: found[w.hash] for group, found in answers for w in group if w.hash in found}


class Status(StrEnum):
    OK = "ok"
    BUILD_ERROR = "build_error"
    CRASH = "crash"
    TIMEOUT = "timeout"
    WRONG_RESULT = "wrong_result"


@dataclass(frozen=True, slots=True)
class Evidence:
    """Shows that a tuner built, checked and timed a record's trace, and what it was timed beside.

    `subject` is a digest of that measurement, so an edited copy of the record loses its evidence.
    The rest is for the winner of a race: the `Trace.digest` of its `rivals`, its `speedup` over the
    default schedule, and the machine's `slowdown` since those rivals were timed before.
    """

    subject: str
    rivals: tuple[str, ...] = ()
    speedup: float | None = None
    slowdown: float = 1.0


@dataclass(frozen=True, slots=True)
class Record:
    """One trace of the workload with this hash, tried on one target.

    A `final` record won the race that ends a tune. One that is `derived_from` another is a dummy
    entry and no measurement. `created` is Unix time, and `id` is a digest of all the rest but the
    `evidence`.
    """

    workload: str
    target: Target
    trace: Trace = field(repr=False)
    run_secs: tuple[float, ...]
    status: Status
    arg_types: tuple[ArgType, ...]
    dims: Dims
    compiler_version: str
    timing_version: int
    author: str
    created: float
    error: str | None = None
    final: bool = False
    derived_from: str | None = None
    evidence: Evidence | None = field(default=None, repr=False)
    id: str = field(init=False)

    def __post_init__(self) -> None:
        if not all(0 <= seconds < math.inf for seconds in self.run_secs):
            raise Error("a record's run times must be finite and not negative")
        if self.status == Status.OK and not self.run_secs:
            raise Error("an ok record needs at least one run time")
        if self.final and self.status != Status.OK:
            raise Error("only an ok record can be final")
        before = self.workload, _target_id(self.target)
        after = [
            *(self.status, self.arg_types),
            *([float(seconds).hex() for seconds in self.run_secs], float(self.created).hex()),
            *(self.dims, self.compiler_version, self.timing_version, self.author),
            *(self.error, self.final, self.derived_from),
        ]
        # The `digest` of [*before, trace.to_json(), *after], with no need to decode the trace.
        trace = f'{{"instructions":{self.trace.steps_text},"version":{TRACE_VERSION}}}'
        content = f"{_compact(before)[:-1]},{trace},{_compact(after)[1:]}"
        object.__setattr__(self, "id", sha256(content.encode()).hexdigest())
        if self.evidence and self.evidence.subject != self.subject:
            object.__setattr__(self, "evidence", None)

    @property
    def subject(self) -> str:
        times = [float(seconds).hex() for seconds in self.run_secs]
        parts = [self.workload, _target_id(self.target), self.dims, self.status, self.final, times]
        return sha256((_compact(parts) + self.trace.steps_text).encode()).hexdigest()[:16]

    @property
    def seconds(self) -> float:
        """The median run time. Infinite unless the status is ok."""
        return median(self.run_secs) if self.status == Status.OK else math.inf

    @property
    def cost(self) -> float:
        """The time by which its kernel competes with others: what an idle machine would take."""
        return self.seconds / (self.evidence.slowdown if self.evidence else 1)


def impossibility(record: Record, workload: Workload) -> str | None:
    """Why its time cannot have been measured, if it cannot."""
    if record.seconds >= (least := workload.least_seconds(record.target.threads)):
        return None
    return f"its time of {record.seconds:.2g} s is impossible, as the work takes over {least:.2g} s"


@dataclass(frozen=True, slots=True)
class Precedent:
    """Some ok records of a workload on one target: the best, and then others from fast to slow."""

    workload: Workload
    records: tuple[Record, ...]

    @property
    def target(self) -> Target:
        return self.records[0].target


def new_record(
    workload: Workload,
    target: Target,
    trace: Trace,
    run_secs: Sequence[float] = (),
    status: Status = Status.OK,
    *,
    error: str | None = None,
    final: bool = False,
) -> Record:
    """The record of a measurement that this user has just made."""
    return Record(
        workload=workload.hash,
        target=target,
        trace=trace,
        run_secs=tuple(map(float, run_secs)),
        status=status,
        arg_types=workload.arg_types,
        dims=workload.dims,
        compiler_version=compiler_version(),
        timing_version=TIMING_VERSION,
        author=local_author(),
        created=time.time(),
        error=error and storable(error),
        final=final,
    )


def dummy_entry(source: Record, rewritten: Workload) -> Record:
    """The source's trace and times, under the workload that takes its weights packed."""
    return replace(source, workload=rewritten.hash, derived_from=source.id, final=False)


def local_author() -> str:
    return storable(f"{os.environ.get('USER') or os.getuid()}@{platform.node()}")


def storable(text: str) -> str:
    """Short text that any database takes: no NUL, and no half of a surrogate pair."""
    return text[:_MAX_TEXT].encode(errors="replace").decode().replace("\0", "?")


@runtime_checkable
class Store(Protocol):
    """Each call serves a whole model, so that a remote store needs few round trips.

    Results are keyed by workload hash, and leave out the workloads that have nothing. Only
    `dummies` returns dummy entries. The lookups that take `dims` see only records of the current
    timing method, at those sizes.
    """

    def commit(self, workloads: Sequence[Workload], records: Sequence[Record]) -> None:
        """Store measurements with their workloads, all or none. Repeating it changes nothing."""

    def best(
        self, workloads: Sequence[Workload], target: Target, limit: int | None = 1, dims: Dims = ()
    ) -> dict[str, list[Record]]:
        """The first `limit` ok records that may serve each workload, in `ranking.lookup_order`.

        Those that this release cannot read are dropped with a warning, so a list may be empty.
        """

    def history(
        self, workloads: Sequence[Workload], target: Target, dims: Dims = ()
    ) -> dict[str, list[Record]]:
        """Everything tried for exactly these workloads and this target, the oldest first."""

    def other_targets(
        self, workloads: Sequence[Workload], target: Target, dims: Dims = ()
    ) -> dict[str, list[Target]]:
        """The targets of other machines on which these workloads have ok records, by id."""

    def sizes(self, workloads: Sequence[Workload], target: Target) -> dict[str, list[Dims]]:
        """The sizes at which these workloads have ok records on the target's machine, on any
        number of threads: at most `MAX_STORED_SIZES` for each, in ascending order."""

    def measured_types(
        self, names: Sequence[str], target: Target
    ) -> dict[str, tuple[ArgType, ...]]:
        """For each workload with one of these names that has ok records on the target's machine, at
        any size, the parameters' types in one of those."""

    def similar(
        self, workloads: Sequence[Workload], target: Target, dims: Dims = ()
    ) -> list[Precedent]:
        """A bounded sample of what is nearest to these workloads on this target, among their
        families' members on all targets. A workload's own history is not near to it."""

    def derive(self, entries: Sequence[tuple[Record, Workload]]) -> None:
        """Commit the `dummy_entry` of each source record and rewritten workload.

        A store that may not write, or no longer has the source, keeps the entry in memory.
        """

    def dummies(self, keys: Sequence[DummyKey]) -> dict[DummyKey, Record]:
        """The dummy entries that exist for these keys."""

    def targets(self) -> list[Target]:
        """Every stored target, by id."""


@lru_cache(maxsize=1024)
def _target_id(target: Target) -> str:
    return target.id


@cache
def compiler_version() -> str:
    return version("tunewell")
