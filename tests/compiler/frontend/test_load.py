import numpy as np
import onnx
import pytest
from onnx import helper

from tests.onnx_graphs import Model, assert_close, interpret, normal, operators, optimise
from tunewell.compiler.errors import Error
from tunewell.compiler.frontend.load import load_graph

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n"
X, W = normal(2, 4), normal(4, 3)


def dense(shape=...):
    m = Model()
    return m.build(m.MatMul(m.input(X, "x", shape), W))


def assert_is_dense(model):
    assert_close(interpret(load_graph(model), {"x": X}), [X @ W])


def test_a_path_or_a_proto_which_is_left_unchanged(tmp_path):
    model = dense()
    onnx.save(model, tmp_path / "m.onnx")
    for given in model, tmp_path / "m.onnx", str(tmp_path / "m.onnx"):
        assert_is_dense(given)
    assert model == dense()


@pytest.mark.parametrize(
    "content, message",
    [(b"", "is empty"), (LFS_POINTER, "git lfs pull"), (b"<html>", "not an ONNX")],
)
def test_a_file_that_is_no_model(tmp_path, content, message):
    (tmp_path / "m.onnx").write_bytes(content)
    with pytest.raises(Error, match=f"m.onnx: .*{message}"):
        load_graph(tmp_path / "m.onnx")


def test_a_file_cut_anywhere(tmp_path):
    content = dense().SerializeToString()
    for length in range(1, len(content)):
        (tmp_path / "m.onnx").write_bytes(content[:length])
        with pytest.raises(Error, match="cut short"):
            load_graph(tmp_path / "m.onnx")


def test_a_damaged_byte_is_loaded_or_refused(tmp_path):
    m = Model()
    y = m.Conv(m.input(normal(1, 1, 3), shape=["n", 1, 3]), normal(1, 1, 2), pads=[1, 0])
    content = m.build(m.Reshape(m.Cast(y, to=7), [-1])).SerializeToString()
    refused = 0
    for position in range(len(content)):
        for bits in 1, 8, 128:
            damaged = bytearray(content)
            damaged[position] ^= bits
            (tmp_path / "m.onnx").write_bytes(damaged)
            try:
                optimise(load_graph(tmp_path / "m.onnx", {"n": 1}))
            except Error:
                refused += 1
    assert refused > len(content)


def test_what_is_not_a_file(tmp_path):
    for given, message in (
        (tmp_path / "m.onnx", "No such file"),
        (tmp_path, "directory"),
        (3, "int"),
    ):
        with pytest.raises(Error, match=message):
            load_graph(given)
    with pytest.raises(Error, match="hf://owner/repo/path"):
        load_graph("hf://owner/repo")


@pytest.fixture
def external(tmp_path):
    path = tmp_path / "model" / "m.onnx"
    path.parent.mkdir()
    onnx.save(dense(), path, save_as_external_data=True, location="m.data", size_threshold=0)
    return path


def test_external_data(external):
    assert_is_dense(external)
    with pytest.raises(Error, match="pass the model's path"):
        load_graph(onnx.load(external, load_external_data=False))


def test_external_data_in_a_cache_of_links(external, tmp_path):
    (tmp_path / "links").mkdir()
    for name in "m.onnx", "m.data":
        (tmp_path / "links" / name).symlink_to(external.with_name(name))
    assert_is_dense(tmp_path / "links" / "m.onnx")


@pytest.mark.parametrize(
    "content, message", [(None, "is missing"), (b"1234", "cut short"), (LFS_POINTER, "LFS")]
)
def test_bad_external_data(external, content, message):
    external.with_name("m.data").unlink()
    if content:
        external.with_name("m.data").write_bytes(content)
    with pytest.raises(Error, match=f"'m.data' .*{message}"):
        load_graph(external)


@pytest.mark.parametrize("location", ["../m.data", "{outside}", "link"])
def test_external_data_stays_inside_the_folder(external, tmp_path, location):
    outside = external.with_name("m.data").rename(tmp_path / "m.data")
    external.with_name("link").symlink_to(outside)
    model = onnx.load(external, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = location.format(outside=outside)
    external.write_bytes(model.SerializeToString())
    with pytest.raises(Error, match="outside the model's folder"):
        load_graph(external)


def test_all_unsupported_operators_are_named_at_once():
    m = Model()
    y = m.Odd(m.Relu(m.Fancy(m.Odd(m.StringSplit(m.input(X))), domain="org.example")))
    with pytest.raises(Error, match=r"operators: Odd, StringSplit, org\.example\.Fancy;"):
        load_graph(m.build(y))


@pytest.mark.parametrize("opset", [6, 1000])
def test_an_opset_out_of_range(opset):
    m = Model(opset)
    with pytest.raises(Error, match=f"opset is {opset}"):
        load_graph(m.build(m.Relu(m.input(X))))


@pytest.mark.parametrize(
    "declared, dims, shapes",
    [
        (["n", "k"], {"n": 2, "k": np.int64(4)}, None),
        (["n", 4], None, {"x": [2, 4]}),
        (["n", 4], {"n": 2}, {"x": (2, 4)}),
        ([None, -1], {}, {"x": (2, 4)}),
        (None, None, {"x": (2, 4)}),
    ],
)
def test_setting_sizes(declared, dims, shapes):
    assert load_graph(dense(declared), dims, shapes).params[0].type.shape == (2, 4)


@pytest.mark.parametrize(
    "declared, dims, shape",
    [
        (["n", "k"], {"k": 4}, ["n", "4"]),
        (["n", 4], {"n": [1, 2]}, ["n", "4"]),
        ([-1, 4], None, ["x[0]", "4"]),
    ],
)
def test_a_dimension_without_one_size_stays_symbolic(declared, dims, shape):
    assert list(map(str, load_graph(dense(declared), dims).params[0].type.shape)) == shape


def test_a_shape_sets_the_dimensions_of_other_inputs():
    m = Model()
    y = m.Add(m.input(X, "a", ["n", 4]), m.input(X, "b", ["n", 4]))
    assert load_graph(m.build(y), None, {"a": (7, 4)}).params[1].type.shape == (7, 4)


@pytest.mark.parametrize(
    "declared, dims, shapes, message",
    [
        (["n", "k"], {"m": 2}, None, "no dimension named 'm'; use its own: 'n', 'k'"),
        ([2, 4], {"m": 2}, None, "it has none"),
        (["n", 4], {"n": [1, 2]}, {"x": (2, 4)}, "shapes fixes the dimension 'n'"),
        (["n", 4], {"n": 0}, None, "must be positive"),
        (["n", 4], {"n": 2**40}, None, "at most"),
        (["n", 4], {"n": 2.0}, None, "must be an int"),
        (["n", 4], {"n": True}, None, "must be an int"),
        (["n", 4], [("n", 2)], None, "dims must be a dict"),
        (None, None, None, "'x' has an unknown shape"),
        ([-1, 4], None, {"y": (2, 4)}, "no input named 'y'; use its own: 'x'"),
        ([-1, 4], None, {"x": (2, 5)}, "does not fit"),
        ([-1, 4], None, {"x": (2, 4, 1)}, "does not fit"),
        (["n", 4], {"n": 3}, {"x": (2, 4)}, "does not fit"),
        ([-1, 4], None, {"x": (-1, 4)}, "must be positive"),
        ([-1, 4], None, {"x": "2x4"}, "tuple of ints"),
    ],
)
def test_bad_sizes(declared, dims, shapes, message):
    with pytest.raises(Error, match=message):
        load_graph(dense(declared), dims, shapes)


def test_an_initializer_that_is_also_an_input_is_a_weight():
    model = dense()
    model.graph.input.append(helper.make_tensor_value_info("w0", onnx.TensorProto.FLOAT, W.shape))
    assert_is_dense(model)


def test_outputs_that_are_inputs_constants_or_listed_twice():
    m = Model()
    x = m.input(X, "a/b: ü")
    y, w = m.Relu(x), m.weight(W)
    function = optimise(load_graph(m.build(y, x, w, y)))
    assert function.attrs["outputs"] == (y, x, w)
    assert_close(interpret(function, m.feeds), [np.maximum(X, 0), X, W])


def test_nodes_out_of_order_and_unused_ones():
    m = Model()
    y = m.Exp(m.Relu(m.input(X)))
    m.Det(y)
    m.nodes.reverse()
    assert operators(load_graph(m.build(y))) == ["relu", "exp"]


@pytest.mark.parametrize("reads, message", [("v0_0", "cycle"), ("z", "nothing .* produces 'z'")])
def test_broken_wiring(reads, message):
    m = Model()
    with pytest.raises(Error, match=message):
        load_graph(m.build(m.Relu(reads)))


def test_a_long_chain_needs_no_recursion():
    m = Model()
    y = m.input(X)
    for _ in range(3000):
        y = m.Tanh(y)
    assert len(operators(optimise(load_graph(m.build(y))))) == 3000


@pytest.mark.slow
def test_a_model_from_the_hub():
    dims = {"batch_size": 1, "sequence_length": 16}
    function = load_graph("hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx", dims)
    names = operators(optimise(function))
    counts = {name: names.count(name) for name in ("layer_norm", "gelu", "attention", "concat")}
    assert counts == {"layer_norm": 13, "gelu": 6, "attention": 6, "concat": 0}
