"""Checking and timing machine code."""

from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from math import inf
from statistics import median
from typing import Protocol

from tunewell.compiler.records import Status, Workload
from tunewell.compiler.target import Target
from tunewell.compiler.tir.serialize import to_json
from tunewell.tuner.process import Child, Failure, Hung, Message, OutOfTime, Pool
from tunewell.tuner.wire import Binary, encode_binary, encode_target

RUN_MODULE = "tunewell.tuner.run_child"
RACE_ROUNDS = 30

_REFERENCE_BYTES = 512 << 20
# A kernel counts as hung once it is this much slower than the reference or than its rival...
_REFERENCE_FACTOR, _RIVAL_FACTOR = 3, 100
# ...beyond an allowance for a busy machine, and for copying and comparing arrays.
_GRACE_SECONDS = 3.0
_BYTES_PER_SECOND = 20e6
_UNCUT_ROUNDS = 8  # A timing's own time limit may let this many rounds through.


@dataclass(frozen=True, slots=True)
class Measurement:
    """`rival_secs[n]` is the time that the rival took right after `run_secs[n]`."""

    status: Status
    run_secs: tuple[float, ...] = ()
    error: str | None = None
    rival_secs: tuple[float, ...] = ()

    @property
    def seconds(self) -> float:
        return median(self.run_secs) if self.status == Status.OK else inf


class NoReference(Exception):
    """Nothing can be checked for this workload, for the reason in the message."""


class Runner(Protocol):
    """Any call may raise `OutOfTime`, and the last two `NoReference`."""

    def prepare(self, workloads: Sequence[Workload], deadline: float) -> None:
        """These are measured next. Work towards that may go on while their candidates build."""

    def measure(
        self, workload: Workload, binary: Binary, rival: Binary | None, deadline: float
    ) -> Measurement:
        """Check a binary, and time it briefly in turns with its rival."""

    def race(
        self, workload: Workload, binaries: Sequence[Binary], seconds: float, deadline: float
    ) -> list[Measurement]:
        """Check binaries, and time them in turns for about `seconds` at most."""


class ProcessRunner:
    """Measures in a child that runs `RUN_MODULE`.

    References are computed in the builders' pool, each within `patience` seconds. They are kept
    here, so a crash does not cost one.
    """

    def __init__(self, child: Child, pool: Pool, target: Target, patience: float) -> None:
        self._child, self._pool, self._target, self._patience = child, pool, target, patience
        self._references: dict[Workload, Future[Message]] = {}  # the longest unused first
        self._failures: dict[tuple[Workload, str], Measurement] = {}
        # What the child holds: a workload, and the seconds of each binary's checking run.
        self._open: Workload | None = None
        self._checked: dict[str, float] = {}

    def prepare(self, workloads: Sequence[Workload], deadline: float) -> None:
        self._child.start()
        for workload in workloads:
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
        self, workload: Workload, binary: Binary, rival: Binary | None, deadline: float
    ) -> Measurement:
        rivals = [rival] if rival and not self._check(workload, rival, deadline) else []
        if failure := self._check(workload, binary, deadline):
            return failure
        try:
            times = self._time("duel", workload, [binary, *rivals], {}, deadline)
        except Failure as error:
            return self._fail(workload, binary, error)
        return Measurement(Status.OK, times[0], rival_secs=times[1] if rivals else ())

    def race(
        self, workload: Workload, binaries: Sequence[Binary], seconds: float, deadline: float
    ) -> list[Measurement]:
        if not binaries:
            return []
        for position, binary in enumerate(binaries):
            if failure := self._check(workload, binary, deadline):
                others = [*binaries[:position], *binaries[position + 1 :]]
                results = self.race(workload, others, seconds, deadline)
                return [*results[:position], failure, *results[position:]]
        terms = {"rounds": RACE_ROUNDS, "seconds": seconds}
        try:
            times = self._time("race", workload, binaries, terms, deadline)
        except Failure as error:
            if len(binaries) == 1:
                return [self._fail(workload, binaries[0], error)]
            share = seconds / len(binaries)  # Each alone, to find out which it was.
            return [self.race(workload, [binary], share, deadline)[0] for binary in binaries]
        return [Measurement(Status.OK, own) for own in times]

    def _compute_reference(self, workload: Workload, deadline: float, child: Child) -> Message:
        request = {"workload": to_json(workload.function), "target": encode_target(self._target)}
        try:
            return child.call("reference", request, self._patience, deadline)
        except Failure as failure:
            raise NoReference(f"its unscheduled form gave no reference: {failure}") from None

    def _check(self, workload: Workload, binary: Binary, deadline: float) -> Measurement | None:
        """Get a binary into the child, ready to be timed, or say how it failed."""
        if failure := self._failures.get((workload, binary.digest)):
            return failure
        reference = self._open_workload(workload, deadline)
        if binary.digest in self._checked:
            return None
        quickest = min(self._checked.values(), default=inf)
        slowest = min(_REFERENCE_FACTOR * reference["seconds"], _RIVAL_FACTOR * quickest)
        try:
            limit = _grace(workload) + slowest
            reply = self._call("check", encode_binary(binary), limit, deadline)
        except Failure as error:
            return self._fail(workload, binary, error)
        if "mismatch" in reply:
            return self._fail(workload, binary, reply["mismatch"])
        self._checked[binary.digest] = reply["seconds"]
        return None

    def _open_workload(self, workload: Workload, deadline: float) -> Message:
        for job in self._references.values():
            job.exception()  # Waits, since nothing else may run during a timing.
        reference = self._references[workload].result()
        if self._open is not workload:
            self._open, self._checked = None, {}
            request = {"workload": to_json(workload.function), "threads": self._target.threads}
            try:
                self._call("open", request | reference, inf, deadline)
            except Failure as failure:
                raise NoReference(f"its inputs could not be loaded: {failure}") from None
            self._open = workload
        return reference

    def _time(
        self,
        verb: str,
        workload: Workload,
        binaries: Sequence[Binary],
        terms: Message,
        deadline: float,
    ) -> list[tuple[float, ...]]:
        digests = [binary.digest for binary in binaries]
        self._checked = {digest: self._checked[digest] for digest in digests}
        lap = sum(self._checked.values())
        limit = _grace(workload) + 2 * _UNCUT_ROUNDS * lap + terms.get("seconds", 0)
        reply = self._call(verb, {"digests": digests, **terms}, limit, deadline)
        return list(map(tuple, reply["times"]))

    def _call(self, verb: str, request: Message, limit: float, deadline: float) -> Message:
        try:
            return self._child.call(verb, request, limit, deadline)
        except (Failure, OutOfTime):
            self._restart()
            raise

    def _fail(self, workload: Workload, binary: Binary, cause: Failure | str) -> Measurement:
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
        self._child.stop()
        self._open = None


def _nbytes(workload: Workload) -> int:
    return sum(buffer.nbytes for buffer in workload.function.params)


def _grace(workload: Workload) -> float:
    return _GRACE_SECONDS + _nbytes(workload) / _BYTES_PER_SECOND
