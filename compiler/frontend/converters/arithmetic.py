"""Elementwise operators and activations."""

from functools import partial, reduce

import numpy as np

from tunewell.compiler.dtypes import FLOATS, extremes
from tunewell.compiler.errors import Error
from tunewell.compiler.frontend.building import shaped_like
from tunewell.compiler.frontend.files import element_type
from tunewell.compiler.frontend.halves import as_stored, computable
from tunewell.compiler.frontend.onnx_node import CONVERTERS, TAKE_NIBBLES, OnnxNode, converts
from tunewell.compiler.graph.matching import tensor_type
from tunewell.compiler.graph.nodes import Constant, Node
from tunewell.compiler.ops import call
from tunewell.compiler.ops.checks import check_choice

# The graph's operator, and the attributes that it takes under the same names.
_DIRECT = {
    "Abs": ["abs"],
    "Acos": ["acos"],
    "Acosh": ["acosh"],
    "Add": ["add"],
    "And": ["logical_and"],
    "Asin": ["asin"],
    "Asinh": ["asinh"],
    "Atan": ["atan"],
    "Atanh": ["atanh"],
    "BitwiseAnd": ["bitwise_and"],
    "BitwiseNot": ["bitwise_not"],
    "BitwiseOr": ["bitwise_or"],
    "BitwiseXor": ["bitwise_xor"],
    "Ceil": ["ceil"],
    "Cos": ["cos"],
    "Cosh": ["cosh"],
    "Div": ["divide"],
    "Elu": ["elu", "alpha"],
    "Equal": ["equal"],
    "Erf": ["erf"],
    "Exp": ["exp"],
    "Expm1": ["expm1"],
    "Floor": ["floor"],
    "Gelu": ["gelu", "approximate"],
    "HardSigmoid": ["hard_sigmoid", "alpha", "beta"],
    "LeakyRelu": ["leaky_relu", "alpha"],
    "Less": ["less"],
    "LessOrEqual": ["less_equal"],
    "Log": ["log"],
    "Log1p": ["log1p"],
    "Mul": ["multiply"],
    "Neg": ["negative"],
    "Not": ["logical_not"],
    "Or": ["logical_or"],
    "Relu": ["relu"],
    "Round": ["round"],
    "Sigmoid": ["sigmoid"],
    "Sign": ["sign"],
    "Sin": ["sin"],
    "Sinh": ["sinh"],
    "Softplus": ["softplus"],
    "Sqrt": ["sqrt"],
    "Sub": ["subtract"],
    "Tan": ["tan"],
    "Tanh": ["tanh"],
    "Where": ["where"],
    "Xor": ["logical_xor"],
}


def _direct(name: str, attributes: list[str], op: OnnxNode) -> Node:
    return call(name, *op.args, **{attribute: op.attr(attribute) for attribute in attributes})


def _chain(name: str, op: OnnxNode) -> Node:
    return reduce(partial(call, name), op.args)


CONVERTERS |= {key: partial(_direct, name, rest) for key, (name, *rest) in _DIRECT.items()}
CONVERTERS |= {
    "Greater": lambda op: call("less", op[1], op[0]),
    "GreaterOrEqual": lambda op: call("less_equal", op[1], op[0]),
    "HardSwish": lambda op: call(
        "multiply", op[0], call("hard_sigmoid", op[0], alpha=1 / 6, beta=0.5)
    ),
    "IsNaN": lambda op: call("not_equal", op[0], op[0]),
    "Max": partial(_chain, "maximum"),
    "Mean": lambda op: call("divide", _chain("add", op), op.like(len(op.inputs))),
    "Min": partial(_chain, "minimum"),
    "Mish": lambda op: call("multiply", op[0], call("tanh", call("softplus", op[0]))),
    "Mod": lambda op: call("fmod" if op.attr("fmod") else "mod", *op.args),
    # An optional that holds a tensor is that tensor.
    "OptionalGetElement": lambda op: op[0],
    "OptionalHasElement": lambda op: Constant(np.array(op.optional(0) is not None)),
    "Reciprocal": lambda op: call("divide", op.like(1), op[0]),
    "Selu": lambda op: call(
        "multiply", call("elu", op[0], alpha=op.attr("alpha")), op.like(op.attr("gamma"))
    ),
    "Sum": partial(_chain, "add"),
}


@converts("Cast", "CastLike")
def _cast(op: OnnxNode) -> Node:
    # These two say how to round to 8-bit floats, a type that is refused anyway.
    op.attr("saturate")
    op.attr("round_mode")
    like = op.dtypes[1] if op.optional(1) else None
    return computable(call("cast", op.widened(0), dtype=like or element_type(op.attr("to"))))


TAKE_NIBBLES.add("Cast")


@converts("BitCast")
def _bit_cast(op: OnnxNode) -> Node:
    stored = as_stored(op[0], op.dtypes[0])
    return computable(call("bit_cast", stored, dtype=element_type(op.attr("to"))))


@converts("BitShift")
def _bit_shift(op: OnnxNode) -> Node:
    check_choice("the direction", direction := op.attr("direction"), ("LEFT", "RIGHT"))
    return call(f"shift_{direction.lower()}", *op.args)


@converts("Celu")
def _celu(op: OnnxNode) -> Node:
    alpha = op.like(op.attr("alpha"))
    curve = call("multiply", call("expm1", call("divide", op[0], alpha)), alpha)
    return call("where", call("less", op[0], op.like(0)), curve, op[0])


@converts("Clip")
def _clip(op: OnnxNode) -> Node:
    if op.version < 11:
        return call("clip", op[0], low=op.attr("min"), high=op.attr("max"))
    low, high = (
        op.optional(position) or op.like(limit)
        for position, limit in enumerate(extremes(op.dtype), 1)
    )
    if (
        isinstance(low, Constant)
        and isinstance(high, Constant)
        and low.type == high.type == op.like(0).type
    ):
        return call("clip", op[0], low=low.data.item(), high=high.data.item())
    return call("minimum", call("maximum", op[0], low), high)


@converts("Dropout")
def _dropout(op: OnnxNode) -> list[Node]:
    if op.number(2, "training_mode"):
        raise Error("training_mode is not supported; export the model for inference")
    # Outside training nothing is dropped, whatever these two are.
    op.attr("ratio")
    op.attr("seed")
    kept = Constant(np.array(True, op.dtype if op.version < 10 else "bool"))
    return [op[0], shaped_like(kept, op[0])]


@converts("IsInf")
def _is_inf(op: OnnxNode) -> Node:
    if op.dtype not in FLOATS:
        raise Error(f"it takes floats, not {op.dtype}; export the model again")
    above = np.inf if op.attr("detect_positive") else np.nan  # Nothing is equal to NaN.
    below = -np.inf if op.attr("detect_negative") else np.nan
    return call("logical_or", *(call("equal", op[0], op.like(end)) for end in (above, below)))


@converts("Optional")
def _optional(op: OnnxNode) -> Node:
    op.attr("type")
    if op.optional(0) is None:
        raise Error("an empty optional is not supported; export the model with tensors")
    return op[0]


@converts("Pow")
def _pow(op: OnnxNode) -> Node:
    exponent = op[1]
    if tensor_type(exponent).dtype == op.dtype:
        return call("power", op[0], exponent)
    with np.errstate(all="ignore"):
        if (
            isinstance(exponent, Constant)
            and (exponent.data.astype(op.dtype) == exponent.data).all()
        ):
            return call("power", op[0], Constant(exponent.data.astype(op.dtype)))
    # The base's type may not hold the exponent, whose last bit decides the sign.
    dtype = "float64" if any(tensor_type(arg).dtype in FLOATS for arg in op.args) else "int64"
    wide = call("power", *(call("cast", arg, dtype=dtype) for arg in op.args))
    return call("cast", wide, dtype=op.dtype)


@converts("PRelu")
def _prelu(op: OnnxNode) -> Node:
    return call("where", call("less", op[0], op.like(0)), call("multiply", *op.args), op[0])


@converts("Shrink")
def _shrink(op: OnnxNode) -> Node:
    limit, bias = op.attr("lambd"), op.attr("bias")
    # Integers meet the limit as floats, and a bias with a fraction too.
    dtype = op.dtype if op.dtype in FLOATS else "float64"
    real, result = call("cast", op[0], dtype=dtype), op.like(0)
    low, high = (Constant(np.array(end, dtype)) for end in (-limit, limit))
    is_whole = op.dtype not in FLOATS and bias % 1 == 0 and abs(bias) < 2**63
    amount = np.array(int(bias)).astype(op.dtype) if is_whole else np.array(bias, dtype)
    for name, beyond in ("subtract", (high, real)), ("add", (real, low)):
        moved = call(
            "cast", call(name, op[0] if is_whole else real, Constant(amount)), dtype=op.dtype
        )
        result = call("where", call("less", *beyond), moved, result)
    return result


@converts("Swish")
def _swish(op: OnnxNode) -> Node:
    gate = call("sigmoid", call("multiply", op[0], op.like(op.attr("alpha"))))
    return call("multiply", op[0], gate)
