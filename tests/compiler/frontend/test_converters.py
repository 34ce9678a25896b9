from fractions import Fraction

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from tests.compiling import compiled
from tests.onnx_graphs import Model, normal, operators
from tunewell.compiler.errors import Error
from tunewell.compiler.frontend.load import load_graph


def row(*values):
    return np.array([[values]], "float32")


def test_explicit_zeros_take_part_in_a_max_pool():
    m = Model()
    y = m.MaxPool(m.Pad(m.input(row(-1, -2, -3)), [0, 0, 1, 0, 0, 1]), kernel_shape=[2])
    assert m.run(y).ravel().tolist() == [0, -1, -2, 0]


@pytest.mark.parametrize("include, expected", [(0, [3, 5, 6]), (1, [3, 5, 3])])
def test_average_pool_with_a_pad_on_one_side(include, expected):
    m = Model()
    y = m.AveragePool(
        m.input(row(2, 4, 6)), kernel_shape=[2], pads=[0, 1], count_include_pad=include
    )
    assert m.run(y).ravel().tolist() == expected


@pytest.mark.parametrize("opset, share", [(7, 1 / 6), (11, 1 / 6), (13, 1 / 2)])
def test_softmax_has_its_opsets_meaning(opset, share):
    m = Model(opset)
    y = m.Softmax(m.input(np.zeros((1, 2, 3), "float32")), axis=1)
    np.testing.assert_allclose(m.run(y), np.full((1, 2, 3), share))


def test_layer_norm_with_a_large_mean():
    m = Model()
    y = m.LayerNormalization(m.input(row(10000, 10001, 10002)), np.ones(3, "float32"))
    np.testing.assert_allclose(m.run(y).ravel(), [-1.2247, 0, 1.2247], atol=1e-4)


def test_gather_counts_negative_indices_from_the_end():
    m = Model()
    assert m.run(m.Gather([10, 20, 30], m.input([-1, 0, -3]))).tolist() == [30, 10, 10]


@pytest.mark.parametrize("index", [3, -4])
def test_gather_refuses_an_index_out_of_range(index):
    m = Model()
    with pytest.raises(Error, match="out of range"):
        m.run(m.Gather([10, 20, 30], m.input([0, index])))


def test_reshape_with_zeros():
    m = Model()
    assert m.run(m.Reshape(m.input(normal(2, 3, 4)), [0, -1])).shape == (2, 12)
    assert m.run(m.Reshape(m.input(normal(0, 3)), [3, 0], allowzero=1)).shape == (3, 0)


@pytest.mark.parametrize("opset", [7, 9])
def test_attributes_that_later_became_inputs(opset):
    m = Model(opset)
    x = m.input(normal(2, 1, 6))
    m.check(
        m.Clip(x, min=-0.5),
        m.Pad(x, pads=[0, 1, 2, 0, 0, -1], value=3.0),
        m.Slice(x, starts=[1, -4], ends=[9, -1], axes=[0, 2]),
        m.Unsqueeze(m.Squeeze(x, axes=[1]), axes=[0, 3]),
        m.ReduceSum(x, axes=[0, 2], keepdims=0),
        m.Dropout(x, ratio=0.9),
        *m.Split(x, axis=2, split=[2, 4], outputs=2),
    )


def test_omitted_optional_inputs():
    m = Model()
    x = m.input(normal(4, 6))
    m.check(m.Clip(x, "", 0.25), m.Slice(x, [0], [4], "", [2]), m.Pad(x, [1, 2], "", [-1]))


def test_shape_arithmetic_folds_away():
    m = Model()
    x = m.input(normal(2, 3, 8))
    batch = m.Unsqueeze(m.Gather(m.Shape(x), 0), m.Constant(value_ints=[0]))
    half = m.Div(m.Shape(x, start=-1), [2])
    assert operators(m.check(m.Reshape(x, m.Concat(batch, [-1], half, axis=0)))) == ["reshape"]


@given(st.integers(-8, 8), st.integers(-8, 8), st.sampled_from([1, 2, 7, -1, -3]))
def test_slice(start, end, step):
    m = Model()
    m.check(m.Slice(m.input(normal(2, 5)), [start], [end], [-1], [step]))


@st.composite
def windows(draw):
    rank = draw(st.integers(1, 2))

    def ints(low, high):
        return [draw(st.integers(low, high)) for _ in range(rank)]

    kernel = ints(1, 3)
    attrs = {"kernel_shape": kernel, "strides": ints(1, 3)}
    if mode := draw(st.sampled_from(["", "", "", "VALID", "SAME_UPPER", "SAME_LOWER"])):
        attrs["auto_pad"] = mode
    else:
        attrs["dilations"] = ints(1, 2)
        attrs["pads"] = [draw(st.integers(0, size - 1)) for size in kernel * 2]
    return ints(5, 8), attrs


@settings(max_examples=60)
@given(windows(), st.sampled_from([(1, 3, 2), (2, 2, 3), (4, 1, 1), (3, 1, 2)]))
def test_conv(window, channels):
    (space, attrs), (groups, inputs, outputs) = window, channels
    m = Model()
    x = m.input(normal(2, groups * inputs, *space))
    weights = normal(groups * outputs, inputs, *attrs["kernel_shape"])
    m.check(m.Conv(x, weights, normal(groups * outputs), group=groups, **attrs))


@settings(max_examples=80)
@given(windows(), st.booleans(), st.booleans())
def test_pools(window, ceil_mode, include):
    space, attrs = window
    if "auto_pad" in attrs:  # ONNX Runtime crops where a stride is longer than its window.
        assume(all(map(int.__le__, attrs["strides"], attrs["kernel_shape"])))
    else:
        attrs["ceil_mode"] = ceil_mode
        # That may be refused, as test_windows.py shows.
        assume(not (ceil_mode and include and max(attrs.get("dilations", [1])) > 1))
    m = Model()
    x = m.input(normal(1, 2, *space))
    m.check(m.MaxPool(x, **attrs), m.AveragePool(x, count_include_pad=include, **attrs))


@pytest.mark.parametrize(
    "build, message",
    [
        (lambda m, x: m.Relu(x, slope=1.0), "Relu node 'v0_0': the attribute slope is unknown"),
        (lambda m, x: m.Softmax(x, axis=1.0), "axis has the wrong type"),
        (lambda m, x: m.Concat(x), "axis is missing"),
        (lambda m, x: m.Add(x), "cannot take 1 inputs"),
        (lambda m, x: m.Add(x, ""), "input 1 is missing"),
        (lambda m, x: m.Add(x, normal(5)), "sizes 4 and 5 must be equal"),
        (lambda m, x: m.Add(x, [1]), "one element type"),
        (lambda m, x: m.Softmax(x, axis=3), "axis 3 is outside"),
        (lambda m, x: m.Gelu(x, approximate="fast"), "approximate 'fast' is not supported"),
        (lambda m, x: m.Pad(x, [0] * 6, mode="mirror"), "mode 'mirror' is not supported"),
        (lambda m, x: m.MaxPool(x, kernel_shape=[2], strides=[0]), "strides must be"),
        (lambda m, x: m.Dropout(x, "", True), "training_mode is not supported"),
        (lambda m, x: m.Cast(x, to=17), "float8_e4m3fn is not supported"),
        (lambda m, x: m.Reshape(x, [5, -1]), "another number of elements"),
        (lambda m, x: m.Constant(value_string="a"), "value_string is not supported"),
        (lambda m, x: m.Range(0, 2**60, 1), "past the limit"),
        (lambda m, x: m.Swish(x), "opset 20 has no such operator"),
    ],
)
def test_refusals_name_the_cause(build, message):
    m = Model()
    y = build(m, m.input(normal(1, 2, 4)))
    with pytest.raises(Error, match=message):
        load_graph(m.build(y))


def test_a_shape_that_is_an_input_is_read_at_run_time():
    m, x = Model(), normal(1, 2, 4)
    program = compiled(m.build(m.Reshape(m.input(x, "x"), m.input([4, 2], "shape"))))
    for shape in [4, 2], [-1, 8]:
        [y] = program.run({"x": x, "shape": shape}).values()
        np.testing.assert_array_equal(y, x.reshape(shape), strict=True)


def test_a_range_whose_length_overflows_float32():
    m = Model()
    assert m.run(m.Range(3e38, -3e38, 1.0)).shape == (0,)
    assert m.run(m.Range(-(2.0**127), 2.0**127, 2.0**126)).shape == (4,)
    with pytest.raises(Error, match="past the limit"):
        m.run(m.Range(0.0, 1e30, 1e-30))


@pytest.mark.parametrize(
    ("op_type", "args", "attrs", "cause"),
    [
        ("ConvTranspose", [normal(2, 3), normal(3)], {}, "three dimensions"),
        ("DFT", [normal(2, 3, 1), "", 1.0], {}, "axis must be an integer"),
        ("GlobalLpPool", [np.ones((1, 1, 2), "uint8")], {"p": 256}, "uint8 cannot hold 256"),
    ],
)
def test_an_ill_typed_node_is_refused(op_type, args, attrs, cause):
    m = Model()
    with pytest.raises(Error, match=f"{op_type}.*{cause}"):
        m.run(getattr(m, op_type)(*args, **attrs))


@pytest.mark.parametrize("dtype", ["int32", "uint32", "int64", "uint64"])
def test_a_mean_of_integers_does_not_overflow(dtype):
    limits, m = np.iinfo(dtype), Model()
    x = np.random.default_rng(0).integers(limits.min, limits.max, (40, 3), dtype, endpoint=True)
    x[0], x[1], x[2:20] = limits.min, limits.max, x[2:20] >> (limits.bits - 3)
    expected = [int(Fraction(sum(row), 3)) for row in x.tolist()]
    assert m.run(m.ReduceMean(m.input(x), [1], keepdims=0)).tolist() == expected
    assert m.run(m.ReduceMean(m.input(x[1, 0]), keepdims=1)) == limits.max
