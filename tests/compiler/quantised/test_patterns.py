"""Quantised layers become kernels on integers, with the values that ONNX defines."""

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator
from onnxruntime import quantization

import tunewell
from tests.onnx_graphs import Model, normal, operators, optimise, run_onnxruntime
from tunewell import graph as g
from tunewell.compiler import pipeline
from tunewell.compiler.frontend.load import load_graph
from tunewell.compiler.passes import PASSES
from tunewell.compiler.passes.casts import canonicalise_casts
from tunewell.compiler.target.host import host_target
from tunewell.database import MemoryStore

F, U, S = np.float32, np.uint8, np.int8
RNG = np.random.default_rng(3)


def compiled(model, **options):
    return tunewell.compile(model, **{"db": ":memory:", **options})


def layer(m, x, kind, bias, scale=0.02, zero=120, per_channel=True):
    """From 16 channels to 16, between a pair of nodes that dequantise and quantise."""
    shape, axis = ((16, 16, 3, 3), 0) if kind == "conv" else ((16, 16), 1)
    scales = RNG.uniform(0.001, 0.003, 16 if per_channel else ()).astype(F)
    w = m.DequantizeLinear(
        RNG.integers(-128, 128, shape).astype(S), scales, np.zeros_like(scales, S), axis=axis
    )
    args = [m.DequantizeLinear(x, F(scale), U(zero)), w]
    if bias:
        args.append(
            m.DequantizeLinear(
                RNG.integers(-999, 999, 16).astype("int32"), scales * F(scale), axis=0
            )
        )
    y = m.Conv(*args, pads=[1] * 4) if kind == "conv" else m.Gemm(*args)
    return m.QuantizeLinear(y, F(scale * 2), U(zero + 3))


def within_a_step(got, want):
    assert got.dtype == want.dtype
    difference = np.abs(got.astype(int) - want)
    assert difference.max() <= 1 and difference.mean() < 0.01
    assert len(np.unique(want)) > 10, "saturated values would show nothing"


@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize("kind", ["conv", "dense"])
def test_a_layer_its_bias_and_its_requantisation_are_one_kernel(kind, bias):
    m = Model()
    x = m.input(RNG.integers(256, size=(1, 16, 7, 7) if kind == "conv" else (40, 16)).astype(U))
    model = m.build(layer(m, x, kind, bias))
    program = compiled(model)
    [kernel] = (k for k in program.report["kernels"] if k["name"] != "fused_transpose")
    assert kernel["name"].endswith(("conv_requantize", "matmul_requantize"))
    tasks = pipeline.extract_tasks(pipeline.for_target(pipeline.prepare(model), host_target()))
    [task] = (t for t in tasks if t.workload.hash == kernel["workload"])
    *_, sums, result = task.workload.function.blocks
    assert (sums.writes[0].dtype, result.writes[0].dtype) == ("int32", "uint8")
    assert sums.writes[0] in result.reads
    within_a_step(*program.run(m.feeds).values(), *ReferenceEvaluator(model).run(None, m.feeds))


def test_the_huge_bias_of_a_dead_channel_does_not_overflow_the_sums():
    m = Model()
    x = m.DequantizeLinear(m.input(np.full((2, 8), 255, U)), F(0.5), U(0))
    w = m.DequantizeLinear(np.tile(S([127, -128]), (8, 1)), F(2**-30), S(0))
    bias = m.DequantizeLinear(np.int32([2**31 - 9, 9 - 2**31]), F(2**-31))
    model = m.build(m.QuantizeLinear(m.Gemm(x, w, bias), F(0.01), U(128)))
    program = compiled(model)
    [got], [kernel] = program.run(m.feeds).values(), program.report["kernels"]
    assert got.tolist() == [[228, 28]] * 2
    assert kernel["name"].endswith("matmul_requantize")


def test_layers_that_differ_only_in_their_scales_share_a_workload():
    m = Model()
    x = m.input(np.zeros((4, 16), U))
    x = layer(m, x, "dense", True, 0.02, 120, per_channel=False)
    x = layer(m, x, "dense", True, 0.7, 3, per_channel=False)
    assert [task.count for task in pipeline.extract_tasks(m.build(x))] == [2]


def test_rounding_and_saturation_follow_the_spec():
    m = Model(21)
    values = np.array([-1e9, -2.5, -1.5, -0.5, 0.5, 1.5, 2.5, 126.5, 127.5, 300, np.inf], F)
    x = m.input(values)
    zeros = U(0), U(3), S(-1), S(4), np.int16(7), np.uint16(1)
    results = compiled(m.build(*(m.QuantizeLinear(x, F(1), z) for z in zeros))).run(m.feeds)
    for zero, result in zip(zeros, results.values(), strict=True):
        limits = np.iinfo(zero.dtype)
        expected = np.clip(np.rint(values) + zero, limits.min, limits.max).astype(zero.dtype)
        np.testing.assert_array_equal(result, expected, strict=True)


def test_patterns_that_do_not_match_are_right():
    m = Model(21)
    x = m.input(normal(6, 16))
    by_row = RNG.uniform(0.01, 0.03, 6).astype(F), RNG.integers(-9, 9, 6).astype(S)
    rows = m.DequantizeLinear(m.QuantizeLinear(x, *by_row, axis=0), *by_row, axis=0)
    weights = RNG.integers(-128, 128, (16, 5)).astype(S)
    by_depth = m.DequantizeLinear(weights, RNG.uniform(0.01, 0.03, 16).astype(F), axis=0)
    blocks = m.DequantizeLinear(
        weights, RNG.uniform(0.01, 0.03, (4, 5)).astype(F), axis=0, block_size=4
    )
    whole = m.DequantizeLinear(m.QuantizeLinear(x, F(0.03), U(99)), F(0.03), U(99))
    trained = m.DequantizeLinear(m.QuantizeLinear(normal(16, 5), F(0.02), S(5)), F(0.02), S(5))
    float_bias = m.Gemm(whole, trained, normal(5), alpha=0.5)
    model = m.build(
        m.MatMul(rows, by_depth), m.MatMul(whole, by_depth), m.MatMul(whole, blocks), float_bias
    )
    expected = ReferenceEvaluator(model).run(None, m.feeds)
    for got, want in zip(compiled(model).run(m.feeds).values(), expected, strict=True):
        np.testing.assert_allclose(got, want, rtol=0, atol=1e-5 * np.abs(want).max())


def network(path):
    m = Model(17)
    x = m.input(normal(2, 3, 12, 12), "x", ["n", 3, 12, 12])
    x = m.MaxPool(
        m.Relu(m.Conv(x, normal(16, 3, 3, 3) / 4, normal(16), pads=[1] * 4)),
        kernel_shape=[2, 2],
        strides=[2, 2],
    )
    y = m.Clip(m.Conv(x, normal(16, 1, 3, 3) / 3, group=16, pads=[1] * 4), 0.0, 6.0)
    y = m.LeakyRelu(m.Add(x, m.Conv(y, normal(16, 16, 1, 1) / 4)), alpha=0.2)
    y = m.AveragePool(m.Concat(m.Mul(y, m.Sigmoid(y)), x, axis=1), kernel_shape=[2, 2])
    y = m.Gemm(m.Flatten(m.GlobalAveragePool(y)), normal(24, 32) / 6, normal(24), transB=1)
    y = m.MatMul(y, normal(24, 20) / 5)
    model = m.build(y, m.Softmax(y))
    onnx.save(onnx.shape_inference.infer_shapes(model), path)


class Samples(quantization.CalibrationDataReader):
    def __init__(self):
        self.samples = iter([{"x": normal(8, 3, 12, 12)}])

    def get_next(self):
        return next(self.samples, None)


@pytest.mark.parametrize(
    "options",
    [
        {"per_channel": True},
        {
            "activation_type": quantization.QuantType.QUInt8,
            "weight_type": quantization.QuantType.QUInt8,
        },
        {
            "activation_type": quantization.QuantType.QUInt8,
            "quant_format": quantization.QuantFormat.QOperator,
        },
        None,
    ],
    ids=["pairs, signed", "pairs, unsigned", "operators", "dynamic"],
)
@pytest.mark.slow
def test_onnx_runtimes_quantiser_writes_nothing_that_does_not_run(options, tmp_path):
    plain, path, saved = tmp_path / "plain.onnx", tmp_path / "int8.onnx", tmp_path / "int8.tw"
    network(plain)
    if options is None:
        quantization.quantize_dynamic(plain, path, weight_type=quantization.QuantType.QUInt8)
    else:
        quantization.quantize_static(plain, path, Samples(), **options)
    layers = [name for name in operators(optimise(load_graph(path))) if name in ("conv", "matmul")]
    compiled(path, dims={"n": [4]}).save(saved)
    program = tunewell.load(saved)
    # A depthwise layer has no dot product, and three channels are padded only for bytes.
    assert sum(bool(kernel["intrinsic"]) for kernel in program.report["kernels"]) >= len(layers) - 2
    for count in 1, 9:
        feeds = {"x": normal(count, 3, 12, 12)}
        exact, theirs = (run_onnxruntime(onnx.load(each), feeds) for each in (plain, path))
        for ours, their, want in zip(program.run(feeds).values(), theirs, exact, strict=True):
            assert np.linalg.norm(ours - want) <= 1.25 * np.linalg.norm(their - want)


@pytest.mark.slow
def test_a_quantised_layer_is_tuned_and_its_weights_are_packed():
    m, store = Model(), MemoryStore()
    model = m.build(layer(m, m.input(RNG.integers(256, size=(40, 16)).astype(U)), "dense", True))
    result = tunewell.tune(model, db=store, threads=1, trials=6)
    program = compiled(model, db=store, threads=1, missing="error")
    assert (result.trials, result.failed) == (6, 0)
    assert [(k["schedule"], k["layout_rewritten"]) for k in program.report["kernels"]] == [
        ("exact", True)
    ]
    within_a_step(*program.run(m.feeds).values(), *ReferenceEvaluator(model).run(None, m.feeds))


def test_a_residual_block_keeps_its_tensors_narrow(monkeypatch):
    x = g.placeholder((32, 64), "uint8", "x")
    wide = g.call("cast", x, dtype="float32")
    y = g.call("matmul", g.call("sqrt", wide), normal(64, 64))
    model = g.function([x], {"y": g.call("add", y, wide)})
    feeds = {"x": RNG.integers(256, size=(32, 64)).astype(U)}

    narrow = compiled(model)
    monkeypatch.setattr(pipeline, "PASSES", [p for p in PASSES if p[1] is not canonicalise_casts])
    shared = compiled(model)
    moved = [sum(k["bytes"] for k in each.report["kernels"]) for each in (narrow, shared)]
    assert moved[1] - moved[0] == (1 + 4 + 3 + 3) * 32 * 64
    np.testing.assert_array_equal(narrow.run(feeds)["y"], shared.run(feeds)["y"])


@pytest.mark.parametrize(("dtype", "copies"), [("int8", 1), ("int32", 1), ("float64", 2)])
def test_only_widening_casts_are_copied(dtype, copies):
    x = g.placeholder((4,), "float32", "x")
    cast = g.call("cast", x, dtype=dtype)
    model = g.function([x], {"a": g.call("abs", cast), "b": g.call("add", cast, cast)})
    assert operators(canonicalise_casts(model)).count("cast") == copies


@pytest.mark.parametrize(
    ("op_type", "args", "message"),
    [
        ("QuantizeLinear", [F(-np.inf), U(0)], "scale has the value -inf"),
        ("QuantizeLinear", [F(np.nan)], "scale has the value nan"),
        ("QuantizeLinear", [F(1), F(0)], "zero point must be one of"),
        ("QuantizeLinear", [np.int32(1)], "scale must be a float"),
        ("DequantizeLinear", [np.array([1, np.nan, 1], F)], "scale has the value nan"),
        (
            "DequantizeLinear",
            [F(1), S(0)],
            "zero point is int8, and its quantised values are uint8",
        ),
        ("DequantizeLinear", [np.ones(3, F), np.zeros(2, U)], "must have one length"),
        ("DequantizeLinear", [np.ones(2, F), np.zeros(2, U)], "one for each of the 3 along axis 1"),
        (
            "MatMulInteger",
            [np.ones((3, 4), S), U(0), np.zeros(3, S)],
            "zero point is int8.3.*4 along",
        ),
        ("QLinearMatMul", [F(1), U(0), np.ones((3, 4), S), F(1), S(0), F(np.inf), U(0)], "inf"),
        (
            "QLinearMatMul",
            [F(1), U(0), np.ones((3, 4), S), F([[np.inf] * 4]), np.zeros((1, 4), S), F(1), U(0)],
            "scale has the value inf",
        ),
        ("MatMulInteger", [np.ones((3, 4), S), np.zeros((5, 2, 1), U)], "does not fit"),
    ],
)
def test_a_bad_scale_or_zero_point_names_the_node(op_type, args, message):
    m = Model()
    x = m.input(np.zeros((2, 3), F if op_type == "QuantizeLinear" else U))
    model = m.build(getattr(m, op_type)(x, *args, name="culprit"))
    with pytest.raises(tunewell.Error, match=f"the {op_type} node 'culprit': .*{message}"):
        compiled(model)


def test_an_average_near_the_zero_point_keeps_its_digits():
    m = Model()
    q = m.input(np.uint8([[[129] + [128] * 48]]))
    m.check(m.AveragePool(m.DequantizeLinear(q, 1.0, np.uint8(128)), kernel_shape=[49]))
