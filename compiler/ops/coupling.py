"""Chances of classes from those of their pairs: the second method of Wu, Lin and Weng (2004)."""

from typing import Any

from tunewell.compiler import te
from tunewell.compiler.dtypes import FLOATS
from tunewell.compiler.errors import Error
from tunewell.compiler.graph.registry import Kind, declare
from tunewell.compiler.graph.types import TensorType
from tunewell.compiler.ops.checks import Shape, common_dtype, same_size
from tunewell.compiler.te import Tensor

# Where LIBSVM stops, and so ONNX Runtime. A closer solution would differ from theirs.
_MOST_SWEEPS, _TOLERANCE = 100, 0.005


def _coupling_type(wins: TensorType) -> TensorType:
    """`wins[n, i, j]` is the chance of class i against class j, and 0 where i is j."""
    if len(wins.shape) != 3:
        raise Error("it takes a batch of matrices; reshape it first")
    return TensorType((wins.shape[0], same_size(*wins.shape[1:])), common_dtype([wins], FLOATS))


@te.hybrid
def _minimised(q: Any) -> Any:
    """The p with a sum of 1 that makes p.Q.p least, one coordinate at a time."""
    rows, count, _ = q.shape
    p = te.zeros((rows, count), q.dtype)
    for n in range(rows):
        slopes = te.zeros((count,), q.dtype)
        for i in range(count):
            p[n, i] = te.const(1, q.dtype) / count
        for _sweep in range(_MOST_SWEEPS):
            value, worst = te.const(0, q.dtype), te.const(0, q.dtype)
            for i in range(count):
                slopes[i] = 0
                for j in range(count):
                    slopes[i] += q[n, i, j] * p[n, j]
                value += p[n, i] * slopes[i]
            for i in range(count):
                worst = max(worst, abs(slopes[i] - value))
            if worst * count < _TOLERANCE:
                break
            for i in range(count):
                step = (value - slopes[i]) / q[n, i, i]
                grown = 1 + step
                value = (value + step * (step * q[n, i, i] + 2 * slopes[i])) / (grown * grown)
                p[n, i] += step
                for j in range(count):
                    slopes[j] = (slopes[j] + step * q[n, i, j]) / grown
                    p[n, j] /= grown
    return p


def _coupling(result: Shape, wins: Tensor) -> Any:
    k = te.reduce_axis(result[1], "other")
    losses = te.compute(result, lambda n, i: te.sum(wins[n, k, i] * wins[n, k, i], k), "losses")
    q = te.compute(
        wins.shape,
        lambda n, i, j: te.select(i == j, losses[n, i], -wins[n, j, i] * wins[n, i, j]),
        "q",
    )
    return _minimised(q, name="chances")


declare("coupling", Kind.OPAQUE, _coupling_type, _coupling)
