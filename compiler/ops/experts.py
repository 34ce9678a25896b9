"""The products of a mixture of experts, in which each row picks one of a stack of matrices.

The rows are seated in tiles of a few, and all those of a tile have one expert. A tile reads its
expert's weights where they lie, once for all of its rows.
"""

from typing import Any

from tunewell.compiler import te
from tunewell.compiler.graph.registry import Kind, define
from tunewell.compiler.graph.types import TensorType, TupleType
from tunewell.compiler.ops.blocks import block_product
from tunewell.compiler.ops.checks import Shape, least
from tunewell.compiler.ops.indexing import product
from tunewell.compiler.te import Tensor, Value
from tunewell.compiler.tir.index import dim, size_of, volume


def _seating_type(choices: TensorType, *, experts: int, height: int) -> TupleType:
    """From `[token, choice]` experts: each tile's expert, each seat's token and each choice's
    seat. There are as many tiles as the worst choices need."""
    count = volume(choices.shape)
    tiles = least(count, dim((count + experts * (height - 1)) // height))
    shapes = (tiles,), (tiles * height,), choices.shape
    return TupleType(tuple(TensorType(shape, "int64") for shape in shapes))


@te.hybrid
def _seated(shape: Any, choices: Any, experts: int, height: int) -> Any:
    """A spare seat holds token 0. A spare tile repeats the last expert, which is in cache."""
    owners = te.zeros(shape, "int64")
    tokens = te.zeros((shape[0] * height,), "int64")
    seats = te.zeros(choices.shape, "int64")
    free = te.zeros((experts,), "int64")
    for t in range(choices.shape[0]):
        for c in range(choices.shape[1]):
            free[choices[t, c]] += 1
    used = 0
    for e in range(experts):
        count, free[e] = free[e], used * height
        while used * height < free[e] + count:
            owners[used] = e
            used += 1
    for spare in range(used, shape[0]):
        owners[spare] = owners[used - 1]
    for t in range(choices.shape[0]):
        for c in range(choices.shape[1]):
            seat = free[choices[t, c]]
            seats[t, c], tokens[seat], free[choices[t, c]] = seat, t, seat + 1
    return owners, tokens, seats


def _seating(result: Shape, choices: Tensor, experts: int, height: int) -> Any:
    return _seated(result, choices, experts, height, name="seats")


def _expert(owners: Tensor, tile: Value, stack: Tensor) -> Value:
    """Clamped, so that the loads of weights need no check."""
    return te.minimum(te.maximum(owners[tile], 0), size_of(stack.shape[0]) - 1)


def _matmul_type(x: TensorType, owners: TensorType, panels: TensorType) -> TensorType:
    """`[tile, row, k]` and `[expert, panel, k, lane]` give `[panel, tile, row, lane]`, so that an
    expert's tiles use a panel one after another."""
    return TensorType((panels.shape[1], *x.shape[:2], panels.shape[3]), "float32")


def _matmul(result: Shape, x: Tensor, owners: Tensor, panels: Tensor) -> Any:
    k = te.reduce_axis(x.shape[2], "k")

    def body(panel: Value, tile: Value, row: Value, lane: Value) -> Any:
        weight = panels[_expert(owners, tile, panels), panel, k, lane]
        return te.sum(product(x[tile, row, k], weight), k)

    return te.compute(result, body, "matmul")


def _blocks_type(
    x: TensorType, *_: TensorType, height: int, bits: int, zero: int, columns: int, in_bytes: bool
) -> TensorType:
    """The rows of all tiles, their owners, and the arrays of `blocks.py` for each expert."""
    return TensorType((x.shape[0], columns), "float32")


def _blocks(
    result: Shape, x: Tensor, owners: Tensor, *arrays: Tensor, height: int, **attrs: Any
) -> Any:
    return block_product(
        result, x, *arrays, matrix=lambda row: [_expert(owners, row // height, arrays[0])], **attrs
    )


SEATING = define("seating", Kind.OPAQUE, _seating_type, _seating)
EXPERT_MATMUL = define("expert_matmul", Kind.OUTPUT_FUSABLE, _matmul_type, _matmul)
EXPERT_BLOCK_MATMUL = define("expert_block_matmul", Kind.OUTPUT_FUSABLE, _blocks_type, _blocks)
