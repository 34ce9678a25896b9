"""Conditionals and loops."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import TypeAlias

import numpy as np
from onnx import GraphProto

from tunewell.compiler.errors import Error
from tunewell.compiler.frontend.building import integer, picked
from tunewell.compiler.frontend.onnx_node import TAKE_SEQUENCES, OnnxNode, converts, from_front
from tunewell.compiler.frontend.ragged import Ragged, as_ragged, empty_like, is_like
from tunewell.compiler.graph.matching import is_call, shape_of, tensor_type
from tunewell.compiler.graph.nodes import Constant, Function, If, Loop, Node, Projection, Tuple, Var
from tunewell.compiler.graph.types import TensorType, TupleType
from tunewell.compiler.ops import call
from tunewell.compiler.ops.checks import same_size
from tunewell.compiler.tir.index import Dim, Symbol, fresh_size, symbols

# From the step, the state and a dict for the values that it captures: whether to go on, the next
# state and the rows.
_Step: TypeAlias = Callable[[Node, Sequence[Node], dict[Node, Var]], Sequence[Node]]

TRUE = Constant(np.array(True))
_MAX_SCAN_BATCH = 64
_ONE_SIZE = TensorType((), "int64"), TensorType((1,), "int64")


@converts("If")
def _if(op: OnnxNode) -> Sequence[Node]:
    branches, condition = (op.attr("then_branch"), op.attr("else_branch")), _scalar(op[0], "bool")
    if (known := op.knowledge.value(condition)) is not None:
        # The other branch may not fit these shapes at all.
        return op.subgraph(branches[not known], [], None)
    then, otherwise = (op.knowledge.apart(partial(op.subgraph, b, [], None)) for b in branches)
    if len(then) != len(otherwise):
        raise Error(f"its branches give {len(then)} and {len(otherwise)} results")
    if _is_squeeze_if_one(op, branches[0], condition, then, otherwise):
        return op.subgraph(branches[0], [], None)
    found: list[Symbol] = []
    types = [
        _joined(tensor_type(a), tensor_type(b), found, f"{op.name}.{n}", "its branches give")
        for n, (a, b) in enumerate(zip(then, otherwise, strict=True))
    ]
    node = If(
        condition,
        Tuple(tuple(then)),
        Tuple(tuple(otherwise)),
        TupleType(tuple(types)),
        tuple(found),
    )
    return [Projection(node, n) for n in range(len(types))]


def _is_squeeze_if_one(
    op: OnnxNode, branch: GraphProto, test: Node, then: Sequence[Node], otherwise: Sequence[Node]
) -> bool:
    """PyTorch writes `squeeze` of a dynamic axis so. Squeeze fails the runs that want the other
    branch, whose rank differs."""
    while is_call(test, "reshape", "cast"):
        test = test.args[0]
    operators = [n.op_type for n in branch.node if n.op_type not in ("Constant", "Identity")]
    if operators != ["Squeeze"] or len(then) != 1 or not is_call(test, "equal"):
        return False
    if any(each.type not in _ONE_SIZE for each in test.args):
        return False
    size, one = (op.knowledge.entries(each).flat[0] for each in test.args)
    source = then[0]
    while source is not otherwise[0] and is_call(source, "reshape", "expect_shape"):
        source = source.args[0]
    whole, kept = shape_of(otherwise[0]), shape_of(then[0])
    return source is otherwise[0] and one == 1 and whole.count(size) > kept.count(size)


@converts("Loop")
def _loop(op: OnnxNode) -> Sequence[Node]:
    body, start = op.attr("body"), op.optional(1)
    count = _scalar(op.optional(0) or integer(np.iinfo("int64").max), "int64")
    if start:
        count = call("where", _scalar(start, "bool"), count, integer(0))
    ranks = [len(each.type.tensor_type.shape.dim) for each in body.input[:2]]

    def step(number: Node, state: Sequence[Node], captured: dict[Node, Var]) -> Sequence[Node]:
        own = (
            call("reshape", x, shape=(1,) * n) for x, n in zip((number, TRUE), ranks, strict=False)
        )
        go_on, *results = op.subgraph(body, [*own, *state], captured)
        # ONNX's text ignores this after a count alone. ONNX Runtime does not, and `break` needs it.
        return _scalar(go_on, "bool"), *results

    first = [op[n] for n in range(2, len(op.inputs))]
    if any(isinstance(each, Tuple) for each in first):
        return _with_sequences(op, count, first, step)
    return repeated(op, count, first, step)


TAKE_SEQUENCES.add("Loop")


def _with_sequences(op: OnnxNode, count: Node, first: Sequence[Node], step: _Step) -> list[Node]:
    """A sequence is carried as the fields of a `Ragged`. A trial shows what a step adds to it."""
    forms = list(first)
    fixed = {n: own for n, own in enumerate(first) if type(own) is Tuple}

    def regrouped(values: Sequence[Node]) -> list[Node]:
        rest = iter(values)
        grouped = [
            replace(own, fields=tuple(islice(rest, len(own.fields))))
            if isinstance(own, Tuple)
            else next(rest)
            for own in forms
        ]
        return [*grouped, *rest]

    def trial(number: Node, state: Sequence[Node], captured: dict[Node, Var]) -> Sequence[Node]:
        go_on, *results = step(number, given := regrouped(state), captured)
        outer = symbols(size for node in (*_flat(first), *captured) for size in shape_of(node))
        for n, result in enumerate(results[: len(first)]):
            if n in fixed and type(result) is Tuple:
                items = (*fixed[n].fields, *result.fields)
                empty[n], results[n] = empty_like(items, partial(_is_inner, outer=outer)), given[n]
        return go_on, *_flat(results[: len(first)])

    def carried(number: Node, state: Sequence[Node], captured: dict[Node, Var]) -> Sequence[Node]:
        go_on, *results = step(number, regrouped(state), captured)
        for n, (form, result) in enumerate(zip(forms, results, strict=False)):
            if isinstance(form, Tuple) and not is_like(result, form):
                raise Error(f"it may only add to the sequence that is its state {n}; export it so")
        return go_on, *_flat(results[: len(first)]), *results[len(first) :]

    empty: dict[int, Ragged] = {}
    if fixed:
        repeated(op, count, _flat(first), trial)
    for n, sequence in fixed.items():
        forms[n] = as_ragged(sequence, empty.get(n))
    return regrouped(repeated(op, count, _flat(forms), carried))


def _flat(values: Sequence[Node]) -> list[Node]:
    return [x for each in values for x in (each.fields if isinstance(each, Tuple) else [each])]


@converts("Scan")
def _scan(op: OnnxNode) -> Sequence[Node]:
    return _batched_scan(op) if op.version < 9 else _single_scan(op)


def _batched_scan(op: OnnxNode) -> Sequence[Node]:
    """Opset 8 has a batch axis first, and a length for each sequence. Each gets its own loop."""
    args, lengths = [op[n] for n in range(1, len(op.inputs))], op.ints(0, "sequence_lens")
    attrs = {name: op.attr(name) for name in ("body", "num_scan_inputs")}
    attrs["scan_input_directions"] = op.attr("directions")
    states = len(args) - attrs["num_scan_inputs"]
    if len(shape_of(args[-1])) < 2 or {shape_of(x)[:1] for x in args} != {shape_of(args[-1])[:1]}:
        raise Error("its inputs must share a batch axis; export the model again")
    batch, steps = shape_of(args[-1])[:2]
    if not isinstance(batch, int) or not 0 < batch <= _MAX_SCAN_BATCH:
        raise Error(
            f"in opset 8 its batch must be fixed, from 1 to {_MAX_SCAN_BATCH}; export the model "
            "with a later opset"
        )
    if lengths is not None and (len(lengths) != batch or min(lengths) < 0):
        raise Error(f"its sequence_lens must be {batch} lengths, not {lengths}")

    def one(n: int) -> list[Node]:
        own = [picked(x, 0, n) for x in args]
        if lengths:
            own[states:] = (call("slice", x, axis=0, stop=lengths[n]) for x in own[states:])
        results = _single_scan(replace(op, inputs=own, unread=dict(attrs)))
        for position, x in enumerate(results[states:] if lengths else (), states):
            length, *row = shape_of(x)
            results[position] = call("pad", x, pads=[(0, steps - length), *[(0, 0)] * len(row)])
        return [call("reshape", x, shape=(1, *shape_of(x))) for x in results]

    return [call("concat", *parts, axis=0) for parts in zip(*map(one, range(batch)), strict=True)]


def _single_scan(op: OnnxNode) -> list[Node]:
    body, scanned = op.attr("body"), op.attr("num_scan_inputs")
    if not 0 < scanned <= len(op.inputs):
        raise Error(f"it cannot scan {scanned} of {len(op.inputs)} inputs")
    first, sources = op.args[:-scanned], op.args[-scanned:]
    axes = _each(op, "scan_input_axes", scanned)
    axes = [from_front(axis, len(shape_of(x))) for axis, x in zip(axes, sources, strict=True)]
    length = shape_of(sources[0])[axes[0]]
    for n, backwards in enumerate(_each(op, "scan_input_directions", scanned)):
        x = _moved(sources[n], axes[n], 0)
        same_size(shape_of(x)[0], length)
        x = call("expect_shape", x, shape=(length, *shape_of(x)[1:]))
        sources[n] = call("slice", x, axis=0, step=-1) if backwards else x

    def step(number: Node, state: Sequence[Node], captured: dict[Node, Var]) -> Sequence[Node]:
        rows = [call("gather", inside(x, captured), number) for x in sources]
        return TRUE, *op.subgraph(body, [*state, *rows], captured)

    count = picked(call("shape_of", sources[0]), 0, 0)
    results = repeated(op, op.knowledge.settled(count), first, step)
    stacks = results[len(first) :]
    ways = (_each(op, f"scan_output_{name}", len(stacks)) for name in ("axes", "directions"))
    for n, (x, axis, backwards) in enumerate(zip(stacks, *ways, strict=True), len(first)):
        x = call("expect_shape", x, shape=(length, *shape_of(x)[1:]))
        x = call("slice", x, axis=0, step=-1) if backwards else x
        results[n] = _moved(x, 0, from_front(axis, len(shape_of(x))))
    return results


def inside(x: Node, captured: dict[Node, Var]) -> Node:
    """A value from outside a loop, as its step reads it."""
    return x if isinstance(x, Constant) else captured.setdefault(x, Var("outer", x.type))


def repeated(op: OnnxNode, count: Node, first: Sequence[Node], step: _Step) -> list[Node]:
    """A state's size becomes a symbol as soon as a step changes it, until none changes more."""
    types, trips = list(map(tensor_type, first)), fresh_size(f"{op.name}.steps")
    found = symbols([trips])
    while True:
        number, state = Var("step", count.type), [Var(f"state{n}", t) for n, t in enumerate(types)]
        captured: dict[Node, Var] = {}
        results = op.knowledge.apart(partial(step, number, state, captured))
        if any(isinstance(each, Tuple) for each in results):
            raise Error("its body gives a sequence in place of a tensor; export the model again")
        if len(results) <= len(state):
            raise Error(f"its body gives {len(results) - 1} results for {len(state)} states")
        wider = [
            _joined(old, tensor_type(new), found, f"{op.name}.{n}", "its state is")
            for n, (old, new) in enumerate(zip(types, results[1:], strict=False))
        ]
        if wider == types:
            break
        types = wider
    outer = symbols(size for node in (*first, *captured) for size in shape_of(node))
    for n, row in enumerate(map(tensor_type, results[1 + len(state) :]), len(state)):
        shape = [
            _found(found, f"{op.name}.{n}", axis) if _is_inner(size, outer) else size
            for axis, size in enumerate(row.shape, 1)
        ]
        types.append(TensorType((trips, *shape), row.dtype))
    body = Function((number, *state, *captured.values()), Tuple(tuple(results)))
    node = Loop(body, count, tuple(first), tuple(captured), TupleType(tuple(types)), tuple(found))
    return [Projection(node, n) for n in range(len(types))]


def _joined(
    one: TensorType, other: TensorType, found: list[Symbol], name: str, what: str
) -> TensorType:
    """A type that holds both. Where their sizes differ it has a symbol, which joins `found`."""
    if (one.dtype, len(one.shape)) != (other.dtype, len(other.shape)):
        raise Error(
            f"{what} {one} and {other}, which differ in rank or element type; fix the sizes that "
            "decide between them with dims"
        )
    shape = (
        size
        if size == new or not set(found).isdisjoint(symbols([size]))
        else _found(found, name, axis)
        for axis, (size, new) in enumerate(zip(one.shape, other.shape, strict=True))
    )
    return TensorType(tuple(shape), one.dtype)


def _found(found: list[Symbol], name: str, axis: int) -> Dim:
    found += symbols([size := fresh_size(f"{name}[{axis}]")])
    return size


def _is_inner(size: Dim, outer: Sequence[Symbol]) -> bool:
    return any(symbol.token and symbol not in outer for symbol in symbols([size]))


def _scalar(node: Node, dtype: str) -> Node:
    if isinstance(node, Tuple) or tensor_type(node).dtype != dtype:
        raise Error(f"it needs one {dtype} value, not {node.type}")
    return call("reshape", node, shape=())


def _each(op: OnnxNode, name: str, count: int) -> list[int]:
    values: list[int] = op.attr(name) or [0] * count
    if len(values) != count:
        raise Error(f"its {name} must have {count} entries, not {values}")
    return values


def _moved(x: Node, source: int, destination: int) -> Node:
    order = [axis for axis in range(len(shape_of(x))) if axis != source]
    order.insert(destination, source)
    return call("transpose", x, order=order)
