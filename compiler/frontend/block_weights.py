"""Block-quantised weights, from the order of a file into that of `ops/blocks.py`."""

from dataclasses import dataclass
from hashlib import sha256
from math import prod

import numpy as np

from tunewell.compiler.dtypes import Array
from tunewell.compiler.graph.matching import is_call, shape_of
from tunewell.compiler.graph.nodes import Call, Constant, Node
from tunewell.compiler.ops import call
from tunewell.compiler.ops.blocks import BLOCK_GATHER, BLOCK_MATMUL, PANEL, shift_of

BYTES_LEVEL = 4  # The accuracy level at which a file allows its activations to be int8.
_SLAB_BYTES = 1 << 18  # So much is rearranged at a time, in cache.


@dataclass(frozen=True, slots=True)
class BlockWeights:
    """`arrays` are the words, the scales and any zero points. Without those, each is `zero`."""

    arrays: tuple[Constant, ...]
    bits: int
    zero: int
    columns: int
    depth: int

    def product(self, x: Node, in_bytes: bool) -> Node:
        """`x @ weights.T`, for data whose last size is the depth."""
        *outer, _ = shape_of(x)
        # Leading axes of one stay, so that no view comes between the product and its epilogue.
        is_flat = bool(outer) and prod(outer[:-1]) == 1
        rows = x if is_flat else call("reshape", x, shape=(prod(outer), self.depth))
        y = Call(BLOCK_MATMUL, (rows, *self.arrays), {**self._attrs, "in_bytes": in_bytes})
        return y if is_flat else call("reshape", y, shape=(*outer, self.columns))

    def gathered(self, rows: Node) -> Node:
        return Call(BLOCK_GATHER, (rows, *self.arrays), {**self._attrs, "depth": self.depth})

    def whole(self) -> Node:
        """As float32[columns, depth]. A product finds the packed weights again with `behind`."""
        return self.gathered(call("arange", count=self.columns))

    @property
    def _attrs(self) -> dict[str, int]:
        return {"bits": self.bits, "zero": self.zero, "columns": self.columns}


def behind(matrix: Node) -> BlockWeights | None:
    """The weights whose transpose a matrix is."""
    turned = False
    while is_call(matrix, "transpose"):
        turned ^= tuple(matrix.attrs["order"]) == (1, 0)
        matrix = matrix.args[0]
    if not (turned and is_call(matrix, BLOCK_GATHER.name) and is_call(matrix.args[0], "arange")):
        return None
    arrays = tuple(each for each in matrix.args if isinstance(each, Constant))
    weights = BlockWeights(arrays, **matrix.attrs)
    return weights if shape_of(matrix)[0] == weights.columns else None


class Arranger:
    """Arranges each of a model's arrays once, however many nodes read it, and in whatever shape."""

    def __init__(self) -> None:
        self._known: dict[object, Constant] = {}

    def weights(
        self, packed: Array, scales: Array, zeros: Array | int, bits: int, size: int, depth: int
    ) -> BlockWeights:
        """A row of `packed` has its weights in order, from each byte's low bits up. `scales` and
        `zeros` are `[row, block]`, for blocks of `size` weights."""
        row_bytes = scales.shape[1] * size * bits // 8
        arrays = [self._once(packed, bits, row_bytes), self._once(scales)]
        if not isinstance(zeros, int):
            arrays, zeros = [*arrays, self._once(zeros)], 0
        return BlockWeights(tuple(arrays), bits, zeros, len(packed), depth)

    def _once(self, data: Array, *packing: int) -> Constant:
        # By content, since each reader of an array may have widened or turned it for itself.
        digest = sha256(np.ascontiguousarray(data).view("uint8").data).digest()
        key = digest, data.shape, data.dtype, packing
        if key not in self._known:
            self._known[key] = Constant(_words(data, *packing) if packing else in_panels(data))
        return self._known[key]


def is_block_size(size: object) -> bool:
    return isinstance(size, int) and size >= 16 and size.bit_count() == 1


def unpacked(packed: Array, bits: int, count: int) -> Array:
    """The first `count` values of each row of bytes."""
    fields = packed[..., None] >> np.arange(0, 8, bits, dtype="uint8") & 2**bits - 1
    return np.asarray(fields.reshape(len(packed), -1)[:, :count])


def in_panels(rows: Array, width: int = PANEL) -> Array:
    whole = np.pad(rows, [(0, -len(rows) % width), (0, 0)])
    return np.ascontiguousarray(whole.reshape(-1, width, rows.shape[1]).swapaxes(1, 2))


def _words(packed: Array, bits: int, row_bytes: int) -> Array:
    result = np.empty((-(-len(packed) // PANEL), row_bytes // 4, PANEL), "uint32")
    step = max(_SLAB_BYTES // (row_bytes * PANEL), 1)
    for first in range(0, len(result), step):
        rows = packed[first * PANEL : (first + step) * PANEL]
        given = in_panels(np.pad(rows, [(0, 0), (0, row_bytes - rows.shape[1])]).view("<u4"))
        own = result[first : first + step]
        own[...] = 0
        for k in range(32 // bits):
            own |= (given >> k * bits & 2**bits - 1) << shift_of(k, bits)
    return result
