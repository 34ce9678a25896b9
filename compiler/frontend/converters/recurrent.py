"""Recurrent layers."""

from functools import partial

from tunewell.compiler.errors import Error, naming
from tunewell.compiler.frontend.onnx_node import CONVERTERS, OnnxNode
from tunewell.compiler.graph.matching import shape_of
from tunewell.compiler.graph.nodes import Node, Projection
from tunewell.compiler.ops import call
from tunewell.compiler.ops.checks import check_choice, same_size
from tunewell.compiler.ops.recurrent import ACTIVATIONS, CELLS, Activation
from tunewell.compiler.tir.index import Dim

_BACKWARDS = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}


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


def _shaped(node: Node, name: str, *shape: Dim) -> Node:
    with naming(f"its input {name}"):
        return node if shape_of(node) == shape else call("expect_shape", node, shape=shape)


def _layer(cell: str, op: OnnxNode) -> list[Node]:
    batch_first = op.attr("layout")

    def batch_second(node: Node) -> Node:
        return call("transpose", node, order=(1, 0, 2)) if batch_first else node

    check_choice("the direction", direction := op.attr("direction"), list(_BACKWARDS))
    if any(len(shape_of(op[n])) != 3 for n in range(3)):
        raise Error("its inputs X, W and R must have three dimensions")
    x, ways = batch_second(op[0]), len(_BACKWARDS[direction])
    (steps, batch, _), units = shape_of(x), shape_of(op[2])[2]
    same_size(op.attr("hidden_size", units), units)
    width = units * CELLS[cell].gates
    weights = call("transpose", op[2], order=(0, 2, 1))
    optional = {"lengths": op.optional(4), "peepholes": op.optional(7)}
    for position, name in enumerate(CELLS[cell].states, 5):
        optional[name] = op.optional(position) and batch_second(op[position])
    linear = cell == "gru" and op.attr("linear_before_reset")
    if cell == "gru" and not linear:
        optional["after_reset"] = call("slice", weights, axis=2, start=units * 2)
        weights = call("slice", weights, axis=2, stop=units * 2)

    # The inputs' part of every gate, at all steps and in both directions, is one product.
    inputs = _shaped(op[1], "W", ways, width, shape_of(op[1])[2])
    columns = call("transpose", call("reshape", inputs, shape=(ways * width, -1)), order=(1, 0))
    projected = call("matmul", x, columns)
    if op.optional(3):
        both = _shaped(op[3], "B", ways, width * 2)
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
        backwards=_BACKWARDS[direction],
        activations=_activations(op, cell, ways),
        clip=op.attr("clip"),
        coupled=bool(op.attr("input_forget")),
    )
    sequence: Node = Projection(layer, 0)
    if batch_first:
        sequence = call("transpose", sequence, order=(2, 0, 1, 3))
    lasts = (Projection(layer, 1 + n) for n in range(len(CELLS[cell].states)))
    return [sequence, *map(batch_second, lasts)]


CONVERTERS |= {cell.upper(): partial(_layer, cell) for cell in CELLS}
