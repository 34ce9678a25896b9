import numpy as np
import pytest

from tests.onnx_graphs import Model, normal, operators

X = normal(1, 2, 4, 4)
BORDER = [0, 0, 1, 2, 0, 0, 0, 1]


@pytest.mark.parametrize(
    "build, left",
    [
        (lambda m, x: m.Sub(m.Add(-0.0, m.Mul(x, 1.0)), 0.0), []),
        (lambda m, x: m.Sub(0.0, x), ["subtract"]),
        (lambda m, x: m.Mul(x, np.ones(1, "float32")), ["multiply"]),
        (lambda m, x: m.Div(x, 8.0), ["multiply"]),
        (lambda m, x: m.Div(x, 3.0), ["divide"]),
        (lambda m, x: m.Pow(x, 2), ["multiply"]),
        (lambda m, x: m.Cast(m.Concat(m.Expand(x, [1]), axis=0), to=1), []),
        (lambda m, x: m.Cast(m.Cast(x, to=7), to=1), ["cast", "cast"]),
        (lambda m, x: m.Transpose(m.Transpose(x, perm=[0, 2, 3, 1]), perm=[0, 3, 1, 2]), []),
        (lambda m, x: m.Transpose(m.Transpose(x, perm=[0, 2, 3, 1])), ["transpose"]),
        (lambda m, x: m.Transpose(x, perm=[1, 2, 0, 3]), ["reshape"]),
        (lambda m, x: m.Transpose(x, perm=[0, 1, 3, 2]), ["transpose"]),
        (lambda m, x: m.Reshape(m.Flatten(x), [1, 2, 4, 4]), []),
        (lambda m, x: m.Slice(x, [0], [9], [3]), []),
        (lambda m, x: m.Slice(x, [9], [-9], [3], [-1]), ["slice"]),
        (lambda m, x: m.Gather(x, -1, axis=2), ["slice", "reshape"]),
        (lambda m, x: m.Add(x, m.Expand(m.input(normal(4)), [2, 4, 4])), ["add"]),
        (
            lambda m, x: m.Add(x, m.Expand(m.input(normal(4)), [3, 1, 1, 4])),
            ["broadcast_to", "add"],
        ),
    ],
)
def test_rules(build, left):
    m = Model()
    assert operators(m.check(build(m, m.input(X)))) == left


@pytest.mark.parametrize(
    "shape, transposes", [([6, 4, 5], 1), ([6, 5, 4], 2), ([1, 3, 2, 4, 5], 1)]
)
def test_transposes_merge_across_a_reshape_of_other_axes(shape, transposes):
    m = Model()
    y = m.Reshape(m.Transpose(m.input(normal(2, 4, 3, 5)), perm=[0, 2, 1, 3]), shape)
    *leading, rows, columns = range(len(shape))
    y = m.Transpose(y, perm=[*leading, columns, rows])
    assert operators(m.check(y)).count("transpose") == transposes


@pytest.mark.parametrize(
    "pad, merges",
    [
        (lambda m, x: m.Pad(x, BORDER), True),
        (lambda m, x: m.Pad(x, BORDER, 1.0), False),
        (lambda m, x: m.Pad(x, BORDER, mode="reflect"), False),
        (lambda m, x: m.Pad(x, [1, *BORDER[1:]]), False),
    ],
)
def test_a_conv_takes_over_only_spatial_zeros(pad, merges):
    m = Model()
    y = m.Conv(pad(m, m.input(X)), normal(3, 2, 3, 3), pads=[1, 0, 0, 1], strides=[2, 1])
    assert ("pad" not in operators(m.check(y))) == merges


@pytest.mark.parametrize(("operator", "zero"), [("Add", 0.0), ("Sub", -0.0)])
def test_adding_zero_makes_a_negative_zero_positive(operator, zero):
    m = Model()
    total = getattr(m, operator)(m.input(np.float32([-0.0])), zero)
    assert m.run(m.Reciprocal(total)) == np.inf
