"""Ensembles of decision trees, on integer keys that are ordered as the features are."""

from typing import Any

from tunewell.compiler import te
from tunewell.compiler.dtypes import FLOATS, summed_as
from tunewell.compiler.errors import Error
from tunewell.compiler.graph.registry import Kind, declare
from tunewell.compiler.graph.types import TensorType
from tunewell.compiler.ops.checks import Shape, check_choice, check_ints, common_dtype
from tunewell.compiler.te import Tensor
from tunewell.compiler.tir.index import ceil_div

LANES = 8  # So many trees are walked in turns, so that none waits for its own loads.
NEUTRAL = {"sum": 0.0, "min": float("inf"), "max": float("-inf")}
_ROWS = 64  # A group of trees stays in cache for so many rows.


def _forest_type(
    keys: TensorType,
    nodes: TensorType,
    roots: TensorType,
    leaves: TensorType,
    *,
    depth: int,
    combine: str = "sum",
) -> TensorType:
    """A row of `nodes` has a column of `keys`, a threshold, the node to go to up to that threshold,
    and the one beyond it. The first nodes are the `leaves`, and lead to themselves."""
    common_dtype([keys, nodes, roots], ["int32", "int64"])
    check_choice("combine", combine, tuple(NEUTRAL))
    check_ints("depth", (depth,), 1, 0)
    if {len(keys.shape), len(leaves.shape)} != {2} or (nodes.shape[1:], roots.shape[1:]) != (
        (4,),
        (LANES,),
    ):
        raise Error(f"it takes four matrices, with 4 columns of nodes and {LANES} of roots")
    return TensorType((keys.shape[0], leaves.shape[1]), common_dtype([leaves], FLOATS))


@te.hybrid
def _walked(
    shape: Any, keys: Any, nodes: Any, roots: Any, leaves: Any, depth: Any, start: Any, sign: Any
) -> Any:
    """`sign` is 0 for a sum, and else says which extreme is wanted."""
    totals = te.zeros(shape, start.dtype)
    for block in range(shape[0]):
        count = min(shape[1], keys.shape[0] - block * shape[1])
        for r in range(count):
            for c in range(shape[2]):
                totals[block, r, c] = start[()]
        for group in range(roots.shape[0]):
            for row in range(count):
                at = te.zeros((LANES,), nodes.dtype)
                for lane in range(LANES):
                    at[lane] = roots[group, lane]
                for _ in range(depth):
                    last = te.const(0, nodes.dtype)
                    for lane in range(LANES):
                        node = at[lane]
                        beyond = keys[block * shape[1] + row, nodes[node, 0]] > nodes[node, 1]
                        at[lane] = nodes[node, 2 + beyond.astype("int64")]
                        last = max(last, at[lane])
                    if last < leaves.shape[0]:
                        break
                for c in range(shape[2]):
                    total = totals[block, row, c]
                    for lane in range(LANES):
                        own = leaves[at[lane], c].astype(start.dtype)
                        extreme = max(total, own) if sign > 0 else min(total, own)
                        total = extreme if sign != 0 else total + own
                    totals[block, row, c] = total
    return totals


def _forest(
    result: Shape,
    keys: Tensor,
    nodes: Tensor,
    roots: Tensor,
    leaves: Tensor,
    depth: int,
    combine: str,
) -> Any:
    dtype, sign = summed_as(leaves.dtype, roots.size), {"sum": 0, "min": -1, "max": 1}[combine]
    start = te.compute((), lambda: te.const(NEUTRAL[combine], dtype), "start")
    shape = ceil_div(result[0], _ROWS), _ROWS, result[1]
    totals = _walked(shape, keys, nodes, roots, leaves, depth, start, sign, name="totals")
    return te.compute(
        result, lambda n, c: totals[n // _ROWS, n % _ROWS, c].astype(leaves.dtype), "forest"
    )


declare("forest", Kind.OPAQUE, _forest_type, _forest)
