"""ONNX Runtime's fused layers, taken apart into the operators that they were made from."""

from collections.abc import Callable, Mapping
from functools import partial, reduce

from tunewell.compiler.errors import Error, naming
from tunewell.compiler.frontend.building import expected, integer, table_rows
from tunewell.compiler.frontend.converters.layers import matrix_product
from tunewell.compiler.frontend.converters.norms import rms_norm
from tunewell.compiler.frontend.onnx_node import CONVERTERS, OnnxNode, convert_as, converts
from tunewell.compiler.frontend.quantisation import dequantized
from tunewell.compiler.frontend.signatures import MICROSOFT
from tunewell.compiler.graph.matching import shape_of
from tunewell.compiler.graph.nodes import Node
from tunewell.compiler.ops import call
from tunewell.compiler.ops.checks import Shape, check_broadcasts_to, check_choice
from tunewell.compiler.tir.index import Dim

_EPSILON = 1e-12
# The activations that a layer may end in, with their attributes' defaults in order.
_ACTIVATIONS: Mapping[str, Mapping[str, float]] = {
    **{name: {} for name in ("HardSwish", "Relu", "Sigmoid", "Softplus", "Softsign", "Tanh")},
    "Clip": {"min": float("-inf"), "max": float("inf")},
    "Elu": {"alpha": 1.0},
    "HardSigmoid": {"alpha": 0.2, "beta": 0.5},
    "LeakyRelu": {"alpha": 0.01},
    "Selu": {"alpha": 1.6732632, "gamma": 1.050701},
    "ThresholdedRelu": {"alpha": 1.0},
}


def check_inputs(op: OnnxNode, count: int, *unsupported: str) -> None:
    """No schema checks these nodes. `unsupported` names the inputs after the first `count`."""
    for n in filter(op.optional, range(count, len(op.inputs))):
        name = repr(unsupported[n - count]) if n - count < len(unsupported) else n
        raise Error(f"its input {name} is not supported; export the model without that")


def only(op: OnnxNode, **values: object) -> None:
    for name, value in values.items():
        if (given := op.attr(name, value)) != value:
            raise Error(f"a {name} of {given!r} is not supported; export the model without that")


def flag(op: OnnxNode, name: str) -> bool:
    """ONNX Runtime's kernels differ on whether another number turns one on."""
    check_choice(name, value := op.attr(name, 0), (0, 1))
    return bool(value)


def ranked(x: Node, rank: int, name: str) -> Shape:
    if len(shape_of(x)) != rank:
        raise Error(f"its {name} must have {rank} dimensions, not {x.type}; export it that way")
    return shape_of(x)


def in_groups(x: Node, name: str, count: Dim) -> Node:
    """An input with its last axis cut into two, of which the first has `count` elements."""
    if not shape_of(x) or not isinstance(count, int) or count < 1:
        raise Error(f"its input {name!r}, {x.type}, cannot be cut into {count} parts")
    *outer, width = shape_of(x)
    with naming(f"its input {name!r} must have a last size that {count} divides"):
        return call("reshape", x, shape=(*outer, count, width // count))


def silu(x: Node) -> Node:
    return call("multiply", x, call("sigmoid", x))


def plus(x: Node, term: Node | None) -> Node:
    """The sum with a term that may be left out, and that must not widen `x`."""
    if term is None:
        return x
    check_broadcasts_to(shape_of(term), shape_of(x))
    return expected(call("add", x, term), shape_of(x))


def _gelu(count: int, approximate: str, op: OnnxNode) -> Node:
    check_inputs(op, count)
    return call("gelu", plus(op[0], op.optional(1)), approximate=approximate)


CONVERTERS |= {
    MICROSOFT + "Gelu": partial(_gelu, 1, "none"),
    MICROSOFT + "BiasGelu": partial(_gelu, 2, "none"),
    MICROSOFT + "FastGelu": partial(_gelu, 2, "tanh"),
}


@converts(MICROSOFT + "QuickGelu")
def _quick_gelu(op: OnnxNode) -> Node:
    check_inputs(op, 1)
    scaled = call("multiply", op[0], op.like(op.attr("alpha", 1.702)))
    return call("multiply", op[0], call("sigmoid", scaled))


@converts(MICROSOFT + "FusedMatMul")
def _fused_matmul(op: OnnxNode) -> Node:
    def oriented(x: Node, side: str) -> Node:
        order = list(range(len(shape_of(x))))
        if op.attr(f"transBatch{side}"):
            order = order[1:-1] + order[:1] + order[1:][-1:]
        if op.attr(f"trans{side}"):
            order[-2:] = order[-2:][::-1]
        return call("transpose", x, order=order)

    check_inputs(op, 2)
    product = matrix_product(oriented(op[0], "A"), oriented(op[1], "B"))
    return call("multiply", product, op.like(op.attr("alpha", 1)))


def _activation(op: OnnxNode) -> tuple[str, Mapping[str, float]]:
    name = op.attr("activation")
    if name:
        check_choice("activation", name, list(_ACTIVATIONS))
    return name, _ACTIVATIONS.get(name, {})


def _activated(op: OnnxNode, x: Node, name: str, attrs: dict[str, float]) -> Node:
    if name == "Softsign":
        return call("divide", x, call("add", call("abs", x), op.like(1)))
    if name == "ThresholdedRelu":
        return call("where", call("less", op.like(attrs["alpha"]), x), x, op.like(0))
    return convert_as(name, op, inputs=[x], unread=attrs, version=6) if name else x


@converts(MICROSOFT + "FusedGemm")
def _fused_gemm(op: OnnxNode) -> Node:
    check_inputs(op, 3)
    name, defaults = _activation(op)
    attrs = {key: op.attr(f"activation_{key}", value) for key, value in defaults.items()}
    return _activated(op, convert_as("Gemm", op, defaults={"alpha": 1, "beta": 1}), name, attrs)


@converts(MICROSOFT + "FusedConv")
def _fused_conv(op: OnnxNode) -> Node:
    check_inputs(op, 4)
    (name, defaults), values = _activation(op), op.attr("activation_params", [])
    if len(values) != len(defaults):
        raise Error(f"it needs {len(defaults)} activation_params, not {values}; export it again")
    y = convert_as("Conv", op, defaults={"auto_pad": "NOTSET", "group": 1})
    return _activated(op, plus(y, op.optional(3)), name, dict(zip(defaults, values, strict=True)))


@converts("SimplifiedLayerNormalization")
def _simplified_layer_norm(op: OnnxNode) -> Node:
    check_inputs(op, 2)
    return convert_as("RMSNormalization", op)


def _layer_norm(op: OnnxNode, x: Node, scale: Node, bias: Node | None) -> Node:
    weights = (scale, bias) if bias else (scale,)
    axis, epsilon = len(shape_of(x)) - 1, op.attr("epsilon", _EPSILON)
    return call("layer_norm", x, *weights, axis=axis, epsilon=epsilon)


@converts(MICROSOFT + "SkipLayerNormalization")
def _skip_layer_norm(op: OnnxNode) -> list[Node | None]:
    check_inputs(op, 5)
    total = plus(plus(op[0], op.optional(4)), op[1])
    return [_layer_norm(op, total, op[2], op.optional(3)), None, None, total]


@converts(MICROSOFT + "SkipSimplifiedLayerNormalization")
def _skip_rms_norm(op: OnnxNode) -> list[Node | None]:
    check_inputs(op, 4)
    total = plus(plus(op[0], op.optional(3)), op[1])
    normed = rms_norm(total, op[2], len(op.shape) - 1, op.attr("epsilon", _EPSILON))
    return [normed, None, None, total]


def _embedded(op: OnnxNode, places: Node | None, real: Callable[[int, Node], Node]) -> list[Node]:
    """`real` gives the values that an input's elements stand for, from that input's position."""
    if len(op.shape) != 2:
        raise Error(f"its ids must be [batch, sequence], not {op[0].type}; export the model again")
    numbers = [op[0], places or call("arange", count=op.shape[1])]
    numbers += [op[1]] if op.optional(1) or op.optional(4) else []
    total = reduce(plus, (real(n, table_rows(op[n], at)) for n, at in enumerate(numbers, 2)))
    mask = op.optional(7) or op.like(0)
    counted = call("equal", call("cast", mask, dtype="int64"), integer(1))
    counted = call("broadcast_to", call("cast", counted, dtype="int32"), shape=op.shape)
    normed = _layer_norm(op, total, real(5, op[5]), real(6, op[6]))
    return [normed, call("sum", counted, axes=[1]), total]


@converts(MICROSOFT + "EmbedLayerNormalization")
def _embed_layer_norm(op: OnnxNode) -> list[Node]:
    check_inputs(op, 9)
    op.attr("mask_index_type")  # It only says whether the second output is used.
    return _embedded(op, op.optional(8), lambda _, x: x)


@converts(MICROSOFT + "QEmbedLayerNormalization")
def _quantised_embed_layer_norm(op: OnnxNode) -> list[Node]:
    check_inputs(op, 18)
    return _embedded(op, None, lambda n, x: dequantized(op, x, op[n + 6], op[n + 11], None))[:2]
