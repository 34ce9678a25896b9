"""The end of a tune: the whole tuned program, in turns with the untuned one."""

import sys
import time
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from statistics import median
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from tunewell.compiler.dtypes import Array
from tunewell.compiler.errors import Error
from tunewell.compiler.lockfile.file import Lock
from tunewell.compiler.partition.plan import Plan
from tunewell.compiler.pipeline import compile_and_lock, for_target
from tunewell.compiler.program import Program
from tunewell.compiler.records.store import Store
from tunewell.compiler.records.workload import key_of
from tunewell.compiler.runtime.inputs import made_up_inputs
from tunewell.compiler.samples.errors import relative_error
from tunewell.compiler.samples.sizes import Sample
from tunewell.compiler.system.process import OutOfTime
from tunewell.compiler.target.target import Target
from tunewell.database import MemoryStore
from tunewell.database.store import Database
from tunewell.tuner.comparison import ratio
from tunewell.tuner.measuring_lock import MACHINE_LOCK, take_turn
from tunewell.tuner.progress import Measured, TuneResult
from tunewell.tuner.settling import Times, settle

T = TypeVar("T")

_LEAST_ROUNDS, _MOST_ROUNDS = 3, 20
_RUNS, _TURN_SECONDS = 5, 0.03  # A turn ends after either.
_WAIT_SECONDS = 3
_SHARE, _MOST_SECONDS = 0.05, 4.0
# Once values are rounded to 8 or 16 bits, one other rounding grows from layer to layer.
_TOLERANCE, _ROUNDED_TOLERANCE = 1e-3, 0.3


# Another runtime's outputs for some inputs, in the model's order.
Peer: TypeAlias = Callable[[Sample], Sequence[Any]]


class WholeRuns(NamedTuple):
    """For each size in `measured`, the seconds that the kernels of `report` took in those runs."""

    measured: list[Measured]
    report: Mapping[str, Any]
    kernel_seconds: list[list[float]]

    def added_to(self, result: TuneResult) -> TuneResult:
        """The runs may have settled on other kernels than the search did."""
        if not self.measured:
            return result
        calls = Counter(
            key_of(kernel["workload"], variant.get("sizes", ()))
            for kernel in self.report["kernels"]
            for variant in kernel.get("variants", [kernel])
        )
        kernels = tuple(replace(kernel, count=calls[kernel.key]) for kernel in result.kernels)
        return replace(result, measured=self.measured, kernels=kernels)


class _Built(NamedTuple):
    program: Program
    lock: Lock


class _Case(NamedTuple):
    """The `point` also has the sizes that data decides, if those are known."""

    dims: dict[str, int]
    point: Mapping[str, int]
    inputs: Sample


def closing_seconds(tune_seconds: float) -> float:
    """How long the whole program is timed after such a tune."""
    return min(_SHARE * tune_seconds, _MOST_SECONDS)


def _machine() -> AbstractContextManager[object]:
    return take_turn(MACHINE_LOCK, time.monotonic() + _WAIT_SECONDS, lambda: None)


def measure_whole(
    plan: Plan,
    target: Target,
    store: Database,
    samples: Sequence[Sample],
    seconds: float,
    earlier: Store | None = None,
    turn: Callable[[], AbstractContextManager[object]] = _machine,
    peer: Peer | None = None,
) -> WholeRuns:
    """The tuned program races that of the `earlier` records and then the untuned one, each for
    about `seconds`. Their kernels that win within those runs get final records, so that later
    compiles take them. Each race is within a `turn`."""
    tuned, own = _build(plan, target, store), for_target(plan, target)
    if not (cases := list(_cases(plan, tuned.program, samples))):
        return WholeRuns([], {}, [])

    def raced(rival: _Built, share: float) -> list[tuple[Times, Times]]:
        with turn():
            return [_race(tuned, rival, c.inputs, seconds * share / len(cases)) for c in cases]

    try:
        for records in [*filter(None, [earlier]), MemoryStore()]:
            rival = _build(plan, target, records)
            times = raced(rival, 1)
            if not plan.bodies and settle(own, store, [c.point for c in cases], times):
                tuned, times = _build(plan, target, store), []
        times = times or raced(rival, 1 / 2)
    except OutOfTime:  # Another tune kept the machine.
        return WholeRuns([], {}, [])
    measured = []
    for case, (ours, usual) in zip(cases, times, strict=True):
        _check(tuned.program, rival.program, case.inputs)
        # All are taken at one speed of the machine. Two timings of one program differ by noise.
        gain = 1 if tuned.lock.code == rival.lock.code else ratio(usual.whole, ours.whole)
        measured.append(Measured(case.dims, latency := median(ours.whole), latency * gain))
        if peer:
            with turn():
                share = seconds / 2 / len(cases)
                measured[-1] = _beside(measured[-1], tuned.program, peer, case.inputs, share)
    kernels = [np.median(ours.kernels, axis=0).tolist() for ours, _ in times]
    return WholeRuns(measured, tuned.program.report, kernels)


def _beside(own: Measured, tuned: Program, peer: Peer, inputs: Sample, seconds: float) -> Measured:
    try:
        expected = peer(inputs)
    except Error:
        return own
    ours, theirs = list[float](), list[float]()
    for run, times in _turns([(tuned.run, ours), (peer, theirs)], seconds):
        run(inputs)
        times.append(_timed(run, inputs))
    got = list(tuned.run(inputs).values())
    pairs = [pair for pair in zip(got, expected, strict=False) if isinstance(pair[1], np.ndarray)]
    error = relative_error([a for a, _ in pairs], [b for _, b in pairs])
    return replace(
        own,
        onnxruntime_seconds=own.seconds * ratio(theirs, ours),
        onnxruntime_error=min(error, sys.float_info.max),  # JSON has no infinity.
    )


def _build(plan: Plan, target: Target, store: Store) -> _Built:
    with warnings.catch_warnings(action="ignore"):  # The user's own compile will give them.
        executable, lock = compile_and_lock(plan, target, store, "default")
    return _Built(Program(executable), lock)


def _cases(plan: Plan, program: Program, samples: Sequence[Sample]) -> Iterator[_Case]:
    """For each tuned size, a sample of that size, or else made-up inputs if those run."""
    names = {size for spec in program.inputs for size in spec.shape if isinstance(size, str)}
    given = {_key(program._checker.check(each)[1]): each for each in samples}
    points = defaultdict(list)
    for point in plan.points.every:
        points[_key({name: point[name] for name in point.keys() & names})].append(point)
    for key, (point, *others) in points.items():
        if key in given or not plan.bodies:  # On made-up inputs, a loop may never end.
            with suppress(Error, KeyError):
                program._run(inputs := given.get(key) or made_up_inputs(program.inputs, dict(key)))
                yield _Case(dict(key), dict(key) if others else point, inputs)


def _key(sizes: Mapping[str, int]) -> tuple[tuple[str, int], ...]:
    return tuple(sorted(sizes.items()))


def _check(tuned: Program, default: Program, inputs: Sample) -> None:
    expected: list[Array] = default._run(inputs)
    if relative_error(default._run(inputs), expected):  # It draws random numbers.
        return
    precisions = {kernel["precision"] for kernel in default.report["kernels"]}
    is_rounded = not precisions.isdisjoint(("int8", "bfloat16"))
    is_rounded |= any(each.dtype.itemsize == 2 for each in expected)
    error = relative_error(tuned._run(inputs), expected)
    if error > (_ROUNDED_TOLERANCE if is_rounded else _TOLERANCE):
        warnings.warn(
            f"the tuned program's outputs differ from the untuned one's by {error:.1e} of their "
            "size, though each kernel has passed its check; the model may magnify rounding errors, "
            "so check it on inputs of your own",
            stacklevel=2,
        )


def _race(tuned: _Built, rival: _Built, inputs: Sample, seconds: float) -> tuple[Times, Times]:
    both = Times(tuned.lock, [], []), Times(rival.lock, [], [])
    for program, times in _turns([(tuned.program, both[0]), (rival.program, both[1])], seconds):
        times.kernels.append(program.profile(inputs, 1))  # This warms the caches too.
        times.whole.append(_timed(program.run, inputs))
    return both


def _turns(contenders: Sequence[T], seconds: float) -> Iterator[T]:
    end = time.monotonic() + seconds
    for count in range(_MOST_ROUNDS):
        if count >= _LEAST_ROUNDS and time.monotonic() > end:
            break
        yield from contenders[:: -1 if count % 2 else 1]


def _timed(run: Callable[[Sample], object], inputs: Sample) -> float:
    stamps = [time.perf_counter()]
    while len(stamps) <= _RUNS and stamps[-1] - stamps[0] < _TURN_SECONDS:
        run(inputs)
        stamps.append(time.perf_counter())
    return float(np.median(np.diff(stamps)))
