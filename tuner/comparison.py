"""Comparing times that were taken in turns, so that the machine's drift cancels."""

from collections.abc import Sequence
from math import sqrt
from statistics import median

_LEAST_GAIN = 0.985
_PLAIN_GAIN = 0.8
_LEAST_ROUNDS, _PRECISION = 10, 0.003
_TICK = 1e-10  # below what any clock resolves; it keeps a ratio defined


def ratio(times: Sequence[float], baseline: Sequence[float]) -> float:
    """The median ratio over the rounds that both ran."""
    return median((a + _TICK) / (b + _TICK) for a, b in zip(times, baseline, strict=False))


def is_precise(times: Sequence[float]) -> bool:
    """Whether more rounds would hardly move the median."""
    if len(times) < _LEAST_ROUNDS:
        return False
    middle = median(times)
    # For normal noise, a median's standard error is 1.86 median deviations over the root of n.
    error = 1.86 * median(abs(seconds - middle) for seconds in times) / sqrt(len(times))
    return error <= _PRECISION * middle


def beats(times: Sequence[float], incumbent: Sequence[float]) -> bool:
    """Whether a challenger is faster beyond noise.

    Unless the gain is plain, it must win more rounds than an equal would in 19 comparisons of 20.
    """
    won = [a < b for a, b in zip(times, incumbent, strict=False)]
    steady = sum(won) >= len(won) / 2 + 0.82 * sqrt(len(won))
    return ratio(times, incumbent) < (_LEAST_GAIN if steady else _PLAIN_GAIN)


def winner(incumbents: Sequence[Sequence[float]], challengers: Sequence[Sequence[float]]) -> int:
    """A position in `holders + challengers`. The first keeps its title until one beats it."""
    field = [*incumbents, *challengers]
    by_time = sorted(range(len(incumbents), len(field)), key=lambda n: median(field[n]))
    best, *others = *range(len(incumbents)), *by_time
    for other in others:
        if beats(field[other], field[best]):
            best = other
    return best
