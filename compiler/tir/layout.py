"""Injective maps from a buffer's elements to a tiled and permuted place in memory."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from tunewell.compiler.dtypes import Array
from tunewell.compiler.errors import ScheduleError
from tunewell.compiler.tir.index import Dim, Index

_Size = TypeVar("_Size", int, Dim)


@dataclass(frozen=True, slots=True)
class Layout:
    """Tile some dimensions, then permute.

    Each `(dimension, factor)` of `tiles` leaves `i // factor` in that dimension and appends a new
    one, `i % factor`. `order` then permutes all of them. A last, partial tile is padded with
    zeros. `Layout(((1, 16),), (1, 0, 2))` stores `[K][N]` as `[N/16][K][16]`.
    """

    tiles: tuple[tuple[int, int], ...]
    order: tuple[int, ...]

    def check(self, rank: int) -> None:
        """Refuse a map that is not one to one on buffers of this rank."""
        for position, (dimension, factor) in enumerate(self.tiles):
            if not 0 <= dimension < rank + position or factor < 1:
                raise ScheduleError(f"dimension {dimension} cannot be tiled by {factor}")
        if sorted(self.order) != list(range(rank + len(self.tiles))):
            raise ScheduleError(f"{self.order} is no order of {rank + len(self.tiles)} dimensions")

    def shape(self, original: Sequence[_Size]) -> tuple[_Size, ...]:
        sizes = list(original)
        for dimension, factor in self.tiles:
            sizes[dimension] = (sizes[dimension] + factor - 1) // factor
            sizes.append(factor)
        return tuple(sizes[dimension] for dimension in self.order)

    def locate(self, element: Sequence[Index]) -> tuple[Index, ...]:
        indices = list(element)
        for dimension, factor in self.tiles:
            indices.append(indices[dimension] % factor)
            indices[dimension] //= factor
        return tuple(indices[dimension] for dimension in self.order)

    def pack(self, data: Array) -> Array:
        """A weight's data in this layout."""
        return self.view(data).copy()

    def view(self, data: Array) -> Array:
        """As `pack`, with strides in place of the copy."""
        for dimension, factor in self.tiles:
            if short := -data.shape[dimension] % factor:
                data = np.pad(data, [(0, short * (d == dimension)) for d in range(data.ndim)])
            before, size, after = (
                data.shape[:dimension],
                data.shape[dimension],
                data.shape[dimension + 1 :],
            )
            data = data.reshape(*before, size // factor, factor, *after)
            data = np.moveaxis(data, dimension + 1, -1)
        return data.transpose(self.order)
