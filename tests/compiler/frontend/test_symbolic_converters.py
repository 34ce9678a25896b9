"""Each converter on symbolic shapes: one program against ONNX Runtime at many sizes."""

import numpy as np
import pytest

import tunewell
from tests.dynamic_models import LAST, Dynamic, every, ints
from tests.onnx_graphs import normal

ANY, FILLED, WIDE = (0, 1, 2, 5, 19), (1, 2, 3, 8, 21), (4, 5, 6, 7, 18)


def _before(m, x, axis, amount):
    return m.Sub(m.size(x, axis), ints(amount))


def _shape(m, *parts):
    return m.Concat(*parts, axis=0)


# Each takes a float32[n, k], at these sizes.
MATRICES = {
    "slice": (ANY, lambda m, x: [
        m.Slice(x, ints(1, -3), ints(LAST, -1)),
        m.Slice(x, ints(-2, 3), ints(-LAST, 0), ints(0, 1), ints(-1, -2)),
        m.Slice(x, ints(-4), ints(7), ints(1), ints(3)),
    ]),
    "slice by sizes": (ANY, lambda m, x: [
        m.Slice(x, ints(0), m.size(x, 1)),
        m.Slice(x, m.Neg(m.size(x, 0)), ints(LAST), ints(1)),
        m.Slice(x, ints(0), _before(m, x, 0, 2), ints(1)),
        m.Slice(normal(8, 2), m.size(x, 0), m.Add(m.size(x, 0), m.size(x, 1))),
    ]),
    "slice a product": (ANY, lambda m, x: m.Slice(
        m.Reshape(m.Mul(m.Unsqueeze(m.Unsqueeze(x, ints(0)), ints(0)),
                        m.Unsqueeze(x, ints(2, 3))), ints(-1)), ints(1), ints(LAST))),
    "pad": (ANY, lambda m, x: m.Pad(x, ints(1, 2, 0, 3), 1.5)),
    "pad modes": (WIDE, lambda m, x: [
        m.Pad(x, ints(1, 3, 2, 0), mode=mode) for mode in ("edge", "reflect", "wrap")
    ]),
    "crop": (WIDE, lambda m, x: m.Pad(x, ints(-1, 2, 1, -2))),
    "pad by sizes": (FILLED, lambda m, x: m.Pad(
        x, _shape(m, ints(0), m.size(x, 0), m.Mod(m.size(x, 1), ints(4)), ints(1)))),
    "split": (WIDE, lambda m, x: [
        *m.Split(x, axis=1, num_outputs=2, outputs=2),
        *m.Split(x, _shape(m, ints(3), _before(m, x, 0, 3)), outputs=2),
    ]),
    "trilu": (ANY, lambda m, x: [m.Trilu(x), m.Trilu(x, np.int64(-1), upper=0)]),
    "argmax": (FILLED, lambda m, x: [
        m.ArgMax(x, axis=1), m.ArgMin(m.Floor(x), select_last_index=1, keepdims=0)
    ]),
    "hardmax": (ANY, lambda m, x: [m.Hardmax(x, axis=0), m.Hardmax(x)]),
    "reductions": (ANY, lambda m, x: [m.ReduceSum(m.Abs(x), ints(0)), m.ReduceL2(x)]),
    "mean": (FILLED, lambda m, x: [m.ReduceMean(m.Abs(x), ints(1)), m.ReduceMax(x, ints(0))]),
    "squeeze": (ANY, lambda m, x: m.Squeeze(m.Relu(m.Unsqueeze(x, ints(1, 3))), ints(1))),
    "reshape": (FILLED, lambda m, x: [
        m.Reshape(x, ints(0, -1, 1)),
        m.Neg(m.Transpose(m.Reshape(m.Transpose(x), _shape(m, m.size(x, 0), ints(-1))))),
        m.Flatten(m.Transpose(x), axis=0),
    ]),
    "concat": (ANY, lambda m, x: [m.Concat(x, m.Neg(x), x, axis=axis) for axis in (0, 1)]),
    "tile": (ANY, lambda m, x: [m.Tile(x, ints(2, 3)), m.Tile(x, m.Shape(x))]),
    "expand": (ANY, lambda m, x: m.Expand(x, _shape(m, m.size(x, 1), ints(1, 1)))),
    "fill": (ANY, lambda m, x: [m.ConstantOfShape(m.Shape(x)), m.Size(x), m.Shape(x, start=1)]),
    "range": (ANY, lambda m, x: m.Range(
        m.Squeeze(m.size(x, 0)), m.Squeeze(m.size(x, 1)), np.int64(-2))),
    "size as a number": (FILLED, lambda m, x: m.Div(x, m.Sqrt(m.Cast(m.size(x, 1), to=1)))),
    "gather": (FILLED, lambda m, x: [
        m.Gather(x, ints(-1, 0), axis=1),
        m.GatherElements(x, m.ArgMax(x, axis=1), axis=1),
        m.GatherND(x, m.ArgMax(x, axis=1), batch_dims=1),
    ]),
    "softmax": (ANY, lambda m, x: [m.Softmax(x), m.LogSoftmax(x, axis=0)]),
    "layer norm": (WIDE, lambda m, x: m.LayerNormalization(x, m.ReduceMax(x, ints(0), keepdims=0))),
    "products": (ANY, lambda m, x: [m.MatMul(x, m.Transpose(x)), m.Gemm(x, x, transA=1)]),
}  # fmt: skip

# Each takes a float32[b, 8, h, w].
IMAGES = {
    "same": lambda m, x: [
        m.Conv(x, normal(4, 8, 3, 2), auto_pad="SAME_UPPER", strides=[2, 3]),
        m.MaxPool(x, kernel_shape=[2, 3], auto_pad="SAME_LOWER", strides=[2, 2]),
    ],
    "ceil": lambda m, x: [
        m.MaxPool(x, kernel_shape=[3, 2], strides=[2, 2], ceil_mode=1, pads=[1, 0, 1, 1]),
        m.AveragePool(x, kernel_shape=[3, 3], strides=[2, 3], ceil_mode=1, pads=[1, 1, 0, 1]),
    ],
    "counted": lambda m, x: m.AveragePool(
        x, kernel_shape=[3, 2], strides=[2, 1], auto_pad="SAME_UPPER", count_include_pad=1
    ),
    "block": lambda m, x: m.GlobalAveragePool(
        m.Relu(m.Conv(m.Conv(x, normal(16, 8, 3, 3), pads=[1] * 4), normal(16, 1, 3, 3), group=16))
    ),
    "grouped": lambda m, x: m.Conv(x, normal(8, 4, 2, 2), normal(8), group=2, dilations=[2, 1]),
    "norms": lambda m, x: m.InstanceNormalization(
        m.BatchNormalization(x, *[1 + normal(8) ** 2] * 4), normal(8), normal(8)
    ),
}


@pytest.mark.parametrize("name", MATRICES)
def test_on_a_matrix(name):
    m, (sizes, build) = Dynamic(), MATRICES[name]
    m.check(build(m, m.input("n", "k")), every(n=sizes, k=sizes))


@pytest.mark.parametrize("name", IMAGES)
@pytest.mark.slow
def test_on_an_image(name):
    m = Dynamic()
    m.check(IMAGES[name](m, m.input("b", 8, "h", "w")), every(b=(1, 2), h=(3, 4, 11), w=WIDE))


def test_different_symbols_broadcast_where_one_turns_out_to_be_one():
    m = Dynamic()
    x, y = m.input("a", "b"), m.input("c", "d")
    pairs = [(1, 1), (1, 5), (19, 1), (3, 3), (0, 1), (1, 0), (0, 0)]
    cases = [{"a": a, "b": b, "c": c, "d": d} for a, c in pairs for b, d in pairs]
    results = [m.Where(m.Less(x, y), x, m.Mul(x, y)), m.Expand(x, m.Shape(y))]
    program = m.check(results, cases)
    with pytest.raises(tunewell.Error, match=r"a = 2, b = 1, c = 3, d = 1: the size . must be 1"):
        program.run(m.feeds(a=2, b=1, c=3, d=1))


def test_a_batch_of_products_broadcasts():
    m = Dynamic()
    product = m.MatMul(m.input("a", "n", "k"), m.input("b", "depth", 3))
    batches = [(1, 4), (4, 1), (2, 2)]
    m.check(product, [{"a": a, "b": b, "n": 5, "k": 7, "depth": 7} for a, b in batches])


def test_unnamed_dimensions_and_those_named_like_a_kernels_own():
    m = Dynamic()
    x, y = m.input("d1", "d0"), m.input(None, None)
    cases = [{"d1": n, "d0": k, y: normal(k, 3)} for n, k in [(1, 2), (7, 4)]]
    program = m.check(m.Concat(m.MatMul(x, y), x, axis=1), cases)
    assert program.inputs[1].shape == ("x1[0]", "x1[1]")


def test_arithmetic_on_shapes_folds_away():
    m = Dynamic()
    x = m.input("batch", "length", 12)
    batch, length = (m.Unsqueeze(m.Gather(m.Shape(x), np.int64(n)), ints(0)) for n in range(2))
    heads = m.Reshape(x, _shape(m, batch, length, m.Div(m.size(x, 2), ints(4)), ints(-1)))
    rows = m.Reshape(m.Transpose(heads, perm=[0, 2, 1, 3]), _shape(m, ints(-1), length, ints(4)))
    program = m.check(m.Relu(rows), every(batch=FILLED, length=FILLED))
    assert program.outputs[0].shape == ("batch * 3", "length", 4)
    assert len(program.report["kernels"]) == 1


def test_arithmetic_on_sizes_rounds_and_wraps_like_any_other():
    m = Dynamic()
    n = m.Shape(m.input("n"))
    narrow, step = m.Cast(n, to=6), np.int64(2**60)
    results = [
        m.Div(m.Sub(n, ints(3)), ints(2)),
        m.Mul(n, ints(2**55)),
        m.Cast(m.Mul(narrow, np.int32(2**30)), to=7),
        m.Range(np.int64(0), m.Squeeze(n), step),
    ]
    m.check(results, every(n=(0, 2, 7)))


@pytest.mark.parametrize(
    "build",
    [
        lambda m, x: m.Split(x, _shape(m, ints(3), _before(m, x, 0, 3)), outputs=2),
        lambda m, x: m.Pad(x, ints(-2, -1)),
        lambda m, x: m.Squeeze(x, ints(0)),
        lambda m, x: m.MaxPool(m.Unsqueeze(x, ints(0, 1)), kernel_shape=[3]),
    ],
    ids=["split", "crop", "squeeze", "window"],
)
def test_a_size_that_does_not_suit_an_operator_is_an_error(build):
    m = Dynamic()
    program = m.compile(build(m, m.input("n")))
    with pytest.raises(tunewell.Error, match="with n = 2: "):
        program.run(m.feeds(n=2))


def _vector(m, count, name):
    return m.input(count, dtype="int64", name=name)


def _range(m, dtype):
    return m.Range(*(m.input(dtype=dtype, name=name) for name in "abc"))


# What builds each, arguments that are good, and arguments that are bad. The data is float32[n, 6].
AT_RUN_TIME = {
    "reshape": (
        lambda m, x: m.Neg(m.Reshape(m.Relu(x), _vector(m, 3, "s"))),
        every(s=[(0, 2, 3), (-1, 3, 1), (2, 0, -1), (24, 1, 1)]),
        every(s=[(5, 5, 1), (-1, -1, 1), (-1, 5, 1), (-2, -3, 4), (4, 6, 0), (2**62 + 6, 4, 1)]),
    ),
    "expand": (
        lambda m, x: m.Expand(x, _vector(m, 3, "s")),
        every(n=(1, 4), s=[(2, 4, 6), (1, 1, 1), (0, 1, 6), (3, 4, 1)]),
        every(s=[(1, 3, 6), (1, 1, 2), (-1, 4, 6), (2**40, 4, 6)]),
    ),
    "tile": (
        lambda m, x: m.Tile(x, _vector(m, 2, "s")),
        every(n=(0, 1, 4), s=[(1, 1), (3, 2), (0, 5)]),
        every(s=[(-1, 1), (2**62, 1), (2**30, 2**20)]),
    ),
    "fill": (
        lambda m, x: m.ConstantOfShape(_vector(m, 2, "s")),
        every(s=[(0, 3), (1, 1), (7, 33)]),
        every(s=[(-1, 0), (2**32, 2**32), (2**30, 2**30)]),
    ),
    "slice": (
        lambda m, x: m.Slice(x, *(_vector(m, 1, name) for name in "abcd")),
        every(n=(0, 4), a=[[-9], [-1], [0], [2], [LAST]], b=[[-LAST], [-2], [0], [3], [99]],
              c=[[0], [-1]], d=[[1], [2], [-1], [-3], [2**40]]),
        every(a=[[0]], b=[[3]], c=[[2], [-3]], d=[[1]]) + every(a=[[0]], b=[[3]], c=[[0]], d=[[0]]),
    ),
    "range": (
        lambda m, x: _range(m, "int64"),
        every(a=(-3, 0, 7), b=(-4, 0, 20), c=(1, 3, -2)),
        every(a=(0, -LAST), b=(LAST,), c=(0, 1)),
    ),
    "range of floats": (
        lambda m, x: _range(m, "float32"),
        every(a=(-3, 0.5), b=(-4, 6), c=(0.25, -1.5)),
        every(a=(0,), b=(np.nan, np.inf, 1e30), c=(0, 1)),
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", AT_RUN_TIME)
def test_arguments_that_only_a_run_gives(name):
    m, (build, good, bad) = Dynamic(), AT_RUN_TIME[name]
    program = m.check(build(m, m.input("n", 6)), [{"n": 4, **case} for case in good])
    for case in bad:
        with pytest.raises(tunewell.Error, match="check the inputs"):
            program.run(m.feeds(n=4, **case))


def test_a_size_from_data_goes_on_through_other_operators():
    m = Dynamic()
    x = m.Slice(m.input("n", 6), ints(0), _vector(m, 1, "stop"))
    ones = m.ConstantOfShape(m.Shape(x))
    scores = m.Softmax(m.MatMul(m.Add(x, ones), m.Transpose(x)))
    flat = m.Reshape(scores, _shape(m, ints(1), m.Mul(m.size(x, 0), m.size(x, 0))))
    m.check([flat, m.Shape(flat), m.Size(x)], every(n=(1, 9), stop=[[1], [4], [50]]))


def test_a_reshape_whose_two_volumes_have_different_formulas():
    m = Dynamic()
    x = m.input("n", 4)
    rows = m.Slice(np.arange(36, dtype="float32").reshape(9, 4), ints(0), m.size(x, 0))
    turned = m.Transpose(m.Add(x, rows))
    m.check(m.Neg(m.Reshape(turned, _shape(m, ints(2, 2), m.size(x, 0)))), [{"n": 1}, {"n": 5}])
