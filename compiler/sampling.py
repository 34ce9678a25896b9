"""Choosing the next token from a language model's logits."""

import math
import sys
from numbers import Integral

import numpy as np

from tunewell.compiler.dtypes import Array
from tunewell.compiler.errors import Error

_FIRST_CANDIDATES = 256
_NUMBERS = int, float, np.integer, np.floating


class Sampler:
    """The arguments are those of `Decoder.generate`. `top_k` applies before `top_p`."""

    def __init__(
        self, temperature: float, top_k: int | None, top_p: float | None, seed: int | None
    ) -> None:
        if not (isinstance(temperature, _NUMBERS) and 0 <= temperature <= sys.float_info.max):
            raise Error(f"temperature is {temperature!r}; give a number from 0 up")
        if not (top_p is None or (isinstance(top_p, _NUMBERS) and 0 < top_p <= 1)):
            raise Error(f"top_p is {top_p!r}; give a number above 0 and at most 1")
        self._temperature, self._top_p = float(temperature), top_p or 1
        self._top_k = None if top_k is None else whole_number("top_k", top_k, 1)
        self._random = np.random.default_rng(
            None if seed is None else whole_number("seed", seed, 0)
        )

    def draw(self, logits: Array) -> int:
        best = int(logits.argmax())
        if not np.isfinite(logits[best]):
            raise Error(f"the model's highest logit is {logits[best]}; check its weights")
        if not self._temperature:
            return best
        tokens = _highest(logits, self._top_k) if self._top_k else np.arange(len(logits))
        with np.errstate(over="ignore"):
            chances = np.exp((logits[tokens].astype("float64") - logits[best]) / self._temperature)
        if self._top_p < 1:
            kept = _nucleus(chances, self._top_p * chances.sum())
            tokens, chances = tokens[kept], chances[kept]
        ends = chances.cumsum()
        return int(tokens[ends.searchsorted(self._random.random() * ends[-1], "right")])


def _highest(values: Array, count: int) -> Array:
    """The positions of so many of the highest, in falling order."""
    count = min(count, len(values))
    found = np.argpartition(values, -count)[-count:]
    return found[np.lexsort((found, -values[found]))]


def _nucleus(chances: Array, share: float) -> Array:
    """Sorting a whole vocabulary would take longer than a small model's token."""
    count = _FIRST_CANDIDATES
    while chances[order := _highest(chances, count)].sum() < share and count < len(chances):
        count *= 8
    return order[: chances[order].cumsum().searchsorted(share) + 1]


def whole_number(what: str, value: object, least: int, most: float = math.inf) -> int:
    if (
        isinstance(value, bool)
        or not isinstance(value, Integral)
        or not least <= int(value) <= most
    ):
        limit = f"to {most:,}" if most < math.inf else "up"
        raise Error(f"{what} is {value!r}; give a whole number from {least} {limit}")
    return int(value)
