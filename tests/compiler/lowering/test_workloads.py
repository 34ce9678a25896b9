import os
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from tests.compiling import noise
from tunewell import graph as g
from tunewell.compiler.pipeline import extract_tasks


def network(prefix="", weights=noise, size=8, dtype="float32", activation="Relu"):
    """Two convolutions, a gain of size one and a dense layer with two biases."""
    shapes = {"w1": (4, 3, 3, 3), "b1": (4,), "w2": (4, 4, 1, 1), "b2": (4,), "gain": (1,)}
    shapes |= {"w3": (4, 4), "b3": (4,), "b4": (4,)}
    steps = [
        ("Conv", "x w1 b1", {"pads": [1] * 4}),
        (activation, "0", {}),
        ("Conv", "1 w2 b2", {}),
        ("Add", "2 1", {}),
        ("Tanh", "3", {}),
        ("Mul", "4 gain", {}),
        ("GlobalAveragePool", "5", {}),
        ("Flatten", "6", {}),
        ("Gemm", "7 w3 b3", {}),
        ("Sigmoid", "8", {}),
        ("Add", "9 b4", {}),
    ]
    nodes = [
        helper.make_node(op, [prefix + a for a in args.split()], [f"{prefix}{n}"], f"{prefix}n{n}")
        for n, (op, args, _) in enumerate(steps)
    ]
    for node, (_, _, attrs) in zip(nodes, steps, strict=True):
        node.attribute.extend(helper.make_attribute(*item) for item in attrs.items())
    element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    graph = helper.make_graph(
        nodes,
        prefix + "net",
        [helper.make_tensor_value_info(prefix + "x", element, (1, 3, size, size))],
        [helper.make_tensor_value_info(nodes[-1].output[0], element, (1, 4))],
        [
            numpy_helper.from_array(weights(*shape, seed=n).astype(dtype), prefix + name)
            for n, (name, shape) in enumerate(shapes.items())
        ],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])


def hashes(model):
    return [task.workload.hash for task in extract_tasks(model)]


@pytest.mark.parametrize(
    "change",
    [
        {"prefix": "renamed/"},
        {"weights": lambda *shape, seed: noise(*shape, seed=seed + 100)},
        {"weights": lambda *shape, seed: np.zeros(shape)},  # Equal weights look like one.
        {"weights": lambda *shape, seed: np.ones(shape)},
    ],
)
def test_names_and_weights_keep_every_hash(change):
    assert hashes(network(**change)) == hashes(network())


@pytest.mark.parametrize("change", [{"size": 9}, {"dtype": "float64"}, {"activation": "Sigmoid"}])
def test_a_shape_a_dtype_or_an_operator_changes_the_hash(change):
    assert hashes(network(**change))[0] not in hashes(network())


@pytest.mark.slow
@pytest.mark.parametrize("seed", ["1", "2"])
def test_hashes_are_the_same_in_a_process_with_another_hash_seed(tmp_path, seed):
    path = tmp_path / "other.onnx"
    onnx.save(network("other.", lambda *shape, seed: noise(*shape, seed=seed + 100)), path)
    script = (
        "import sys; from tunewell.compiler.pipeline import extract_tasks; "
        "print(*(task.workload.hash for task in extract_tasks(sys.argv[1])))"
    )
    environment = {**os.environ, "PYTHONHASHSEED": seed}
    output = subprocess.check_output([sys.executable, "-c", script, path], env=environment)
    assert output.decode().split() == hashes(network())


def test_equal_kernels_are_one_task_and_unequal_ones_have_names_of_their_own():
    x = node = g.placeholder((2, 8), name="x")
    for seed, shape in enumerate([(8, 8), (8, 8), (8, 4)]):
        node = g.call("tanh", g.call("matmul", node, noise(*shape, seed=seed)))
    tasks = extract_tasks(g.function([x], {"y": node}))
    named = [(task.workload.name, task.count) for task in tasks]
    assert named == [("fused_matmul_tanh", 2), ("fused_matmul_tanh.1", 1)]


def test_kernels_that_differ_in_a_sign_of_zero_or_in_what_is_constant_stay_apart():
    x, y = (g.placeholder((4, 4), name=name) for name in "xy")
    results = [
        g.call("pad", x, pads=((1, 1), (0, 0)), value=0.0),
        g.call("pad", y, pads=((1, 1), (0, 0)), value=-0.0),
        g.call("divide", 0.0, x),
        g.call("divide", -0.0, y),
        g.call("matmul", x, y),
        g.call("matmul", x, noise(4, 4)),
    ]
    assert len(hashes(g.function([x, y], {str(n): r for n, r in enumerate(results)}))) == 6
