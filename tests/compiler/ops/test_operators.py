"""Values are checked against ONNX in tests/compiler/frontend. These are the other duties."""

from math import prod

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.onnx_graphs import interpret, normal, workload
from tunewell import graph
from tunewell.compiler.errors import Error
from tunewell.compiler.tir.expr import loads

X = graph.placeholder(("n", 4, "w"))


def run(name, *args, **attrs):
    return interpret(graph.function([], {"y": graph.call(name, *args, **attrs)}), {})[0]


@pytest.mark.parametrize(
    "name, args, attrs, shape",
    [
        ("add", [normal(4, 1)], {}, "n, 4, w"),
        ("matmul", [normal(7, 3)], {}, "n, 4, 3"),
        ("conv", [normal(6, 4, 3)], {"pads": [(2, 1)]}, "n, 6, w + 1"),
        ("max_pool", [], {"kernel": [2], "strides": [2]}, "n, 4, w // 2"),
        ("concat", [X], {"axis": -1}, "n, 4, w * 2"),
        ("pad", [], {"pads": [(1, 1), (0, 0), (0, 0)]}, "n + 2, 4, w"),
        ("slice", [], {"axis": 2, "stop": 3}, "n, 4, min(w, 3)"),
        ("reshape", [], {"shape": ["n", 2, -1]}, "n, 2, w * 2"),
        ("gather", [[[0, 1]]], {"axis": 1}, "n, 1, 2, w"),
        ("mean", [], {"axes": [1]}, "n, w"),
    ],
)
def test_type_rules_take_symbols(name, args, attrs, shape):
    assert str(graph.call(name, X, *args, **attrs).type) == f"float32[{shape}]"


@pytest.mark.parametrize(
    "name, args, attrs, message",
    [
        ("relu", [X], {}, "too many positional"),
        ("relu", [], {"alpha": 1}, "unexpected keyword argument 'alpha'"),
        ("transpose", [], {"order": (0, 1, 1)}, "must differ"),
        ("sum", [], {"axes": 1}, "axes must be ints"),
        ("sum", [], {"axes": []}, "at least one axis"),
        ("softmax", [], {"axis": -4}, "within 3 dimensions"),
        ("conv", [normal(6, 3, 3)], {}, "sizes 4 and 3"),
        ("conv", [normal(3, 2, 3)], {"groups": 2}, "do not divide"),
        ("conv", [normal(6, 4, 3)], {"pads": [1, 1]}, "pairs"),
        ("gather", [normal(2)], {}, "int32 or int64"),
        ("where", [X, X], {}, "must be bool"),
        ("clip", [], {"low": "0", "high": 6}, "must be a number"),
        ("slice", [], {"axis": 0, "step": 0}, "must not be 0"),
    ],
)
def test_type_errors_name_the_operator(name, args, attrs, message):
    with pytest.raises(Error, match=f"^{name}.*{message}"):
        graph.call(name, X, *args, **attrs)


@given(st.lists(st.sampled_from([0, 1, 1, 2, 2, 3, 4, 6]), max_size=4), st.data())
def test_reshape(source, data):
    target = data.draw(st.permutations(source))
    cut = data.draw(st.integers(0, len(target)))
    target = [prod(target[:cut]), *target[cut:]]
    x = np.arange(prod(source)).reshape(source)
    np.testing.assert_array_equal(run("reshape", x, shape=target), x.reshape(target), strict=True)
    np.testing.assert_array_equal(run("reshape", x.reshape(target), shape=source), x, strict=True)


@given(*[st.none() | st.integers(-7, 7)] * 2, st.sampled_from([1, 2, -1, -2]), st.integers(0, 5))
def test_slice_is_pythons(start, stop, step, size):
    x = np.arange(size)
    assert run("slice", x, axis=0, start=start, stop=stop, step=step).tolist() == list(
        x[start:stop:step]
    )


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
@pytest.mark.parametrize("pads", [((0, 0), (0, 0)), ((1, 2), (7, 9))])
def test_pad_is_numpys(mode, pads):
    x = normal(1, 3)
    np.testing.assert_array_equal(run("pad", x, pads=pads, mode=mode), np.pad(x, pads, mode))


def test_concat_of_many_parts():
    parts = [np.full(n % 3, n) for n in range(600)]
    np.testing.assert_array_equal(run("concat", *parts, axis=0), np.concatenate(parts))


def test_a_depthwise_conv_reads_the_output_channel_and_pads_only_if_asked():
    x, w = graph.placeholder((1, 5, 5, 8)), normal(3, 3, 1, 8)
    [block] = workload(graph.call("conv", x, w, groups=8, layout="channels_last")).blocks
    assert [dict(load.indices[-1].terms) for load in loads(block.values)] == [
        {block.axes[-1]: 1}
    ] * 2
