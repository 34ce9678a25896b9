"""What a kernel may assume of a weight's values. It is part of the workload's identity."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from tunewell.compiler.dtypes import Array

WORD, WINDOW = 4, 16  # The bytes of a lane, and those that a shuffle can choose among.
WORD_COUNTS = (4, 2, 1)
UNUSED = 0xFFFF  # The start of a spare window that no panel needs.
_MOST = 128  # 255 times this still fits 16 bits.

Kind: TypeAlias = Literal["pairs", "picks", "starts"]


@dataclass(frozen=True, slots=True)
class WeightClass:
    """- `pairs`: signed bytes `[..., k, n]`, for which nothing is `saturating` in `size` words.
    - `picks`: positions within a window of `size` bytes.
    - `starts`: along the last axis, where the windows over `size` channels begin. After those come
      spare windows, which may begin anywhere.
    """

    kind: Kind
    size: int

    def suits(self, shape: tuple[int, ...], dtype: str) -> bool:
        """Whether a weight of this type can be of this class at all."""
        match self.kind:
            case "pairs" if self.size in WORD_COUNTS:
                return dtype == "int8" and len(shape) > 1 and shape[-2] % (WORD * self.size) == 0
            case "picks" if self.size == WINDOW:
                return dtype == "uint8"
            case "starts" if WINDOW <= self.size < UNUSED:
                return dtype == "uint16" and bool(shape) and shape[-1] * WINDOW >= self.size
        return False

    def holds(self, data: Array) -> bool:
        if not self.suits(data.shape, data.dtype.name):
            return False
        if self.kind == "pairs":  # Most weights that fail do so within their first few rows.
            return not any(saturating(w, self.size).any() for w in (data[..., :64, :], data))
        if self.kind == "picks":
            return bool(data.max(initial=0) < self.size)
        starts = window_starts(self.size)
        return bool((data[..., : len(starts)] == starts).all())

    def fitted(self, data: Array) -> Array:
        """Random integers, made into a typical weight of this class."""
        if self.kind == "pairs":
            sizes = (np.abs(data.astype("int16")) - 1) % (_MOST // 2 // self.size) + 1
            return np.asarray(np.sign(data) * sizes, data.dtype)
        if self.kind == "picks":
            return data % self.size
        starts, fitted = window_starts(self.size), np.full_like(data, UNUSED)
        fitted.reshape(-1, data.shape[-1])[0, -1] = 0
        fitted[..., : len(starts)] = starts
        return fitted


def window_starts(channels: int) -> Array:
    """The last window may overlap the one before it."""
    return np.minimum(np.arange(0, channels, WINDOW), channels - WINDOW)


def saturating(weights: Array, words: int) -> Array:
    """For each run of `words` words along the second-last axis: whether bytes times these weights
    might leave 16 bits. One half of a lane sums the first two of each word, and one the others."""
    *outer, depth, columns = weights.shape
    runs = weights.reshape(*outer, depth // (WORD * words), words, 2, 2, columns)
    high, low = (side(runs, 0).sum((-4, -2), dtype="int16") for side in (np.maximum, np.minimum))
    return np.asarray(((high > _MOST) | (low < -_MOST)).any(-2))
