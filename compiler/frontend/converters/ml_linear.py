"""Linear models and support vector machines, of `ai.onnx.ml`."""

from itertools import combinations

import numpy as np

from tunewell.compiler.dtypes import Array
from tunewell.compiler.errors import Error
from tunewell.compiler.frontend.building import constant
from tunewell.compiler.frontend.onnx_node import OnnxNode, converts
from tunewell.compiler.frontend.scores import (
    best,
    both_classes,
    classes,
    exceeds,
    features,
    labelled,
    post_transform,
    table,
    transformed,
)
from tunewell.compiler.frontend.signatures import ML
from tunewell.compiler.graph.limits import check_tensor
from tunewell.compiler.graph.matching import shape_of
from tunewell.compiler.graph.nodes import Constant, Node
from tunewell.compiler.ops import call
from tunewell.compiler.ops.checks import check_choice

_LEAST_CHANCE = 1e-7
_MOST_CLASSES = 256  # The tables for all pairs of classes grow with the cube of their count.


def _floats(value: object) -> Node:
    return constant(np.asarray(value), "float32")


def _affine(op: OnnxNode, rows: int, shift: object) -> Node:
    weights = table(op, "coefficients", rows)
    product = call("matmul", features(op, weights.shape[1]), Constant(weights.T))
    return call("add", product, _floats(shift))


@converts(ML + "LinearRegressor")
def _linear_regressor(op: OnnxNode) -> Node:
    targets = op.attr("targets")
    intercepts = op.attr("intercepts", ())
    scores = _affine(op, targets, intercepts if len(intercepts) == targets else 0)
    return transformed(scores, post_transform(op))


@converts(ML + "LinearClassifier")
def _linear_classifier(op: OnnxNode) -> list[Node]:
    op.attr("multi_class")  # It only says how the model was trained.
    labels, intercepts = classes(op, "classlabels_ints"), op.attr("intercepts", ())
    scores, transform = _affine(op, len(intercepts), intercepts), post_transform(op)
    if (len(intercepts), len(labels)) == (1, 2):
        return [labelled(labels, exceeds(scores, 0)), both_classes(scores, True, transform)]
    if not 1 < len(intercepts) == len(labels):
        raise Error(f"its {len(labels)} classes do not fit its {len(intercepts)} intercepts")
    return [labelled(labels, best(scores)), transformed(scores, transform)]


def _similarities(op: OnnxNode, count: int) -> Node:
    """The kernel's value for each row and each support vector."""
    vectors, kind = table(op, "support_vectors", count), op.attr("kernel_type")
    check_choice("kernel_type", kind, ("LINEAR", "POLY", "RBF", "SIGMOID"))
    if len(parameters := op.attr("kernel_params") or [0.0] * 3) != 3:
        raise Error(f"it needs three kernel_params, not {len(parameters)}; export the model again")
    x, (gamma, shift, degree) = features(op, vectors.shape[1]), parameters
    if kind == "RBF":  # Expanding the square would cancel for a row that is near a vector.
        rows = call("reshape", x, shape=(*shape_of(x), 1))
        gaps = call("subtract", rows, Constant(vectors.T))
        squares = call("sum", call("multiply", gaps, gaps), axes=(1,))
        return call("exp", call("multiply", squares, _floats(-gamma)))
    products = call("matmul", x, Constant(vectors.T))
    if kind == "LINEAR":
        return products
    moved = call("add", call("multiply", products, _floats(gamma)), _floats(shift))
    return call("tanh", moved) if kind == "SIGMOID" else call("power", moved, _floats(degree))


def _without_vectors(op: OnnxNode, rows: int, rho: Array) -> Node:
    for name in ("support_vectors", "kernel_type", "kernel_params"):
        op.attr(name)
    return _affine(op, rows, rho[0, 0])


@converts(ML + "SVMRegressor")
def _svm_regressor(op: OnnxNode) -> Node:
    count, rho = op.attr("n_supports"), table(op, "rho", 1)
    if count:
        weights = Constant(table(op, "coefficients", count)[:, :1])
        score: Node = call(
            "add", call("matmul", _similarities(op, count), weights), _floats(rho[0, 0])
        )
    else:
        score = _without_vectors(op, 1, rho)
    if post_transform(op) != "NONE":
        raise Error("ONNX Runtime ignores its post_transform; export the model without one")
    if op.attr("one_class"):
        return call("where", call("less", _floats(0), score), _floats(1), _floats(-1))
    return score


@converts(ML + "SVMClassifier")
def _svm_classifier(op: OnnxNode) -> list[Node]:
    labels, rho, transform = (
        classes(op, "classlabels_ints"),
        table(op, "rho", 1),
        post_transform(op),
    )
    counts, slopes, shifts = (
        op.attr(name, ()) for name in ("vectors_per_class", "prob_a", "prob_b")
    )
    if not 2 <= len(labels) <= _MOST_CLASSES:
        raise Error(f"it has {len(labels)} classes; from 2 to {_MOST_CLASSES} are supported")
    if not any(counts):
        if len(labels) == 2:
            raise Error(
                "runtimes differ on two classes with no support vectors; use LinearClassifier"
            )
        scores = _without_vectors(op, len(labels), rho)
        return [labelled(labels, best(scores)), transformed(scores, transform)]

    first, second = np.array(list(combinations(range(len(labels)), 2))).T
    fits = len(counts) == len(labels) and min(counts) >= 0 and rho.size == len(first)
    if not fits or {len(slopes), len(shifts)} not in ({0}, {len(first)}):
        raise Error(f"its lists do not fit its {len(labels)} classes; export the model again")
    similarities, given = _similarities(op, sum(counts)), table(op, "coefficients", len(labels) - 1)
    if given.shape[1] != sum(counts):
        raise Error("its coefficients do not fit its support vectors; export the model again")
    check_tensor((sum(counts), len(first)), "float32")
    owners = np.repeat(range(len(labels)), counts)[:, None]
    weights = given[second - 1].T * (owners == first) + given[first].T * (owners == second)
    margins = call("add", call("matmul", similarities, Constant(weights)), Constant(rho[0]))

    sides = np.eye(len(labels), dtype="float32")
    firsts = call("cast", call("less", _floats(0), margins), dtype="float32")
    votes = call("matmul", firsts, Constant(sides[first] - sides[second]))
    chosen = labelled(labels, best(call("add", votes, Constant(sides[second].sum(axis=0)))))
    if slopes:
        odds = call("add", call("multiply", margins, _floats(slopes)), _floats(shifts))
        return [chosen, transformed(_coupled(odds, first, second, len(labels)), transform)]
    if len(labels) == 2:
        return [chosen, both_classes(margins, transform != "NONE", transform)]
    return [chosen, transformed(margins, transform)]


def _coupled(odds: Node, first: Array, second: Array, count: int) -> Node:
    """Each class's chance, from the log odds against the first class of each pair."""
    wins = call("sigmoid", call("negative", odds))
    wins = call("clip", wins, low=_LEAST_CHANCE, high=1 - _LEAST_CHANCE)
    every = call("concat", wins, call("subtract", _floats(1), wins), axis=1)
    places = np.zeros((count, count), "int64")
    places[first, second] = range(1, len(first) + 1)
    places[second, first] = places[first, second] + len(first)
    square = call("gather", call("pad", every, pads=((0, 0), (1, 0))), Constant(places), axis=1)
    return call("coupling", square)
