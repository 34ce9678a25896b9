"""What a graph must give: each value in float64, and how far from it a right answer may lie."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tests.fuzz.case import Unfit, attributes
from tests.fuzz.errors import KEEP_ZEROS, error_rule
from tests.fuzz.reference import evaluator, result_types

_MAX_ELEMENTS = 60_000


@dataclass(frozen=True)
class Bounded:
    """A radius of 0 means exactly this, and an infinite one that anything is right.

    If `signed`, so is the sign of each exact zero.
    """

    value: np.ndarray
    radius: np.ndarray
    dtype: np.dtype
    signed: bool = True

    @cached_property
    def unknown(self):
        return np.isinf(self.radius)

    @cached_property
    def is_exact(self):
        return not self.radius.any()

    @cached_property
    def array(self):
        return self.value.astype(self.dtype)

    def misses(self, got, slack=0.0):
        """Where an array is not a right answer. `slack` is a share of the largest value."""
        if self.dtype.kind != "f":
            return (got != self.value) & (abs(got.astype("d") - self.value) >= 2 * self.radius)
        extra = slack * abs(self.value[np.isfinite(self.value)]).max(initial=1)
        near = (abs(got - self.value) <= self.radius + extra) | (got == self.value)
        if self.signed and not slack:
            near &= (self.radius > 0) | (np.signbit(got) == np.signbit(self.value))
        return ~(near | (np.isnan(got) & np.isnan(self.value)) | self.unknown)


def exactly(array):
    value = array.astype("d") if array.dtype.kind == "f" else array
    return _stored(value, np.zeros(array.shape), array.dtype, True, True)


def _stored(value, radius, dtype, signed, overflows):
    """Add what it costs to hold a value in its type. Unless it `overflows` for certain, as a
    product that may fuse with a sum does not, nothing is known of one that is too large."""
    radius = np.broadcast_to(np.where(np.isnan(radius), np.inf, radius), value.shape)
    if dtype.kind != "f":
        return Bounded(value.astype(dtype), radius, dtype)
    limits, size, finite = np.finfo(dtype), abs(value), np.isfinite(value)
    rounds = finite & ((radius > 0) | (value.astype(dtype) != value))
    radius = radius + np.where(rounds, size * float(limits.eps), 0)
    radius = radius + np.where(rounds & (size < limits.tiny), float(limits.smallest_subnormal), 0)
    past = finite & overflows & (size - radius > 2 * float(limits.max))
    radius = np.where(finite & (size + radius > limits.max), np.inf, radius)
    value = np.where(past, value * np.inf, value)
    radius = np.where(past | ~(finite | np.isinf(radius)), 0, radius)
    return Bounded(value, radius, dtype, signed)


def evaluate(case):
    """For each run, every value of the main graph by name."""
    runs = []
    for run in range(case.runs):
        known = {name: exactly(leaf.at(run)) for name, leaf in case.leaves.items()}
        runs.append(_run(case.nodes, case.opset, known))
    return runs


def _run(nodes, opset, known):
    for node in nodes:
        known.update(zip(node.output, apply(node, opset, known), strict=True))
    return known


def apply(node, opset, known):
    """The node's results, given the values before it."""
    args = [known[name] if name else None for name in node.input]
    if control := {"If": _if, "Loop": _loop, "Scan": _scan}.get(node.op_type):
        return control(opset, known, *args, **attributes(node))
    types = result_types(node, opset, [arg and arg.array for arg in args])
    if any(np.prod([size or 1 for size in shape or ()]) > _MAX_ELEMENTS for _, shape in types):
        raise Unfit("the result is too large")
    run = evaluator(node, opset, [arg and arg.value for arg in args])
    values, radii = error_rule(node, run, args, [dtype for dtype, _ in types])
    signed = node.op_type in KEEP_ZEROS and all(arg.signed for arg in args if arg)
    results = []
    for value, radius, (dtype, shape) in zip(values, radii, types, strict=False):
        if value.size > _MAX_ELEMENTS or not (shape is None or _fits(shape, value.shape)):
            raise Unfit(f"{node.op_type} gives {value.shape}, and is inferred to give {shape}")
        # Between float16 operators, values are kept in float32.
        overflows = node.op_type == "Cast" or (
            dtype != "e" and node.op_type not in ("Mul", "Div", "Pow")
        )
        wide = value.astype("d") if dtype.kind == "f" else value
        results.append(_stored(wide, radius, dtype, signed, overflows))
    return results


def _fits(inferred, shape):
    return len(inferred) == len(shape) and all(
        size in (None, own) for size, own in zip(inferred, shape, strict=True)
    )


def _call(graph, opset, known, *args):
    known = known | {each.name: arg for each, arg in zip(graph.input, args, strict=True)}
    known = _run(graph.node, opset, known)
    return [known[each.name] for each in graph.output]


def _decided(scalar):
    if not scalar.is_exact or scalar.value.size != 1:
        raise Unfit("the path depends on rounding")
    return scalar.value.item()


def _if(opset, known, condition, then_branch, else_branch):
    # Both, since the branch that is not taken must be valid too.
    both = [_call(branch, opset, known) for branch in (else_branch, then_branch)]
    return both[_decided(condition)]


def _loop(opset, known, count, go_on, state, body):
    """The body has one state, and one result to stack."""
    rows, go_on = [], go_on or exactly(np.array(True))
    while len(rows) < _decided(count) and _decided(go_on):
        go_on, state, row = _call(body, opset, known, exactly(np.array(len(rows))), go_on, state)
        rows.append(row)
    return [state, _stacked(rows)]


def _scan(opset, known, state, x, body, num_scan_inputs, scan_input_directions=(0,)):
    rows = []
    for n in range(len(x.value))[:: -1 if scan_input_directions[0] else 1]:
        given = replace(x, value=x.value[n, ...], radius=x.radius[n, ...])
        shape, (state, row) = state.value.shape, _call(body, opset, known, state, given)
        if state.value.shape != shape:
            raise Unfit("the state changes its shape")
        rows.append(row)
    return [state, _stacked(rows)]


def _stacked(rows):
    if len({row.value.shape for row in rows}) != 1:
        raise Unfit("the rows have no one shape")
    value, radius = np.stack([row.value for row in rows]), np.stack([row.radius for row in rows])
    return replace(rows[0], value=value, radius=radius, signed=False)
