"""The end of a tune: the whole tuned program, in turns with the untuned one."""

import time
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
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
from tunewell.compiler.records.lookup import best_records
from tunewell.compiler.records.record import Evidence, Record, new_record
from tunewell.compiler.records.workload import Workload
from tunewell.compiler.samples.errors import relative_error
from tunewell.compiler.samples.sizes import Sample, typical_samples
from tunewell.compiler.system.process import OutOfTime
from tunewell.compiler.target.target import Target
from tunewell.database import MemoryStore
from tunewell.database.store import Database
from tunewell.tuner.comparison import beats, ratio
from tunewell.tuner.measuring_lock import MACHINE_LOCK, take_turn
from tunewell.tuner.progress import Measured

_LEAST_ROUNDS, _MOST_ROUNDS = 3, 20
_RUNS, _TURN_SECONDS = 5, 0.03  # A turn ends after either.
_WAIT_SECONDS = 3
# Once values are rounded to 8 or 16 bits, one other rounding grows from layer to layer.
_TOLERANCE, _ROUNDED_TOLERANCE = 1e-3, 0.3


class _Built(NamedTuple):
    program: Program
    lock: Lock


class _Times(NamedTuple):
    """For each round: that of the whole run, and each kernel's."""

    whole: list[float]
    kernels: list[list[float]]


def measure_whole(
    plan: Plan,
    target: Target,
    store: Database,
    samples: Sequence[Sample],
    seconds: float,
    lock: Path = MACHINE_LOCK,
) -> list[Measured]:
    """The timing takes about `seconds`. Where a kernel of the untuned program is the faster one in
    those runs, it gets a final record, so that later compiles take it."""
    if plan.bodies and not samples:  # On made-up inputs, a loop may never end.
        return []
    default, tuned = _build(plan, target, MemoryStore()), _build(plan, target, store)
    if not (cases := list(_cases(plan, default.program, samples))):
        return []
    for _, inputs in cases:
        _check(tuned.program, default.program, inputs)

    def raced(ours: _Built, share: float) -> list[tuple[_Times, _Times]]:
        with take_turn(lock, time.monotonic() + _WAIT_SECONDS, lambda: None):
            return [_race(ours, default, x, seconds * share / len(cases)) for _, x in cases]

    try:
        times, is_plain = raced(tuned, 1), not (cases[0][0] or plan.bodies)
        if is_plain and _settled(for_target(plan, target), store, tuned, default, *times[0]):
            times = raced(_build(plan, target, store), 1 / 2)
    except OutOfTime:  # Another tune kept the machine.
        return []
    return [
        # Both are taken at one speed of the machine.
        Measured(dims, median(ours.whole), median(ours.whole) * ratio(usual.whole, ours.whole))
        for (dims, _), (ours, usual) in zip(cases, times, strict=True)
    ]


def _build(plan: Plan, target: Target, store: Database) -> _Built:
    with warnings.catch_warnings(action="ignore"):  # The user's own compile will give them.
        executable, lock = compile_and_lock(plan, target, store, "default")
    return _Built(Program(executable), lock)


def _cases(
    plan: Plan, program: Program, samples: Sequence[Sample]
) -> Iterator[tuple[dict[str, int], Sample]]:
    """For each tuned size, a sample of that size, or else made-up inputs if those run."""
    names = {size for spec in program.inputs for size in spec.shape if isinstance(size, str)}
    given = {_key(program._checker.check(each)[1]): each for each in typical_samples(samples)}
    points = (
        {name: n for name, n in point.items() if name in names} for point in plan.points.every
    )
    for key in dict.fromkeys(map(_key, points)):
        with suppress(Error, MemoryError, KeyError):
            program._run(inputs := given.get(key) or _made_up(program, dict(key)))
            yield dict(key), inputs


def _key(sizes: Mapping[str, int]) -> tuple[tuple[str, int], ...]:
    return tuple(sorted(sizes.items()))


def _made_up(program: Program, sizes: Mapping[str, int]) -> Sample:
    """As `tunewell bench` makes them."""
    rng = np.random.default_rng(0)
    return {
        spec.name: np.asarray(rng.random(shape)).astype(spec.dtype)
        for spec in program.inputs
        for shape in [[sizes[n] if isinstance(n, str) else n for n in spec.shape]]
    }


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


def _race(tuned: _Built, default: _Built, inputs: Sample, seconds: float) -> tuple[_Times, _Times]:
    end, both = time.monotonic() + seconds, (_Times([], []), _Times([], []))
    contenders = list(zip((tuned.program, default.program), both, strict=True))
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


def _settled(
    plan: Plan, store: Database, tuned: _Built, default: _Built, ours: _Times, usual: _Times
) -> bool:
    """Whether any default kernel has beaten the tuned one that has its place."""
    target, workloads = tuned.lock.target, {each.key: each for each in plan.workloads}
    places = {kernel.groups: n for n, kernel in enumerate(default.lock.kernels)}
    pairs: dict[tuple[Workload, Workload], list[tuple[int, int]]] = defaultdict(list)
    for step, kernel in enumerate(tuned.lock.kernels):
        if (other := places.get(kernel.groups)) is not None:
            keys = kernel.workload, default.lock.kernels[other].workload
            if set(keys) <= workloads.keys():
                pairs[workloads[keys[0]], workloads[keys[1]]].append((step, other))
    best = best_records(list({w for pair in pairs for w in pair if w.tunable}), target, store)
    winners: dict[Workload, Record] = {}
    for (loser, winner), steps in pairs.items():
        trace = default.lock.traces[winner.key]
        if not ({loser.key, winner.key} <= best.keys()) or best[loser.key].trace == trace:
            continue
        lost = np.array(ours.kernels)[:, [step for step, _ in steps]].mean(axis=1).tolist()
        won = np.array(usual.kernels)[:, [step for _, step in steps]].mean(axis=1).tolist()
        if min(won) >= winner.least_seconds(target.threads) and beats(won, lost):
            record = new_record(winner, target, trace, won, final=True)
            # It competes with the other records as if it had been timed alone, as they were.
            slowdown = max(median(lost) / best[loser.key].cost, 1)
            evidence = Evidence(record.subject, (best[winner.key].subject,), 1.0, slowdown)
            winners[winner] = replace(record, evidence=evidence)
    if winners:
        store.commit(list(winners), list(winners.values()))
    return bool(winners)
