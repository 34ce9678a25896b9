"""Forms that published models have, and that ONNX's text does not foresee."""

import numpy as np
import pytest
from onnx import helper, numpy_helper

from tests.dynamic_models import Dynamic, every, ints
from tests.onnx_graphs import normal
from tunewell import Error
from tunewell.compiler.frontend.converters import CONVERTERS


def test_stft_takes_a_signal_of_two_dimensions():
    m = Dynamic()
    result = m.STFT(m.input(2, "n"), np.int64(5), np.hanning(20).astype("float32"), np.int64(20))
    m.check(result, every(n=(20, 63)))


@pytest.mark.parametrize("height", [2, "h"])
def test_a_window_may_overhang_by_less_than_its_stride(height):
    m = Dynamic()
    x, window = m.input(1, 3, height, "w"), {"kernel_shape": [3, 2], "strides": [3, 2]}
    outputs = [m.MaxPool(x, **window), m.AveragePool(x, **window)]
    outputs.append(m.AveragePool(x, count_include_pad=1, **window))
    m.check(outputs, every(h=(1, 2, 3, 7), w=(1, 2, 9)))


def test_auto_pad_may_be_empty_or_stand_beside_pads():
    m = Dynamic()
    x, window = m.input(1, 2, "h", 6), {"kernel_shape": [3, 3], "pads": [1, 0, 2, 1]}
    outputs = [m.Conv(x, normal(3, 2, 3, 3), auto_pad="", **window)]
    for mode in "", "VALID", "SAME_UPPER", "SAME_LOWER":
        outputs += [pool(x, auto_pad=mode, **window) for pool in (m.MaxPool, m.AveragePool)]
    m.check(outputs, every(h=(3, 8)))


def test_squeeze_without_axes_keeps_a_size_that_data_decides():
    m = Dynamic()
    found = m.Squeeze(m.Unsqueeze(m.NonZero(m.input("n")), ints(2)))
    cases = [{"x0": [1, 0, 2, 3]}, {"x0": [0, 0]}]
    with pytest.raises(Error, match="another rank"):
        m.check(found, cases).run(m.feeds(x0=[0, 5]))
    m.check(m.Reshape(found, ints(-1)), [*cases[:1], {"x0": [0, 5]}])


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_scales_from_shapes_and_from_data(mode):
    m = Dynamic()
    x, other, given = m.input(1, 2, "h", "w"), m.input("k"), m.input(4)
    ratio = m.Div(*(m.Cast(m.size(*each), to=1) for each in ((other, 0), (x, 3))))
    from_shapes = m.Concat(np.ones(3, "float32"), ratio, axis=0)
    outputs = [m.Resize(x, "", scales, mode=mode) for scales in (from_shapes, given)]
    scales = [1, 1, 2, 2], [1, 1, 0.6, 1.7], [1, 1, 1.01, 1.01]
    program = m.check(outputs, every(h=[5], w=(4, 7), k=(3, 14), x2=scales))
    with pytest.raises(Error, match="the node"):
        program.run(m.feeds(h=5, w=4, k=3, x2=[1, 1, -1, np.nan]))


def test_a_loop_carries_a_sequence_as_repeat_interleave_does():
    m = Dynamic(17)
    x, repeats = m.input("n", 3), m.input("n", dtype="int64")
    ones = m.ConstantOfShape(m.Shape(repeats), value=numpy_helper.from_array(ints(1)))
    rows, counts = m.SplitToSequence(x, ones), m.SplitToSequence(repeats, ones)

    def body(step, go_on, grown):
        shape = m.Concat(m.SequenceAt(counts, step), ints(3), axis=0)
        return go_on, m.SequenceInsert(grown, m.Expand(m.SequenceAt(rows, step), shape))

    graph = m.graph(body, ("int64", 0), ("bool", 0), ("float32", 0))
    state = graph.input[2].type
    state.sequence_type.elem_type.tensor_type.elem_type = 1
    grown = m.Loop(m.Squeeze(m.Shape(repeats)), np.True_, m.SequenceEmpty(), body=graph)
    outputs = m.ConcatFromSequence(grown, axis=0), m.SequenceLength(grown)
    m.check(outputs, [{"n": 4, "x1": [2, 1, 3, 1]}, {"n": 1, "x1": [5]}])


@pytest.mark.parametrize("name", ["?", "None", "p2o.DynamicDimension"])
def test_one_name_for_every_free_size_ties_none(name):
    m = Dynamic()
    program = m.compile(result := m.Relu(m.input(name, 3, name, name)))
    x = normal(2, 3, 4, 5)
    np.testing.assert_array_equal(program.run({"x0": x})[result], x.clip(0))


@pytest.mark.parametrize("shape", [("b", 1), ("m",)])
def test_the_masks_of_the_fused_attention(shape):
    m = Dynamic(domains={"com.microsoft": 1})
    x, mask = m.input("b", 4, 8), m.input(*shape, dtype="int32")
    result = m.Attention(
        x, normal(8, 24) / 3, normal(24), mask, num_heads=2, domain="com.microsoft"
    )
    masks = [[[1], [0]]] if shape[1:] else [[3, 2], [4, 3, 1, 0], [3, 2, 0, 4, 8, 0, 4, 8]]
    m.check(result, every(b=[2], x1=masks))


def test_an_input_that_is_too_long_is_named():
    m = Dynamic()
    x = m.input("length", 4, name="tokens")
    result = m.Add(x, m.Slice(normal(512, 4), ints(0), m.size(x, 0)), name="/embeddings/Add")
    program = m.check(result, every(length=(1, 512)))
    assert any("/embeddings/Add" in kernel["nodes"] for kernel in program.report["kernels"])
    with pytest.raises(Error, match=r"'tokens' is too long.*at most 512") as caught:
        program.run(m.feeds(length=600))
    assert "/embeddings/Add" in str(caught.value) and "expect_" not in str(caught.value)


@pytest.fixture
def lacking(monkeypatch):
    """Two operators that only ONNX Runtime then runs."""
    for name in "GatedAdd", "ScaledSiLU":
        monkeypatch.delitem(CONVERTERS, f"com.microsoft.{name}")


def test_the_fallback_takes_dynamic_and_data_dependent_shapes(lacking):
    m = Dynamic(domains={"com.microsoft": 1})
    x, y = m.input("n", "k"), m.input("n", 2, 6, 6)
    gated = m.GatedAdd(x, x, m.ReduceMax(x, ints(1)), domain="com.microsoft")
    boxes = m.Expand(np.float32([0.1, 0.2, 0.9, 0.7]), m.Concat(m.size(y, 0), ints(4), axis=0))
    which = m.Cast(m.Range(np.int64(0), m.Squeeze(m.size(y, 0)), np.int64(1)), to=6)
    size = m.Add(m.Cast(m.ArgMax(m.Gather(x, ints(0, 1)), axis=1, keepdims=0), to=6), np.int32(1))
    crops = m.CropAndResize(y, boxes, which, size, domain="com.microsoft")
    outputs = m.Neg(gated), m.Relu(crops)
    program = m.check(outputs, every(n=(2, 5), k=(3, 8)), external=["onnxruntime"])
    assert sum(kernel["schedule"] == "external" for kernel in program.report["kernels"]) == 2 * 2


@pytest.mark.parametrize("rows", [3, "n"])
def test_the_fallback_takes_one_value_twice(rows, lacking):
    m = Dynamic(domains={"com.microsoft": 1})
    x, gate = m.input(rows, 4), m.input(rows, 1)
    twins = [
        m.GatedAdd(*pair, gate, domain="com.microsoft") for pair in ((x, x), (m.Abs(x), m.Abs(x)))
    ]
    scale = m.ReduceMean(m.Exp(np.zeros(5000, "float32")), keepdims=0)  # A pass folds it.
    outputs = [*twins, m.ScaledSiLU(x, scale, domain="com.microsoft")]
    m.check(outputs, [{"n": 2}], external=["onnxruntime"])


def test_a_search_with_a_decoder_of_its_own_runs_through_onnx_runtime():
    declared, table = helper.make_tensor_value_info, normal(9, 9)
    table[:, 8] = -100  # No text ends early, behind which ONNX Runtime leaves its output unset.
    whole = [declared(name, 6, ["b", "s"]) for name in ("input_ids", "position_ids")]
    decoder = helper.make_graph(
        [
            helper.make_node("Gather", ["table", "input_ids"], ["logits"]),
            helper.make_node("Identity", ["past_0"], ["present_0"]),
        ],
        "decoder",
        [
            *whole,
            declared("attention_mask", 6, ["b", "t"]),
            declared("past_0", 1, [2, "b", 1, "p", 4]),
        ],
        [declared("logits", 1, ["b", "s", 9]), declared("present_0", 1, [2, "b", 1, "q", 4])],
        [numpy_helper.from_array(table, "table")],
    )
    m = Dynamic(domains={"com.microsoft": 1})
    ids, attrs = m.input(1, 2, dtype="int32"), {"eos_token_id": 8, "pad_token_id": 8}
    text = m.GreedySearch(ids, np.int32([6]), domain="com.microsoft", decoder=decoder, **attrs)
    m.check(text, every(x0=([[1, 2]], [[7, 0]], [[3, 5]])), external=["onnxruntime"])
