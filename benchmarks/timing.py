"""Timing in turns, so that a change in the machine's speed falls on every contender alike."""

import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from statistics import median

import numpy as np

from tunewell.compiler.dtypes import Array

TOLERANCE = 1e-4
_TURN_SECONDS = 0.25
# Long enough for the last contender's threads to stop spinning.
_PAUSE_SECONDS = 0.1


def time_in_turns(
    contenders: Mapping[str, Callable[[], object]],
    rounds: int,
    turn: float = _TURN_SECONDS,
    pause: float = _PAUSE_SECONDS,
) -> dict[str, list[float]]:
    """Each contender's median seconds a call, in each round after one to warm up."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for name in turns(list(contenders), rounds + 1, pause):
        times[name].append(_turn(contenders[name], turn))
    return {name: seconds[1:] for name, seconds in times.items()}


def turns(names: list[str], rounds: int, pause: float = _PAUSE_SECONDS) -> Iterator[str]:
    """Whose turn it is, after a pause. Each round starts with the next name."""
    for count in range(rounds):
        first = count % len(names)
        for name in names[first:] + names[:first]:
            time.sleep(pause)
            yield name


def speedup(ours: Sequence[float], theirs: Sequence[float]) -> float:
    """The median of the rounds' ratios. Above 1, ours is faster."""
    return median(their / our for our, their in zip(ours, theirs, strict=True))


def relative_error(outputs: Sequence[Array], expected: Sequence[Array]) -> float:
    """The largest difference in any output, as a share of that output's largest value.

    A wrong shape gives infinity and a NaN gives NaN, so test for `error <= TOLERANCE`.
    """
    errors = [
        np.abs(got - want).max() / np.abs(want).max() if got.shape == want.shape else np.inf
        for got, want in zip(outputs, expected, strict=True)
    ]
    return float(np.max(errors))


def _turn(call: Callable[[], object], seconds: float) -> float:
    stamps = [time.perf_counter()]
    while stamps[-1] - stamps[0] < seconds:
        call()
        stamps.append(time.perf_counter())
    return float(np.median(np.diff(stamps)))


def check(what: str, error: float, allowed: float = TOLERANCE) -> float:
    """A wrong answer has no speed, so it ends the benchmark."""
    if not error <= allowed:
        sys.exit(f"{what} is off by {error:.1e}, and {allowed} is allowed")
    return error
