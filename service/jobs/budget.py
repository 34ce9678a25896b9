"""Dividing a tune: into waves over time, and each wave into a shard for each worker."""

import math
from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise

# A shard spends seconds on starting children and computing references, so it is never small.
_LEAST_SECONDS = 10
_LEAST_TRIALS = 64
_FIRST_SHARE = 0.25


def wave_shares(seconds: float, trials: int | None, longest: float) -> list[float]:
    """Each wave's part of the budget. The first is short: it finds out where the time goes."""
    if seconds < 2 * _LEAST_SECONDS:
        return [1.0]
    first = min(max(_FIRST_SHARE * seconds, _LEAST_SECONDS), longest) / seconds
    later = math.ceil((1 - first) * seconds / longest)
    if trials is not None:
        later = min(later, math.ceil(trials / _LEAST_TRIALS))
    return [first, *[(1 - first) / later] * later]


def deal(efforts: Mapping[str, float], workers: int) -> list[list[str]]:
    """A hand of keys for each worker, none empty. The largest goes first, to the lightest hand."""
    hands: list[list[str]] = [[] for _ in range(min(workers, len(efforts)))]
    loads = [0.0] * len(hands)
    for key in sorted(efforts, key=lambda key: -efforts[key]):
        lightest = min(range(len(hands)), key=lambda n: (loads[n], len(hands[n])))
        hands[lightest].append(key)
        loads[lightest] += efforts[key]
    return hands


def split_trials(trials: int, kernels: Sequence[int]) -> list[int]:
    """For hands of so many kernels: a trial for each kernel, and the rest evenly."""
    first = min(trials, sum(kernels))
    parts = zip(_split(first, kernels), _split(trials - first, [1] * len(kernels)), strict=True)
    return [one + other for one, other in parts]


def _split(total: int, weights: Sequence[int]) -> list[int]:
    cuts = [0, *(total * reach // sum(weights) for reach in accumulate(weights))]
    return [end - start for start, end in pairwise(cuts)]
