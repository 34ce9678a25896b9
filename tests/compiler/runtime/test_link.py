from itertools import combinations

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.compiler.runtime.graphs import (
    add,
    executable,
    multiply,
    program,
    sum_and_difference,
    var,
    view,
)
from tunewell.compiler.graph.nodes import Constant, Projection, Tuple
from tunewell.compiler.program import Program

X = np.arange(6, dtype="float32")


def test_views_cost_no_step_and_outputs_no_arena():
    x = var("x", 6)
    grid = view(x, 2, 3)
    linked = executable([x], {"y": view(add(grid, grid), 3, 2)})
    assert (linked.steps, linked.arena_bytes) == (1, 0)
    assert Program(linked).run({"x": X})["y"].tolist() == [[0, 2], [4, 6], [8, 10]]


def test_every_output_is_right_and_belongs_to_the_caller():
    x, weight = var("x", 6), Constant(X + 1)
    twice = add(x, x)
    outputs = {
        "input": (x, X),
        "constant": (weight, X + 1),
        "input view": (view(x, 2, 3), X.reshape(2, 3)),
        "result": (twice, 2 * X),
        "result again": (twice, 2 * X),
        "result view": (view(twice, 3, 2), 2 * X.reshape(3, 2)),
        "from a result": (multiply(twice, weight), 2 * X * (X + 1)),
    }
    linked = program([x], {name: node for name, (node, _) in outputs.items()})
    for _ in range(2):
        got = linked.run({"x": X})
        assert list(got) == list(outputs)
        assert not any(np.shares_memory(a, b) for a, b in combinations([X, *got.values()], 2))
        for name, (_, expected) in outputs.items():
            np.testing.assert_array_equal(got[name], expected, strict=True)
            assert got[name].flags.owndata
            got[name].fill(-1)


def test_a_program_needs_no_kernel_and_no_input():
    assert program([], {"c": Constant(np.array(7))}).run({})["c"] == 7


def test_scalars_empty_tensors_and_unused_inputs():
    scalar, empty, unused = var("scalar"), var("empty", 0, 3), var("unused", 6)
    outputs = {"s": add(scalar, scalar), "e": add(add(empty, empty), empty), "same": empty}
    inputs = {"scalar": np.float32(2), "empty": np.zeros((0, 3), "float32"), "unused": X}
    got = program([scalar, empty, unused], outputs).run(inputs)
    assert (got["s"].tolist(), got["e"].shape, got["same"].shape) == (4, (0, 3), (0, 3))


def test_a_weight_is_stored_once_and_aligned():
    x, weight = var("x", 6), Constant(X + 1)
    y = add(add(add(add(x, weight), weight), Constant(weight.data)), Constant(X))
    linked = executable([x], {"y": y})
    assert (linked.weights.size, linked.weights.ctypes.data % 64) == (128, 0)
    assert (linked.steps, len(linked.kernels)) == (4, 1)
    np.testing.assert_array_equal(Program(linked).run({"x": X})["y"], 5 * X + 3)


def test_weights_in_any_memory_layout():
    odd = [X.reshape(2, 3).T, X.astype(">f4"), np.broadcast_to(np.int8(3), (2, 2))]
    got = program([], {str(n): Constant(data) for n, data in enumerate(odd)}).run({})
    assert [array.tolist() for array in got.values()] == [data.tolist() for data in odd]


def test_a_long_chain_runs_in_a_small_arena():
    y = x = var("x", 6)
    for _ in range(2000):
        y = add(y, x)
    linked = executable([x], {"y": y})
    assert linked.arena_bytes == 128
    np.testing.assert_array_equal(Program(linked).run({"x": X})["y"], 2001 * X)


choice = st.integers(0, 1000)


@settings(derandomize=True, max_examples=40)
@given(
    st.lists(st.tuples(st.sampled_from("+pvc"), choice, choice), min_size=1, max_size=25),
    st.lists(choice, min_size=1, max_size=4),
    st.integers(1, 5),
)
def test_random_graphs_match_numpy(operations, picks, threads):
    x = var("x", 6)
    values = [(x, X)]
    for operation, left, right in operations:
        (a, a_data), (b, b_data) = values[-1 - left % len(values)], values[right % len(values)]
        if operation == "+":
            values.append((add(a, b), a_data + b_data))
        elif operation == "p":
            pair = sum_and_difference(Tuple((a, b)))
            values.append((Projection(pair, 0), a_data + b_data))
            values.append((Projection(pair, 1), a_data - b_data))
        elif operation == "v":
            values.append((view(view(a, 2, 3), 6), a_data))
        else:
            values.append((Constant(X + left), X + left))
    outputs = {str(n): values[-1 - pick % len(values)] for n, pick in enumerate(picks)}
    got = program([x], {name: node for name, (node, _) in outputs.items()}, threads).run({"x": X})
    for name, (_, expected) in outputs.items():
        np.testing.assert_array_equal(got[name], expected)
