"""Operators that move elements, compiled and compared with ONNX Runtime or NumPy."""

from functools import partial

import numpy as np
import pytest

from tests.dynamic_models import LAST, Dynamic, every, ints
from tests.onnx_graphs import Model, assert_close, normal, operators
from tunewell import Error


def results(program, feeds):
    return list(program.run(feeds).values())


def test_scatters_with_negative_and_repeated_indices():
    m = Dynamic()
    x, rows, updates = m.input("n", "k"), m.input("u", 1, dtype="int64"), m.input("u", "k")
    column = m.Slice(updates, ints(0), ints(1), ints(1))
    outputs = [m.ScatterND(x, rows, updates, reduction=r) for r in ("none", "add", "mul", "max")]
    outputs.append(m.ScatterElements(x, m.Cast(rows, to=6), column, reduction="min"))
    cases = [
        {"n": 3, "k": k, "u": len(picks), rows: np.reshape(picks, (-1, 1))}
        for k in (1, 19)
        for picks in ([], [-1], [2, 0, -1, 2, -3])
    ]
    m.check(outputs, cases)


@pytest.mark.parametrize("index", [[0, 3], [1, -4], [2, 0], [-3, 0], [-LAST - 1, 0]])
def test_a_scatter_refuses_an_index_outside_its_own_axis(index):
    m = Dynamic()
    at = m.input(1, 2, dtype="int64")
    program = m.compile(m.ScatterND(m.input(2, 3), at, m.input(1)))
    with pytest.raises(Error, match="out of range"):
        program.run(m.feeds(**{at: [index]}))


def test_a_scattered_mean_rounds_down_and_does_not_overflow():
    m, big, tiny = Dynamic(29), np.finfo("float64").max, np.finfo("float64").tiny
    data = {"int64": [LAST, -1, -LAST - 1, 7], "float64": [big, np.inf, tiny, 7]}
    updates = {"int64": [LAST - 1, -2, -LAST], "float64": [big, -big, tiny]}
    inputs = {dtype: m.input(4, dtype=dtype, name=dtype) for dtype in data}
    outputs = [
        m.ScatterElements(x, ints(0, 1, 2), np.array(updates[dtype], dtype), reduction="mean")
        for dtype, x in inputs.items()
    ]
    whole, real = results(m.compile(outputs), m.feeds(**data))
    assert whole.tolist() == [LAST - 1, -2, -LAST - 1, 7]
    assert real.tolist() == data["float64"]


EQUATIONS = {
    "bhqd,bhkd->bhqk": [(2, 3, 4, 5), (2, 3, 6, 5)],
    "bqnc,bnchw->bqnhw": [(2, 3, 4, 5), (2, 4, 5, 2, 3)],
    "ij,jk->ki": [(2, 3), (3, 4)],
    "aB, Bc ,cD": [(2, 3), (3, 4), (4, 5)],
    "ij,kl,jk->il": [(2, 3), (4, 5), (3, 4)],
    "...ij,...jk": [(2, 1, 3, 4), (5, 4, 2)],
    "i...i->...i": [(3, 2, 3)],
    "iii,ij->j": [(3, 3, 3), (3, 2)],
    "ii": [(4, 4)],
    "i,j": [(2,), (3,)],
    "ij,ij,ij->": [(2, 3), (1, 3), (2, 1)],
    ",ab->b": [(), (2, 1)],
    "ij,jk": [(2, 0), (0, 3)],
}


@pytest.mark.parametrize("dtype", ["float32", "int16"])
def test_einsum(dtype):
    for equation, shapes in EQUATIONS.items():
        m, arrays = Model(), [(normal(*shape) * 4).astype(dtype) for shape in shapes]
        result = m.run(m.Einsum(*map(m.input, arrays), equation=equation))
        assert_close([result], [np.asarray(np.einsum(equation, *arrays))])


def test_an_einsum_with_weights_is_a_plain_product():
    m = Model()
    y = m.Einsum(normal(4, 5), m.input(normal(3, 4)), equation="dk,nd->nk")
    assert operators(m.check(y)) == ["matmul"]


@pytest.mark.parametrize("equation", ["i", "ijk", "ij,ij", "ij->k", "ij->ii", "i.j", "ii", "i1"])
def test_a_wrong_equation_is_refused(equation):
    m = Model()
    with pytest.raises(Error, match="Einsum"):
        m.run(m.Einsum(m.input(normal(2, 3)), equation=equation))


def test_moves_on_symbolic_shapes():
    m = Dynamic()
    x, image = m.input("n", "k"), m.input("n", 8, "k", 2)
    hot = m.Cast(m.Mul(x, 3.0), to=7)
    lengths = m.Mod(m.Abs(m.Gather(hot, np.int64(0), axis=1)), m.Add(m.size(x, 1), ints(1)))
    outputs = [
        m.Einsum(m.Einsum(x, x, equation="ik,jk"), x, equation="ii,ik->ki"),
        m.OneHot(hot, m.size(x, 1), m.input(2), axis=1),
        m.EyeLike(x, k=-1, dtype=7),
        m.ReverseSequence(x, lengths, batch_axis=0, time_axis=1),
        m.SpaceToDepth(m.DepthToSpace(image, blocksize=2, mode="CRD"), blocksize=2),
        m.CenterCropPad(x, ints(4, 3)),
    ]
    m.check(outputs, every(n=(1, 2, 7), k=(1, 4, 6)))


def test_one_hot_counts_from_the_end_only_since_opset_11():
    for opset, last in (9, 0), (11, 1):
        m = Model(opset)
        y = m.OneHot(m.input(np.float32([-1, 1.9, 3])), np.float32(3.5), ints(0, 1))
        assert m.run(y).tolist() == [[0, 0, last], [0, 1, 0], [0, 0, 0]]


@pytest.mark.parametrize("length", [-1, 4])
def test_a_length_outside_a_reversed_sequence_fails(length):
    m = Model()
    with pytest.raises(Error, match="out of range"):
        m.run(m.ReverseSequence(m.input(normal(3, 1)), m.input([length])))


def test_pads_their_value_and_a_depth_may_be_inputs():
    m, modes = Dynamic(), ("edge", "reflect", "wrap")
    x, pads, value = m.input(2, "n"), m.input(2, dtype="int64"), m.input()
    size = m.input(1, dtype="int64")
    outputs = [m.Pad(x, pads, "", ints(-1), mode=mode) for mode in modes]
    outputs += [m.Pad(x, pads, value, ints(1)), m.Pad(x, ints(0, 2, 0, -1), value)]
    outputs += [m.CenterCropPad(x, size, axes=[1]), m.OneHot(ints(-1, 1), size, ints(0, 1))]
    program = m.compile(outputs)
    for n, before, after in (3, 8, 7), (1, 2, 3), (6, -2, 5), (5, 1, -1), (4, 0, 0):
        feeds = m.feeds(n=n, **{pads: [before, after], value: 9, size: [3]})
        data, grown = feeds[x], [(0, 0), (max(before, 0), max(after, 0))]
        kept = data[:, max(-before, 0) : n + min(after, 0)]
        wanted = [np.pad(kept, grown, mode) for mode in modes]
        wanted.append(np.pad(kept, grown, constant_values=9))
        wanted.append(np.pad(data[:, :-1], [(0, 0), (2, 0)], constant_values=9))
        wanted.append(np.pad(data, [(0, 0), (1, 1)])[:, (n - 1) // 2 :][:, :3])
        assert_close(results(program, feeds), [*wanted, ints([0, 0, 1], [0, 1, 0])])
    for amounts in [-3, 1], [LAST, LAST], [-2, -2]:
        with pytest.raises(Error, match="cannot have the shape"):
            program.run(m.feeds(n=3, **{pads: amounts, size: [3]}))


def test_fixed_pads_may_be_wider_than_their_axis():
    for mode in "constant", "edge", "reflect", "wrap":
        m, x = Model(), normal(1, 3)
        y = m.Pad(m.input(x), ints(2, 8, 1, 7), mode=mode)
        assert_close([m.run(y)], [np.pad(x, [(2, 1), (8, 7)], mode)])


def test_split_sizes_may_be_an_input():
    m = Dynamic()
    x, sizes = m.input(2, "n"), m.input(3, dtype="int64")
    cases = [{"n": sum(each), sizes: each} for each in ([1, 2, 3], [0, 19, 0], [0, 0, 0])]
    program = m.check(m.Split(x, sizes, axis=-1, outputs=3), cases)
    for wrong in [1, 1, 1], [2, 2, 2], [5, -1, 0], [LAST, LAST, 6]:
        with pytest.raises(Error, match="cannot have the shape"):
            program.run(m.feeds(n=4, **{sizes: wrong}))


def test_slices_clamp_the_extreme_integers():
    ends, m = (-LAST - 1, -6, -1, 0, 2, 5, LAST), Model()
    x = m.input(normal(5))
    parts = [
        m.Slice(x, ints(start), ints(stop), ints(-1), ints(step))
        for start in ends
        for stop in ends
        for step in (-LAST - 1, -2, 1, LAST)
        if step > 0 or stop != LAST  # There ONNX Runtime goes to the front, against the spec.
    ]
    m.check(*parts)


def test_n_grams_are_counted_and_weighted():
    m = Dynamic()
    x = m.input("n", "k", dtype="int32")
    pool = {"pool_int64s": [1, 2, 0, 1, 2, 2, 1, 0, 1], "ngram_counts": [0, 2, 6]}
    count = partial(m.TfIdfVectorizer, x, max_gram_length=3, max_skip_count=2, **pool)
    weighted = partial(count, ngram_indexes=range(5), weights=[0.5, 2, 3, 4, 5], min_gram_length=1)
    outputs = [count(mode="TF", min_gram_length=2, ngram_indexes=[6, 0, 3, 1, 2])]
    outputs += [weighted(mode=mode) for mode in ("IDF", "TFIDF")]
    rng = np.random.default_rng(0)
    m.check(outputs, [{x: rng.integers(0, 3, shape)} for shape in ((2, 0), (1, 2), (3, 17))])
    with pytest.raises(Error, match="ngram_indexes in order"):
        m.compile(weighted(mode="IDF", ngram_indexes=[1, 0, 2, 3, 4]))
