"""The limits on a model, which docs/limits.md states. Each is checked before it costs anything."""

from collections.abc import Sequence
from math import prod

from tunewell.compiler.dtypes import ITEMSIZE
from tunewell.compiler.errors import Error
from tunewell.compiler.tir.index import MAX_DIMENSION, Dim, Index, operands

MAX_NODES = 200_000
MAX_NESTING = 8  # A loop's body may be imported several times, and so those inside it too.
MAX_CALL_DEPTH = 32
MAX_RANK = 16
MAX_TERMS = 16_384  # In a size's formula, which may triple with each operator.
MAX_TENSOR_BYTES = 2**36
MAX_SPARSE_BYTES = 2**31  # Once dense. Unlike other weights, it has no file to bound its size.


def check_rank(rank: int) -> None:
    if rank > MAX_RANK:
        raise Error(f"a tensor of rank {rank} is past the limit of {MAX_RANK}; merge dimensions")


def check_tensor(shape: Sequence[Dim], dtype: str) -> None:
    """A symbolic size counts as 1, and is checked in each run. So does 0: an empty tensor's
    strides must not overflow either."""
    check_rank(len(shape))
    if any(map(is_too_long, shape)):
        raise Error(
            f"the formula of one of its sizes is past the limit of {MAX_TERMS:,} terms; fix the "
            "dimensions that it depends on with dims"
        )
    fixed = [size for size in shape if isinstance(size, int) and size > 1]
    if prod(fixed) * ITEMSIZE[dtype] > MAX_TENSOR_BYTES or max(fixed, default=0) > MAX_DIMENSION:
        raise Error(
            f"a tensor of {dtype}[{', '.join(map(str, shape))}] is past the limit of "
            f"{MAX_TENSOR_BYTES >> 30} GiB, or of {MAX_DIMENSION:,} in one dimension; use smaller "
            "tensors"
        )


def is_too_long(size: Dim) -> bool:
    count, waiting = 0, [size]
    while waiting and count <= MAX_TERMS:
        if isinstance(part := waiting.pop(), Index):
            count += len(part.terms)
            waiting += (operand for atom in part.terms for operand in operands(atom))
    return count > MAX_TERMS


def check_node_count(count: int) -> None:
    if count > MAX_NODES:
        raise Error(
            f"the model is past the limit of {MAX_NODES:,} nodes; split it, or export what it "
            "repeats as a Loop"
        )
