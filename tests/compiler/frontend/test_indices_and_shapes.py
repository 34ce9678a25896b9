"""Indices that count from the end, and the sizes to which Reshape gives a meaning of their own."""

import numpy as np
import pytest

from tests.dynamic_models import LAST, Dynamic, every, ints
from tests.onnx_graphs import Model, normal
from tunewell import Error


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_every_gather_counts_run_time_indices_from_the_end(dtype):
    m = Dynamic()
    x, at = m.input("n"), m.input(3, dtype=dtype)
    column = m.Unsqueeze(m.Cast(at, to=7), ints(1))
    program = m.compile([m.Gather(x, at), m.GatherElements(x, at), m.GatherND(x, column)])
    results = program.run(m.feeds(**{x: [10, 20, 30], at: [-1, 0, -3]}))
    assert [each.tolist() for each in results.values()] == [[30, 10, 10]] * 3


SOURCES = {
    "input": lambda m: m.input(3),
    "slice": lambda m: m.Slice(m.input(9), ints(3), ints(6)),
    "expand": lambda m: m.Expand(m.input(1), ints(3)),
    "pad": lambda m: m.Pad(m.input(1), ints(1, 1)),
}


@pytest.mark.parametrize("source", SOURCES)
def test_an_index_out_of_range_fails_whatever_it_reads(source):
    m = Dynamic()
    at = m.input(1, dtype="int64")
    program = m.compile(m.Gather(SOURCES[source](m), at))
    for index in 3, -4, 2**32, LAST, -LAST - 1:
        with pytest.raises(Error, match="out of range"):
            program.run(m.feeds(**{at: [index]}))


@pytest.mark.parametrize(
    ("source", "shape", "allowzero", "result"),
    [
        ((2, 3, 4), (0, -1), 0, (2, 12)),
        ((2, 3, 4), (-1, 0, 2), 0, (4, 3, 2)),
        ((0, 3), (3, 0), 1, (3, 0)),
        ((3, 0), (0, 0, 5), 0, (3, 0, 5)),
        ((0, 3), (3, -1), 0, (3, 0)),
    ],
)
def test_a_reshape_reads_constants_and_inputs_alike(source, shape, allowzero, result):
    m = Dynamic()
    x, given = m.input(*source), m.input(len(shape), dtype="int64")
    program = m.compile([m.Reshape(x, each, allowzero=allowzero) for each in (ints(*shape), given)])
    assert [y.shape for y in program.run(m.feeds(**{given: shape})).values()] == [result] * 2


@pytest.mark.parametrize("shape", [(3, 0), (-1, -1), (0, 0, 0), (-2, 3), (0, -1)])
def test_an_impossible_reshape_is_refused(shape):
    m = Model()
    with pytest.raises(Error, match="Reshape"):
        m.run(m.Reshape(m.input(normal(0, 3)), ints(*shape)))


def reshaped(m, x, k, **attrs):
    """To `[k - 1, -1]`, where only its own shape is used."""
    first = m.Sub(m.size(k, 0), ints(1))
    return m.Shape(m.Reshape(x, m.Concat(first, ints(-1), axis=0), **attrs))


@pytest.mark.parametrize("allowzero", [0, 1])
def test_a_formula_that_comes_to_0_or_minus_1_fails_the_run(allowzero):
    m = Dynamic()
    y = reshaped(m, m.input(2, "n"), m.input("k"), allowzero=allowzero)
    program = m.check(y, every(n=(0, 3), k=(2, 3)))
    for case in every(n=(0, 3), k=(0, 1)):
        with pytest.raises(Error, match="another meaning"):
            program.run(m.feeds(**case))


def test_a_formula_may_be_a_0_that_means_0():
    m = Dynamic()
    x = m.input("n", 2, "k")
    n, k = m.size(x, 0), m.size(x, 2)
    merged = m.Reshape(x, m.Concat(m.Mul(n, ints(2)), k, axis=0), allowzero=1)
    copied = m.Reshape(x, m.Concat(m.Mul(n, ints(2)), ints(1), k, axis=0))
    m.check([merged, copied], every(n=(0, 2), k=(0, 3)))


def test_only_a_branch_that_is_taken_checks_its_reshapes():
    m = Dynamic()
    x, k, taken = m.input(2, "n"), m.input("k"), m.input(dtype="bool")
    y = m.branch(taken, lambda: reshaped(m, x, k), lambda: m.Shape(x))
    program = m.check(y, [{"n": 0, "k": 1, taken: False}, {"n": 3, "k": 4, taken: True}])
    with pytest.raises(Error, match="another meaning"):
        program.run(m.feeds(n=0, k=1, **{taken: True}))


def test_a_size_that_a_run_finds_is_checked_too():
    m = Dynamic()
    x = m.input(3)
    found = m.NonZero(x)
    y = m.Reshape(found, m.Concat(*[m.size(found, 1)] * 2, axis=0))
    program = m.check(y, [{x: [0, 1, 0]}])
    with pytest.raises(Error, match="another meaning"):
        program.run(m.feeds(**{x: np.zeros(3)}))


def test_the_attributes_of_early_opsets():
    m = Model(9)
    x = m.input(normal(1, 4, 3))
    m.check(
        m.Pad(x, pads=[0, -1, 1, 1, 2, -2], value=1.5),
        m.Slice(x, starts=[-3, 1], ends=[1000, -1], axes=[2, 1]),
        *m.Split(x, split=[0, 3], axis=2, outputs=2),
        m.Unsqueeze(m.Squeeze(x), axes=[3, 0]),
        m.Tile(x, ints(2, 0, 1)),
        m.Expand(x, ints(2, 0, 1, 1)),
    )
