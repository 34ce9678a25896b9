"""Random models with symbolic sizes and control flow give what ONNX Runtime gives, if it runs."""

import random

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument, RuntimeException

from tests.dynamic_models import LAST, Dynamic, ints
from tests.onnx_graphs import assert_close

REFUSALS = Fail, InvalidArgument, RuntimeException


def _step(rng, m, known, depth):
    """A new matrix from the `known` ones. Whole numbers stay whole, so sums are exact."""
    x, y, axis = (
        known[-1] if rng.random() < 0.6 else rng.choice(known),
        rng.choice(known),
        rng.randrange(2),
    )
    size, number = m.size(y, rng.randrange(2)), rng.randint(1, 3)

    def end():
        return rng.choice([ints(rng.randint(-3, 3)), ints(LAST), size, m.Sub(size, ints(number))])

    def shape(*parts):
        return m.Concat(*rng.sample(parts, len(parts)), axis=0)

    def inner(*more):
        return _chain(rng, m, [*known, *more], rng.randint(0, 2), depth - 1)

    def image():
        wide = m.Conv(m.Unsqueeze(x, ints(0, 1)), np.ones((2, 1, 3, 3), "f"), pads=[1] * 4)
        return m.ReduceMax(m.Add(wide, y), ints(0, 1), keepdims=0)

    def loop():
        def body(_, go_on, state):
            return go_on, m.Clip(inner(state), -9.0, 9.0)

        return m.loop(np.int64(number), np.array(True), [x], body, [2])

    plain = [
        lambda: m.Add(x, y),
        lambda: m.Max(x, m.Transpose(y)),
        lambda: m.Transpose(x),
        lambda: m.Sub(x, m.ReduceSum(x, ints(axis))),
        lambda: m.ReduceSum(x, ints(axis)),
        lambda: m.Concat(x, m.Neg(x), axis=axis),
        # ONNX Runtime, unlike the specification, lets an empty part have any shape.
        lambda: m.Concat(*(m.Pad(part, ints(0, 0, 1, 1)) for part in (x, y)), axis=axis),
        lambda: m.Slice(x, end(), end(), ints(axis), ints(rng.choice([1, 1, 2]))),
        lambda: m.Slice(x, end(), ints(-LAST), ints(axis), ints(-number)),
        lambda: m.Reshape(x, shape(ints(-1), rng.choice([ints(number), size])), allowzero=1),
        lambda: m.Reshape(x, shape(m.size(x, 0), m.size(x, 1)), allowzero=1),
        lambda: m.Expand(m.ReduceSum(x, ints(axis)), m.Shape(y)),
        lambda: m.Tile(x, shape(ints(1), rng.choice([ints(number), m.Min(size, ints(3))]))),
        lambda: m.Pad(x, ints(*(rng.randint(0, 2) for _ in range(4)))),
        lambda: m.Clip(m.MatMul(x, m.Transpose(y)), -9.0, 9.0),
        lambda: m.Add(x, m.Cast(size, to=1)),
        lambda: m.Trilu(x),
        image,
    ]
    nested = [lambda: m.branch(m.Greater(size, ints(number)), inner, inner), loop]
    return rng.choice(nested if depth and rng.random() < 0.2 else plain)()


def _chain(rng, m, known, length, depth):
    for _ in range(length):
        known.append(_step(rng, m, known, depth))
    return known[-1]


@settings(max_examples=6)
@given(st.integers(0, 2**32))
def test_random_models(seed):
    rng, m = random.Random(seed), Dynamic()
    inputs = [m.input("n", "k"), m.input(rng.choice("nkj"), rng.choice("nkj"))]
    result = _chain(rng, m, inputs, rng.randint(2, 5), 2)
    try:
        session = m.session(result)
    except REFUSALS:
        return
    program = None
    for _ in range(30):
        sizes = [rng.choice([1, 2, 3, 4, 6, 18]) for _ in range(2)]
        feeds = m.feeds(**{name: rng.choice([1, *sizes, *sizes]) for name in "nkj"})
        feeds = {name: np.round(2 * data) for name, data in feeds.items()}
        try:
            expected = session.run(None, feeds)
        except REFUSALS:
            continue
        program = program or m.compile(result)
        assert_close(list(program.run(feeds).values()), expected)
