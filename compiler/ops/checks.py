"""The pieces of type rules.

A check refuses what is certainly wrong. One on a symbolic dimension that cannot be proved becomes
a requirement of the call, which the program checks as it runs.
"""

from collections.abc import Sequence
from functools import lru_cache
from itertools import zip_longest
from typing import TypeAlias

from tunewell.compiler.dtypes import FLOATS, HALVES, INTEGERS, ITEMSIZE
from tunewell.compiler.errors import Error
from tunewell.compiler.graph.requirements import require
from tunewell.compiler.graph.types import TensorType
from tunewell.compiler.tir.dots import DOTS
from tunewell.compiler.tir.facts import Facts
from tunewell.compiler.tir.index import Dim, Index, broadcast_size, dim, index, minimum

Shape: TypeAlias = tuple[Dim, ...]
Ints: TypeAlias = tuple[int, ...]
Pads: TypeAlias = tuple[tuple[Dim, Dim], ...]  # Before and after, for each axis.

ANY_DTYPE = tuple(ITEMSIZE)
NUMBERS = INTEGERS + FLOATS


def common_dtype(types: Sequence[TensorType], allowed: Sequence[str] = ANY_DTYPE) -> str:
    if len({each.dtype for each in types}) != 1:
        raise Error("its arguments must have one element type; cast them first")
    if types[0].dtype not in allowed:
        raise Error(f"it takes only {', '.join(allowed)}; cast first")
    return types[0].dtype


def sum_dtype(data: TensorType, weights: TensorType) -> str:
    """What a layer sums in. Operands that dot-product instructions take are widened, and so
    are 16-bit floats beside float32."""
    if any({data.dtype, weights.dtype} == {"float32", half} for half in HALVES):
        return "float32"
    for dot in DOTS.values():
        if (data.dtype, weights.dtype) == (dot.left, dot.right):
            return dot.result
    if data.dtype == "uint8" and weights.dtype in ("int16", "float32"):  # The weights' type leads.
        return sum_dtype(weights, weights)
    return common_dtype([data, weights], NUMBERS)


def simpler(left: Dim, right: Dim) -> Dim:
    """Of two sizes that are equal, the one to go on with."""
    return min(left, right, key=lambda size: (isinstance(size, Index), len(str(size)), str(size)))


def least(left: Dim, right: Dim) -> Dim:
    """The minimum, without its form wherever a proof can tell which it is."""
    if Facts().holds(right - left):
        return left
    return right if Facts().holds(left - right) else dim(minimum(index(left), index(right)))


def most(left: Dim, right: Dim) -> Dim:
    return -least(-left, -right)


def same_size(left: Dim, right: Dim) -> Dim:
    require("equal", left, right, "the sizes {} and {} must be equal")
    return left if left == right else simpler(left, right)


def broadcast(*shapes: Sequence[Dim]) -> tuple[Dim, ...]:
    """The shape that NumPy's rule gives. A symbolic size may turn out to be 1."""
    result: list[Dim] = []
    for sizes in zip_longest(*map(reversed, shapes), fillvalue=1):
        whole: Dim = 1
        for size in sizes:
            if whole == 1 or size in (1, whole):
                whole = size if whole == 1 else whole
            elif _stretches(size, whole) or _stretches(whole, size):
                both = broadcast_size(whole, size)
                check_broadcasts_to((whole, size), (both, both))
                whole = both
            else:
                whole = same_size(whole, size)
        result.append(whole)
    return tuple(reversed(result))


def check_broadcasts_to(shape: Sequence[Dim], whole: Sequence[Dim]) -> None:
    if len(shape) > len(whole):
        raise Error(f"{list(shape)} does not broadcast to {list(whole)}")
    for size, target in zip(reversed(shape), reversed(whole), strict=False):
        if _stretches(size, target):
            require("one or equal", size, target, "the size {} must be 1 or {}")
        elif size != 1:
            same_size(size, target)


@lru_cache(maxsize=1024)
def _stretches(size: Dim, target: Dim) -> bool:
    """Whether a symbolic size may be 1 where the target is not."""
    if isinstance(size, int) or size == target:
        return False
    never_one = Facts().holds(size - 2)
    alike = all(Facts().holds(a - least(b, 2)) for a, b in ((size, target), (target, size)))
    return not (never_one or alike)


def check_shape(shape: object, lowest: int) -> None:
    if not isinstance(shape, tuple) or not all(
        isinstance(size, Index) or (isinstance(size, int) and size >= lowest) for size in shape
    ):
        raise Error(f"{shape!r} is not a shape")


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
        known = (
            tuple(0 if isinstance(n, Index) else n for n in pair) if type(pair) is tuple else pair
        )
        check_ints("each pair of pads", known, 2, 0)
        for amount in pair:
            require("at least", amount, 0, "a pad of {} is below {}")


def check_numbers(**values: object) -> None:
    for name, value in values.items():
        if not isinstance(value, int | float):
            raise Error(f"{name} must be a number, not {value!r}")


def check_choice(name: str, value: object, choices: Sequence[object]) -> None:
    if value not in choices:
        raise Error(f"{name} {value!r} is not supported; use one of {', '.join(map(str, choices))}")
