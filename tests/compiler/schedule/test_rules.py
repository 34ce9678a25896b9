"""Cache blocking, and what the rules give many threads to do."""

import random

import numpy as np
import pytest

from tests import kernels
from tunewell import te
from tunewell.compiler.schedule.generate import following, generate
from tunewell.compiler.target.host import host_target
from tunewell.compiler.te.lower import lower
from tunewell.compiler.tir.evaluate import evaluate
from tunewell.compiler.tir.nodes import For


def tasks(scheduled):
    loops = (stmt for stmt in scheduled.function.body if isinstance(stmt, For))
    return [loop.var.typical for loop in loops if loop.kind == "parallel"]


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
