"""The tree ensembles of `ai.onnx.ml`."""

from typing import Any

import numpy as np

from tunewell.compiler.dtypes import Array
from tunewell.compiler.errors import Error
from tunewell.compiler.frontend.building import constant
from tunewell.compiler.frontend.forests import EQ, Forest, walked
from tunewell.compiler.frontend.onnx_node import OnnxNode, converts
from tunewell.compiler.frontend.scores import (
    TRANSFORMS,
    best,
    both_classes,
    classes,
    exceeds,
    features,
    labelled,
    post_transform,
    transformed,
)
from tunewell.compiler.frontend.signatures import ML
from tunewell.compiler.graph.nodes import Node
from tunewell.compiler.ops import call
from tunewell.compiler.ops.checks import check_choice

_MODES = {
    f"BRANCH_{name}".encode(): n for n, name in enumerate(["LEQ", "LT", "GTE", "GT", "EQ", "NEQ"])
}
_LEAF, _MEMBER = b"LEAF", 6
_AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")  # In TreeEnsemble's order


def _ints(op: OnnxNode, name: str) -> Array:
    return np.array(op.attr(name, ()), "int64").ravel()


def _floats(op: OnnxNode, name: str) -> Array:
    return np.array(op.attr(f"{name}_as_tensor", op.attr(name, ())), "float64").ravel()


def _flags(op: OnnxNode, count: int) -> Array:
    flags = _ints(op, "nodes_missing_value_tracks_true") != 0
    return flags if flags.size else np.zeros(count, bool)


def _same_length(*lists: Array) -> None:
    if len(set(map(len, lists))) != 1:
        raise Error("its lists differ in length; export the model again")


def _by_ids(op: OnnxNode, prefix: str, targets: int) -> Forest:
    """The older operators name a node by its tree's id and its own. A tree's root comes first."""
    _floats(op, "nodes_hitrates")  # They are only a hint.
    trees, ids, yes, no, tested = (
        _ints(op, f"nodes_{name}ids")
        for name in ("tree", "node", "truenode", "falsenode", "feature")
    )
    names = op.attr("nodes_modes", ())
    modes, is_leaf = (
        np.array([_MODES.get(n, -1) for n in names]),
        np.array([n == _LEAF for n in names], bool),
    )
    thresholds, flags = _floats(op, "nodes_values"), _flags(op, len(ids))
    owners, leaf_ids = _ints(op, f"{prefix}_treeids"), _ints(op, f"{prefix}_nodeids")
    weights, weight_targets = _floats(op, f"{prefix}_weights"), _ints(op, f"{prefix}_ids")
    _same_length(trees, ids, yes, no, tested, modes, thresholds, flags)
    _same_length(owners, leaf_ids, weights, weight_targets)

    order, tests = np.argsort(~is_leaf, kind="stable"), ~is_leaf

    def pairs(tree: Array, id: Array) -> list[tuple[int, int]]:
        return list(zip(tree.tolist(), id.tolist(), strict=True))

    numbers = {pair: n for n, pair in enumerate(pairs(trees[order], ids[order]))}

    def numbered(tree: Array, id: Array) -> Array:
        return np.array([numbers.get(pair, -1) for pair in pairs(tree, id)], "int64")

    firsts, leaves, weighed = (
        np.unique(trees, return_index=True)[1],
        int(is_leaf.sum()),
        numbered(owners, leaf_ids),
    )
    if len(numbers) < len(ids) or (weighed < 0).any():
        raise Error("its nodes' ids are not distinct, or a weight has no node; export it again")
    counts = weighed < leaves  # Some exporters give inner nodes weights too, which never count.
    fields: list[Any] = [
        *(each[tests] for each in (tested, modes, thresholds, flags)),
        *(numbered(trees[tests], each[tests]) for each in (yes, no)),
        numbered(trees[firsts], ids[firsts]),
        leaves,
        *(each[counts] for each in (weighed, weight_targets, weights)),
        targets,
    ]
    return Forest(*fields)


def _totals(op: OnnxNode, forest: Forest, aggregate: str, base: Array) -> Node:
    dtype = "float64" if op.dtype == "float64" else "float32"
    combine = "sum" if aggregate == "AVERAGE" else aggregate.lower()
    totals = walked(forest, features(op, dtype=dtype), combine, dtype)
    if aggregate == "AVERAGE":
        totals = call("divide", totals, constant(len(forest.roots), dtype))
    if base.size not in (0, forest.targets):
        raise Error(f"its {base.size} base_values do not fit {forest.targets} targets")
    return call("add", totals, constant(base, dtype)) if base.size else totals


@converts(ML + "TreeEnsembleRegressor")
def _regressor(op: OnnxNode) -> Node:
    check_choice("aggregate_function", aggregate := op.attr("aggregate_function"), _AGGREGATES)
    forest = _by_ids(op, "target", op.attr("n_targets", 0))
    totals = _totals(op, forest, aggregate, _floats(op, "base_values"))
    return call("cast", transformed(totals, post_transform(op)), dtype="float32")


@converts(ML + "TreeEnsembleClassifier")
def _classifier(op: OnnxNode) -> list[Node]:
    labels, transform = classes(op, "classlabels_int64s"), post_transform(op)
    forest, base = _by_ids(op, "class", len(labels)), _floats(op, "base_values")
    weighed = np.isin(range(len(labels)), forest.weight_targets)
    if len(labels) == 2 and not weighed[1] and base.size < 2:
        # Exporters give two classes one score, under the first one's id.
        totals = _totals(op, forest, "SUM", np.repeat(base, 2))
        score, is_chance = call("slice", totals, axis=1, stop=1), bool((forest.weights >= 0).all())
        chosen, scores = exceeds(score, is_chance / 2), both_classes(score, is_chance, transform)
    elif len(labels) < 3:
        raise Error(
            "runtimes differ on its base_values and class_ids for two classes; export it with one "
            "score, under the first class"
        )
    else:
        totals = _totals(op, forest, "SUM", base)
        absent = constant(np.where(weighed | bool(base.size), 0, -np.inf), "float32")
        chosen = best(call("add", call("cast", totals, dtype="float32"), absent))
        scores = transformed(totals, transform)
    return [labelled(labels, chosen), call("cast", scores, dtype="float32")]


@converts(ML + "TreeEnsemble")
def _ensemble(op: OnnxNode) -> Node:
    op.attr("nodes_hitrates")
    aggregate, transform = op.attr("aggregate_function"), op.attr("post_transform")
    if aggregate not in range(len(_AGGREGATES)) or transform not in range(len(TRANSFORMS)):
        raise Error("its aggregate_function or post_transform is unknown; export the model again")
    tested, modes = _ints(op, "nodes_featureids"), _ints(op, "nodes_modes")
    thresholds, flags = _floats(op, "nodes_splits"), _flags(op, len(modes))
    weights, targets = _floats(op, "leaf_weights"), _ints(op, "leaf_targetids")
    sides = []
    for side in ("true", "false"):
        ids, is_leaf = _ints(op, f"nodes_{side}nodeids"), _ints(op, f"nodes_{side}leafs") != 0
        _same_length(tested, modes, thresholds, flags, ids, is_leaf)
        exists = (ids >= 0) & (ids < np.where(is_leaf, len(weights), len(modes)))
        sides.append(np.where(exists, ids + ~is_leaf * len(weights), -1))
    tests = _without_members(op, [tested, modes, thresholds, flags, *sides], len(weights))
    roots = _ints(op, "tree_roots")
    roots = np.where((roots >= 0) & (roots < len(modes)), roots + len(weights), -1)
    leaves = len(weights), np.arange(len(weights)), targets, weights
    fields: list[Any] = [*tests, roots, *leaves, op.attr("n_targets", 0)]
    forest = Forest(*fields)
    return transformed(
        _totals(op, forest, _AGGREGATES[aggregate], np.empty(0)), TRANSFORMS[transform]
    )


def _without_members(op: OnnxNode, tests: list[Array], leaves: int) -> list[Array]:
    """A test for membership becomes a chain of tests for equality. A NaN ends each set."""
    members, (_, modes, *_) = _floats(op, "membership_values"), tests
    sets = [each[:-1] for each in np.split(members, np.flatnonzero(np.isnan(members)) + 1)[:-1]]
    if len(sets) != (modes == _MEMBER).sum():
        raise Error("its membership_values do not fit its nodes; export the model again")
    rows = (
        [list(row) for row in zip(*(each.tolist() for each in tests), strict=True)] if sets else []
    )
    for position, values in zip(np.flatnonzero(modes == _MEMBER), sets, strict=True):
        feature, _, _, flag, yes, no = rows[position]
        for value in values[1:]:
            rows.append([feature, EQ, value, flag, yes, no])
            no = leaves + len(rows) - 1
        rows[position] = [feature, EQ, values[0] if values.size else np.nan, flag, yes, no]
    return list(map(np.array, zip(*rows, strict=True))) if sets else tests
