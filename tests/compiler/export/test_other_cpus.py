"""Cross-compiled programs, run for their values on emulated CPUs that have nothing more."""

import re

import numpy as np
import pytest

import tunewell
from tests.compiler.export.c_programs import build_example, emulator, run_example, start_example
from tests.compiler.generation.quantised_weights import Fused, Weights
from tests.compiler.partition import networks
from tests.compiler.quantised.layers import draw, integer_layers
from tests.compiler.quantised.test_patterns import layer
from tests.onnx_graphs import Model, assert_close, normal, run_onnxruntime
from tests.tunewell import models
from tunewell import graph
from tunewell.compiler.codegen.kernel import kernel_text
from tunewell.compiler.pipeline import extract_tasks, for_target, prepare
from tunewell.compiler.schedule.generate import generate
from tunewell.compiler.target.host import resolve_target
from tunewell.compiler.target.llvm import assembly

pytestmark = pytest.mark.slow
EMULATED = {"neoverse-n1": "neoverse-n1", "aarch64": "cortex-a53", "x86-64": "qemu64"}


def run_on(target, model, inputs, folder):
    program = tunewell.compile(model, db=":memory:", threads=3, target=target)
    prefix = emulator(program.target.arch, EMULATED[target])
    return run_example(build_example(program, folder), inputs, prefix, threads=3)


@pytest.mark.parametrize("target", ["neoverse-n1", "x86-64"])
def test_floats(target, tmp_path):
    m, block = networks.residual_block()
    x, counts = m.input(normal(5, 19) * 3), m.input(np.arange(-9, 10))
    outputs = [block, m.Sin(x), m.Round(x), m.Pow(m.Abs(x), x), m.Div(counts, np.array(4))]
    outputs += [m.Cast(x, to=10), m.Cast(x, to=7), *m.TopK(x, np.array([3]), outputs=2)]
    got = run_on(target, m.build(*outputs), m.feeds, tmp_path)
    assert_close(got.values(), run_onnxruntime(m.build(*outputs), m.feeds))


def test_float16_converts_exactly_on_arm(tmp_path):
    every = np.arange(2**16, dtype="uint16").view("float16")
    finite, m = every[np.isfinite(every)].reshape(16, -1), Model()
    wide = finite.astype("float32")
    ties = wide[:, 1:] / 2 + wide[:, :-1] / 2
    product = m.MatMul(m.input(np.eye(16, dtype="float32")), m.Cast(finite, to=1))
    model = m.build(product, m.Cast(m.input(ties), to=10))
    up, down = run_on("neoverse-n1", model, m.feeds, tmp_path).values()
    np.testing.assert_array_equal(up, wide, strict=True)
    np.testing.assert_array_equal(down, ties.astype("float16"), strict=True)


def test_dynamic_shapes_on_arm(tmp_path):
    inputs = {"ids": np.random.default_rng(0).integers(30, size=(3, 13))}
    got = run_on("neoverse-n1", models.encoder(), inputs, tmp_path)
    models.assert_matches_onnxruntime(models.encoder(), inputs, got)
    done = start_example(tmp_path / "main", {"ids": inputs["ids"] + 9}, emulator("aarch64", "max"))
    assert "index is out of range" in done.stderr
    done = start_example(tmp_path / "main", inputs, emulator("aarch64", "cortex-a53"))
    assert "lacks instructions" in done.stderr


@pytest.mark.parametrize("target", ["neoverse-n1", "aarch64"])
def test_int8_sums_are_exact_on_arm(target, tmp_path):
    m, expected = integer_layers()
    results = run_on(target, m.build(*expected), m.feeds, tmp_path)
    for name, sums in expected.items():
        np.testing.assert_array_equal(results[name], sums.astype("int32"), strict=True)


def test_block_quantised_products_on_arm(tmp_path):
    m, x = Fused(), normal(3, 75)
    name, formats = m.input(x), [Weights(19, 75, 4), Weights(19, 75, 8, zeros="packed")]
    model = m.build(*(w.product(m, name, accuracy_level=4) for w in formats))
    got = run_on("neoverse-n1", model, m.feeds, tmp_path)
    assert_close(got.values(), [w.expected(x, in_bytes=True) for w in formats])


def test_requantised_layers_have_the_same_values_on_arm(tmp_path):
    m = Model()
    outputs = [
        layer(m, m.input(draw("uint8", *shape)), kind, True)
        for kind, shape in (("conv", (1, 16, 9, 9)), ("dense", (5, 16)))
    ]
    here = tunewell.compile(m.build(*outputs), db=":memory:").run(m.feeds)
    for name, got in run_on("neoverse-n1", m.build(*outputs), m.feeds, tmp_path).items():
        np.testing.assert_array_equal(got, here[name], strict=True)


@pytest.mark.parametrize(
    ("left", "right", "instruction"),
    [("float32", "float32", "fmla"), ("uint8", "int8", "sdot"), ("uint8", "uint8", "udot")],
)
def test_arms_default_tile_fills_its_pipes_from_registers(left, right, instruction):
    x, target = graph.placeholder((96, 256), left, "x"), resolve_target("neoverse-n1", 1, [])
    product = graph.function([x], {"y": graph.call("matmul", x, np.ones((256, 192), right))})
    *_, task = extract_tasks(for_target(prepare(product), target))
    text = assembly(kernel_text(generate(task.workload.function, target).function, target), target)
    inner = max(re.split(r"\n\.LBB", text), key=lambda block: block.count(instruction))
    inner = inner[: re.search(r"\n\s+(b\.|cbn?z)", inner).start()]
    assert inner.count(instruction) >= 16
    assert "[sp" not in inner


def test_a_program_for_another_cpu_is_saved_but_not_loaded(tmp_path):
    files = {target: tmp_path / f"{target}.tw" for target in ("neoverse-n1", "x86-64", "x86-64-v3")}
    for target, file in files.items():
        tunewell.compile(models.dense(), db=":memory:", dims=models.DIMS, target=target).save(file)
    assert tunewell.load(*files.values()).target.cpu == "x86-64-v3"
    with pytest.raises(tunewell.Error, match=r"neoverse-n1.*aarch64"):
        tunewell.load(files["neoverse-n1"])
