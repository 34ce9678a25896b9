"""Past a limit, the refusal comes without the allocation."""

import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto, helper

import tunewell.api
from tests.onnx_graphs import Model, normal
from tunewell.compiler import limits
from tunewell.compiler.runtime import memory

X, LONG, HUGE = normal(1, 1, 2, 2), 2**20, [1, 1, 2**20, 2**20]


def compiled(model):
    return tunewell.compile(model, db=":memory:", threads=1)


@pytest.fixture
def little_memory():
    tracemalloc.start()
    yield
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6


def declared(m, dims):
    m.weights.append(TensorProto(name="w", data_type=TensorProto.FLOAT, dims=dims))
    return "w"


def doubled(m, x):
    for _ in range(40):
        x = m.Concat(x, m.Neg(x), axis=0)
    return x


TOO_LARGE = {
    "initializer": lambda m, x: m.Add(x, declared(m, HUGE)),
    "empty initializer": lambda m, x: declared(m, [0, 2**40]),
    "input": lambda m, x: m.input(X, shape=HUGE),
    "unused input": lambda m, x: m.input(X, shape=[2**62]) and m.Relu(x),
    "ConstantOfShape": lambda m, x: m.ConstantOfShape(HUGE),
    "Expand": lambda m, x: m.Expand(x, [LONG, LONG, 2, 2]),
    "Tile": lambda m, x: m.Tile(x, HUGE),
    "Range": lambda m, x: m.Range(0, 2**40, 1),
    "Pad": lambda m, x: m.Pad(x, HUGE * 2),
    "reflecting Pad": lambda m, x: m.Pad(x, [0, 0, 2**30, 2**30] * 2, mode="reflect"),
    "Resize": lambda m, x: m.Resize(x, "", np.float32([1, 1, 2**28, 2**28])),
    "linear Resize": lambda m, x: m.Resize(x, "", "", [1, 1, 2**29, 2**29], mode="linear"),
    "OneHot": lambda m, x: m.OneHot(m.Cast(x, to=7), 2**40, np.float32([0, 1])),
    "broadcast": lambda m, x: m.Add(m.ConstantOfShape([LONG, 1]), m.ConstantOfShape([LONG])),
    "doubling": doubled,
    "padded Conv": lambda m, x: m.Conv(x, X, pads=[LONG] * 4, strides=[LONG] * 2),
    "rank of an input": lambda m, x: m.input(X, shape=[None] * 1000),
    "rank of a weight": lambda m, x: declared(m, [1] * 1000),
    "rank of a view": lambda m, x: m.Reshape(x, [4] + [1] * 100),
    "rank of a fill": lambda m, x: m.ConstantOfShape([1] * 100),
}


@pytest.mark.parametrize("constant", [False, True])
@pytest.mark.parametrize("case", TOO_LARGE)
def test_a_tensor_past_the_limits(case, constant, little_memory):
    m = Model()
    y = TOO_LARGE[case](m, m.weight(X) if constant else m.input(X))
    with pytest.raises(tunewell.Error, match=r"past the limit|must lie between"):
        compiled(m.build(y))


def generated(m, count):
    return (
        m.Range(5, 5 + 3 * count, 3),
        m.Range(*map(np.array, (0.5, 0.5 - count / 4, -0.25))),
        m.ConstantOfShape([count]),
        m.Expand(7.0, [count]),
        m.Tile(np.int32([1, 2]), [count // 2]),
    )


def test_large_constants_within_the_limits_are_not_stored(little_memory):
    m = Model()
    program = compiled(m.build(*generated(m, 2**30)))
    assert {each.shape for each in program.outputs} == {(2**30,)}


def test_ranges_too_long_to_store():
    m, steps = Model(), np.arange(LONG)
    whole, real = compiled(m.build(*generated(m, LONG)[:2])).run({}).values()
    np.testing.assert_array_equal(whole, 5 + 3 * steps, strict=True)
    np.testing.assert_array_equal(real, 0.5 - steps / 4, strict=True)


def test_weights_that_the_machine_cannot_hold(monkeypatch):
    m = Model()
    monkeypatch.setattr(memory, "machine_memory", lambda: 1000)
    with pytest.raises(tunewell.Error, match="cannot allocate 4,096 bytes for the weights"):
        compiled(m.build(m.weight(normal(1024))))


def test_subgraphs_nested_too_deeply():
    def nested(depth):
        m = Model()
        if not depth:
            return m.build(m.Neg("x"))
        plain, name = m.build("x").graph, f"y{depth}"
        branches = {"then_branch": nested(depth - 1).graph, "else_branch": plain}
        m.nodes.append(helper.make_node("If", ["c"], [name], **branches))
        return m.build(name)

    m = Model()
    m.input(X, "x"), m.input(True, "c")
    deepest, too_deep = nested(limits.MAX_NESTING), nested(limits.MAX_NESTING + 1)
    for model in deepest, too_deep:
        model.graph.input.extend(m.inputs)
    np.testing.assert_array_equal(*compiled(deepest).run(m.feeds).values(), -X)
    with pytest.raises(tunewell.Error, match=f"more than {limits.MAX_NESTING} deep"):
        compiled(too_deep)


def test_a_run_that_the_machine_cannot_hold(monkeypatch):
    m = Model()
    program = compiled(m.build(m.Expand(m.input(X), [2**15, 2**15, 2, 2])))
    monkeypatch.setattr(memory, "machine_memory", lambda: 2**33)
    with pytest.raises(tunewell.Error, match=r"cannot allocate 17,179,869,184 bytes for one run"):
        program.run(m.feeds)


def test_huge_sizes_that_arrive_at_run_time():
    m = Model()
    program = compiled(m.build(m.ConstantOfShape(m.input([1, 1], "shape"))))
    for shape in [LONG, LONG], [2**31, 1], [2**62, 4], [-1, 1]:
        with pytest.raises(tunewell.Error, match=r"cannot (allocate|have the shape)"):
            program.run({"shape": shape})


def test_too_many_nodes(monkeypatch):
    monkeypatch.setattr(limits, "MAX_NODES", 20)
    m = Model()
    y = x = m.input(X)
    wide = m.build(m.Sum(*[x] * 40))
    m.nodes.clear()
    for _ in range(21):
        y = m.Sin(y)
    for model in m.build(y), wide:
        with pytest.raises(tunewell.Error, match="past the limit of 20 nodes"):
            compiled(model)


@pytest.mark.parametrize(
    "callee, message", [(lambda n: n + 1, "200,000 nodes"), (lambda n: n, "recursive")]
)
def test_functions_that_expand_without_end(callee, message):
    m = Model()
    model = m.build(m.F0(m.input(X), domain="local"))
    for n in range(30):
        calls = [
            helper.make_node(f"F{callee(n)}", [a], [b], domain="local") for a, b in ("xt", "ty")
        ]
        function = helper.make_function("local", f"F{n}", ["x"], ["y"], calls, model.opset_import)
        model.functions.append(function)
    with pytest.raises(tunewell.Error, match=message):
        compiled(model)


def test_indices_past_32_bits():
    """The input's untouched pages take no memory."""
    m, rows = Model(), 2**16 + 2
    x = m.input(np.uint8(0), "x", [rows, 2**16])
    picked = m.Gather(x, m.input([0], "at")), m.Slice(m.Transpose(x), [-2, -1], [LONG, LONG])
    data = memory.aligned_empty((rows, 2**16), "uint8")
    data[-1, -2:] = 7, 9
    row, corner = compiled(m.build(*picked)).run({"x": data, "at": [rows - 1]}).values()
    assert row[0, -3:].tolist() == [0, 7, 9] and corner.tolist() == [[7], [9]]


def test_the_docs_state_the_limits():
    page = (Path(__file__).parents[2] / "docs/reference/limits.md").read_text()
    for name in (name for name in vars(limits) if name.startswith("MAX_")):
        value = getattr(limits, name)
        assert (f"| {value >> 30} GiB |" if "BYTES" in name else f"| {value:,} |") in page


def test_a_formula_that_keeps_growing_is_refused():
    m = Model()
    x = m.input(normal(8), shape=["n"])
    for _ in range(30):
        x = m.Concat(*(m.Slice(x, [start], [2**62], [0], [2]) for start in range(2)), axis=0)
    with pytest.raises(tunewell.Error, match=f"limit of {limits.MAX_TERMS:,} terms"):
        compiled(m.build(x))
