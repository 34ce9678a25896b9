"""If, Loop and Scan against ONNX Runtime."""

import numpy as np
import pytest

import tunewell
from tests.compiling import TARGET, record_all
from tests.dynamic_models import Dynamic, every, ints
from tests.onnx_graphs import normal
from tunewell.compiler.pipeline import compile_model
from tunewell.database import MemoryStore

BOTH, SIZES, TRIPS = (True, False), (0, 1, 5), (0, 1, 2, 7)
TRUE = np.array(True)


@pytest.fixture
def m():
    return Dynamic()


def flag(m, name="c"):
    return m.input(dtype="bool", name=name)


def trips(m, name="t"):
    return m.input(dtype="int64", name=name)


def names(program):
    return [kernel["name"] for kernel in program.report["kernels"]]


def test_a_condition_that_is_known_leaves_one_branch(m):
    x = m.input("n", 3)
    three = m.Equal(m.Gather(m.Shape(x), np.int64(1)), np.int64(3))
    y = m.branch(three, lambda: m.Relu(x), lambda: m.Exp(x))
    assert names(m.check(y, every(n=SIZES))) == ["fused_relu"]


def test_the_squeeze_that_pytorch_writes_for_a_dynamic_axis(m):
    x = m.input("n", "k", 3)
    is_one = m.Equal(m.Gather(m.Shape(x), ints(1)), ints(1))
    y = m.branch(is_one, lambda: m.Squeeze(x, ints(1)), lambda: m.Identity(x))
    program = m.check(m.Softmax(y), every(n=SIZES, k=[1]))
    with pytest.raises(tunewell.Error):
        program.run(m.feeds(n=2, k=2))


def test_branches_of_different_sizes_with_captured_values(m):
    x = m.input("n", 3)
    shared = m.Tanh(x)
    a, b, c = m.branch(
        flag(m),
        lambda: [m.Concat(shared, x, axis=0), x, m.weight(normal(2))],
        lambda: [m.MatMul(shared, normal(3, 5)), shared, m.weight(normal(2, seed=1))],
        outputs=3,
    )
    m.check([m.Softmax(a), m.Shape(a), m.Add(b, x), c], every(n=SIZES, c=BOTH))


def test_a_condition_on_a_size(m):
    x = m.input("n")
    long = m.Greater(m.size(x, 0), ints(3))
    y = m.branch(long, lambda: m.Slice(x, ints(0), ints(3)), lambda: m.Neg(x))
    m.check(y, every(n=range(6)))


def test_what_would_fail_runs_only_in_a_branch_that_is_taken(m):
    """The same work in two places must not be merged into one that always runs."""
    x, at = m.input("n"), m.input(1, dtype="int64", name="at")

    def risky():
        return m.Add(
            m.Gather(x, at), m.ReduceSum(m.Transpose(m.Reshape(x, ints(2, -1))), keepdims=0)
        )

    results = [m.branch(flag(m, name), risky, lambda: m.weight(normal(1))) for name in "cd"]
    cases = [*every(n=[3], at=[[9]], c=[False], d=[False]), *every(n=[4], at=[[1]], c=BOTH, d=BOTH)]
    program = m.check(results, cases)
    for n, at, complaint in (4, 9, "out of range"), (3, 0, "number of elements"):
        with pytest.raises(tunewell.Error, match=complaint):
            program.run(m.feeds(n=n, at=[at], c=False, d=True))


def test_a_constant_index_out_of_range_fails_only_its_own_branch(m):
    x = m.input("n")
    y = m.branch(flag(m), lambda: m.Gather(m.Shape(x), ints(7)), lambda: m.Shape(x))
    with pytest.raises(tunewell.Error, match="out of range"):
        m.check(y, every(n=[2], c=[False])).run(m.feeds(n=2, c=True))


def test_no_kernel_crosses_a_basic_block(m):
    x = m.input(4, 8)
    before = m.Exp(x)
    y = m.branch(
        flag(m),
        lambda: m.MatMul(m.Neg(before), normal(8, 8)),
        lambda: m.Add(m.MatMul(before, normal(8, 8, seed=1)), m.MatMul(before, normal(8, 8))),
    )
    found = names(m.check(m.Relu(y), every(c=BOTH)))
    assert (found[0], found[-1]) == ("fused_exp", "fused_relu")


def test_products_in_different_branches_are_not_combined(m):
    x = m.input(4, 8)

    def layers(seed):
        return lambda: m.MatMul(m.MatMul(x, normal(8, 6, seed=seed)), normal(6, 6))

    program = m.check(m.branch(flag(m), layers(0), layers(1)), every(c=BOTH))
    assert names(program) == ["fused_matmul", "fused_matmul.1"] * 2


def test_nested_branches(m):
    x, c, d = m.input("n"), flag(m), flag(m, "d")

    def inner():
        twice = m.Concat(x, x, axis=0)
        return m.Neg(m.branch(d, lambda: m.Tile(twice, ints(2)), lambda: m.Abs(twice)))

    m.check(m.branch(c, inner, lambda: x), every(n=SIZES, c=BOTH, d=BOTH))


def test_branches_that_differ_in_rank_are_refused(m):
    x = m.input("n", 1)
    with pytest.raises(tunewell.Error, match="differ in rank"):
        m.compile(m.branch(flag(m), lambda: m.Squeeze(x, ints(1)), lambda: x))


@pytest.mark.parametrize(("counted", "conditional"), [(True, False), (False, True), (True, True)])
def test_the_ways_that_a_loop_ends(m, counted, conditional):
    def body(step, go_on, total):
        total = m.Add(m.Add(total, m.Cast(step, to=1)), 1.0)
        return m.Less(total, 9.0) if conditional else go_on, total, m.Neg(total), step

    count, start = trips(m) if counted else "", flag(m) if conditional else ""
    results = m.loop(count, start, [m.input()], body, [0], outputs=3)
    m.check(results, every(t=(-1, *TRIPS), c=BOTH))


def test_a_loop_with_neither_count_nor_condition_ends_when_its_body_says(m):
    def body(step, go_on, total):
        return m.Less(step, np.int64(3)), m.Add(total, 1.0)

    m.check(m.loop("", "", [m.input()], body, [0]))


def test_states_that_grow_and_swap(m):
    x, y = m.input("n", 2), m.input("k", 2)

    def body(step, go_on, a, b, grown, kept):
        return go_on, b, a, m.Concat(grown, m.Neg(a), axis=0), kept, m.ReduceSum(m.Abs(grown))

    results = m.loop(trips(m), TRUE, [x, y, x, y], body, [2] * 4, outputs=5)
    m.check(results, every(n=SIZES, k=(1, 3), t=TRIPS[1:]))
    m.check(results[:4], every(n=SIZES, k=(1, 3), t=[0]))


def test_rows_whose_size_comes_from_data(m):
    x, stops = m.input("n"), m.input(3, dtype="int64", name="stops")

    def body(step, go_on):
        return go_on, m.Slice(x, ints(0), m.Gather(stops, m.Unsqueeze(step, ints(0))))

    program = m.check(
        m.loop(trips(m), TRUE, [], body, [], 1), every(n=[5], t=(1, 3), stops=[[2] * 3])
    )
    with pytest.raises(tunewell.Error, match="its size must stay 2, but is 3"):
        program.run(m.feeds(n=5, t=3, stops=[2, 2, 3]))
    with pytest.raises(tunewell.Error, match="out of range"):
        program.run(m.feeds(n=5, t=2**60, stops=[2, 2, 2]))
    assert [y.shape for y in program.run(m.feeds(n=5, t=0, stops=[2] * 3)).values()] == [(0, 0)]


def test_a_loop_uses_sizes_that_were_found_outside_it(m):
    x = m.Slice(m.input("n", 2), ints(0), m.input(1, dtype="int64", name="stop"))
    shape = m.Shape(x)

    def body(step, go_on, state):
        return go_on, m.Add(m.Reshape(state, shape), x), m.Mul(x, m.ReduceMax(state))

    results = m.loop(trips(m), TRUE, [x], body, [2], outputs=2)
    m.check(results, every(n=[6], stop=[[1], [4]], t=(1, 3)))


def test_loops_and_branches_inside_each_other(m):
    x, count, c = m.input("n"), trips(m), flag(m)

    def inner(step, go_on, state):
        odd = m.Cast(m.Mod(step, np.int64(2)), to=9)
        return go_on, m.branch(odd, lambda: m.Concat(state, x, axis=0), lambda: m.Neg(state))

    def outer(step, go_on, state):
        state = m.loop(step, TRUE, [state], inner, [1])
        return go_on, state, m.Size(state)

    def whole():
        state, sizes = m.loop(count, TRUE, [x], outer, [1], outputs=2)
        return state, m.ReduceSum(sizes, keepdims=0)

    m.check(m.branch(c, whole, lambda: [x, count], 2), every(n=SIZES, t=TRIPS[1:], c=BOTH))


def test_kernels_in_sub_graphs_are_tuned_packed_and_reported(m):
    x, count, weight = m.input(4, 32), trips(m), m.weight(normal(32, 32) / 8)

    def body(step, go_on, state):
        return go_on, m.Tanh(m.MatMul(state, m.Transpose(weight)))

    y = m.branch(flag(m), lambda: m.loop(count, TRUE, [x], body, [2]), lambda: m.Softmax(x))
    program = m.check(y, every(t=TRIPS, c=BOTH))
    assert len(program.profile(m.feeds(t=2, c=True), 1)) == len(names(program))
    record_all(m.build(y), store := MemoryStore())
    report = compile_model(m.build(y), None, None, TARGET, store, "error").report
    kernels = {kernel["name"]: kernel for kernel in report["kernels"]}
    assert {kernel["schedule"] for kernel in kernels.values()} == {"exact"}
    assert kernels["fused_matmul_tanh"]["layout_rewritten"] and "fused_softmax" in kernels


@pytest.mark.parametrize(
    "ways",
    [
        {},
        {
            "scan_input_axes": [1, -1],
            "scan_input_directions": [1, 0],
            "scan_output_axes": [-1, 0],
            "scan_output_directions": [0, 1],
        },
    ],
)
def test_scan(m, ways):
    shape = ("k", "n") if ways else ("n", "k")
    state, xs, ys, gain = m.input("k"), m.input(*shape), m.input(*shape), m.input("k")

    def body(total, x, y):
        total = m.Add(m.Mul(total, gain), x)
        return total, m.Sub(total, y), m.Concat(x, y, axis=0)

    graph = m.graph(body, *[("float32", 1)] * 3)
    results = m.Scan(state, xs, ys, body=graph, num_scan_inputs=2, outputs=3, **ways)
    program = m.check(results, every(n=(1, 2, 6), k=(1, 5)))
    shapes = [y.shape for y in program.run(m.feeds(n=0, k=5)).values()]
    assert shapes == [(5,), (5, 0) if ways else (0, 5), (0, 10)]


def test_graphs_nest_eight_deep_and_no_more(m):
    x, c = m.input(2), flag(m)

    def nested(depth):
        return m.branch(c, lambda: nested(depth - 1), lambda: x) if depth else m.Neg(x)

    m.check(nested(8), every(c=BOTH))
    with pytest.raises(tunewell.Error, match="more than 8 deep"):
        m.compile(nested(9))


@pytest.mark.parametrize(
    "use", [lambda m, x: m.EyeLike(x), lambda m, x: m.Dropout(x, outputs=2)[1]], ids=["eye", "mask"]
)
def test_a_result_that_takes_only_the_shape_of_a_value_that_a_run_sizes(m, use):
    found = m.Cast(m.NonZero(m.input("n", 3)), to=1)
    m.check(use(m, found), every(n=SIZES))


def test_a_body_ends_a_loop_that_has_only_a_count(m):
    """onnxscript writes `break` this way."""

    def body(step, go_on, total):
        total = m.Mul(total, 2.0)
        return m.LessOrEqual(total, 5.0), total, total

    results = m.loop(trips(m), "", [m.input(name="x")], body, [0], outputs=2)
    program = m.check(results, every(t=(1, 2, 10), x=(1, 7)))
    assert program.run(m.feeds(t=10, x=1))[results[0]] == 8
