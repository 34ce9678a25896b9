import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.onnx_graphs import Model, calls, normal, operators

# Each keeps four channels, and can run in either layout.
EITHER_LAYOUT = {
    "conv": lambda m, x: m.Conv(x, normal(4, 4, 3, 3), normal(4), pads=[1, 1, 1, 1]),
    "pool": lambda m, x: m.MaxPool(x, kernel_shape=[2, 1], pads=[1, 0, 0, 0]),
    "residual": lambda m, x: m.Add(m.Relu(x), x),
    "prelu": lambda m, x: m.PRelu(x, normal(4, 1, 1)),
    "pad": lambda m, x: m.Pad(x, [0, 0, 1, 0, 0, 0, 0, 2], mode="edge"),
    "swap halves": lambda m, x: m.Concat(*m.Split(x, [1, 3], axis=1, outputs=2)[::-1], axis=1),
    "tile": lambda m, x: m.Concat(x, x, axis=3),
    "excite": lambda m, x: m.Mul(x, m.Conv(m.GlobalAveragePool(x), normal(4, 4, 1, 1))),
    "centre": lambda m, x: m.Sub(x, m.ReduceMax(x, [1])),
    "dense": lambda m, x: m.Transpose(
        m.MatMul(m.Transpose(x, perm=[0, 2, 3, 1]), normal(4, 4)), perm=[0, 3, 1, 2]
    ),
}
OTHERS = {
    "softmax": lambda m, x: m.Softmax(x, axis=1),
    "swap": lambda m, x: m.Transpose(x, perm=[0, 1, 3, 2]),
    "flatten": lambda m, x: m.Reshape(x, [0, 0, 1, -1]),
    "mix": lambda m, x: m.Reshape(
        m.Transpose(m.Reshape(x, [0, 2, 2, -1]), perm=[0, 2, 1, 3]), m.Shape(x)
    ),
    "drop": lambda m, x: m.Unsqueeze(m.ReduceSum(x, [2], keepdims=0), [3]),
    "argmax": lambda m, x: m.Add(x, m.Cast(m.ArgMax(m.Floor(x), axis=2), to=1)),
    "widen": lambda m, x: m.ReduceSum(m.Mul(x, normal(2, 1, 1, 1, 1)), [0], keepdims=0),
    "expand": lambda m, x: m.Expand(m.ReduceMin(x, [3]), [1, 1, 1, 3]),
}
conv = EITHER_LAYOUT["conv"]


@pytest.mark.parametrize("name", EITHER_LAYOUT)
def test_conversions_stay_at_the_edges(name):
    m = Model()
    names = operators(
        m.check(conv(m, EITHER_LAYOUT[name](m, conv(m, m.input(normal(2, 4, 5, 6))))))
    )
    assert (names[0], names[-1], names.count("transpose")) == ("transpose", "transpose", 2)


def test_a_residual_between_the_models_own_transposes():
    m = Model()
    dense = EITHER_LAYOUT["dense"]
    x = dense(m, conv(m, m.input(normal(2, 4, 5, 6))))
    y = conv(m, m.Add(x, dense(m, conv(m, x))))
    assert operators(m.check(y)).count("transpose") == 2


def test_weights_end_with_the_output_channel():
    m = Model()
    y = m.Conv(m.input(normal(1, 4, 7, 8)), normal(6, 2, 3, 5), group=2)
    _, node, _ = calls(m.check(y))
    assert [arg.type.shape for arg in node.args] == [(1, 7, 8, 4), (3, 5, 2, 6)]


@pytest.mark.parametrize(
    "head",
    [
        lambda m, x: m.Flatten(m.GlobalAveragePool(x)),
        lambda m, x: m.ReduceMean(x, [2, 3], keepdims=0),
        lambda m, x: m.Transpose(m.Reshape(x, [2, 4, 30]), perm=[0, 2, 1]),
    ],
)
def test_common_heads_need_no_way_back(head):
    m = Model()
    assert operators(m.check(head(m, conv(m, m.input(normal(2, 4, 5, 6)))))).count("transpose") == 1


@settings(max_examples=60)
@given(
    st.sampled_from([(1, 4, 3, 5), (2, 4, 4, 4), (2, 4, 1, 3)]),
    st.lists(st.sampled_from([*EITHER_LAYOUT, *OTHERS]), max_size=5),
)
def test_any_chain_keeps_its_values(shape, names):
    m = Model()
    values = [conv(m, m.input(normal(*shape)))]
    for name in names:
        values.append((EITHER_LAYOUT | OTHERS)[name](m, values[-1]))
    m.check(*dict.fromkeys(values[::-2]))
