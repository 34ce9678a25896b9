"""The end of a tune: the whole tuned program, in turns with the untuned one."""

import time
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np

from tunewell.compiler.dtypes import Array
from tunewell.compiler.errors import Error
from tunewell.compiler.lockfile.file import Lock
from tunewell.compiler.partition.plan import Plan
from tunewell.compiler.pipeline import compile_and_lock, for_target
from tunewell.compiler.program import Program
from tunewell.compiler.records.store import Store
from tunewell.compiler.runtime.inputs import made_up_inputs
from tunewell.compiler.samples.errors import relative_error
from tunewell.compiler.samples.sizes import Sample
from tunewell.compiler.system.process import OutOfTime
from tunewell.compiler.target.target import Target
from tunewell.database import MemoryStore
from tunewell.database.store import Database
from tunewell.tuner.comparison import ratio
from tunewell.tuner.measuring_lock import MACHINE_LOCK, take_turn
from tunewell.tuner.progress import Measured
from tunewell.tuner.settling import Times, settle

_LEAST_ROUNDS, _MOST_ROUNDS = 3, 20
_RUNS, _TURN_SECONDS = 5, 0.03  # A turn ends after either.
_WAIT_SECONDS = 3
# Once values are rounded to 8 or 16 bits, one other rounding grows from layer to layer.
_TOLERANCE, _ROUNDED_TOLERANCE = 1e-3, 0.3


class _Built(NamedTuple):
    program: Program
    lock: Lock


class _Case(NamedTuple):
    """The `point` also has the sizes that data decides, if those are known."""

    dims: dict[str, int]
    point: Mapping[str, int]
    inputs: Sample


def measure_whole(
    plan: Plan,
    target: Target,
    store: Database,
    samples: Sequence[Sample],
    seconds: float,
    earlier: Store | None = None,
    lock: Path = MACHINE_LOCK,
) -> list[Measured]:
    """The tuned program races that of the `earlier` records and then the untuned one, each for
    about `seconds`. Their kernels that win within those runs get final records, so that later
    compiles take them."""
    tuned, own = _build(plan, target, store), for_target(plan, target)
    if not (cases := list(_cases(plan, tuned.program, samples))):
        return []

    def raced(rival: _Built, share: float) -> list[tuple[Times, Times]]:
        with take_turn(lock, time.monotonic() + _WAIT_SECONDS, lambda: None):
            return [_race(tuned, rival, c.inputs, seconds * share / len(cases)) for c in cases]

    try:
        for records in [*filter(None, [earlier]), MemoryStore()]:
            rival = _build(plan, target, records)
            times = raced(rival, 1)
            if not plan.bodies and settle(own, store, [c.point for c in cases], times):
                tuned, times = _build(plan, target, store), []
        times = times or raced(rival, 1 / 2)
    except OutOfTime:  # Another tune kept the machine.
        return []
    for case in cases:
        _check(tuned.program, rival.program, case.inputs)
    return [
        # Both are taken at one speed of the machine.
        Measured(case.dims, median(ours.whole), median(ours.whole) * ratio(usual.whole, ours.whole))
        for case, (ours, usual) in zip(cases, times, strict=True)
    ]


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
    end, both = time.monotonic() + seconds, (Times(tuned.lock, [], []), Times(rival.lock, [], []))
    contenders = list(zip((tuned.program, rival.program), both, strict=True))
    for count in range(_MOST_ROUNDS):
        if count >= _LEAST_ROUNDS and time.monotonic() > end:
            break
        for program, times in contenders[:: -1 if count % 2 else 1]:
            times.kernels.append(program.profile(inputs, 1))  # This warms the caches too.
            stamps = [time.perf_counter()]
            while len(stamps) <= _RUNS and stamps[-1] - stamps[0] < _TURN_SECONDS:
                program.run(inputs)
                stamps.append(time.perf_counter())
            times.whole.append(float(np.median(np.diff(stamps))))
    return both
