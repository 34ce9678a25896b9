"""Files as exporters write them, compiled, saved, loaded and run."""

import os

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import tunewell
from tests.onnx_graphs import Model, normal
from tunewell.compiler.frontend import hub
from tunewell.compiler.frontend.load import load_graph

X = normal(2, 3)
ODD = ['a"b', "a'b", "a\0b", "a\nb", "a_b", "a b", "{0}{x}%s", "\\", "@x", "☃", "n" * 70_000]


def reloaded(model, folder, **options):
    tunewell.compile(model, db=":memory:", threads=1, **options).save(folder / "m.tw")
    return tunewell.load(folder / "m.tw")


def assert_gives(program, feeds, expected):
    got = program.run(feeds)
    assert list(got) == list(expected)
    for name, array in expected.items():
        np.testing.assert_array_equal(got[name], array, strict=True)
    return got


def test_odd_names_of_values_nodes_and_dimensions(tmp_path):
    m, expected = Model(), {}
    for n, name in enumerate(ODD):
        x = m.input(normal(n + 2, 3), name, [name, 3])
        m.nodes.append(helper.make_node("Concat", [x, m.weight(X)], [name + "!"], name, axis=0))
        expected[name + "!"] = np.concatenate([m.feeds[name], X])
    y = m.Add(ODD[6], m.input(normal(8, 3), "other", ["{} + 1", 3]))
    expected[y] = m.feeds[ODD[6]] + m.feeds["other"]
    program = reloaded(m.build(*expected), tmp_path)
    assert_gives(program, m.feeds, expected)
    with pytest.raises(tunewell.Error, match="must be 1 or"):
        program.run(m.feeds | {"other": X})


def test_names_that_are_not_utf8(tmp_path):
    m = Model()
    a, b = m.input(X, "caf#", ["#", 3]), m.input(2 * X, "caf\\xe9")
    m.nodes.append(helper.make_node("Sub", [a, b], ["out#"], "node#"))
    content = m.build("out#").SerializeToString().replace(b"#", b"\xe9")
    (tmp_path / "m.onnx").write_bytes(content)
    with pytest.raises(tunewell.Error, match=r"xe9' is not UTF-8"):
        tunewell.compile(tmp_path / "m.onnx")


@pytest.mark.parametrize(
    "first, second",
    [("?", "?"), (-1, -1), (None, ""), ("d1", "d0"), ("n", "n + 1"), ("n", "2*n"), ("3", "5")],
)
def test_dimensions_that_differ_at_run_time(tmp_path, first, second):
    m = Model()
    y = m.Concat(m.input(X, shape=[first, 3]), m.input(normal(7, 3), shape=[second, 3]), axis=0)
    expected = {y: np.concatenate(list(m.feeds.values()))}
    assert_gives(reloaded(m.build(y), tmp_path), m.feeds, expected)


def test_one_name_for_different_sizes(tmp_path):
    m = Model()
    y = m.Concat(m.input(X, "a", ["n", 3]), m.input(normal(7, 3), "b", ["n", 3]), axis=0)
    with pytest.raises(tunewell.Error, match="compile it with the shape of each input"):
        reloaded(m.build(y), tmp_path).run(m.feeds)
    program = reloaded(m.build(y), tmp_path, shapes={"a": (2, 3), "b": (7, 3)})
    assert_gives(program, m.feeds, {y: np.concatenate(list(m.feeds.values()))})


def test_a_placeholder_can_still_be_set_by_its_name():
    m = Model()
    model = m.build(m.Relu(m.input(X, shape=["?", 3])))
    assert load_graph(model, {"?": 2}).params[0].type.shape == (2, 3)


@pytest.mark.parametrize("rows", [2, "n"])
def test_the_caller_owns_each_result(tmp_path, rows):
    m = Model()
    x, w, _ = m.input(X.copy(), shape=[rows, 3]), m.weight(X), m.input(X, "unused")
    y = m.Neg(x)
    expected = {x: X, w: X, y: -X, m.Identity(y): -X, m.Identity(w): X, m.Flatten(x): X}
    program = reloaded(m.build(*expected, y, x), tmp_path)
    for _ in range(2):
        results = list(assert_gives(program, m.feeds, expected).values())
        for n, result in enumerate(results):
            result[...] = n
        assert [result.max() for result in results] == list(range(len(results)))


def test_models_with_no_nodes_or_no_inputs(tmp_path):
    m = Model()
    w = m.weight(X)
    assert_gives(reloaded(m.build(w), tmp_path), {}, {w: X})
    x = m.input(X[:0])
    assert_gives(reloaded(m.build(x), tmp_path), m.feeds, {x: X[:0]})


def test_wrong_value_info_and_omitted_optionals(tmp_path):
    m = Model()
    clipped = m.Clip(m.input(X), "", 0.5)
    m.nodes.append(helper.make_node("Dropout", [clipped, "", ""], ["y", ""]))
    model = m.build("y")
    model.graph.value_info.append(helper.make_tensor_value_info(clipped, TensorProto.INT8, [9]))
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info("y", TensorProto.FLOAT, [1, 1]))
    assert_gives(reloaded(model, tmp_path), m.feeds, {"y": np.minimum(X, 0.5)})


def sparse(indices, name="s", shape=(2, 3)):
    values = numpy_helper.from_array(np.arange(1, len(indices) + 1, dtype="float32"), name)
    return helper.make_sparse_tensor(values, numpy_helper.from_array(np.int64(indices)), shape)


def test_sparse_initializers(tmp_path):
    model = Model().build("flat", "pairs", "none")
    given = sparse([1, 5], "flat"), sparse([[0, 1], [1, 2]], "pairs"), sparse([], "none")
    model.graph.sparse_initializer.extend(given)
    dense = np.float32([[0, 1, 0], [0, 0, 2]])
    assert_gives(reloaded(model, tmp_path), {}, {"flat": dense, "pairs": dense, "none": 0 * dense})


def test_constant_nodes_in_every_form(tmp_path):
    m = Model()
    expected = {
        m.Constant(value=numpy_helper.from_array(X)): X,
        m.Constant(value=numpy_helper.from_array(X[:0])): X[:0],
        m.Constant(value=helper.make_tensor("", TensorProto.BOOL, [], [True])): np.True_,
        m.Constant(value_float=0.5): np.float32(0.5),
        m.Constant(value_floats=[0.5, 2.0]): np.float32([0.5, 2]),
        m.Constant(value_int=2**62 + 1): np.int64(2**62 + 1),
        m.Constant(value_ints=[1, -2]): np.int64([1, -2]),
        m.Constant(sparse_value=sparse([1, 5])): np.float32([[0, 1, 0], [0, 0, 2]]),
    }
    assert_gives(reloaded(m.build(*expected), tmp_path), {}, expected)
    with pytest.raises(tunewell.Error, match="value_string is not supported"):
        load_graph(m.build(m.Constant(value_string="text")))


def test_any_byte_but_zero_is_true(tmp_path):
    m, flags = Model(), np.uint8([0, 1, 2, 255] * 8).view(bool)
    x, w = m.input(flags), m.weight(flags)
    truth = flags.view("uint8") != 0
    expected = {
        m.Not(x): ~truth,
        m.Cast(x, to=TensorProto.INT32): truth.astype("int32"),
        m.Cast(w, to=TensorProto.INT32): truth.astype("int32"),
        m.Equal(x, truth): np.ones_like(truth),
        m.Xor(w, x): np.zeros_like(truth),
    }
    assert_gives(reloaded(m.build(*expected), tmp_path), m.feeds, expected)


@pytest.mark.parametrize(
    "tensor, message",
    [
        *((sparse(at), "damaged") for at in ([6], [-1], [[0, 3]], [[0, 0, 0]])),
        (sparse([0], shape=(-1, 3)), "damaged"),
        (sparse([0], shape=(2**16, 2**16)), "past the limit"),
    ],
)
def test_bad_sparse_initializers(tensor, message):
    model = Model().build("s")
    model.graph.sparse_initializer.append(tensor)
    with pytest.raises(tunewell.Error, match=f"'s': .*{message}"):
        load_graph(model)


def test_external_data_in_constants_and_subgraphs(tmp_path, monkeypatch):
    then, otherwise, m = Model(), Model(), Model()
    branches = {
        "then_branch": then.build(then.Neg(X)).graph,
        "else_branch": otherwise.build(otherwise.Constant(value=numpy_helper.from_array(X))).graph,
    }
    m.Relu("unused")
    y = m.Add(m.If(m.input(True, "c"), **branches), m.Constant(value=numpy_helper.from_array(X)))
    options = {"all_tensors_to_one_file": False, "size_threshold": 0, "convert_attribute": True}
    onnx.save(m.build(y), tmp_path / "m.onnx", save_as_external_data=True, **options)

    fetched = set()
    monkeypatch.setattr(hub, "_fetch", lambda _, name: fetched.add(str(name)) or tmp_path / name)
    path = hub.download("hf://owner/repo/m.onnx")
    assert fetched == set(os.listdir(tmp_path)) and len(fetched) == 4

    program = reloaded(path, tmp_path)
    assert_gives(program, {"c": True}, {y: X - X})
    assert_gives(program, {"c": False}, {y: X + X})


def test_external_data_past_4_gib(tmp_path):
    m, offsets = Model(), [2**32 + 64 * n + n % 2 for n in range(4)]
    with (tmp_path / "m.data").open("wb") as file:  # The hole before the data takes no room.
        for n, offset in enumerate(offsets):
            m.weight(X + n)
            file.seek(offset)
            file.write(m.weights[-1].raw_data)
            onnx.external_data_helper.set_external_data(m.weights[-1], "m.data", offset)
            m.weights[-1].ClearField("raw_data")
    expected = {weight.name: X + n for n, weight in enumerate(m.weights)}
    (tmp_path / "m.onnx").write_bytes(m.build(*expected).SerializeToString())
    graph = load_graph(tmp_path / "m.onnx")
    with (tmp_path / "m.data").open("r+b") as file:  # What was read no longer depends on the file.
        file.seek(offsets[0])
        file.write(bytes(512))
    assert_gives(reloaded(graph, tmp_path), {}, expected)
