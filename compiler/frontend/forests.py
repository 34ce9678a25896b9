"""Decision trees, as the tables of the operator `forest`.

Features become integers in the same order, so that every test is `key > threshold`, with exact
neighbours for the strict ones. A NaN becomes the lowest key. Each feature also has a column with
the opposite order, for the tests that send a NaN to the side of the large values.
"""

from dataclasses import dataclass

import numpy as np

from tunewell.compiler.dtypes import Array
from tunewell.compiler.errors import Error
from tunewell.compiler.frontend.building import constant, refused_below
from tunewell.compiler.graph.limits import check_tensor
from tunewell.compiler.graph.matching import shape_of, tensor_type
from tunewell.compiler.graph.nodes import Constant, Node
from tunewell.compiler.ops import call
from tunewell.compiler.ops.trees import LANES, NEUTRAL

LEQ, LT, GTE, GT, EQ, NEQ = range(6)  # As TreeEnsemble numbers them
MAX_DEPTH = 2**14
_KEYS = {"float32": "int32", "float64": "int64"}


@dataclass(frozen=True, slots=True)
class Forest:
    """An entry for each test. `yes`, `no` and `roots` number the `leaves` first, then the tests.

    `weights` are the leaves', each for one of the `targets`.
    """

    features: Array
    modes: Array
    thresholds: Array
    nan_says_yes: Array
    yes: Array
    no: Array
    roots: Array
    leaves: int
    weight_leaves: Array
    weight_targets: Array
    weights: Array
    targets: int


def walked(forest: Forest, x: Node, combine: str, dtype: str) -> Node:
    """For each row of `x` and each target, the weights of its leaves combined. 0 if it has none."""
    _check(forest)
    given = tensor_type(x).dtype
    used, columns = np.unique(np.append(forest.features, 0), return_inverse=True)
    if used[-1] >= (width := len(used)):
        x = call("gather", x, Constant(used), axis=1)
    else:
        x = refused_below(x, shape_of(x)[1], width, f"its trees test {width} features")
        x = call("slice", x, axis=1, stop=width)
    nodes = _nodes(forest, columns[:-1], width, given).astype(_KEYS[given])
    # One more leaf, with no weights, fills the last group of trees.
    roots = np.append(forest.roots + 1, [0] * (-len(forest.roots) % LANES)).astype(nodes.dtype)
    tables = nodes, roots.reshape(-1, LANES), _leaves(forest, combine, dtype)
    depth = _depth(nodes, roots, forest.leaves + 1)
    totals = call("forest", _keys(x), *map(Constant, tables), depth=depth, combine=combine)
    if combine == "sum":
        return totals
    is_unset = call("equal", totals, constant(NEUTRAL[combine], dtype))
    return call("where", is_unset, constant(0, dtype), totals)


def _check(forest: Forest) -> None:
    tests = forest.features, forest.modes, forest.thresholds, forest.nan_says_yes
    weights = forest.weight_leaves, forest.weight_targets, forest.weights
    for lists in (*tests, forest.yes, forest.no), weights:
        if len({each.shape for each in lists}) != 1 or lists[0].ndim != 1:
            raise Error("its lists differ in length; export the model again")
    count = forest.leaves + len(forest.modes)
    limits = {
        "a node": (np.concatenate([forest.yes, forest.no, forest.roots]), count),
        "a target": (forest.weight_targets, forest.targets),
        "a feature": (forest.features, 2**31),
        "a mode": (forest.modes, NEQ + 1),
    }
    for what, (numbers, end) in limits.items():
        if ((numbers < 0) | (numbers >= end)).any():
            raise Error(f"it names {what} that does not exist; export the model again")
    if not forest.roots.size or forest.targets < 1:
        raise Error("it has no trees or no targets; export the model again")


def _keys(x: Node) -> Node:
    dtype = _KEYS[tensor_type(x).dtype]
    limits, bits = np.iinfo(dtype), call("bit_cast", x, dtype=dtype)
    size = call("bitwise_and", bits, constant(limits.max, dtype))
    key = call("where", call("less", bits, constant(0, dtype)), call("negative", size), size)
    is_nan, lowest = call("not_equal", x, x), constant(limits.min, dtype)
    both = (call("where", is_nan, lowest, each) for each in (key, call("negative", key)))
    return call("concat", *both, axis=1)


def _nodes(forest: Forest, columns: Array, width: int, dtype: str) -> Array:
    with np.errstate(over="ignore"):
        thresholds = forest.thresholds.astype(dtype)
    key = np.abs(thresholds).view(_KEYS[dtype]).astype("int64") * np.where(thresholds < 0, -1, 1)
    modes, yes, no = forest.modes, forest.yes + 1, forest.no + 1
    nan = np.where(forest.nan_says_yes | (modes == NEQ), yes, no)
    # Nothing compares with a threshold of NaN, so each number goes one way.
    is_void, always = np.isnan(thresholds), np.where(modes == NEQ, yes, no)
    is_reversed = np.isin(modes, (GTE, GT, NEQ))
    low, high = np.where(is_reversed, no, yes), np.where(is_reversed, yes, no)
    # Equality takes two tests: whether the key is below the threshold, and whether it is above.
    is_equality, first = np.isin(modes, (EQ, NEQ)) & ~is_void, forest.leaves + 1
    second = first + len(modes) + np.cumsum(is_equality) - 1
    extra = columns[is_equality], key[is_equality], low[is_equality], high[is_equality]
    main = (
        columns,
        np.where(
            is_void, np.iinfo(_KEYS[dtype]).min, key - (np.isin(modes, (LT, GTE)) | is_equality)
        ),
        np.where(is_void, nan, np.where(is_equality, high, low)),
        np.where(is_void, always, np.where(is_equality, second, high)),
    )
    column, limit, up_to, beyond = map(np.concatenate, zip(main, extra, strict=True))
    flips = np.concatenate([nan != main[2], np.zeros(len(extra[0]), bool)])
    flipped = np.stack([column + width, -limit - 1, beyond, up_to], axis=1)
    tests = np.where(flips[:, None], flipped, np.stack([column, limit, up_to, beyond], axis=1))
    return np.concatenate([np.arange(first)[:, None] * [0, 0, 1, 1], tests])


def _leaves(forest: Forest, combine: str, dtype: str) -> Array:
    check_tensor(shape := (forest.leaves + 1, forest.targets), dtype)
    table = np.full(shape, NEUTRAL[combine], dtype)
    merge = {"sum": np.add, "min": np.minimum, "max": np.maximum}[combine]
    merge.at(table, (forest.weight_leaves + 1, forest.weight_targets), forest.weights)
    return table


def _depth(nodes: Array, roots: Array, leaves: int) -> int:
    level = roots
    for depth in range(min(MAX_DEPTH, len(nodes)) + 1):
        if not (level := np.unique(level[level >= leaves])).size:
            return depth
        level = nodes[level, 2:].ravel()
    raise Error(f"a tree has a cycle, or is over {MAX_DEPTH:,} tests deep; export the model again")
