"""DynamicQuantizeLSTM, beside ONNX Runtime and beside exact sums in NumPy."""

import numpy as np
import onnx
import pytest
from onnxruntime import quantization

import tunewell
from tests.onnx_graphs import Model, assert_close, normal, run_onnxruntime
from tunewell.compiler import pipeline
from tunewell.compiler.tir.dots import find_dot

F, U, S = np.float32, np.uint8, np.int8
FEATURES, UNITS = 7, 10


def quantised(rng, shape, dtype, per_column, zero, most=64):
    """Seven bits keep ONNX Runtime's sums of signed weights from saturating."""
    values = rng.integers(256, size=shape) if dtype is U else rng.integers(-most, most, shape)
    scale = rng.uniform(0.002, 0.006, (shape[0], shape[2])[: 1 + per_column]).astype(F)
    return values.astype(dtype), scale, np.broadcast_to(dtype(zero), scale.shape)


def layer(m, x, w, r, *optional, **attrs):
    rest = [*optional, *[""] * (5 - len(optional))]
    attrs = {"hidden_size": r[0].shape[1], "domain": "com.microsoft", **attrs}
    model = m.build(
        *m.DynamicQuantizeLSTM(x, w[0], r[0], *rest, *w[1:], *r[1:], outputs=3, **attrs)
    )
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    return model


def weights(ways, *kind, **more):
    rng = np.random.default_rng(5)
    return [quantised(rng, (ways, n, 4 * UNITS), *kind, **more) for n in (FEATURES, UNITS)]


def run(program, feeds):
    return list(program.run(feeds).values())


@pytest.mark.parametrize(
    ("kind", "attrs"),
    [
        ((S, False, 0), {}),
        ((S, True, 0), {"direction": "reverse", "clip": 0.9}),
        ((S, False, [5, -9]), {"direction": "bidirectional", "input_forget": 1}),
        ((U, True, 117), {"direction": "bidirectional"}),
        (
            (U, False, 128),
            {"activations": ["HardSigmoid", "Tanh", "Softsign"], "activation_alpha": [0.3]},
        ),
    ],
)
def test_every_option_at_any_length_and_batch(kind, attrs):
    m, ways = Model(), 1 + (attrs.get("direction") == "bidirectional")
    x = m.input(normal(1, 1, FEATURES), "x", ["steps", "batch", FEATURES])
    lengths = m.input(np.int32([1]), "lengths", ["batch"])
    states = [m.input(normal(ways, 1, UNITS), name, [ways, "batch", UNITS]) for name in "hc"]
    bias, peepholes = normal(ways, 8 * UNITS) / 4, normal(ways, 3 * UNITS) / 4
    model = layer(m, x, *weights(ways, *kind), bias, lengths, *states, peepholes, **attrs)
    program = tunewell.compile(model, db=":memory:", dims={"steps": [4], "batch": [2]})
    for steps, stated in (1, [1]), (5, [5, 5]), (6, [2, 0, 4, 1, 3]):
        feeds = {"x": normal(steps, len(stated), FEATURES), "lengths": np.int32(stated)}
        feeds["x"][max(stated) :] = 100  # What lies past the longest sequence is never read.
        feeds |= {name: normal(ways, len(stated), UNITS, seed=ord(name)) for name in "hc"}
        assert_close(run(program, feeds), run_onnxruntime(model, feeds))
    y, h, _ = run(program, {**feeds, "x": feeds["x"][:0], "lengths": feeds["lengths"] * 0})
    assert y.shape == (0, ways, 5, UNITS) and not h.any()


def exact_product(x, q, scale, zero):
    low, high = min(x.min(), F(0)), max(x.max(), F(0))
    step = (high - low) / F(255) or F(1)
    offset = np.rint(-low / step)
    centred = np.clip(np.rint(x / step) + offset, 0, 255).astype(int) - int(offset)
    return (centred @ (q.astype(int) - zero)).astype(F) * (step * scale)


def exact_lstm(x, w, r):
    h = c = np.zeros((x.shape[1], UNITS), F)
    for projected in exact_product(x, *w):
        *gates, new = np.split(projected + exact_product(h, *r), 4, axis=1)
        admit, show, keep = (1 / (1 + np.exp(-gate)) for gate in gates)
        c = keep * c + admit * np.tanh(new)
        yield (h := show * np.tanh(c))


@pytest.mark.parametrize("constant", [True, False])
def test_weights_of_full_range_with_a_zero_point_and_any_scale_for_each_column(constant):
    m, x = Model(), normal(5, 3, FEATURES)
    zeros = np.random.default_rng(1).integers(-20, 20, (2, 4 * UNITS))
    w, r = weights(2, S, True, zeros, most=128)
    for _, scale, _ in w, r:
        scale[:, ::3] *= -1
        scale[:, ::7] = 0
    given = [(q, *(p if constant else m.input(p) for p in rest)) for q, *rest in (w, r)]
    model = layer(m, m.input(x), *given, direction="bidirectional")
    ways = [
        list(exact_lstm(x[::step], [p[d] for p in w], [p[d] for p in r]))[::step]
        for d, step in enumerate((1, -1))
    ]
    assert_close(run(tunewell.compile(model, db=":memory:"), m.feeds)[:1], [np.stack(ways, 1)])


@pytest.mark.parametrize("per_channel", [False, True])
def test_what_the_quantiser_writes_runs_as_dot_products_of_bytes(per_channel, tmp_path):
    m, path = Model(17), tmp_path / "int8.onnx"
    x = m.input(normal(4, 2, 24), "x")
    floats = normal(2, 64, 24) / 4, normal(2, 64, 16) / 4, normal(2, 128)
    y = m.LSTM(x, *floats, hidden_size=16, direction="bidirectional")
    plain = onnx.shape_inference.infer_shapes(m.build(y))
    quantization.quantize_dynamic(plain, path, per_channel=per_channel, reduce_range=True)
    model = onnx.load(path)
    assert [node.op_type for node in model.graph.node] == ["DynamicQuantizeLSTM"]
    program = tunewell.compile(model, db=":memory:")
    assert_close(run(program, m.feeds), run_onnxruntime(model, m.feeds))
    [task] = (t for t in pipeline.extract_tasks(model) if "recurrent" in t.workload.name)
    dots = filter(None, map(find_dot, task.workload.function.blocks))
    assert [dot.name for dot, *_ in dots] == ["dot_u8s8"]
    [kernel] = (k for k in program.report["kernels"] if "recurrent" in k["name"])
    assert kernel["intrinsic"] and kernel["layout_rewritten"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda q, s, z: (q.astype(F), s, z), "R must be int8 or uint8"),
        (lambda q, s, z: (q[..., 1:], s, z), "its input R"),
        (lambda q, s, z: (q, s * np.nan, z), "scale has the value nan"),
        (lambda q, s, z: (q, s[:, 1:], z[:, 1:]), r"shape \[1\] or \[1, 40\]"),
        (lambda q, s, z: (q, s, z.astype(U)), "zero point is uint8"),
        (lambda q, s, z: (q, s), "input 11 is missing"),
    ],
)
def test_bad_weights_name_the_node(change, message):
    m, (w, r) = Model(), weights(1, S, True, 0)
    model = layer(m, m.input(normal(2, 1, FEATURES)), w, change(*r), name="culprit")
    with pytest.raises(tunewell.Error, match=f"DynamicQuantizeLSTM node 'culprit': .*{message}"):
        tunewell.compile(model, db=":memory:")
