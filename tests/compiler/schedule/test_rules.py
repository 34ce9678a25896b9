"""Cache blocking, and what the rules give many threads to do."""

import random
from functools import partial

import numpy as np
import pytest

from tests import kernels
from tests.dynamic_models import Dynamic
from tests.onnx_graphs import normal
from tunewell import te
from tunewell.compiler.pipeline import prepare
from tunewell.compiler.schedule.generate import following, generate
from tunewell.compiler.target.host import host_target
from tunewell.compiler.te.lower import lower
from tunewell.compiler.tir.evaluate import evaluate
from tunewell.compiler.tir.index import size_of
from tunewell.compiler.tir.nodes import For


def tasks(scheduled):
    loops = (stmt for stmt in scheduled.function.body if isinstance(stmt, For))
    return [size_of(loop.var.extent) for loop in loops if loop.kind == "parallel"]


def reduction(shape, axis, reducer=te.sum):
    x, k = te.placeholder(shape), te.reduce_axis(shape[axis])
    rest = shape[:axis] + shape[axis + 1 :]
    y = te.compute(rest, lambda *i: reducer(x[*i[:axis], k, *i[axis:]], k))
    return lower(te.function([x], list(y) if isinstance(y, tuple) else [y]))


def test_a_deep_matmul_reads_its_weights_once_for_each_block_of_rows():
    decisions = generate(kernels.matmul(1024, 8192, 1024, True), host_target(1)).trace.decisions
    assert decisions["sum_block"] and decisions["row_block"] >= 64
    assert not generate(kernels.matmul(128, 384, 384, True), host_target(1)).trace.decisions[
        "sum_block"
    ]


@pytest.mark.parametrize("seed", range(8))
def test_a_sum_in_blocks_is_right_with_any_other_decisions(seed):
    rng = random.Random(seed)
    sizes = rng.choice([7, 37, 64]), rng.choice([128, 390]), rng.choice([16, 75, 200])
    workload, target = kernels.matmul(*sizes, True, seed % 2), rng.choice(kernels.targets())

    def choose(name, choices):
        if name == "vector_axis":
            return choices[0]
        return rng.choice([n for n in choices if n or name != "sum_block"])

    scheduled = generate(workload, target, choose)
    assert "split_reduction" in [step.op for step in scheduled.trace.instructions]
    kernels.check(workload, scheduled, target)


def test_a_matrix_vector_product_has_a_task_for_each_thread():
    workload = kernels.matmul(1, 4096, 768, True)
    scheduled = generate(workload, host_target(64))
    assert max(tasks(scheduled)) >= 48
    kernels.check(workload, scheduled)


@pytest.mark.parametrize(
    ("shape", "axis", "reducer"),
    [((2**22,), 0, te.sum), ((3, 1_000_003), 1, te.argmax), ((400_001, 8), 0, te.max)],
)
def test_a_long_reduction_is_shared_out_and_gives_the_same_on_any_threads(shape, axis, reducer):
    workload = reduction(shape, axis, reducer)
    scheduled = generate(workload, host_target(16))
    assert max(tasks(scheduled)) >= 16
    x = np.random.default_rng(0).random(shape, "float32")
    first, *others = (kernels.run(scheduled, [x], host_target(n))[0] for n in (1, 2, 7, 16))
    assert all(np.array_equal(first, other) for other in others)
    np.testing.assert_allclose(first, getattr(x.astype("float64"), reducer.__name__)(axis), 1e-6)


@pytest.mark.parametrize("loops", [0, 1, 2])
def test_the_grain_is_a_decision(loops):
    workload = kernels.matmul(96, 16, 192, True)
    default = generate(workload, target := host_target(2))
    assert loops in default.trace.choices["parallel_loops"]
    scheduled = generate(workload, target, following({"parallel_loops": loops}))
    assert bool(tasks(scheduled)) == bool(loops)
    inputs = kernels.inputs_for(workload)
    np.testing.assert_array_equal(kernels.run(scheduled, inputs), evaluate(workload, inputs))


def convolution(m, shape, outputs):
    weights = np.random.default_rng(0).normal(size=(outputs, shape[1], 3, 3)) / shape[1]
    return m.Conv(m.input(*shape), weights.astype("float32"), pads=[1] * 4)


def winograd(channels, outputs, side):
    m, dims = Dynamic(), {"n": [1], "h": [side], "w": [side]}
    plan = prepare(m.build(convolution(m, ("n", channels, "h", "w"), outputs)), dims)
    return next(w.function for w in plan.workloads if "winograd" in w.name)


@pytest.mark.parametrize("threads", [2, 8])
@pytest.mark.parametrize("layer", [(64, 64, 56), (128, 128, 28), (512, 512, 7), (96, 24, 32)])
def test_a_dynamic_convolution_keeps_the_threads_busy_at_a_batch_of_one(layer, threads):
    counts = tasks(generate(winograd(*layer), host_target(threads)))
    assert counts and min(counts) > threads * 3 // 4


def test_a_winograd_layer_with_ragged_tiles_and_a_long_epilogue_builds():
    m = Dynamic()
    y = m.Sigmoid(convolution(m, ("n", 64, "h", "w"), 24))
    sizes = {"n": 1, "h": 30, "w": 250}
    m.check(
        y, [sizes, {"n": 2, "h": 7, "w": 5}], dims={k: [n] for k, n in sizes.items()}, threads=1
    )


def test_the_test_for_uneven_images_builds_for_a_large_image():
    m = Dynamic()
    program = m.compile(convolution(m, (1, 96, 184, 248), 24))
    assert any(
        kernel["implementation"] == "Winograd F(6,3)" for kernel in program.report["kernels"]
    )


@pytest.mark.parametrize("target", kernels.targets())
def test_a_window_that_gathers_is_not_unrolled_past_the_limit(target):
    x, i, j = te.placeholder((184, 248)), te.reduce_axis(7), te.reduce_axis(7)

    def window(pick, y, z):
        return pick(x[te.minimum(y * 7 + i, 183), te.minimum(z * 7 + j, 247)], [i, j])

    picks = [te.compute((27, 36), partial(window, pick)) for pick in (te.min, te.max)]
    workload = lower(te.function([x], picks))
    kernels.check(workload, generate(workload, target), target)


def test_a_kernel_for_a_few_short_rows_has_no_thousands_of_empty_tasks():
    m = Dynamic()
    spectrum = m.Conv(m.input("n", 1, "t"), normal(258, 1, 256), strides=[128])
    plan = prepare(m.build(spectrum), {"n": [1], "t": [640]})
    counts = [tasks(generate(w.function, host_target(2))) for w in plan.workloads]
    assert 2 <= max(map(sum, counts)) < 1000
