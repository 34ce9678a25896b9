"""float16 and bfloat16: models that are stored so, and float32 models that ask for bfloat16."""

import re
import subprocess
import sys

import numpy as np
import onnx
import pytest

import tunewell
from tests.onnx_graphs import Model, normal, run_onnxruntime
from tunewell import te
from tunewell.compiler.codegen.kernel import kernel_text
from tunewell.compiler.schedule.generate import generate
from tunewell.compiler.target.host import host_target
from tunewell.compiler.target.isa import cpu_features
from tunewell.compiler.target.llvm import assembly
from tunewell.compiler.target.target import Target
from tunewell.compiler.te.lower import lower
from tunewell.database import MemoryStore

HALVES = ["float16", "bfloat16"]
HAS_BF16 = "avx512bf16" in host_target().features


@pytest.mark.parametrize("target", ["host", "x86-64"])
@pytest.mark.parametrize("dtype", HALVES)
def test_every_value_converts_as_in_numpy(dtype, target):
    every = np.arange(2**16, dtype="uint16").view(dtype)
    wide = every.astype("float32")
    with np.errstate(all="ignore"):
        middles = wide[:-1] / 2 + wide[1:] / 2
        near = [middles, np.nextafter(middles, np.inf), np.nextafter(middles, -np.inf)]
        floats = np.concatenate([wide, *near, np.float32([65519.996, 65520, 1e10, 3e38, 1e-10])])
        expected = floats.astype(dtype)
    a, b = te.placeholder(every.shape, dtype, "a"), te.placeholder(floats.shape, name="b")
    up = te.compute(a.shape, lambda i: a[i].astype("float32"), "up")
    down = te.compute(b.shape, lambda i: b[i].astype(dtype), "down")
    program = tunewell.compile(te.function([a, b], [up, down]), db=":memory:", target=target)
    results = program.run({"a": every, "b": floats})
    np.testing.assert_array_equal(results["up"], wide, strict=True)
    np.testing.assert_array_equal(results["down"].astype("float32"), expected.astype("float32"))
    for got, want in (results["up"], wide), (results["down"], expected):
        assert (np.signbit(got) == np.signbit(want))[want == 0].all()


@pytest.mark.parametrize("cpu", ["x86-64", "haswell", "icelake-server", "neoverse-n1"])
@pytest.mark.parametrize("other", ["bool", "uint8", "int64", "float32", "float64", "bfloat16"])
def test_no_conversion_of_float16_calls_a_library(other, cpu):
    arch = "aarch64" if cpu == "neoverse-n1" else "x86_64"
    target = Target(arch, cpu, cpu_features(cpu, arch), cpu, 1)
    for size in 1, 3, 37:
        a, b = te.placeholder((size,), "float16", "a"), te.placeholder((size,), other, "b")
        up = te.compute(a.shape, lambda i, a=a: a[i].astype(other), "up")
        down = te.compute(b.shape, lambda i, b=b: b[i].astype("float16"), "down")
        function = generate(lower(te.function([a, b], [up, down])), target).function
        assert not re.search(r"(call|bl)\w*\s+_", assembly(kernel_text(function, target), target))


def test_a_new_process_loads_a_program_of_bfloat16(tmp_path):
    a = te.placeholder((2,), name="a")
    half = te.compute(a.shape, lambda i: a[i].astype("bfloat16"), "half")
    tunewell.compile(te.function([a], [half]), db=":memory:").save(tmp_path / "a.tw")
    code = "import tunewell; print(tunewell.load('a.tw').run({'a': [257, 3]})['half'].tolist())"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path) == b"[256.0, 3.0]\n"


def block(dtype, rounded):
    """In `dtype`, with weights and inputs that the type `rounded` holds exactly."""

    def values(*shape):
        return (normal(*shape) / 3).astype(rounded).astype(dtype)

    m = Model(22)
    x = m.Relu(m.Conv(m.input(values(1, 16, 6, 6)), values(32, 16, 1, 1), values(32)))
    x = m.MatMul(m.Reshape(x, np.array([2, 576])), values(576, 48))
    model = m.build(m.LayerNormalization(x, values(48), values(48)))
    model.graph.output[0].type.tensor_type.elem_type = onnx.helper.np_dtype_to_tensor_dtype(
        np.dtype(dtype)
    )
    return model, m.feeds


@pytest.mark.parametrize(("dtype", "tolerance"), [("float16", 2**-11), ("bfloat16", 2**-8)])
def test_a_model_in_16_bits_is_rounded_only_at_its_end(dtype, tolerance):
    (model, feeds), store = block(dtype, dtype), MemoryStore()
    assert not tunewell.tune(model, db=store, threads=1, trials=5).failed
    [result] = tunewell.compile(model, db=store, threads=1, missing="error").run(feeds).values()
    [expected] = run_onnxruntime(*block("float32", dtype))
    assert result.dtype == dtype
    np.testing.assert_allclose(result.astype("float32"), expected, rtol=tolerance, atol=1e-5)


def test_a_cast_to_16_bits_rounds():
    m = Model()
    y = m.Cast(m.Cast(m.input(np.float32([2049, 1e5])), to=onnx.TensorProto.FLOAT16), to=1)
    assert tunewell.compile(m.build(y), db=":memory:").run(m.feeds)[y].tolist() == [2048, np.inf]


def test_bf16_is_used_only_when_asked_for_and_reports_its_error():
    model, feeds = block("float32", "float32")
    exact = tunewell.compile(model, db=":memory:", target="cooperlake")
    rounded = tunewell.compile(model, db=":memory:", target="cooperlake", precision="bf16")
    assert "precision" not in exact.report
    assert not any(kernel["intrinsic"] for kernel in exact.report["kernels"])
    assert [k["intrinsic"] for k in rounded.report["kernels"]].count("dot_bf16") == 2
    if HAS_BF16:
        [want], [got] = exact.run(feeds).values(), rounded.run(feeds).values()
        error = np.abs(got - want).max() / np.abs(want).max()
        assert 1e-4 < error < 2e-2
        assert error / 5 < rounded.report["precision"]["error"] < error * 5
    else:
        assert rounded.report["precision"] == {"name": "bf16", "error": None}


def test_bf16_says_so_where_the_cpu_has_none():
    (model, feeds), store = block("float32", "float32"), MemoryStore()
    options = {"db": store, "threads": 1, "target": "x86-64", "precision": "bf16"}
    with pytest.warns(UserWarning, match="has no bfloat16 instructions"):
        tunewell.tune(model, **options, trials=3)
    with pytest.warns(UserWarning, match="has no bfloat16 instructions"):
        program = tunewell.compile(model, **options, missing="error")
    np.testing.assert_allclose(
        *program.run(feeds).values(), *run_onnxruntime(model, feeds), atol=1e-5
    )


@pytest.mark.parametrize("verb", [tunewell.tune, tunewell.compile])
def test_an_unknown_precision_is_refused(verb):
    with pytest.raises(tunewell.Error, match="precision='fp8' is not known; use 'fp32', 'strict'"):
        verb(block("float32", "float32")[0], db=":memory:", precision="fp8")
