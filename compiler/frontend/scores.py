"""What the models of `ai.onnx.ml` share: their rows of features, their scores and their labels."""

from collections.abc import Sequence
from math import sqrt

import numpy as np

from tunewell.compiler.dtypes import Array
from tunewell.compiler.errors import Error
from tunewell.compiler.frontend.building import constant, expected, number, picked
from tunewell.compiler.frontend.labels import strings
from tunewell.compiler.frontend.onnx_node import OnnxNode
from tunewell.compiler.graph.matching import shape_of, tensor_type
from tunewell.compiler.graph.nodes import Constant, Node
from tunewell.compiler.ops import call
from tunewell.compiler.ops.checks import check_choice

TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")  # In TreeEnsemble's order
_ZERO_SCORE = 1e-7
_WINITZKI, _PI = 0.147, 3.14159  # Of the inverse error function that ONNX Runtime's PROBIT has.


def features(op: OnnxNode, count: int | None = None, dtype: str = "float32") -> Node:
    """The first input as a matrix. A vector is one row."""
    if len(op.shape) not in (1, 2):
        raise Error(f"its input must be [rows, features] or [features], not {op[0].type}")
    x = call("reshape", call("cast", op[0], dtype=dtype), shape=(1, *op.shape)[-2:])
    return x if count is None else expected(x, (shape_of(x)[0], count))


def table(op: OnnxNode, name: str, rows: int, dtype: str = "float32") -> Array:
    """An attribute that lists the rows of a matrix."""
    values = np.array(op.attr(name, ()), dtype)
    if rows < 1 or not values.size or values.size % rows:
        raise Error(f"its {values.size} {name} do not make {rows} rows; export the model again")
    return values.reshape(rows, -1)


def classes(op: OnnxNode, numbers: str) -> Array:
    """A classifier's labels, for its first output. Strings stand as their positions."""
    texts, given = op.attr("classlabels_strings"), op.attr(numbers)
    if bool(texts) == bool(given):
        raise Error(f"it needs one of classlabels_strings and {numbers}; export the model again")
    if texts:
        op.labels[0] = strings(texts)
    return np.array(range(len(texts)) if texts else given, "int64")


def labelled(labels: Array, positions: Node) -> Node:
    return call("gather", Constant(labels), call("cast", positions, dtype="int64"))


def best(scores: Node) -> Node:
    return call("argmax", scores, axis=1)


def exceeds(score: Node, limit: float) -> Node:
    """Of a single column, as a vector."""
    return call("less", number(limit, tensor_type(score).dtype), picked(score, 1, 0))


def post_transform(op: OnnxNode) -> str:
    check_choice("post_transform", name := op.attr("post_transform"), TRANSFORMS)
    return str(name)


def transformed(scores: Node, transform: str) -> Node:
    """As in ONNX Runtime, only PROBIT applies to a single score."""
    if transform == "PROBIT":
        return _probit(scores)
    if transform == "NONE" or shape_of(scores)[1] == 1:
        return scores
    if transform == "LOGISTIC":
        return call("sigmoid", scores)
    if transform == "SOFTMAX_ZERO":
        is_zero = call("less_equal", call("abs", scores), _like(scores, _ZERO_SCORE))
        scores = call("where", is_zero, _like(scores, -np.inf), scores)
    return call("softmax", scores)


def both_classes(score: Node, is_chance: bool, transform: str) -> Node:
    """The scores of two classes from that of the second, which is a chance or else a margin."""
    if transform == "PROBIT":
        raise Error("PROBIT on one score for two classes is not supported; export it without")
    is_logistic = transform == "LOGISTIC"
    other = call("subtract", _like(score, int(is_chance and not is_logistic)), score)
    pair = call("concat", other, score, axis=1)
    return call("sigmoid", pair) if is_logistic else pair


def _like(x: Node, value: float | Sequence[float]) -> Node:
    return constant(value, tensor_type(x).dtype)


def _probit(chances: Node) -> Node:
    def scaled(x: Node, factor: float, shift: float = 0) -> Node:
        return call("add", call("multiply", x, _like(x, factor)), _like(x, shift))

    x = scaled(chances, 2, -1)
    log = call("log", call("multiply", scaled(x, -1, 1), scaled(x, 1, 1)))
    middle = scaled(log, 0.5, 2 / (_PI * _WINITZKI))
    root = call("sqrt", call("add", call("multiply", middle, middle), scaled(log, -1 / _WINITZKI)))
    size = call("sqrt", call("maximum", call("subtract", root, middle), _like(x, 0)))
    return call("multiply", scaled(call("sign", x), sqrt(2)), size)
