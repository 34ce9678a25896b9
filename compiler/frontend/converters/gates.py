"""ONNX Runtime's layers in which one tensor scales another."""

from tunewell.compiler.errors import naming
from tunewell.compiler.frontend.building import number, shaped, with_number
from tunewell.compiler.frontend.converters.microsoft import check_inputs, ranked, silu
from tunewell.compiler.frontend.converters.norms import rms_norm
from tunewell.compiler.frontend.onnx_node import OnnxNode, converts
from tunewell.compiler.frontend.signatures import MICROSOFT
from tunewell.compiler.graph.nodes import Node
from tunewell.compiler.ops import call
from tunewell.compiler.ops.checks import check_choice

_FLOOR = 1e-6  # The least magnitude whose root an Engram gate takes


@converts(MICROSOFT + "ScaledSiLU")
def _scaled_silu(op: OnnxNode) -> Node:
    check_inputs(op, 2)
    alpha = op.like(op.attr("alpha", 1.0))
    return silu(call("multiply", op[0], shaped(op.optional(1) or alpha, "scale")))


@converts(MICROSOFT + "GatedAdd")
def _gated_add(op: OnnxNode) -> Node:
    check_inputs(op, 3, "gate_weight")
    y, gate = shaped(op[1], "Y", *op.shape), shaped(op[2], "gate", *op.shape[:-1], 1)
    return call("add", op[0], call("multiply", y, gate))


@converts(MICROSOFT + "GatedRMSNorm")
def _gated_rms_norm(op: OnnxNode) -> Node:
    check_inputs(op, 3)
    name = op.attr("activation", "silu")
    check_choice("the activation", name, ("silu", "swish", "sigmoid"))
    [size], (*outer, width) = ranked(op[1], 1, "scale"), ranked(op[0], len(op.shape) or 1, "X")
    with naming(f"its input 'X' must have a last size that its scale's, {size}, divides"):
        shape = *outer, width // (size or 1), size
        x, gate = (
            call("reshape", a, shape=shape) for a in (op[0], shaped(op[2], "gate", *op.shape))
        )
    factor = call("sigmoid", gate) if name == "sigmoid" else silu(gate)
    normed = rms_norm(x, op[1], -1, op.attr("epsilon", 1e-5))
    return call("reshape", call("multiply", normed, factor), shape=op.shape)


@converts(MICROSOFT + "EngramGate")
def _engram_gate(op: OnnxNode) -> list[Node | None]:
    check_inputs(op, 6)
    (batch, length, branches, size), epsilon = ranked(op[0], 4, "key"), op.attr("epsilon", 1e-5)

    def normed(x: Node, position: int, name: str) -> Node:
        return rms_norm(x, shaped(op[position], f"{name}_norm_scale", branches, size), -1, epsilon)

    key, query = normed(op[0], 3, "key"), normed(shaped(op[1], "query", *op.shape), 4, "query")
    dot = call("sum", call("multiply", key, query), axes=[3], keepdims=True)
    dot = call("divide", dot, call("sqrt", number(size, op.dtype)))
    root = call("sqrt", with_number("maximum", call("abs", dot), _FLOOR))
    gate = call("sigmoid", call("multiply", call("sign", dot), root))
    value = shaped(op[2], "value", batch, length, size)
    gated = call("multiply", gate, call("reshape", value, shape=(batch, length, 1, size)))
    return [gated, op.optional(5) and normed(gated, 5, "conv")]
