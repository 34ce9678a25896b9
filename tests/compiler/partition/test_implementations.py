"""Every implementation and every fused chain gives ONNX Runtime's values, under any schedule."""

import random
from functools import partial

import numpy as np
import pytest

from tests import kernels
from tests.compiler.partition import networks as nets
from tests.compiling import compiled
from tests.onnx_graphs import Model, normal
from tunewell.compiler.pipeline import prepare

WINOGRAD = [
    f"Winograd F({tile},3){where}"
    for tile in (2, 4, 6)
    for where in ("", ", weights transformed in the kernel")
]
CASES = [
    *((name, nets.residual_block) for name in WINOGRAD),
    ("convolution and pool", nets.stem),
    ("pointwise and depthwise", nets.inverted_block),
    ("depthwise and pointwise", nets.inverted_block),
    ("pointwise, depthwise and pointwise", nets.inverted_block),
    ("matmul, softmax and matmul", partial(nets.attention, constant_values=True)),
    ("pointwise and pointwise", nets.widened),
]


@pytest.mark.parametrize(("name", "network"), CASES, ids=[name for name, _ in CASES])
@pytest.mark.slow
def test_default_and_random_schedules(name, network):
    rng = random.Random(name)
    nets.preferring(network(), name)
    nets.preferring(
        network(), name, rng.choice(kernels.targets()), lambda _, choices: rng.choice(choices)
    )


@pytest.mark.parametrize(
    "shape",
    [
        {"batch": 3, "height": 7, "width": 7, "channels": 40},
        {"height": 1, "width": 1},
        {"height": 3, "width": 9, "pads": [0, 0, 0, 0]},
        {"height": 6, "width": 5, "pads": [2, 0, 1, 3]},
    ],
)
def test_winograd_at_odd_sizes_and_pads(shape):
    nets.preferring(nets.residual_block(**shape), "Winograd F(4,3)")


def test_winograd_with_groups():
    m = Model()
    x = nets.conv(m, m.input(normal(1, 8, 10, 11)), 8, 36, 1)
    nets.preferring((m, m.Relu(nets.conv(m, x, 12, 96, group=3))), "Winograd F(4,3)")


def test_a_strided_chain():
    nets.preferring(nets.inverted_block(30, 2), "pointwise, depthwise and pointwise")


@pytest.mark.parametrize("attrs", [{"strides": [2, 1]}, {"dilations": [1, 2]}])
def test_winograd_is_only_for_plain_3x3_convolutions(attrs):
    m, y = nets.residual_block(**attrs)
    assert not any(
        "Winograd" in c.implementation.name for c in nets.candidates(prepare(m.build(y)))
    )


@pytest.mark.parametrize(
    "spoil", [lambda w: w * np.float32(1e38), lambda w: np.where(w > 2, np.inf, w)]
)
def test_winograd_is_not_proposed_where_its_error_is_too_large(spoil):
    m = Model()
    with np.errstate(over="ignore"):
        y = m.Conv(m.input(normal(1, 16, 9, 9)), spoil(normal(16, 16, 3, 3)))
    assert not any(
        "Winograd" in c.implementation.name for c in nets.candidates(prepare(m.build(y)))
    )


@pytest.mark.parametrize(("groups", "inputs", "outputs"), [(4, 16, 16), (2, 6, 70), (8, 8, 16)])
def test_grouped_convolutions(groups, inputs, outputs):
    m = Model()
    x = m.input(normal(2, inputs, 9, 10))
    y = m.Mul(
        nets.conv(m, x, inputs // groups, outputs, group=groups), m.input(normal(2, 1, 9, 10))
    )
    nets.preferring((m, y), "grouped")


def test_a_pointwise_convolution_is_a_matmul_unless_its_epilogue_varies_by_image():
    assert "matmul" in nets.implementations(nets.preferring(nets.inverted_block(), "matmul"))
    m = Model()
    x = nets.conv(m, m.input(normal(2, 8, 5, 5)), 8, 8, 1)
    nets.preferring((m, m.Mul(nets.conv(m, x, 8, 16, 1), m.input(normal(2, 16, 1, 1)))), "direct")


@pytest.mark.parametrize("scaled_first", [False, True])
def test_attention_is_two_kernels_and_holds_no_whole_score_matrix(scaled_first):
    length = 600
    network = m, output = nets.attention(length, scaled_first)
    nets.check(program := compiled(m.build(output)), network)
    assert [kernel["anchor"] for kernel in program.report["kernels"]] == ["matmul", "attention"]
    executable = program._executable
    assert (
        executable.arena_bytes + executable.entry.scratch_bytes(1) < 2 * 3 * length * length * 4 / 3
    )
    assert executable.entry.thread_scratch < length * length * 4


def test_parallel_convolutions_are_one_kernel():
    m = Model()
    x = nets.conv(m, m.input(normal(1, 8, 9, 9)), 8, 16, 1)
    first, second = (m.Relu(nets.conv(m, x, 16, width, 1)) for width in (8, 24))
    network = m, m.Concat(first, nets.conv(m, second, 24, 8, 5), axis=1)
    program = compiled(m.build(network[1]))
    nets.check(program, network)
    assert [kernel["anchor"] for kernel in program.report["kernels"]].count("matmul") == 1
    assert len(program.report["kernels"]) == 4


def test_branches_with_different_epilogues_stay_apart():
    m = Model()
    x = m.input(normal(4, 8))
    left, right = m.Relu(m.MatMul(x, normal(8, 5))), m.Tanh(m.MatMul(x, normal(8, 6)))
    network = m, m.Concat(left, right, axis=1)
    program = compiled(m.build(network[1]))
    nets.check(program, network)
    assert len(program.report["kernels"]) == 3


def test_an_epilogue_behind_a_view_joins_its_matmul():
    m = Model()
    y = m.Reshape(m.Gemm(m.input(normal(12, 8)), normal(8, 10), normal(10)), np.array([3, 4, 10]))
    network = m, m.Add(m.Gelu(m.Mul(y, normal(10, seed=1))), m.input(normal(3, 4, 10)))
    program = compiled(m.build(network[1]))
    nets.check(program, network)
    assert len(program.report["kernels"]) == 1
