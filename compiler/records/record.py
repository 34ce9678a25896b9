"""The record of one measurement."""

from __future__ import annotations

import json
import math
import os
import platform
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cache, lru_cache
from hashlib import sha256
from importlib.metadata import version
from statistics import median
from typing import TypeAlias

from tunewell.compiler.errors import Error, ScheduleError
from tunewell.compiler.records.workload import ArgType, SymbolSizes, Workload
from tunewell.compiler.schedule.trace import TRACE_VERSION, Trace
from tunewell.compiler.target.target import Target

# Raise this when times stop being comparable with those that earlier releases stored.
TIMING_VERSION = 1
MAX_STORED_SIZES = 16
MAX_BESIDE = 64
BEFORE_EVIDENCE = "0.1.0"  # This release's tuner gave its records none.
_MAX_TEXT = 2000

_compact = json.JSONEncoder(separators=(",", ":")).encode


DummyKey: TypeAlias = tuple[str, str]  # the source record's id, the rewritten workload's hash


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
    The rest is for the winner of a final comparison: the subjects of the incumbents that it was
    timed `beside`, its `speedup` over the default schedule, and the machine's `slowdown` since
    then.
    """

    subject: str
    beside: tuple[str, ...] = ()
    speedup: float | None = None
    slowdown: float = 1.0


@dataclass(frozen=True, slots=True)
class Record:
    """One trace of the workload with this hash, tried on one target.

    A `final` record won the final comparison that ends a tune. One that is `derived_from` another
    is a dummy entry and no measurement. `created` is Unix time, and `id` is a digest of all the
    rest but the `evidence`.
    """

    workload: str
    target: Target
    trace: Trace = field(repr=False)
    run_secs: tuple[float, ...]
    status: Status
    arg_types: tuple[ArgType, ...]
    dims: SymbolSizes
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
    def from_tuner(self) -> bool:
        """As opposed to written or edited by hand."""
        return self.evidence is not None or self.compiler_version == BEFORE_EVIDENCE

    @property
    def is_default(self) -> bool:
        """Whether its trace is the default schedule's. One that was written by hand may be any."""
        with suppress(ScheduleError):
            return self.from_tuner and self.trace.is_default
        return False

    @property
    def gain(self) -> float | None:
        """How many times faster than the default schedule it is, if the two were timed in turns."""
        return 1.0 if self.is_default else (self.evidence and self.evidence.speedup) or None

    @property
    def cost(self) -> float:
        """The time by which its kernel competes with others: what an idle machine would take."""
        return self.seconds / (self.evidence.slowdown if self.evidence else 1)


def impossibility(record: Record, workload: Workload) -> str | None:
    """Why its time cannot have been measured, if it cannot."""
    if record.seconds >= (least := workload.least_seconds(record.target.threads)):
        return None
    return f"its time of {record.seconds:.2g} s is impossible, as the work takes over {least:.2g} s"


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


@lru_cache(maxsize=1024)
def _target_id(target: Target) -> str:
    return target.id


@cache
def compiler_version() -> str:
    return version("tunewell")
