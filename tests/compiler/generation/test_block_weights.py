"""Weights of a few bits give the values of their real numbers, and stay packed."""

import numpy as np
import onnx
import pytest

import tunewell
from tests.compiler.generation.quantised_weights import Fused, Weights, nibbles, packed
from tests.onnx_graphs import assert_close, normal, operators, run_onnxruntime
from tunewell import Error
from tunewell.compiler.frontend.load import load_graph

FORMATS = [
    Weights(37, 75, 4, 32),
    Weights(5, 300, 4, 256, "packed"),
    Weights(19, 41, 2, 16, "packed"),
    Weights(33, 150, 8, 64),
    Weights(17, 130, 4, 128, "float"),
    Weights(18, 50, 8, 16, "packed"),
]


def compiled(m, *outputs, **options):
    return tunewell.compile(m.build(*outputs), db=":memory:", threads=1, **options)


@pytest.mark.parametrize(
    ("target", "rows", "level", "formats"),
    [
        ("host", 1, 4, FORMATS),
        ("host", 1, 0, FORMATS[1:5]),
        ("host", "rows", 4, FORMATS[:1]),
        ("host", "rows", 0, FORMATS[5:]),
        ("x86-64", 2, 4, FORMATS[2:4]),
        ("x86-64", 2, 0, FORMATS[:1]),
    ],
)
def test_products(target, rows, level, formats):
    m, cases = Fused(), {}
    x = m.input(normal(3, 300), shape=(rows, 300))
    for n, w in enumerate(formats):
        part = m.Slice(x, *np.array([[0], [w.depth], [1]]))
        bias = normal(w.columns)
        name = w.product(m, part, bias if n % 2 else "", accuracy_level=level)
        cases[name] = w, level == 4, bias * (n % 2)
    program = compiled(m, *cases, target=target)
    for count in (1, 3, 13) if rows == "rows" else [rows]:
        data = normal(count, 300)
        expected = [w.expected(data[:, : w.depth], small) + b for w, small, b in cases.values()]
        assert_close(program.run({x: data}).values(), expected)


def test_the_formats_mean_what_they_do_in_onnx_runtime():
    m = Fused()
    m.check(*(w.product(m, m.input(normal(2, 3, w.depth)), normal(w.columns)) for w in FORMATS))


def test_float16_is_rounded_once():
    m, w, x = Fused(), Weights(21, 70, dtype="float16"), normal(2, 70).astype("float16")
    [got] = compiled(m, w.product(m, m.input(x))).run(m.feeds).values()
    assert got.dtype == "float16"
    np.testing.assert_allclose(got, w.expected(x), rtol=2**-11, atol=1e-5)


def test_a_block_of_zeros_adds_nothing_and_a_nan_spreads():
    m, w, x = Fused(), Weights(4, 64), np.zeros((2, 64), "float32")
    x[1, 40] = np.nan
    [got] = compiled(m, w.product(m, m.input(x), accuracy_level=4)).run(m.feeds).values()
    assert not got[0].any()
    assert np.isnan(got[1]).all()


def test_gathers():
    tables = [Weights(21, 64, bits, 16, z) for bits, z in ((2, None), (4, "packed"), (8, None))]
    m, rows = Fused(), np.array([[0, 20, -1], [-21, 16, 7]])
    name = m.input(rows)
    program = compiled(m, *(w.gathered(m, name) for w in tables))
    assert_close(program.run(m.feeds).values(), [w.real[rows].astype("float32") for w in tables])
    for wrong in 21, 31, 32, -22, -(2**40):
        with pytest.raises(Error, match="out of range"):
            program.run({name: np.full_like(rows, wrong)})


@pytest.mark.parametrize("form", ["bytes", "nibbles"])
def test_a_tied_table_is_stored_once_and_packed(form, tmp_path):
    m, w = Fused(21), Weights(4096, 256, size=128, zeros="packed")
    rows = m.input(np.array([5, 4095]))
    if form == "bytes":
        data = m.weight(packed(w.q, 4))
        y = w.product(m, w.gathered(m, rows, data), data=m.Reshape(data, np.array([4096, 2, 64])))
    else:
        data, *rest = map(m.weight, w.as_nibbles(True, 1))
        table = m.DequantizeLinear(data, *rest, axis=1, block_size=128)
        y = m.MatMul(m.ms("GatherBlockQuantized", data, rows, *rest), m.Transpose(table))
    program = compiled(m, y)
    assert_close(program.run(m.feeds).values(), [w.expected(w.real[[5, 4095]])])
    program.save(tmp_path / "tied.tw")
    assert (tmp_path / "tied.tw").stat().st_size < 1.25 * w.q.size / 2


@pytest.mark.parametrize("signed", [False, True])
@pytest.mark.parametrize("zeros", [None, "packed"])
def test_dequantised_nibbles_stay_packed_in_products(signed, zeros):
    m, w = Fused(21), Weights(19, 75, zeros=zeros)
    down, across = (
        m.DequantizeLinear(*w.as_nibbles(signed, axis), axis=axis, block_size=32) for axis in (0, 1)
    )
    graph = m.check(
        m.MatMul(m.input(normal(2, 3, 75)), down),
        m.MatMul(m.input(normal(75)), down),
        m.Gemm(m.input(normal(75, 2)), across, normal(19), transA=1, transB=1, alpha=0.5),
    )
    assert operators(graph).count("block_matmul") == 3
    assert not {"matmul", "block_gather"} & set(operators(graph))


@pytest.mark.parametrize("signed", [False, True])
def test_nibbles_elsewhere(signed):
    m, w, small = Fused(21), Weights(19, 75, zeros="packed"), Weights(7, 9, size=4, zeros="packed")
    q, rows = nibbles(np.arange(105).reshape(3, 5, 7) % 16, signed), m.input(np.array([[3, -1]]))
    across = m.DequantizeLinear(*w.as_nibbles(signed, 1), axis=-1, block_size=32)
    gathers = [
        m.ms("GatherBlockQuantized", data, rows, *rest[:count], block_size=32, quantize_axis=axis)
        for axis in (0, 1)
        for data, *rest in [Weights(19, 96, zeros="packed").as_nibbles(signed, axis)]
        for count in (1, 2)
    ]
    m.check(
        across,
        m.MatMul(m.input(normal(2, 19)), across),
        m.DequantizeLinear(*small.as_nibbles(signed, 0), axis=0, block_size=4),
        m.DequantizeLinear(q, normal(5), q[0, :, 0]),
        m.DequantizeLinear(q, 0.5),
        m.Cast(q, to=1),
        *gathers,
    )


def test_nibbles_in_a_data_file(tmp_path):
    m, w, x = Fused(21), Weights(19, 75), normal(2, 75)
    y = m.MatMul(m.input(x), m.DequantizeLinear(*w.as_nibbles(True, 0), axis=0, block_size=32))
    onnx.save(m.build(y), tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    got = tunewell.compile(tmp_path / "m.onnx", threads=1).run(m.feeds)
    assert_close(got.values(), run_onnxruntime(m.build(y), m.feeds))


@pytest.mark.parametrize("external", [False, True])
def test_nibbles_are_never_taken_for_bytes(external):
    m, q = Fused(21), nibbles(np.arange(4), True)
    for output in m.QuantizeLinear(m.input(normal(4)), 0.1, q[0]), m.weight(q):
        with pytest.raises(Error, match="is int4, which is supported only for weights"):
            load_graph(m.build(output), external=external)
    with pytest.raises(Error, match="must have one type"):
        load_graph(m.build(m.DequantizeLinear(q, 0.1, np.int8(0))), external=external)


@pytest.mark.parametrize(
    ("attrs", "cause"),
    [
        ({"N": 9}, "'B' has 256 elements, but its attributes call for 9 rows of 32"),
        ({"K": 65}, "'B' has 256 elements"),
        ({"K": 0}, "K and N must be positive"),
        ({"block_size": 16}, "'scales' has 16 elements"),
        ({"block_size": 24}, "power of two"),
        ({"bits": 3}, "2, 4 or 8 bits"),
    ],
)
def test_sizes_that_do_not_fit_the_attributes(attrs, cause):
    m = Fused()
    with pytest.raises(Error, match=f"MatMulNBits.*{cause}"):
        load_graph(m.build(Weights(8, 64).product(m, m.input(normal(1, 64)), **attrs)))
