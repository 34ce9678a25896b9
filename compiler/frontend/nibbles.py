"""Tensors of int4 and uint4. No kernel has those types, so they exist only during an import."""

from dataclasses import dataclass
from math import prod

import numpy as np

from tunewell.compiler.dtypes import Array
from tunewell.compiler.frontend.block_weights import unpacked


@dataclass(frozen=True, slots=True)
class Nibbles:
    """`data` has two elements in each byte, the first in its low bits."""

    data: Array
    shape: tuple[int, ...]
    signed: bool

    @property
    def dtype(self) -> str:
        return "int4" if self.signed else "uint4"

    @property
    def offset(self) -> int:
        """What makes every element unsigned."""
        return 8 * self.signed

    def unsigned(self) -> Array:
        """Each element plus the offset, in a byte."""
        return unpacked(self.data[None], 4, prod(self.shape)).reshape(self.shape) ^ self.offset

    def widened(self) -> Array:
        values = self.unsigned()
        return np.asarray(values.view("int8") - self.offset if self.signed else values)

    def lines(self, axis: int) -> Array:
        """A matrix's unsigned elements, packed along an axis, with a row of bytes for each line."""
        values = np.moveaxis(self.unsigned(), axis, 1)
        values = np.pad(values, [(0, 0), (0, values.shape[1] % 2)])
        return np.ascontiguousarray(values[:, ::2] | values[:, 1::2] << 4)
