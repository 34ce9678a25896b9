"""Checking a graph's tensors against the limits."""

from collections.abc import Sequence
from math import prod

from tunewell.compiler.dtypes import ITEMSIZE
from tunewell.compiler.errors import Error
from tunewell.compiler.limits import MAX_TENSOR_BYTES, MAX_TERMS, check_rank
from tunewell.compiler.tir.index import MAX_DIMENSION, Dim, Index, operands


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
