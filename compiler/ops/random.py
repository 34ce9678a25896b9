"""Random numbers. Each is a hash of a key and of its position, so any schedule gives the same."""

from math import tau
from typing import Any

from tunewell.compiler import te
from tunewell.compiler.dtypes import FLOATS
from tunewell.compiler.graph.registry import Kind, declare
from tunewell.compiler.graph.types import TensorType
from tunewell.compiler.ops.checks import Shape, check_choice, common_dtype
from tunewell.compiler.te import Tensor, Value

_GOLDEN = 0x9E3779B97F4A7C15  # This and the two below are SplitMix64's constants.
_ROUNDS = (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)


def _draw_type(*, stream: int, seeded: bool = False) -> TensorType:
    """A new key each time that it runs: a count if it is `seeded`, and else the system's entropy.
    Two draws of one `stream` are the same draw."""
    return TensorType((), "uint64")


def _draw(result: Shape, stream: int, seeded: bool) -> Any:
    return te.extern("count" if seeded else "entropy", [], [((), "uint64")])


declare("draw", Kind.OPAQUE, _draw_type, _draw)


def _mixed(bits: Value) -> Value:
    for shift, factor in _ROUNDS:
        bits = (bits ^ (bits >> shift)) * factor
    return bits ^ (bits >> 31)


def _random_type(keys: TensorType, *, distribution: str, dtype: str = "float32") -> TensorType:
    """Uniform from 0 up to 1, or standard normal."""
    common_dtype([keys], ["uint64"])
    check_choice("distribution", distribution, ("uniform", "normal"))
    check_choice("dtype", dtype, FLOATS)
    return TensorType(keys.shape, dtype)


def _random(result: Shape, keys: Tensor, distribution: str, dtype: str) -> Any:
    def fraction(bits: Value, width: int) -> Value:
        whole = bits.astype("int32" if width < 32 else "int64")
        return whole.astype(dtype) * 2.0**-width

    def body(*element: Value) -> Value:
        position = te.const(0, "uint64")
        for at, size in zip(element, result, strict=True):
            position = position * size + at
        bits = _mixed(_mixed(keys[element]) + (position + 1) * _GOLDEN)
        if distribution == "uniform":
            width = 24 if dtype == "float32" else 53
            return fraction(bits >> (64 - width), width)
        # Box and Muller's transform, of the two halves.
        radius = te.sqrt(-2 * te.log(fraction(bits >> 33, 31) + 2.0**-32))
        return radius * te.cos(tau * fraction(bits & (2**31 - 1), 31))

    return te.compute(result, body, "random")


declare("random", Kind.INJECTIVE, _random_type, _random)
