"""Checking and timing machine code."""

import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from functools import partial
from math import inf
from statistics import median
from typing import Protocol, TypeAlias

from tunewell.compiler.building.wire import encode_workload
from tunewell.compiler.records.record import Status
from tunewell.compiler.records.workload import Workload
from tunewell.compiler.system.process import Child, ChildFailure, Hung, Message, OutOfTime, Pool
from tunewell.compiler.target.codec import target_to_json
from tunewell.compiler.target.target import Target
from tunewell.tuner.calibration import HardwareLimits
from tunewell.tuner.wire import Binary, encode_binary

RUN_MODULE = "tunewell.tuner.run_child"
COMPARISON_ROUNDS = 30

_REFERENCE_BYTES = 256 << 20
_HELD_BYTES = 768 << 20  # The child keeps this many bytes of workloads' arrays,
_HELD_BINARIES = 8  # and this many checked binaries of each, for the final comparison.
_LOSER = 1.1
# A kernel counts as hung once it is this much slower than the reference or than its baseline...
_REFERENCE_FACTOR, _BASELINE_FACTOR = 3, 100
# ...beyond an allowance for a busy machine, and for copying and comparing arrays.
_GRACE_SECONDS = 3.0
_BYTES_PER_SECOND = 20e6
_UNCUT_ROUNDS = 8  # A timing's own time limit may let this many rounds through.

Finalist: TypeAlias = tuple[Workload, Binary]


@dataclass(frozen=True, slots=True)
class Measurement:
    """`baseline_secs[n]` is the time that the baseline took right after `run_secs[n]`.

    `calm_secs` are those of `run_secs` during which nothing else disturbed the machine.
    """

    status: Status
    run_secs: tuple[float, ...] = ()
    error: str | None = None
    baseline_secs: tuple[float, ...] = ()
    calm_secs: tuple[float, ...] = ()

    @property
    def busy(self) -> bool:
        return bool(self.run_secs) and not self.calm_secs

    @property
    def trusted_secs(self) -> tuple[float, ...]:
        """What a record holds. A disturbance only ever adds time."""
        return (min(self.run_secs),) if self.busy else self.calm_secs

    @property
    def seconds(self) -> float:
        return median(self.trusted_secs) if self.status == Status.OK else inf


class NoReference(Exception):
    """Nothing can be checked for this workload, for the reason in the message."""

    def __init__(self, workload: Workload, reason: str) -> None:
        super().__init__(reason)
        self.workload = workload


class Runner(Protocol):
    """Any call may raise `OutOfTime`, and the last two `NoReference`."""

    def limits(self, deadline: float) -> HardwareLimits:
        """What this machine can do."""

    def prepare(self, workloads: Sequence[Workload], deadline: float) -> None:
        """These are measured next. Work towards that may go on while their candidates build."""

    def measure(
        self, workload: Workload, binary: Binary, baseline: Binary | None, deadline: float
    ) -> Measurement:
        """Check a binary, and time it briefly in turns with its baseline."""

    def compare(
        self, field: Sequence[Finalist], seconds: float, deadline: float
    ) -> list[Measurement]:
        """Check binaries, and time them in turns for about `seconds` at most.

        Times of different workloads can then be compared too. A workload's binaries are adjacent.
        """


class ProcessRunner:
    """Measures in a child that runs `RUN_MODULE`.

    References are computed in the builders' pool, each within `patience` seconds. The latest are
    kept here too, so a crash does not cost them.
    """

    def __init__(self, child: Child, pool: Pool, target: Target, patience: float) -> None:
        self._child, self._pool, self._target, self._patience = child, pool, target, patience
        self._references: dict[Workload, Future[Message]] = {}  # the longest unused first
        self._failures: dict[tuple[Workload, str], Measurement] = {}
        # What the child holds, the longest unused first, with the seconds of each checking run.
        self._held: dict[Workload, dict[str, float]] = {}
        self._reference_seconds: dict[Workload, float] = {}
        self._limits: HardwareLimits | None = None

    def limits(self, deadline: float) -> HardwareLimits:
        if not self._limits:
            self._await_references()
            request = {"target": target_to_json(self._target)}
            try:
                self._limits = HardwareLimits(**self._call("limits", request, inf, deadline))
            except ChildFailure:  # They only steer the search, which can do without.
                return HardwareLimits(inf, inf)
        return self._limits

    def prepare(self, workloads: Sequence[Workload], deadline: float) -> None:
        self._child.start()
        for workload in workloads:
            if workload in self._held:
                continue
            known = self._references.pop(workload, None)
            if known and known.done() and isinstance(known.exception(), OutOfTime):
                known = None  # This deadline may be a later one.
            job = partial(self._compute_reference, workload, deadline)
            self._references[workload] = known or self._pool.submit(job)
        held = sum(map(_nbytes, self._references))
        for workload in list(self._references):
            if held > _REFERENCE_BYTES and workload not in workloads:
                held -= _nbytes(workload)
                del self._references[workload]

    def measure(
        self, workload: Workload, binary: Binary, baseline: Binary | None, deadline: float
    ) -> Measurement:
        baselines = [baseline] if baseline and not self._check(workload, baseline, deadline) else []
        if failure := self._check(workload, binary, deadline):
            return failure
        try:
            field = [(workload, each) for each in (binary, *baselines)]
            own, *others = self._time("trial", field, {}, deadline)
        except ChildFailure as error:
            return self._fail(workload, binary, error)
        if others and own.seconds > _LOSER * others[0].seconds:
            del self._held[workload][binary.digest]
        return replace(own, baseline_secs=others[0].run_secs if others else ())

    def compare(
        self, field: Sequence[Finalist], seconds: float, deadline: float
    ) -> list[Measurement]:
        end, results = time.monotonic() + seconds, list[Measurement]()
        for batch in _batches(field):
            left = max(end - time.monotonic(), 0) * len(batch) / (len(field) - len(results))
            results += self._batch(batch, time.monotonic() + left, deadline)
        return results

    def _batch(self, field: Sequence[Finalist], end: float, deadline: float) -> list[Measurement]:
        if not field:
            return []
        self.prepare(list(dict.fromkeys(workload for workload, _ in field)), deadline)
        for position, finalist in enumerate(field):
            if failure := self._check(*finalist, deadline):
                results = self._batch([*field[:position], *field[position + 1 :]], end, deadline)
                return [*results[:position], failure, *results[position:]]
        terms = {"rounds": COMPARISON_ROUNDS, "seconds": max(end - time.monotonic(), 0)}
        try:
            return self._time("compare", field, terms, deadline)
        except ChildFailure as error:
            if len(field) == 1:
                return [self._fail(*field[0], error)]
            # Each alone and briefly, to find out which it was.
            return [self._batch([finalist], 0, deadline)[0] for finalist in field]

    def _compute_reference(self, workload: Workload, deadline: float, child: Child) -> Message:
        request = {"workload": encode_workload(workload), "target": target_to_json(self._target)}
        try:
            return child.call("reference", request, self._patience, deadline)
        except ChildFailure as failure:
            reason = f"its unscheduled form gave no reference: {failure}"
            raise NoReference(workload, reason) from None

    def _check(self, workload: Workload, binary: Binary, deadline: float) -> Measurement | None:
        """Get a binary into the child, ready to be timed, or say how it failed."""
        if failure := self._failures.get((workload, binary.digest)):
            return failure
        self._open_workload(workload, deadline)
        checked = self._held[workload]
        if binary.digest in checked:
            checked[binary.digest] = checked.pop(binary.digest)
            return None
        quickest = min(checked.values(), default=inf)
        slowest = min(
            _REFERENCE_FACTOR * self._reference_seconds[workload], _BASELINE_FACTOR * quickest
        )
        for digest in list(checked)[: 1 - _HELD_BINARIES]:
            del checked[digest]
        request = {"key": workload.key, "keep": list(checked), **encode_binary(binary)}
        try:
            reply = self._call("check", request, _grace(workload) + slowest, deadline)
        except ChildFailure as error:
            return self._fail(workload, binary, error)
        if "mismatch" in reply:
            return self._fail(workload, binary, reply["mismatch"])
        checked[binary.digest] = reply["seconds"]
        return None

    def _await_references(self) -> None:
        """Nothing else may run during a timing."""
        for job in self._references.values():
            job.exception()

    def _open_workload(self, workload: Workload, deadline: float) -> None:
        self._await_references()
        if workload in self._held:
            self._held[workload] = self._held.pop(workload)
            return
        self.prepare([workload], deadline)
        self._await_references()
        reference = self._references[workload].result()
        while self._held and sum(map(_nbytes, [workload, *self._held])) > _HELD_BYTES:
            del self._held[next(iter(self._held))]
        request = {
            "key": workload.key,
            "keep": [each.key for each in self._held],
            "workload": encode_workload(workload),
            "target": target_to_json(self._target),
        }
        try:
            self._call("open", request | reference, inf, deadline)
        except ChildFailure as failure:
            raise NoReference(workload, f"its inputs could not be loaded: {failure}") from None
        self._held[workload], self._reference_seconds[workload] = {}, reference["seconds"]

    def _time(
        self, verb: str, field: Sequence[Finalist], terms: Message, deadline: float
    ) -> list[Measurement]:
        lap = sum(self._held[workload][binary.digest] for workload, binary in field)
        grace = max(_grace(workload) for workload, _ in field)
        limit = grace + 2 * _UNCUT_ROUNDS * lap + 2 * terms.get("seconds", 0)
        keys = [(workload.key, binary.digest) for workload, binary in field]
        reply = self._call(verb, {"field": keys, **terms}, limit, deadline)
        outcomes = zip(reply["times"], reply["calm"], strict=True)
        return [Measurement(Status.OK, tuple(own), calm_secs=tuple(calm)) for own, calm in outcomes]

    def _call(self, verb: str, request: Message, limit: float, deadline: float) -> Message:
        if time.monotonic() >= deadline:  # The child then lives on, with all that it holds.
            raise OutOfTime
        try:
            return self._child.call(verb, request, limit, deadline)
        except (ChildFailure, OutOfTime):
            self._restart()
            raise

    def _fail(self, workload: Workload, binary: Binary, cause: ChildFailure | str) -> Measurement:
        match cause:
            case str():
                self._restart()  # A faulty kernel may have written anywhere.
                failure = Measurement(Status.WRONG_RESULT, error=cause)
            case Hung():
                failure = Measurement(Status.TIMEOUT, error=str(cause))
            case _:
                failure = Measurement(Status.CRASH, error=str(cause))
        self._failures[workload, binary.digest] = failure
        return failure

    def _restart(self) -> None:
        self._child.close()
        self._held = {}


def _batches(field: Sequence[Finalist]) -> Iterator[list[Finalist]]:
    """Runs of finalists whose arrays the child can hold at once."""
    batch: list[Finalist] = []
    nbytes = 0
    for workload, binary in field:
        if not batch or workload is not batch[-1][0]:
            if batch and nbytes + _nbytes(workload) > _HELD_BYTES:
                yield batch
                batch, nbytes = [], 0
            nbytes += _nbytes(workload)
        batch.append((workload, binary))
    yield batch


def _nbytes(workload: Workload) -> int:
    return sum(buffer.nbytes for buffer in workload.function.params)


def _grace(workload: Workload) -> float:
    return _GRACE_SECONDS + _nbytes(workload) / _BYTES_PER_SECOND
