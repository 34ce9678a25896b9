"""The operators of `ai.onnx.ml` that prepare features, and those that name results."""

import numpy as np

from tunewell.compiler.dtypes import FLOATS, Array
from tunewell.compiler.errors import Error
from tunewell.compiler.frontend.building import (
    OUT_OF_RANGE,
    constant,
    expected,
    integer,
    table_rows,
)
from tunewell.compiler.frontend.labels import Labels, strings
from tunewell.compiler.frontend.onnx_node import OnnxNode, converts
from tunewell.compiler.frontend.scores import features
from tunewell.compiler.frontend.signatures import ML
from tunewell.compiler.graph.matching import shape_of, tensor_type
from tunewell.compiler.graph.nodes import Constant, Node
from tunewell.compiler.ops import call
from tunewell.compiler.ops.checks import check_choice, least
from tunewell.compiler.tir.index import volume

_NUMBERS_ONLY = "strings are supported only as results; export the model with numbers as features"


def _per_feature(op: OnnxNode, values: list[float], dtype: str) -> Node:
    """One value for all features, or one for each. The features are the second axis, if any."""
    if len(values) == 1:
        return constant(values[0], dtype)
    if len(op.shape) not in (1, 2) or not values:
        raise Error(f"its {len(values)} values do not fit {op[0].type}; export the model again")
    return constant(values, dtype)


@converts(ML + "Scaler")
def _scaler(op: OnnxNode) -> Node:
    dtype = op.dtype if op.dtype in FLOATS else "float32"
    offset, scale = (_per_feature(op, op.attr(name, []), dtype) for name in ("offset", "scale"))
    moved = call("subtract", call("cast", op[0], dtype=dtype), offset)
    return call("cast", expected(call("multiply", moved, scale), op.shape), dtype="float32")


@converts(ML + "Binarizer")
def _binarizer(op: OnnxNode) -> Node:
    dtype = op.dtype if op.dtype in FLOATS else "float64"
    above = call("less", constant(op.attr("threshold"), dtype), call("cast", op[0], dtype=dtype))
    return call("cast", above, dtype=op.dtype)


def _matches(x: Node, wanted: Node) -> Node:
    """NaN matches NaN."""
    both = call("logical_and", call("not_equal", x, x), call("not_equal", wanted, wanted))
    return call("logical_or", call("equal", x, wanted), both)


@converts(ML + "Imputer")
def _imputer(op: OnnxNode) -> Node:
    given = {
        kind: (op.attr(f"imputed_value_{kind}s", []), op.attr(f"replaced_value_{kind}"))
        for kind in ("float", "int64")
    }
    values, missing = given["float" if op.dtype in FLOATS else "int64"]
    filled = call(
        "where", _matches(op[0], op.like(missing)), _per_feature(op, values, op.dtype), op[0]
    )
    return expected(filled, op.shape)


@converts(ML + "Normalizer")
def _normalizer(op: OnnxNode) -> Node:
    check_choice("norm", norm := op.attr("norm"), ("MAX", "L1", "L2"))
    x = features(op)
    numbers = call("where", call("equal", x, x), x, constant(-np.inf, "float32"))
    terms = {"MAX": numbers, "L1": call("abs", x), "L2": call("multiply", x, x)}[norm]
    size = call("max" if norm == "MAX" else "sum", terms, axes=(1,), keepdims=True)
    size = call("sqrt", size) if norm == "L2" else size
    size = call("where", call("equal", size, constant(0, "float32")), constant(1, "float32"), size)
    return call("reshape", call("divide", x, size), shape=op.shape)


@converts(ML + "ArrayFeatureExtractor")
def _array_feature_extractor(op: OnnxNode) -> Node:
    if not op.shape:
        raise Error("its data needs at least one dimension")
    *outer, count = (1, *op.shape) if len(op.shape) == 1 else op.shape
    columns = call("transpose", call("reshape", op[0], shape=(volume(outer), count)), order=(1, 0))
    taken = call("transpose", table_rows(columns, op.vector(1)), order=(1, 0))
    return call("reshape", taken, shape=(*outer, shape_of(taken)[1]))


@converts(ML + "FeatureVectorizer")
def _feature_vectorizer(op: OnnxNode) -> Node:
    """Each input is cut, or filled with zeros, to its stated width."""
    if len(widths := op.attr("inputdimensions", ())) != len(op.inputs):
        raise Error(f"it needs {len(op.inputs)} inputdimensions, not {len(widths)}")
    parts = []
    for x, width in zip(op.args, widths, strict=True):
        rows, *rest = shape_of(x) if len(shape_of(x)) > 1 else (1, *shape_of(x))
        x = call("reshape", call("cast", x, dtype="float32"), shape=(rows, volume(rest)))
        x = call("slice", x, axis=1, stop=width)
        x = call("pad", x, pads=((0, 0), (0, width - least(width, volume(rest)))))
        parts.append(expected(x, (rows, width)))
    return call("concat", *parts, axis=1)


def _positions(x: Node, keys: Array) -> Node:
    """Of each element's last match among the keys, counted from 1. It is 0 with no match."""
    column = call("reshape", x, shape=(*shape_of(x), 1))
    counted = Constant(np.arange(1, len(keys) + 1))
    found = call("where", _matches(column, Constant(keys)), counted, integer(0))
    return call("max", found, axes=(len(shape_of(x)),))


@converts(ML + "OneHotEncoder")
def _one_hot_encoder(op: OnnxNode) -> Node:
    if op.attr("cats_strings") or not (keys := op.attr("cats_int64s")):
        raise Error(_NUMBERS_ONLY)
    places = _positions(call("cast", op[0], dtype="int64"), np.array(keys, "int64"))
    if not op.attr("zeros"):  # An unknown category fails the run.
        safe = call("where", call("equal", places, integer(0)), integer(OUT_OF_RANGE), places)
        places = call("gather", Constant(np.arange(len(keys) + 1)), safe)
    column = call("reshape", places, shape=(*op.shape, 1))
    hot = call("equal", column, Constant(np.arange(1, len(keys) + 1)))
    return call("cast", hot, dtype="float32")


def _mapped(op: OnnxNode, keys: Array, values: Array | list[bytes]) -> Node:
    """`values` start with that of a key that is not listed."""
    if not 0 < len(keys) == len(values) - 1 or keys.ndim != 1:
        raise Error(f"its {len(keys)} keys do not fit its values; export the model again")
    if keys.dtype.name != tensor_type(op[0]).dtype:
        raise Error(f"its keys are {keys.dtype}, and its input is {op.dtype}; export it again")
    if isinstance(values, list):
        op.labels[0] = strings(values)
        return _positions(op[0], keys)
    return call("gather", Constant(values), _positions(op[0], keys))


@converts(ML + "CategoryMapper")
def _category_mapper(op: OnnxNode) -> Node:
    op.attr("default_int64")
    values = [op.attr("default_string"), *op.attr("cats_strings", ())]
    return _mapped(op, np.array(op.attr("cats_int64s", ()), "int64"), values)


@converts(ML + "LabelEncoder")
def _label_encoder(op: OnnxNode) -> Node:
    types = {"float": "float32", "int64": "int64"}
    defaults = {kind: op.attr(f"default_{kind}") for kind in (*types, "string", "tensor")}
    if texts := op.attr("classes_strings"):
        return _mapped(op, np.arange(len(texts)), [defaults["string"], *texts])

    def listed(role: str) -> Array | None:
        given = ((op.attr(f"{role}_{kind}s"), dtype) for kind, dtype in types.items())
        return next(
            (np.array(own, dtype) for own, dtype in given if own), op.attr(f"{role}_tensor")
        )

    if (keys := listed("keys")) is None:
        raise Error(_NUMBERS_ONLY)
    if (values := listed("values")) is None:
        return _mapped(op, keys, [defaults["string"], *op.attr("values_strings", ())])
    other = defaults["tensor"]
    other = defaults["float" if values.dtype.kind == "f" else "int64"] if other is None else other
    first = np.ravel(other)[:1].astype(values.dtype)
    return _mapped(op, keys, np.concatenate([first, values.ravel()]))


@converts(ML + "ZipMap")
def _zip_map(op: OnnxNode) -> Node:
    texts, numbers = op.attr("classlabels_strings", ()), op.attr("classlabels_int64s", ())
    op.labels[0] = labels = Labels("maps", strings(texts).values or numbers)
    return features(op, len(labels.values))
