"""The pieces of type rules.

A check refuses only what is certainly wrong. One on a symbolic dimension passes, and is made
again when type inference sets that dimension.
"""

from collections.abc import Sequence
from itertools import zip_longest
from typing import TypeAlias

from tunewell.compiler.dtypes import FLOATS, INTEGERS, ITEMSIZE
from tunewell.compiler.errors import Error
from tunewell.compiler.graph.types import TensorType
from tunewell.compiler.tir.index import Dim

Shape: TypeAlias = tuple[int, ...]
Pads: TypeAlias = tuple[tuple[int, int], ...]  # Before and after, for each axis.

ANY_DTYPE = tuple(ITEMSIZE)
NUMBERS = INTEGERS + FLOATS


def common_dtype(types: Sequence[TensorType], allowed: Sequence[str] = ANY_DTYPE) -> str:
    if len({each.dtype for each in types}) != 1:
        raise Error("its arguments must have one element type; cast them first")
    if types[0].dtype not in allowed:
        raise Error(f"it takes only {', '.join(allowed)}; cast first")
    return types[0].dtype


def same_size(left: Dim, right: Dim) -> Dim:
    if isinstance(left, int) and isinstance(right, int) and left != right:
        raise Error(f"the sizes {left} and {right} must be equal")
    return left if isinstance(left, int) else right


def broadcast(*shapes: Sequence[Dim]) -> tuple[Dim, ...]:
    """The shape that NumPy's rule gives."""
    result: list[Dim] = []
    for sizes in zip_longest(*map(reversed, shapes), fillvalue=1):
        whole: Dim = 1
        for size in sizes:
            if size != 1:
                whole = size if whole == 1 else same_size(whole, size)
        result.append(whole)
    return tuple(reversed(result))


def check_broadcasts_to(shape: Sequence[Dim], whole: Sequence[Dim]) -> None:
    if len(shape) > len(whole):
        raise Error(f"{list(shape)} does not broadcast to {list(whole)}")
    for size, target in zip(reversed(shape), reversed(whole), strict=False):
        if size != 1:
            same_size(size, target)


def check_axes(axes: Sequence[int], x: TensorType) -> None:
    rank = len(x.shape)
    if not isinstance(axes, tuple) or not all(isinstance(axis, int) for axis in axes):
        raise Error(f"axes must be ints, not {axes!r}")
    if len(set(axes)) != len(axes) or not all(0 <= axis < rank for axis in axes):
        raise Error(f"the axes {list(axes)} must differ, and lie within {rank} dimensions")


def check_ints(name: str, values: object, count: int, lowest: int) -> None:
    if not (
        isinstance(values, tuple)
        and len(values) == count
        and all(isinstance(value, int) and value >= lowest for value in values)
    ):
        raise Error(f"{name} must be {count} ints of at least {lowest}, not {values!r}")


def check_pads(pads: object, count: int) -> None:
    if not isinstance(pads, tuple) or len(pads) != count:
        raise Error(f"pads must be {count} pairs of before and after, not {pads!r}")
    for pair in pads:
        check_ints("each pair of pads", pair, 2, 0)


def check_numbers(**values: object) -> None:
    for name, value in values.items():
        if not isinstance(value, int | float):
            raise Error(f"{name} must be a number, not {value!r}")


def check_choice(name: str, value: object, choices: Sequence[str]) -> None:
    if value not in choices:
        raise Error(f"{name} {value!r} is not supported; use one of {', '.join(choices)}")
