"""Random graphs on square matrices, and their values by NumPy."""

import numpy as np
from hypothesis import strategies as st

from tunewell import graph as g
from tunewell.compiler.graph.nodes import (
    Call,
    Constant,
    Function,
    If,
    Projection,
    Tuple,
    Var,
    operands,
    post_order,
)

SIZE = 4


def _softmax(x, axis):
    exp = np.exp(x - x.max(axis, keepdims=True))
    return exp / exp.sum(axis, keepdims=True)


_NUMPY = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "less": np.less,
    "matmul": np.matmul,
    "tanh": np.tanh,
    "relu": lambda x: np.maximum(x, 0),
    "transpose": lambda x, order: x.transpose(order),
    "reshape": lambda x, shape: x.reshape(shape),
    "sum": lambda x, axes, keepdims: x.sum(axes, keepdims=keepdims),
    "softmax": _softmax,
}


def interpret(function, args, call_function=None):
    """The value of a function. `call_function(call, values)` replaces that of nested ones."""
    values = dict(zip(function.params, args, strict=True))
    for node in post_order([function.body]):
        parts = [values[operand] for operand in operands(node)]
        match node:
            case Var():
                assert node in values, "the function is not closed"
            case Constant(data):
                values[node] = data
            case Tuple():
                values[node] = tuple(parts)
            case Projection(_, position):
                values[node] = parts[0][position]
            case If():
                values[node] = parts[1] if parts[0] else parts[2]
            case Call(Function() as callee):
                values[node] = (
                    call_function(node, parts) if call_function else interpret(callee, parts)
                )
            case Call(operator):
                values[node] = _NUMPY[operator.name](*parts, **node.attrs)
    return values[function.body]


def matrices(count, seed=0):
    rng = np.random.default_rng(seed)
    return list(rng.uniform(-1, 1, (count, SIZE, SIZE)).astype("float32"))


def _through_a_view(a, _):
    flat = g.call("reshape", a, shape=(SIZE * SIZE,))
    return g.call("reshape", g.call("tanh", flat), shape=(SIZE, SIZE))


def _branch(a, b):
    total = g.call("sum", a, axes=(0, 1), keepdims=False)
    then, otherwise = g.call("relu", g.call("tanh", a)), g.call("tanh", b)
    return If(g.call("less", total, 0.0), then, otherwise, a.type)


_STEPS = [
    lambda a, b: g.call("add", a, b),
    lambda a, b: g.call("multiply", g.call("tanh", a), b),
    lambda a, b: g.call("matmul", g.call("tanh", a), b),
    lambda a, b: g.call("matmul", a, matrices(1, seed=1)[0]),
    lambda a, b: g.call("relu", a),
    lambda a, b: g.call("multiply", a, 0.5),
    lambda a, b: g.call("transpose", a, order=(1, 0)),
    lambda a, b: g.call("subtract", a, g.call("sum", b, axes=(1,), keepdims=True)),
    lambda a, b: g.call("softmax", a, axis=1),
    lambda a, b: Projection(Tuple((a, b)), 1),
    _through_a_view,
]


@st.composite
def graphs(draw, branches=False):
    """A function of two matrices, with one to three results."""
    params = [g.placeholder((SIZE, SIZE), name=name) for name in "xy"]
    nodes = list(params)
    for _ in range(draw(st.integers(2, 12))):
        step = draw(st.sampled_from(_STEPS + [_branch] * branches))
        recent = st.sampled_from(nodes[::-1][:4])
        nodes.append(step(draw(recent), draw(recent)))
    results = [nodes[-1], *draw(st.lists(st.sampled_from(nodes), max_size=2))]
    return g.function(params, {f"out{n}": node for n, node in enumerate(results)})
