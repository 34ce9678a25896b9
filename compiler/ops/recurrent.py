"""The recurrences of RNN, GRU and LSTM, as scans."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from tunewell.compiler import te
from tunewell.compiler.dtypes import FLOATS, computed_as
from tunewell.compiler.errors import Error
from tunewell.compiler.graph.registry import OPERATORS, Kind, declare
from tunewell.compiler.graph.types import TensorType, TupleType
from tunewell.compiler.ops.checks import Shape, check_choice, common_dtype, same_size
from tunewell.compiler.ops.indexing import chosen, product
from tunewell.compiler.te import Tensor, Value

Activation: TypeAlias = tuple[Any, ...]  # A name, and the numbers that it takes.
MATRICES = ("weights", "after_reset")  # The arguments that may be 16-bit floats.

# By ONNX's names, each with the defaults of its alpha and its beta, if it has those.
ACTIVATIONS: Mapping[str, tuple[Callable[..., Value], tuple[float, ...]]] = {
    "relu": (lambda x: te.maximum(x, 0), ()),
    "tanh": (te.tanh, ()),
    "sigmoid": (te.sigmoid, ()),
    "affine": (lambda x, a, b: x * a + b, (1.0, 0.0)),
    "leakyrelu": (lambda x, a: te.select(x < 0, x * a, x), (0.01,)),
    "thresholdedrelu": (lambda x, a: te.select(x > a, x, 0), (1.0,)),
    "scaledtanh": (lambda x, a, b: te.tanh(x * b) * a, (1.0, 1.0)),
    "hardsigmoid": (lambda x, a, b: te.minimum(te.maximum(x * a + b, 0), 1), (0.2, 0.5)),
    "elu": (lambda x, a: te.select(x < 0, (te.exp(x) - 1) * a, x), (1.0,)),
    "softsign": (lambda x: x / (1 + abs(x)), ()),
    "softplus": (lambda x: te.maximum(x, 0) + te.log(1 + te.exp(-abs(x))), ()),
}


@dataclass(frozen=True, slots=True)
class _Step:
    """One step of all directions at once, so that threads can take a direction each.

    Its tensors are `[direction, batch, unit]`, with the gates side by side along the last axis.
    """

    t: Value
    states: Sequence[Tensor]
    x: Tensor
    given: Mapping[str, Tensor]
    backwards: Sequence[bool]
    activations: Sequence[Sequence[Activation]]
    clip: float | None

    def compute(self, body: Callable[..., Any], name: str) -> Any:
        return te.compute(self.states[0].shape[1:], body, name)

    def before(self, state: int, d: Value, b: Value, j: Value) -> Value:
        return self.states[state][self.t - 1, d, b, j]

    def at_time(self, d: Value, read: Callable[[Value], Value]) -> Value:
        times = (self.x.shape[0] - self.t if back else self.t - 1 for back in self.backwards)
        return chosen(d, list(map(read, times)))

    def column(self, gate: int, j: Value) -> Value:
        return j + self.states[0].shape[-1] * gate

    def input(self, gate: int, d: Value, b: Value, j: Value) -> Value:
        return self.at_time(d, lambda time: self.x[time, b, d, self.column(gate, j)])

    def product(self, weights: Tensor, left: Callable[..., Value] | None = None) -> Any:
        """Of the hidden state, or of `left`."""
        read, k = left or (lambda *i: self.before(0, *i)), te.reduce_axis(weights.shape[1])
        shape = (*self.states[0].shape[1:3], weights.shape[2])

        def dot(rows: Callable[..., Value]) -> Any:
            return te.compute(
                shape, lambda d, b, j: te.sum(product(rows(d, b, k), weights[d, k, j]), k), "dot"
            )

        return self._in_bytes(dot, read) if weights.dtype == "int8" else dot(read)

    def _in_bytes(self, dot: Callable[..., Tensor], read: Callable[..., Value]) -> Any:
        """Each direction's rows are quantised together. One whose sequence has ended counts as
        zeros, so that it does not widen the others' range."""
        given, (ways, batch, units) = self.given, self.states[0].shape[1:]

        def quantised(d: int) -> Sequence[Tensor]:
            def live(b: Value, j: Value) -> Value:
                if "lengths" not in given:
                    return read(d, b, j)
                return te.select(self.t - 1 <= given["lengths"][b], read(d, b, j), 0)

            rows = te.compute((batch, units), live, "live")
            return OPERATORS["dynamic_quantize"].lower([rows], {})

        parts, scales, zeros = zip(*map(quantised, range(len(self.backwards))), strict=True)
        q = self.compute(lambda d, *i: chosen(d, [part[i] for part in parts]), "bytes")
        sums, k = dot(lambda *i: q[i]), te.reduce_axis(units)
        totals = te.compute((ways, batch), lambda *i: te.sum(q[*i, k].astype("int32"), k), "totals")

        def real(d: Value, b: Value, j: Value) -> Value:
            scale, zero = (chosen(d, [own[()] for own in each]) for each in (scales, zeros))
            exact = sums[d, b, j] - zero.astype("int32") * given["weight_sums"][d, j]
            if "weight_zeros" in given:
                exact -= given["weight_zeros"][d, j] * totals[d, b]
            return exact.astype(scale.dtype) * (scale * given["weight_scales"][d, j])

        return te.compute(sums.shape, real, "real")

    def activate(self, number: int, d: Value, x: Value, clipped: bool = True) -> Value:
        if clipped and self.clip is not None:
            x = te.minimum(te.maximum(x, -self.clip), self.clip)
        kinds = dict.fromkeys(own[number] for own in self.activations)
        return chosen(d, [ACTIVATIONS[name][0](x, *numbers) for name, *numbers in kinds])

    def next(self, state: int, body: Callable[..., Value]) -> Any:
        """A state's next row. Past the end of its sequence, it stays as it is."""

        def held(d: Value, b: Value, j: Value) -> Value:
            inside = self.at_time(d, lambda time: time < self.given["lengths"][b])
            return te.select(inside, body(d, b, j), self.before(state, d, b, j))

        return self.compute(held if "lengths" in self.given else body, "next")


def _rnn(s: _Step, weights: Tensor, coupled: bool) -> list[Tensor]:
    dot = s.product(weights)
    return [s.next(0, lambda d, b, j: s.activate(0, d, s.input(0, d, b, j) + dot[d, b, j]))]


def _gru(s: _Step, weights: Tensor, coupled: bool) -> list[Tensor]:
    dot = s.product(weights)

    def gate(number: int, d: Value, b: Value, j: Value) -> Value:
        return s.activate(0, d, s.input(number, d, b, j) + dot[d, b, s.column(number, j)])

    if "after_reset" in s.given:
        reset = s.compute(lambda *i: gate(1, *i) * s.before(0, *i), "reset")
        second = s.product(s.given["after_reset"], lambda *i: reset[i])

    def hidden(d: Value, b: Value, j: Value) -> Value:
        if "after_reset" in s.given:
            carried = second[d, b, j]
        else:
            carried = dot[d, b, s.column(2, j)]
            carried += s.given["bias"][d, j] if "bias" in s.given else 0
            carried *= gate(1, d, b, j)
        update, new = gate(0, d, b, j), s.activate(1, d, s.input(2, d, b, j) + carried)
        return (1 - update) * new + update * s.before(0, d, b, j)

    return [s.next(0, hidden)]


def _lstm(s: _Step, weights: Tensor, coupled: bool) -> list[Tensor]:
    dot = s.product(weights)

    def total(gate: int, d: Value, b: Value, j: Value) -> Any:
        return s.input(gate, d, b, j) + dot[d, b, s.column(gate, j)]

    def gate(number: int, cell: Value, d: Value, b: Value, j: Value) -> Value:
        value = total(number, d, b, j)
        if "peepholes" in s.given:
            value += s.given["peepholes"][d, s.column(number, j)] * cell
        return s.activate(0, d, value)

    def remembered(d: Value, b: Value, j: Value) -> Value:
        old = s.before(1, d, b, j)
        admit = gate(0, old, d, b, j)
        keep = 1 - admit if coupled else gate(2, old, d, b, j)
        return keep * old + admit * s.activate(1, d, total(3, d, b, j))

    def hidden(d: Value, b: Value, j: Value) -> Value:
        return gate(1, cell[d, b, j], d, b, j) * s.activate(2, d, cell[d, b, j], clipped=False)

    cell = s.next(1, remembered)
    return [s.next(0, hidden), cell]


@dataclass(frozen=True, slots=True)
class Cell:
    step: Callable[[_Step, Tensor, bool], list[Tensor]]
    gates: int
    states: tuple[str, ...]
    activations: tuple[str, ...]


CELLS = {
    "rnn": Cell(_rnn, 1, ("hidden",), ("tanh",)),
    "gru": Cell(_gru, 3, ("hidden",), ("sigmoid", "tanh")),
    "lstm": Cell(_lstm, 4, ("hidden", "cell"), ("sigmoid", "tanh", "tanh")),
}


def _recurrent_type(
    x: TensorType,
    weights: TensorType,
    *others: TensorType,
    cell: str,
    backwards: tuple[bool, ...],
    activations: tuple[tuple[Activation, ...], ...],
    given: tuple[str, ...] = (),
    clip: float | None = None,
    coupled: bool = False,
    joined: bool = False,
) -> TupleType:
    check_choice("cell", cell, list(CELLS))
    if (len(x.shape), len(weights.shape), len(others)) != (4, 3, len(given)):
        raise Error("it takes projected inputs, recurrent weights, and whatever `given` names")
    (steps, batch, *_), units, ways = x.shape, weights.shape[1], len(backwards)
    if [len(own) for own in activations] != [len(CELLS[cell].activations)] * ways or not ways:
        raise Error(f"each direction takes {len(CELLS[cell].activations)} activations")
    for name, *_ in (each for own in activations for each in own):
        check_choice("the activation", name, list(ACTIVATIONS))
    gates, state = CELLS[cell].gates, (ways, batch, units)
    columns = units * (gates - ("after_reset" in given))
    shapes: dict[str, Shape] = {
        "x": (steps, batch, ways, units * gates),
        "weights": (ways, units, columns),
        **dict.fromkeys(("weight_scales", "weight_sums", "weight_zeros"), (ways, columns)),
        **dict.fromkeys(CELLS[cell].states, state),
        "lengths": (batch,),
        "peepholes": (ways, units * 3),
        "after_reset": (ways, units, units),
        "bias": (ways, units),
    }
    named = dict(zip(("x", "weights", *given), (x, weights, *others), strict=True))
    for name, kind in named.items():
        check_choice("the argument", name, list(shapes))
        if len(kind.shape) != len(shapes[name]):
            raise Error(f"its argument {name!r} must have the shape {list(shapes[name])}")
        for size, wanted in zip(kind.shape, shapes[name], strict=True):
            same_size(size, wanted)
    if "lengths" in named:
        common_dtype([named.pop("lengths")], ["int32", "int64"])
    for name in named.keys() & MATRICES:
        named[name] = TensorType(named[name].shape, computed_as(named[name].dtype))
    if is_quantised := weights.dtype == "int8":
        if not {"weight_scales", "weight_sums"} <= named.keys():
            raise Error("int8 weights need 'weight_scales' and 'weight_sums'")
        del named["weights"]
        common_dtype(
            [named.pop(n) for n in ("weight_sums", "weight_zeros") if n in named], ["int32"]
        )
    dtype = common_dtype(list(named.values()), ["float32"] if is_quantised else FLOATS)
    sequence = (steps, batch, ways, units) if joined else (steps, *state)
    results = (sequence, *(state for _ in CELLS[cell].states))
    return TupleType(tuple(TensorType(shape, dtype) for shape in results))


def _recurrent(
    result: Shape,
    x: Tensor,
    weights: Tensor,
    *others: Tensor,
    cell: str,
    given: tuple[str, ...],
    coupled: bool,
    joined: bool,
    backwards: Sequence[bool],
    **attrs: Any,
) -> Any:
    named, zero = dict(zip(given, others, strict=True)), te.const(0, x.dtype)
    steps, batch, count, _ = x.shape
    shape = count, batch, result[-1]
    if stated := named.get("lengths"):
        # As an index, a length outside the sequence fails the run.
        possible = te.compute((steps + 1,), lambda n: n, "possible")
        named["lengths"] = te.compute(stated.shape, lambda b: possible[stated[b]], "lengths")
    # Rows that are quantised together affect each other, so it matters which steps coincide. As in
    # ONNX Runtime, all start at once: backwards, that is each from its own end.
    turned = bool(stated) and weights.dtype not in FLOATS and any(backwards)

    def left(time: Value, b: Value) -> Value:
        """The steps from this one to the end of its sequence."""
        return te.maximum(named["lengths"][b] - time, 1) if turned else steps - time

    def in_turn(time: Value, b: Value, d: Value, j: Value) -> Value:
        return chosen(d, [x[left(time, b) - 1 if back else time, b, d, j] for back in backwards])

    inputs = te.compute(x.shape, in_turn, "turned") if turned else x
    ways = [back and not turned for back in backwards]

    def first(name: str) -> Any:
        return te.compute(
            (1, *shape), lambda _, *i: named[name][i] if name in named else zero, name
        )

    def update(t: Value, *states: Tensor) -> list[Tensor]:
        return CELLS[cell].step(_Step(t, states, inputs, named, ways, **attrs), weights, coupled)

    def reached(time: Value | int, b: Value, value: Value) -> Value:
        return te.select(time < named["lengths"][b], value, zero) if stated else value

    def sequence(time: Value, first: Value, second: Value, j: Value) -> Value:
        d, b = (second, first) if joined else (first, second)
        rows = (left(time, b) if back else time + 1 for back in backwards)
        return reached(time, b, chosen(d, [states[0][row, d, b, j] for row in rows]))

    def last(state: Tensor) -> Any:
        return te.compute(shape, lambda d, b, j: reached(0, b, state[steps, d, b, j]), "last")

    states = te.scan(steps + 1, list(map(first, CELLS[cell].states)), update, cell)
    return te.compute(result, sequence, "sequence"), *map(last, states)


# From `[step, batch, direction, gates * units]`, the inputs times their weights, it gives each
# step's hidden state and then the last of each state. The gates are in ONNX's order.
# The steps are `[step, direction, batch, unit]`, or `[step, batch, direction, unit]` if `joined`.
# With int8 weights the hidden state is quantised at each step. For each column, `weight_sums` is
# then the sum of the weights less their zero point.
declare("recurrent", Kind.OPAQUE, _recurrent_type, _recurrent)
