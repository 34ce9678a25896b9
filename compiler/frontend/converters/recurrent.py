"""Recurrent layers."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from tunewell.compiler.errors import Error
from tunewell.compiler.frontend.building import number, positions, shaped
from tunewell.compiler.frontend.converters.microsoft import check_inputs
from tunewell.compiler.frontend.onnx_node import CONVERTERS, OnnxNode, converts
from tunewell.compiler.frontend.quantisation import check_scale, known, zero_point
from tunewell.compiler.frontend.signatures import MICROSOFT
from tunewell.compiler.graph.matching import shape_of, tensor_type
from tunewell.compiler.graph.nodes import Constant, Node, Projection
from tunewell.compiler.ops import call
from tunewell.compiler.ops.checks import check_choice, same_size
from tunewell.compiler.ops.recurrent import ACTIVATIONS, CELLS, Activation
from tunewell.compiler.passes.integer_layers import BYTES, as_bytes, folded, integer_matmul
from tunewell.compiler.tir.index import Dim

BACKWARDS = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}


def _activations(op: OnnxNode, cell: str, ways: int) -> list[list[Activation]]:
    """Those that take an alpha or a beta use up those lists in order."""
    count = len(usual := CELLS[cell].activations)
    names = [name.decode(errors="replace").lower() for name in op.attr("activations", ())]
    names = names or list(usual * ways)
    if len(names) != count * ways and (cell, len(names)) != ("rnn", 2):  # RNN's default has two.
        raise Error(f"it takes {count * ways} activations, not {len(names)}")
    lists = [iter(op.attr(f"activation_{name}", ())) for name in ("alpha", "beta")]
    flat = []
    for name in names:
        check_choice("the activation", name, list(ACTIVATIONS))
        flat.append((name, *map(next, lists, ACTIVATIONS[name][1])))
    return [flat[n * count : (n + 1) * count] for n in range(ways)]


class _Products(NamedTuple):
    """The inputs' part of every gate, at all steps and in both directions, which is one product.
    Then the recurrent weights as `[direction, unit, column]`, and what goes with them."""

    projected: Node
    weights: Node
    given: dict[str, Node]


def _in_floats(op: OnnxNode, x: Node, ways: int, gates: int) -> _Products:
    width = shape_of(op[2])[2] * gates
    inputs = shaped(op[1], "W", ways, width, shape_of(op[1])[2])
    columns = call("transpose", call("reshape", inputs, shape=(ways * width, -1)), order=(1, 0))
    return _Products(call("matmul", x, columns), call("transpose", op[2], order=(0, 2, 1)), {})


def _in_bytes(op: OnnxNode, x: Node, ways: int, gates: int) -> _Products:
    """These weights come transposed. One scale serves all of `x` up to the longest sequence's end,
    as in ONNX Runtime."""
    width = shape_of(op[2])[1] * gates
    w, w_scale, w_zero = _quantised_weights(op, "W", 1, 8, ways, width)
    r, r_scale, r_zero = _quantised_weights(op, "R", 2, 10, ways, width)
    if lengths := op.optional(4):
        lengths = call("cast", shaped(lengths, "sequence_lens", shape_of(x)[1]), dtype="int64")
        is_read = call("less", positions(shape_of(x), 0), call("max", lengths, axes=(0,)))
        x = call("where", is_read, x, number(0, op.dtype))
    results = call("dynamic_quantize", x)
    q, scale, zero = (Projection(results, n) for n in range(3))
    columns = folded("reshape", folded("transpose", w, order=(1, 0, 2)), shape=(-1, ways * width))
    w_scale, w_zero = (folded("reshape", each, shape=(-1,)) for each in (w_scale, w_zero))
    sums = integer_matmul(q, zero, columns, w_zero)
    projected = call("dequantize", sums, call("multiply", scale, w_scale))

    signed, zeros = as_bytes(r, "int8"), folded("cast", as_bytes(r_zero, "int8"), dtype="int32")
    totals = folded("sum", folded("cast", signed, dtype="int32"), axes=(1,))
    totals = folded("subtract", totals, folded("multiply", zeros, number(shape_of(r)[1], "int32")))
    given = {"weight_scales": r_scale, "weight_sums": totals}
    if not isinstance(zeros, Constant) or zeros.data.any():
        given["weight_zeros"] = zeros
    return _Products(projected, signed, given)


def _quantised_weights(
    op: OnnxNode, name: str, position: int, parameters: int, ways: int, width: Dim
) -> list[Node]:
    """The bytes, and their scale and zero point for each direction and column."""
    q, scale = known(op, op[position]), known(op, op[parameters])
    if (dtype := tensor_type(q).dtype) not in BYTES:
        raise Error(
            f"its input {name} must be int8 or uint8, not {dtype}; quantise the model again"
        )
    check_scale(op, scale)
    found = [shaped(q, name, ways, shape_of(q)[1], width)]
    for each in scale, zero_point(op, op[parameters + 1], dtype, scale):
        if shape_of(each) not in ((ways,), (ways, width)):
            raise Error(
                f"the scale and the zero point of {name} must have the shape [{ways}] or "
                f"[{ways}, {width}], not {each.type}; quantise the model again"
            )
        rows = folded("reshape", each, shape=(ways, -1))
        found.append(folded("broadcast_to", rows, shape=(ways, width)))
    return found


def _layer(cell: str, products: Callable[..., _Products], op: OnnxNode) -> list[Node]:
    batch_first = op.attr("layout")

    def batch_second(node: Node) -> Node:
        return call("transpose", node, order=(1, 0, 2)) if batch_first else node

    check_choice("the direction", direction := op.attr("direction", "forward"), list(BACKWARDS))
    if any(len(shape_of(op[n])) != 3 for n in range(3)):
        raise Error("its inputs X, W and R must have three dimensions")
    x, ways = batch_second(op[0]), len(BACKWARDS[direction])
    projected, weights, extra = products(op, x, ways, CELLS[cell].gates)
    (steps, batch, _), units = shape_of(x), shape_of(weights)[1]
    same_size(op.attr("hidden_size", units), units)
    width = units * CELLS[cell].gates
    optional = {"lengths": op.optional(4), "peepholes": op.optional(7), **extra}
    for position, name in enumerate(CELLS[cell].states, 5):
        optional[name] = op.optional(position) and batch_second(op[position])
    linear = cell == "gru" and op.attr("linear_before_reset")
    if cell == "gru" and not linear:
        optional["after_reset"] = call("slice", weights, axis=2, start=units * 2)
        weights = call("slice", weights, axis=2, stop=units * 2)

    if op.optional(3):
        both = shaped(op[3], "B", ways, width * 2)
        # The last recurrent bias of such a GRU is added before the reset gate scales it.
        end = width * 2 - (units if linear else 0)
        optional["bias"] = call("slice", both, axis=1, start=end) if linear else None
        second = call("slice", both, axis=1, start=width, stop=end)
        second = call("pad", second, pads=((0, 0), (0, width * 2 - end)))
        bias = call("add", call("slice", both, axis=1, stop=width), second)
        projected = call("add", projected, call("reshape", bias, shape=(-1,)))

    given = {name: node for name, node in optional.items() if node}
    layer = call(
        "recurrent",
        call("reshape", projected, shape=(steps, batch, ways, width)),
        weights,
        *given.values(),
        cell=cell,
        given=list(given),
        backwards=BACKWARDS[direction],
        activations=_activations(op, cell, ways),
        clip=op.attr("clip"),
        coupled=bool(op.attr("input_forget")),
        joined=ways > 1,
    )
    sequence: Node = Projection(layer, 0)
    if ways > 1:  # Exporters put the directions side by side next, which cancels this.
        sequence = call("transpose", sequence, order=(0, 2, 1, 3))
    if batch_first:
        sequence = call("transpose", sequence, order=(2, 0, 1, 3))
    lasts = (Projection(layer, 1 + n) for n in range(len(CELLS[cell].states)))
    return [sequence, *map(batch_second, lasts)]


CONVERTERS |= {cell.upper(): partial(_layer, cell, _in_floats) for cell in CELLS}


@converts(MICROSOFT + "DynamicQuantizeLSTM")
def _quantised_lstm(op: OnnxNode) -> list[Node]:
    check_inputs(op, 12)
    return _layer("lstm", _in_bytes, op)
