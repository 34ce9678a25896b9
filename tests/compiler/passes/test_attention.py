"""Each written form of attention is one kernel, with the values of the plain operators."""

import random

import numpy as np
import pytest

import tunewell
from tests import kernels
from tests.compiling import TARGET, compiled, record_all
from tests.dynamic_models import Dynamic, every, ints
from tests.onnx_graphs import Model, assert_close, normal, run_onnxruntime
from tunewell.compiler.codegen.skips import Skippable, skip_unread
from tunewell.compiler.pipeline import extract_tasks
from tunewell.compiler.schedule.generate import generate
from tunewell.compiler.tir.nodes import Realize, statements
from tunewell.database import MemoryStore

LOWEST, INF = float(np.finfo("float32").min), float("inf")


def anchors(program):
    return [kernel["anchor"] for kernel in program.report["kernels"]]


def checked(m, y, store=None, target=TARGET):
    model = m.build(y)
    program = compiled(model, store, target)
    assert_close(list(program.run(m.feeds).values()), run_onnxruntime(model, m.feeds))
    return program


def operands(m, length, total, heads=(2, 4), shared=None, size=12):
    shapes = (*heads, length, size), *[(*(shared or heads), total, size)] * 2
    return [m.input(normal(*shape, seed=n)) for n, shape in enumerate(shapes)]


def scores(m, q, k):
    return m.MatMul(q, m.Transpose(k, perm=[0, 1, 3, 2]))


def causal(m, length, total):
    rows = np.arange(length).reshape(length, 1) + total - length
    return m.LessOrEqual(m.input(np.arange(total)), m.input(rows))


def padding(m, total, hidden):
    """The second sequence is short, so that whole blocks of its keys are hidden."""
    mask = np.zeros((2, 1, 1, total), "float32")
    mask[1, ..., total // 5 :] = hidden
    return m.input(mask)


FORMS = {
    "plain": lambda m, s, n, t: s,
    "scaled and padded": lambda m, s, n, t: m.Add(m.Div(s, 3.0), padding(m, t, LOWEST)),
    "padded by a number": lambda m, s, n, t: m.Add(padding(m, t, -10000), m.Mul(0.3, s)),
    "causal": lambda m, s, n, t: m.Where(causal(m, n, t), s, -INF),
    "filled": lambda m, s, n, t: m.Where(m.Not(causal(m, n, t)), LOWEST, m.Mul(s, 0.5)),
    "causal and padded": lambda m, s, n, t: m.Sub(
        m.Add(s, m.Where(causal(m, n, t), 0.0, -INF)), padding(m, t, 1e9)
    ),
    "masked twice": lambda m, s, n, t: m.Add(
        m.Div(m.Where(m.input(np.arange(t) < t // 2), s, -INF), 3.0),
        m.input(np.where(np.arange(t) < t // 2, LOWEST, 0).astype("float32")),
    ),
    "capped": lambda m, s, n, t: m.Mul(m.Tanh(m.Div(m.Add(s, padding(m, t, -INF)), 2.0)), 2.0),
    "biased": lambda m, s, n, t: m.Max(m.Add(s, m.input(normal(4, n, t) * 20)), LOWEST),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("length", "total"), [(30, 37), (50, 601)])
def test_exported_forms(form, length, total):
    m = Model()
    q, k, v = operands(m, length, total)
    y = m.MatMul(m.Softmax(FORMS[form](m, scores(m, q, k), length, total), axis=-1), v)
    assert anchors(checked(m, y)) == ["attention"]


def test_heads_that_are_folded_into_the_batch():
    m = Model()
    q, k, v = operands(m, 9, 11, heads=(8,))
    s = m.Reshape(m.MatMul(q, m.Transpose(k, perm=[0, 2, 1])), ints(2, 4, 9, 11))
    s = m.Reshape(m.Add(s, padding(m, 11, LOWEST)), ints(8, 9, 11))
    assert anchors(checked(m, m.MatMul(m.Softmax(s, axis=-1), v))) == ["attention"]


@pytest.mark.parametrize(
    ("batch", "first", "mask", "second", "values"),
    [
        ((4,), None, (2, 1), None, (4,)),
        ((), None, (3,), None, ()),
        ((4,), (4, 1), (1, 2), None, (4, 2)),
        ((4,), None, (), (4, 1), (4, 3)),
        ((3, 1), (3,), (), (1, 3), (3, 3)),
        ((2, 3), (6,), (6,), (3, 2), (3, 2)),
    ],
)
def test_batches_that_are_reshaped_or_broadcast_on_the_way(batch, first, mask, second, values):
    def reshaped(x, shape):
        return m.Reshape(x, ints(*shape, 5, 7)) if shape else x

    m = Model()
    product = m.MatMul(m.input(normal(*batch, 5, 8)), m.input(normal(*batch, 8, 7)))
    weights = m.Softmax(m.Add(reshaped(product, first), m.input(normal(*mask, 5, 7))))
    checked(m, m.MatMul(reshaped(weights, second), m.input(normal(*values, 7, 6))))


def test_one_query_copies_no_keys_and_no_values():
    m = Model()
    q, k, v = operands(m, 1, 2000, heads=(1, 8), size=64)
    y = m.MatMul(m.Softmax(scores(m, q, k)), v)
    assert checked(m, y)._executable.entry.scratch_bytes(1) < 16 << 10


@pytest.mark.parametrize("folded", [False, True])
def test_repeated_keys_are_not_copied_for_each_head(folded):
    def scratch(shared):
        m = Model()
        q, *pair = operands(m, 600, 600, heads=(1, 8), shared=(1, shared), size=32)
        spread = (m.Expand(m.Unsqueeze(x, ints(2)), ints(1, 1, 8 // shared, 1, 1)) for x in pair)
        k, v = (m.Reshape(x, ints(1, 8, 600, 32)) for x in spread)
        turned = m.Transpose(m.Reshape(k, ints(8, 600, 32)), perm=[0, 2, 1])
        s = m.MatMul(q, m.Reshape(turned, ints(1, 8, 32, 600))) if folded else scores(m, q, k)
        s = m.Where(causal(m, 600, 600), s, -INF)
        program = checked(m, m.MatMul(m.Softmax(s, axis=-1), v))
        assert anchors(program) == ["attention"]
        return program._executable.entry.scratch_bytes(0)

    assert scratch(2) < scratch(8) / 3


def test_weights_that_are_also_an_output_are_computed_once():
    m = Model()
    q, k, v = operands(m, 9, 11)
    weights = m.Softmax(scores(m, q, k), axis=-1)
    assert "attention" not in anchors(compiled(m.build(m.MatMul(weights, v), weights)))


@pytest.mark.parametrize("total", [20, 700])
@pytest.mark.parametrize("nan_to_zero", [False, True])
def test_rows_that_are_hidden_or_not_finite(total, nan_to_zero):
    m, mask = Model(), np.zeros((8, total), "float32")
    mask[0], mask[1], mask[2, 1:], mask[3, :-1] = -INF, LOWEST, -INF, LOWEST
    mask[4, -1], mask[5, total // 2] = np.nan, INF
    q, k, v = operands(m, 8, total)
    m.feeds[q][..., 6, 3] = np.nan
    weights = m.Softmax(m.Add(scores(m, q, k), m.input(mask)), axis=-1)
    weights = m.Where(m.IsNaN(weights), 0.0, weights) if nan_to_zero else weights
    [got] = compiled(m.build(m.MatMul(weights, v))).run(m.feeds).values()

    with np.errstate(invalid="ignore"):
        whole = (m.feeds[q] @ m.feeds[k].swapaxes(2, 3) + mask).astype("float64")
        exact = np.exp(whole - whole.max(axis=-1, keepdims=True))
        exact /= exact.sum(axis=-1, keepdims=True)
    exact = np.nan_to_num(exact) if nan_to_zero else exact
    np.testing.assert_allclose(got, exact @ m.feeds[v], atol=1e-5)


@pytest.mark.parametrize("value", [3e38, 1e-35, INF])
def test_values_of_any_size_keep_their_mean(value):
    m = Model()
    q, k, v = operands(m, 9, 601)
    m.feeds[q][...], m.feeds[v][...] = 0, value
    [got] = compiled(m.build(m.MatMul(m.Softmax(scores(m, q, k)), v))).run(m.feeds).values()
    np.testing.assert_allclose(got, np.float32(value), rtol=1e-5)


def test_a_long_row_of_equal_terms_keeps_its_accuracy():
    m = Model()
    q, k, v = operands(m, 2, 300_000, heads=(1, 1), size=2)
    m.feeds[k][...], m.feeds[v][...] = 1, 0.1
    [got] = compiled(m.build(m.MatMul(m.Softmax(scores(m, q, k)), v))).run(m.feeds).values()
    np.testing.assert_allclose(got, 0.1, rtol=1e-5)


def test_one_program_serves_every_length():
    m = Dynamic(23)
    q, k, v = m.input("n", 4, "s", 8), m.input("n", 2, "t", 8), m.input("n", 2, "t", 8)
    cases = every(n=[1, 2], s=[1, 7, 200], t=[1, 16, 257, 1100])
    assert anchors(m.check(m.Attention(q, k, v), cases)) == ["attention"]
    assert "attention" in anchors(m.check(m.Attention(q, k, v, is_causal=1), cases))


def test_a_mask_may_name_its_sizes_otherwise_and_there_may_be_no_keys():
    m = Dynamic()
    q, k, v = m.input("n", 2, "s", 8), m.input("n", 2, "t", 8), m.input("n", 2, "t", 8)
    y = m.MatMul(m.Softmax(m.Add(scores(m, q, k), m.input("b", 1, "r", "c"))), v)
    cases = every(n=[2], s=[5], t=[300], b=[1, 2], r=[1, 5], c=[1, 300])
    program = m.check(y, cases)
    assert anchors(program) == ["attention"]
    [got] = program.run(m.feeds(n=1, s=3, t=0, b=1, r=3, c=0)).values()
    np.testing.assert_array_equal(got, np.zeros((1, 2, 3, 8), "float32"), strict=True)
    with pytest.raises(tunewell.Error, match="must be 1 or"):
        program.run(m.feeds(n=1, s=3, t=4, b=1, r=3, c=5))


@pytest.mark.parametrize("length", [8192, "s"])
def test_8192_tokens_need_neither_their_scores_nor_their_mask_in_memory(length, monkeypatch):
    monkeypatch.setenv("TUNEWELL_MEMORY_LIMIT", str(8192 * 8192 // 4))  # Two bits for each score.
    m = Dynamic(23)
    q, k, v = (m.input(1, heads, length, 16) for heads in (2, 1, 1))
    feeds = m.feeds(s=8192)
    [got] = m.compile(m.Attention(q, k, v, is_causal=1)).run(feeds).values()
    for row in 0, 255, 256, 5000, 8191:
        own = np.exp(feeds[q][0, :, row] @ feeds[k][0, 0, : row + 1].T / 4)
        expected = own @ feeds[v][0, 0, : row + 1] / own.sum(axis=1, keepdims=True)
        np.testing.assert_allclose(got[0, :, row], expected, atol=1e-5)


def test_an_exported_mask_of_flags_is_not_stored_either(monkeypatch):
    monkeypatch.setenv("TUNEWELL_MEMORY_LIMIT", str(2500 * 2500 // 2))
    m = Dynamic()
    q, k, v = (m.input(1, 2, "s", 8) for _ in range(3))
    places = m.Range(np.array(0), m.Squeeze(m.size(q, 2)), np.array(1))
    earlier = m.LessOrEqual(places, m.Unsqueeze(places, ints(1)))
    seen = m.And(earlier, m.input("s", dtype="bool", name="kept"))
    y = m.MatMul(m.Softmax(m.Add(scores(m, q, k), m.Where(seen, 0.0, LOWEST))), v)
    m.check(y, [{"s": n, "kept": np.arange(n) % 7 != 3} for n in (1, 13, 2500)])


@pytest.mark.parametrize("window", [-1, 40])
def test_the_products_of_hidden_blocks_are_skipped(window):
    m = Model(25)
    q, k, v = operands(m, 400, 1024, heads=(1, 1), size=16)
    model = m.build(m.Attention(q, k, v, is_causal=1, left_window_size=window))
    workload = max((task.workload for task in extract_tasks(model)), key=lambda w: w.flops)
    body = skip_unread(generate(workload.function, TARGET).function.body)
    inside = statements([stmt for stmt in statements(body) if isinstance(stmt, Skippable)])
    skipped = {stmt.block.name for stmt in inside if isinstance(stmt, Realize)}
    assert {"products", "exp", "weighted"} <= skipped

    program = compiled(model)
    [before] = program.run(m.feeds).values()
    m.feeds[v][..., 512:, :] = np.nan
    np.testing.assert_array_equal(*program.run(m.feeds).values(), before)


@pytest.mark.parametrize("seed", range(6))
def test_any_decisions_give_the_same_values(seed):
    rng, m, store = random.Random(seed), Model(23), MemoryStore()
    q, k, v = operands(m, rng.choice([3, 70]), rng.choice([45, 530]), shared=(2, 2), size=20)
    y, target = m.Attention(q, k, v, is_causal=seed % 2), rng.choice(kernels.targets())
    record_all(m.build(y), store, target, lambda _, choices: rng.choice(choices))
    checked(m, y, store, target)
