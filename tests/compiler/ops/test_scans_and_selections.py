"""Recurrent layers, running sums, and the operators that sort and select, against ONNX Runtime."""

import numpy as np
import pytest

import tunewell
from tests.compiler.speed.kernels import target
from tests.compiling import compiled
from tests.onnx_graphs import Model, assert_close, normal, run_onnxruntime
from tunewell.compiler.pipeline import extract_tasks
from tunewell.compiler.schedule.generate import generate

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def check(m, outputs, *other_feeds):
    model = m.build(*outputs)
    program = compiled(model)
    for changes in ({}, *other_feeds):
        feeds = m.feeds | changes
        assert_close(program.run(feeds).values(), run_onnxruntime(model, feeds))
    return program


def layer(m, kind, x, *rest, features=3, units=5, bias=True, **attrs):
    ways, width = 1 + (attrs.get("direction") == "bidirectional"), GATES[kind] * units
    weights = [normal(ways, width, size) / 2 for size in (features, units)]
    weights.append(normal(ways, 2 * width) if bias else "")
    outputs = 3 if kind == "LSTM" else 2
    return getattr(m, kind)(x, *weights, *rest, outputs=outputs, hidden_size=units, **attrs)


def test_recurrent_layers_with_every_option():
    m = Model()
    x, lengths = m.input(normal(4, 3, 3)), m.input(np.int32([4, 0, 2]), "lengths")
    h, c = (m.input(normal(2, 3, 5, seed=seed)) for seed in range(2))
    both = {"direction": "bidirectional"}
    odd = {
        "activations": ["HardSigmoid", "Softsign", "LeakyRelu", "Sigmoid", "ScaledTanh", "Elu"],
        "activation_alpha": [0.3, 0.1, 0.9, 0.7],
        "activation_beta": [0.4, 1.2],
    }
    outputs = [
        *layer(m, "LSTM", x, lengths, h, c, normal(2, 15), clip=0.8, **both),
        *layer(m, "LSTM", x, input_forget=1, **both, **odd),
        *layer(m, "GRU", x, lengths, h, linear_before_reset=1, clip=1.1, **both),
        *layer(m, "GRU", x, direction="reverse"),
        *layer(m, "RNN", x, lengths, h, activations=["Relu", "Softplus"], bias=False, **both),
    ]
    program = check(m, outputs)
    for wrong in 5, -1:
        with pytest.raises(tunewell.Error, match="index"):
            program.run(m.feeds | {"lengths": np.int32([1, wrong, 1])})


def test_two_bidirectional_layers_serve_any_length_and_batch_with_packed_weights():
    m = Model()
    x = m.input(normal(5, 2, 3), "x", ("steps", "batch", 3))
    for features in 3, 64:
        y, *lasts = layer(m, "LSTM", x, features=features, units=32, direction="bidirectional")
        x = m.Reshape(m.Transpose(y, perm=(0, 2, 1, 3)), np.int64([0, 0, 64]))
    program = check(m, [x, *lasts], {"x": normal(1, 1, 3)}, {"x": normal(3, 9, 3)})
    recurrences = [k for k in program.report["kernels"] if "recurrent" in k["name"]]
    assert [kernel["layout_rewritten"] for kernel in recurrences] == [True, True]
    assert not any("transpose" in kernel["name"] for kernel in program.report["kernels"])
    y, h, _ = program.run({"x": normal(0, 2, 3)}).values()
    assert y.shape == (0, 2, 64) and not h.any()


@pytest.mark.parametrize("units", [32, 31, 68])
def test_a_step_on_one_row_spans_several_panels_of_the_weights_that_all_batches_share(units):
    m, dims = Model(), {"steps": [4], "batch": [1, 8]}
    x = m.input(normal(2, 1, 3), "x", ("steps", "batch", 3))
    model = m.build(*layer(m, "LSTM", x, units=units))
    avx2 = target("avx2")
    tasks = extract_tasks(model, dims=dims)
    one, eight = (generate(t.workload.function, avx2) for t in tasks if "rec" in t.workload.name)
    assert one.layouts == eight.layouts
    assert one.trace.decisions["tile_vectors"] > eight.trace.decisions["tile_vectors"]
    program = tunewell.compile(model, db=":memory:", dims=dims)
    for batch in 1, 2, 9:
        feeds = {"x": normal(2, batch, 3)}
        assert_close(program.run(feeds).values(), run_onnxruntime(model, feeds))


@pytest.mark.parametrize(
    ("attrs", "message"),
    [
        ({"direction": "up"}, "the direction 'up'"),
        ({"activations": ["Tanh"]}, "takes 2 activations"),
        ({"activations": ["Tanh", "Swish"]}, "the activation 'swish'"),
        ({"features": 4}, "3 and 4 must be equal"),
    ],
)
def test_a_malformed_layer_is_refused(attrs, message):
    m = Model()
    with pytest.raises(tunewell.Error, match=message):
        compiled(m.build(*layer(m, "GRU", m.input(normal(4, 3, 3)), **attrs)))


def ties(*shape):
    return np.round(normal(*shape) * 0.8)


@pytest.mark.parametrize("shape", [(7, 5), ("a", "b")])
def test_sums_sorts_and_selections(shape):
    m = Model()
    x, k = m.input(ties(7, 5), "x", shape), m.input(np.int64([3]), "k")
    mask = m.input(np.array([0, 1, 1, 0, 1, 1], bool), "mask", ["n"])
    outputs = [
        m.CumSum(x, np.int32(0), exclusive=1, reverse=1),
        m.CumSum(m.Cast(x, to=7), np.int64(-1)),
        *m.TopK(x, k, outputs=2),
        *m.TopK(x, np.int64([1]), axis=0, largest=0, outputs=2),
        *m.TopK(x, m.Shape(x, start=1), outputs=2),
        m.NonZero(x),
        m.Compress(x, mask, axis=1),
        m.Compress(x, mask),
        *m.Unique(x, sorted=0, outputs=4),
        *m.Unique(m.Sign(m.Relu(x)), axis=0, outputs=4),
        *m.Unique(x, axis=-1, sorted=0, outputs=4),
    ]
    feeds = [{"x": np.zeros((7, 5), "f"), "k": np.int64([0]), "mask": np.zeros(2, bool)}]
    if shape == ("a", "b"):
        feeds += [{"x": ties(1, 1), "k": np.int64([1])}, {"x": ties(40, 3)}]
    program = check(m, outputs, *feeds)
    for wrong in 6, -1:
        with pytest.raises(tunewell.Error, match="take_first"):
            program.run(m.feeds | {"k": np.int64([wrong])})


def test_unique_and_nonzero_of_nothing_and_of_nan():
    m = Model()
    x = m.input(normal(0), "x", ["n"])
    program = compiled(m.build(*m.Unique(x, outputs=4), m.NonZero(x)))
    for data in normal(0), np.float32([np.nan, 1, -0.0, np.nan, 0, -np.inf]):
        expected = (*np.unique(data, True, True, True), np.array(data.nonzero()))
        for got, want in zip(program.run({"x": data}).values(), expected, strict=True):
            np.testing.assert_array_equal(got, want, strict=True)


def test_a_scan_may_have_no_steps():
    m = Model()
    check(m, [m.CumSum(m.input(normal(2, 0)), np.int64(1))])


def test_malformed_arguments_are_refused():
    m = Model()
    x = m.input(normal(1, 4, 4))
    for output, message in [
        (m.CumSum(x, ""), "axis must be an integer"),
        (m.TopK(x, np.int64([5]), outputs=2)[0], "4 elements does not have 5"),
        (m.TopK(x, np.int64([-1]), outputs=2)[0], "0 or more"),
        (m.NonMaxSuppression(x, x, np.float32([np.nan])), "an int64 limit"),
        (m.NonMaxSuppression(x, normal(1, 2, 3)), "4 and 3 must be equal"),
    ]:
        with pytest.raises(tunewell.Error, match=message):
            compiled(m.build(output))
    with pytest.raises(tunewell.Error, match="several results"):
        tunewell.graph.call("unique", normal(2, 2))


def test_non_max_suppression():
    m = Model()
    boxes = m.input(normal(2, 60, 4), "boxes", ("batch", "n", 4))
    scores = m.input(ties(2, 3, 60), "scores", ("batch", 3, "n"))
    limit = m.input(np.int64([9]), "limit")
    outputs = [
        m.NonMaxSuppression(boxes, scores, limit, np.float32([0.2]), np.float32([0])),
        m.NonMaxSuppression(boxes, scores, np.int64([30]), np.float32([0.1]), center_point_box=1),
    ]
    check(
        m,
        outputs,
        {"limit": np.int64([2**63 - 1])},
        {"limit": np.int64([0])},
        {"boxes": normal(1, 0, 4), "scores": normal(1, 3, 0)},
    )


@pytest.mark.parametrize(
    "dtype", ["float32", "float64", "uint8", "int32", "uint32", "int64", "uint64"]
)
@pytest.mark.parametrize("largest", [0, 1])
def test_the_first_few_of_a_long_axis_are_those_of_a_stable_sort(dtype, largest):
    if dtype.startswith("float"):
        ordered = np.array([-np.inf, -2, -1e-45, 0, 1e-45, 3, np.inf, np.nan], dtype)
    else:
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        ordered = np.array([low, low + 1, 5, 6, 7, 100, high - 1, high], dtype)
    rng = np.random.default_rng(0)
    ranks = rng.choice(8, (3, 333, 2), p=[0.01, 0.02, 0.2, 0.27, 0.27, 0.2, 0.02, 0.01])
    ranks[1, :, 0], ranks[1, :, 1], ranks[2] = 0, 7, np.sort(ranks[2], axis=0)
    x, m = ordered[ranks], Model()
    x[(x == 0) & (rng.random(x.shape) < 0.5)] *= np.array(-1).astype(dtype)
    data, count = m.input(x, shape=[3, "n", 2]), m.input(np.int64([0]))
    outputs = [
        m.TopK(data, k, axis=1, largest=largest, outputs=2)[1] for k in (count, np.int64([9]))
    ]
    program, order = (
        compiled(m.build(*outputs)),
        np.argsort(-ranks if largest else ranks, 1, "stable"),
    )
    assert not any(kernel["anchor"] == "argsort" for kernel in program.report["kernels"])
    for k in 0, 1, 40, 333:
        given, fixed = program.run(m.feeds | {count: np.int64([k])}).values()
        np.testing.assert_array_equal(given, order[:, :k])
        np.testing.assert_array_equal(fixed, order[:, :9])


def test_the_first_top_k_takes_its_count_from_an_attribute():
    m = Model(9)
    model = m.build(*m.TopK(m.input(normal(2, 9, 3)), axis=1, k=2, outputs=2))
    assert_close(list(compiled(model).run(m.feeds).values()), run_onnxruntime(model, m.feeds))
