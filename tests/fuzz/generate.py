"""From a seed to a case."""

from contextlib import suppress

import numpy as np
from onnx import helper

from tests.fuzz import sampling  # noqa: F401
from tests.fuzz.bounds import exactly
from tests.fuzz.case import Case, Unfit, declared, walk
from tests.fuzz.draft import Draft
from tests.fuzz.operators import STEPS
from tests.fuzz.patterns import PATTERNS
from tests.fuzz.stresses import STRESSES
from tunewell.compiler.frontend import converters  # noqa: F401
from tunewell.compiler.frontend.onnx_node import CONVERTERS

OPSETS = (7, *range(9, 15), *range(16, 30), 13, 17, 29)
# Each way of adding a node has a like chance, however many operators share it.
_NAMES = sorted(name for name in STEPS if name in CONVERTERS)
_WEIGHTS = [list(STEPS.values()).count(STEPS[name]) ** -0.5 for name in _NAMES]


def generate(seed):
    d = Draft(seed, OPSETS)
    while not d.nodes:
        _grow(d, d.one(1, 2, 3, 4, 6, 8), 2)
    read = {name for node in walk(d.nodes) for name in node.input}
    made = [name for node in d.nodes for name in node.output]
    outputs = [name for name in made if name not in read or d.chance(0.07)]
    outputs += [name for name in d.leaves if d.chance(0.01)]
    return Case(
        d.opset,
        d.leaves,
        tuple(d.nodes),
        tuple(outputs),
        d.runs,
        schedules=d.maybe(d.rng.randrange(10**6)),
        threads=d.one(1, 1, 2),
        target=d.one("host", "host", "x86-64-v3"),
    ).pruned()


def _grow(d, steps, depth):
    for _ in range(steps):
        with suppress(Unfit):  # Whatever a step has added up to then is valid.
            if depth and d.chance(0.04):
                d.one(_branch, _loop, _branch, _loop, _scan)(d, depth - 1)
            elif d.chance(0.06):
                d.one(*STRESSES)(d)
            elif d.chance(0.25):
                d.one(*PATTERNS)(d)
            else:
                [name] = d.rng.choices(_NAMES, _WEIGHTS)
                STEPS[name](d, name)


def _result(d, x, depth, fits):
    """Grow a sub-graph from x, and give the last of its values that has x's type and fits."""
    d.pool.append(x)
    _grow(d, d.one(1, 2, 3), depth)
    return d.Identity([v for v in d.pool if (v.dtype, v.rank) == (x.dtype, x.rank) and fits(v)][-1])


def _declared(*values):
    return [declared(v.name, np.dtype(v.dtype), [None] * v.rank) for v in values]


def _branch(d, depth):
    x, branches = d.pick(), {}
    for name in ("then_branch", "else_branch"):
        with d.scope() as nodes:
            result = _result(d, x, depth, lambda _: True)
        branches[name] = helper.make_graph(nodes, name, [], _declared(result))
    by_size = d.opset >= 9 and d.chance(0.3)
    condition = d.Greater(d.Size(x), np.array(d.size())) if by_size else d.leaf([], "bool", 0.15)
    d.If(condition, **branches)


def _loop(d, depth):
    x = d.pick()
    with d.scope() as nodes:
        step, go_on = (d.bind(next(d.names), [exactly(np.array(v))] * d.runs) for v in (0, True))
        state = d.bind(next(d.names), x.runs)
        d.pool.append(step)
        result = _result(d, state, depth, lambda v: v.shapes == x.shapes)
        going = d.Less(step, np.array(1)) if d.chance(0.3) else d.Identity(go_on)
        results = _declared(going, result, d.Identity(d.one(result, state, step)))
    body = helper.make_graph(nodes, "body", _declared(step, go_on, state), results)
    d.Loop(d.given(d.one(1, 2, 3)), d.one(np.array(True), None), x, body=body, outputs=2)


def _scan(d, depth):
    if d.opset < 9:
        return
    x = d.pick(ranks=range(4))
    rows = d.leaf([d.one(1, 2, 3), *x.shape], x.dtype)
    with d.scope() as nodes:
        state, row = (d.bind(next(d.names), x.runs) for _ in range(2))
        mixed = d.Xor(state, row) if x.dtype == "bool" else d.Sub(state, row)
        result = _result(d, mixed, depth, lambda v: v.shapes == x.shapes)
        results = _declared(result, d.Identity(d.one(result, state, row)))
    body = helper.make_graph(nodes, "body", _declared(state, row), results)
    d.Scan(x, rows, body=body, num_scan_inputs=1, scan_input_directions=d.maybe([1]), outputs=2)
