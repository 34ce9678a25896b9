"""What all six kinds of operation share, and what is particular to scans and tensor computes."""

import json
import random
from dataclasses import replace

import numpy as np
import pytest

import tunewell
from tests import kernels
from tests.compiler.te.test_hybrid import downwards, histograms, in_python, two_passes
from tests.compiling import compiled
from tests.random_programs import random_schedule
from tunewell import te
from tunewell.compiler.errors import ScheduleError
from tunewell.compiler.schedule.generate import generate
from tunewell.compiler.schedule.schedule import Schedule
from tunewell.compiler.te.lower import lower
from tunewell.compiler.tir.deserialize import from_json
from tunewell.compiler.tir.hashing import exact_hash
from tunewell.compiler.tir.index import index
from tunewell.compiler.tir.printer import format_function
from tunewell.compiler.tir.region import Box
from tunewell.compiler.tir.serialize import to_json


def compute(x):
    return te.compute((x.shape[0] - 1, 8), lambda i, j: x[i + 1, j] * 2, "y")


def tensor_compute(x):
    row, k = te.placeholder((4,), "int64"), te.reduce_axis(4)
    weigh = te.intrinsic(te.function([row], [te.compute((3,), lambda j: te.sum(row[k] * j, k))]))
    part = te.reduce_axis(2)
    return te.tensor_compute(
        x.shape[:1], lambda i: weigh(x[i, part * 4 : part * 4 + 4], axis=part), "y"
    )


def scan(x):
    def update(t, state):
        k = te.reduce_axis(8)
        mixed = te.compute((8,), lambda j: te.sum(state[t - 1, k] * (k - j), k))
        return te.compute((8,), lambda j: (mixed[j] + state[t - 2, j] + x[t - 2, j]) % 11)

    return te.scan(x.shape[0] + 2, te.compute((2, 8), lambda t, j: t + j), update, "y")


def scan_in_numpy(x):
    rows, j = [np.arange(8), np.arange(8) + 1], np.arange(8)
    for row in x:
        rows.append((rows[-1] @ (j[:, None] - j) + rows[-2] + row) % 11)
    return np.array(rows)


def extern(x):
    return te.extern("argsort_descending", [x], [(x.shape, "int64")] * 2, "y")[0]


def hybrids(x):
    shifted = te.compute(x.shape, lambda i, j: x[i, j] - 2)
    sums, modes = downwards(two_passes(shifted)), histograms(shifted)
    return te.compute(x.shape, lambda i, j: sums[i, j] + modes[i], "y")


def hybrids_in_python(x):
    [sums], [modes] = (
        in_python(downwards, *in_python(two_passes, x - 2)),
        in_python(histograms, x - 2),
    )
    return sums + modes[:, None]


KINDS = {
    compute: lambda x: x[1:] * 2,
    tensor_compute: lambda x: x.sum(1)[:, None] * np.arange(3),
    scan: scan_in_numpy,
    extern: lambda x: np.argsort(-x, kind="stable"),
    hybrids: hybrids_in_python,
}


def function(build, rows=6, name="x"):
    x = te.placeholder((rows, 8), "int64", name)
    return te.function([x], [build(x)])


def data(rows):
    return np.random.default_rng(rows).integers(0, 5, (rows, 8))


@pytest.mark.parametrize(
    ("build", "kind", "axes", "rows"),
    [
        (compute, "compute", [5, 8], (3, 2)),
        (tensor_compute, "tensor compute", [6, 3, 2, 4], (2, 2)),
        (scan, "scan", [6], (0, 2)),
        (extern, "extern", [], (0, 6)),
        (downwards, "hybrid", [8], (1, 5)),
    ],
)
def test_inputs_axes_and_needed_regions(build, kind, axes, rows):
    x, other = (te.placeholder((6, 8), "int64") for _ in range(2))
    y = build(x)
    assert (y.op.kind, y.op.inputs[-1], [axis.extent for axis in y.op.axes]) == (kind, x, axes)
    regions = y.op.needed_regions(Box((index(2), index(0)), (2, y.shape[1])))
    assert (tuple(regions), regions[x]) == (
        y.op.inputs,
        Box((index(rows[0]), index(0)), (rows[1], 8)),
    )
    moved = y.op.replace_inputs({x: other})
    assert (moved.inputs, y.op.inputs[-1]) == ((*y.op.inputs[:-1], other), x)
    pairs = (x, y), (other, moved.outputs()[0])
    assert len({exact_hash(lower(te.function([a], [b]))) for a, b in pairs}) == 1


def test_a_placeholder_has_no_inputs_axes_or_loops():
    op = te.placeholder((3,)).op
    assert (op.kind, op.inputs, op.axes, op.blocks) == ("placeholder", (), (), ())
    assert op.needed_regions(Box((index(0),), (1,))) == {} and not op.replace_inputs({}).blocks


@pytest.mark.parametrize("build", KINDS)
def test_symbolic_sizes_may_stay_open_be_listed_or_be_fixed(build):
    model = function(build, "n")
    for dims, sizes in (None, (1, 2, 19)), ({"n": [4]}, (4, 7)), ({"n": 5}, (5,)):
        program = tunewell.compile(model, db=":memory:", dims=dims)
        for rows in sizes:
            [got] = program.run({"x": data(rows)}).values()
            np.testing.assert_array_equal(got, KINDS[build](data(rows)), strict=True)


def test_a_size_that_falls_below_zero_fails_the_run():
    with pytest.raises(tunewell.Error, match="-1"):
        compiled(function(compute, "n")).run({"x": data(0)})


@pytest.mark.parametrize("build", KINDS)
def test_no_trace_changes_the_values(build):
    workload = lower(function(build))
    for seed in range(12):
        rng = random.Random(seed)
        if seed % 3:
            scheduled = random_schedule(rng, workload, 30).finish()
        else:
            target = rng.choice(kernels.targets())
            scheduled = generate(workload, target, lambda _, choices, rng=rng: rng.choice(choices))
        [got] = kernels.run(scheduled, [data(6)])
        np.testing.assert_array_equal(got, KINDS[build](data(6)), err_msg=str(scheduled.trace))


@pytest.mark.parametrize("rows", [6, "n"])
def test_json_keeps_each_kind_and_hashes_tell_them_apart(rows):
    hashes = set()
    for build in KINDS:
        workload = lower(function(build, rows))
        posted = json.loads(json.dumps(to_json(workload)))
        again = from_json(posted, [1] * len(workload.symbols))
        assert to_json(again) == posted
        renamed = lower(function(build, rows if rows == 6 else "m", "other"))
        assert exact_hash(again) == exact_hash(workload) == exact_hash(renamed)
        hashes.add(exact_hash(workload))
    assert len(hashes) == len(KINDS)


@pytest.mark.parametrize(
    ("build", "routine", "message"),
    [
        (extern, [["extern", "system", [0], [1, 2]]], "no built-in extern"),
        (extern, [["user extern", "argsort", [0], [1, 2]]], "a step of a routine"),
        (extern, [["extern", "argsort", [0], [1]]], "takes one tensor"),
        (extern, [["extern", "argsort", [0], [1, 1]]], "outputs that differ"),
        (extern, [["extern", "argsort", [1], [1, 2]]], "onto itself"),
        (extern, [["clear", 0]], "not its own"),
        (extern, [["clear", 9]], "9"),
        (scan, [["splice", 2, 0, 0]], "may not fit|expected"),
        (downwards, [["each", 0, []]], "inside itself"),
        (downwards, [["while", [], 0]], "must be a bool|expected"),
    ],
)
def test_a_malformed_routine_is_refused(build, routine, message):
    posted = to_json(lower(function(build)))
    posted["structure"]["blocks"][-1]["routine"] = routine
    with pytest.raises(tunewell.Error, match=message):
        from_json(posted)


def test_each_kind_prints_its_steps():
    texts = {build: format_function(lower(function(build))) for build in KINDS}
    assert "for t in range(6):" in texts[scan] and "        y[t + 2] = compute" in texts[scan]
    assert "y_0, y_1 = extern('argsort_descending', x)" in texts[extern]
    assert "while " in texts[hybrids] and "else:" in texts[hybrids]


def test_a_row_may_be_an_input_a_reduction_or_that_of_two_states():
    x, k = te.placeholder((3,), "int64", "x"), te.reduce_axis(3)
    start = te.compute((1, 3), lambda t, j: j)

    def update(t, fixed, state, twin):
        row = te.compute((3,), lambda j: te.sum(twin[t - 1, k] * j + fixed[t - 1, k], k))
        return x, row, row

    states = te.scan("n", [start] * 3, update)
    program = compiled(te.function([x, te.placeholder(("n",), name="steps")], states))
    fixed, state, twin = program.run({"x": np.int64([4, 5, 6]), "steps": np.ones(3, "f")}).values()
    assert fixed.tolist() == [[0, 1, 2], [4, 5, 6], [4, 5, 6]]
    assert state.tolist() == twin.tolist() == [[0, 1, 2], [3, 6, 9], [15, 33, 51]]
    with pytest.raises(tunewell.Error, match="-1"):
        program.run({"x": np.int64([4, 5, 6]), "steps": np.ones(0, "f")})


first = te.placeholder((1, 3))


@pytest.mark.parametrize(
    ("length", "update", "message"),
    [
        (4, lambda t, s: te.compute((3,), lambda j: s[t, j]), "only the rows before t"),
        (4, lambda t, s: te.compute((3,), lambda j: s[t - 2, j]), "may fall outside"),
        (4, lambda t, s: te.compute((2,), lambda j: s[t - 1, j]), "one row of each state"),
        (4, lambda t, s: te.extern(print, [s], [((3,), "float32")]), "only the rows before t"),
        (0, lambda t, s: s, "cannot start with 1"),
        (4, lambda t: first, "must take"),
    ],
)
def test_a_scans_mistakes_are_named(length, update, message):
    with pytest.raises(tunewell.Error, match=message):
        compiled(te.function([first], [te.scan(length, first, update)]))


def product(name, weights):
    dot = te.intrinsic(name)
    (depth,), dtype = dot.function.inputs[0].shape, dot.function.inputs[0].dtype
    a, w = te.placeholder((5, weights.shape[1]), dtype, "a"), te.constant(weights)
    k = te.reduce_axis(weights.shape[1] // depth)

    def body(i, j):
        steps = slice(k * depth, k * depth + depth)
        return dot(a[i, steps], w[j * 16 : j * 16 + 16, steps], axis=k)

    return te.function([a], [te.tensor_compute((5, len(weights) // 16), body, "y")])


@pytest.mark.parametrize(
    ("name", "left", "right"), [("dot_u8s8", "uint8", "int8"), ("dot_s16", "int16", "int16")]
)
def test_dot_products_are_exact_at_the_extremes_with_any_vectors(name, left, right):
    rng, types = np.random.default_rng(0), (np.iinfo(left), np.iinfo(right))
    a, w = (
        rng.integers(t.min, t.max, (n, 24), t.dtype) for t, n in zip(types, (5, 48), strict=True)
    )
    a[:2], w[:20] = types[0].max, types[1].min
    workload, expected = lower(product(name, w)), a.astype("int32") @ w.T.astype("int32")
    for target in kernels.targets():
        scheduled = generate(workload, target)
        assert "tensorize" in str(scheduled.trace)
        [got] = kernels.run(scheduled, [a, w], target)
        np.testing.assert_array_equal(got.reshape(5, 48), expected)
    for target in (
        ("host", "x86-64-v3", "x86-64") if "avx2" in kernels.targets()[0].features else ()
    ):
        got = tunewell.compile(product(name, w), db=":memory:", target=target).run({"a": a})["y"]
        np.testing.assert_array_equal(got.reshape(5, 48), expected)


def test_tensorize_takes_only_the_right_loop_of_the_right_block():
    a, w = np.full((5, 8), 255, "uint8"), np.full((16, 8), -128, "int8")
    sch = Schedule(workload := lower(product("dot_u8s8", w)))
    *_, lanes, outer, steps = sch.loops(sch.block(0))
    with pytest.raises(ScheduleError, match="does not compute"):
        sch.tensorize(steps, "dot_s16")
    with pytest.raises(ScheduleError, match="directly around a spatial vector"):
        sch.tensorize(steps, "dot_u8s8")
    for inner, other in (outer, steps), (steps, outer):
        sch = Schedule(workload)
        loops = {loop.var.name: loop for loop in sch.loops(sch.block(0))}
        order = [loops[each.var.name] for each in (other, inner, lanes)]
        sch.reorder(order)
        sch.vectorize(order[-1])
        if inner is outer:
            with pytest.raises(ScheduleError, match="takes 4 steps"):
                sch.tensorize(order[1], "dot_u8s8")
    sch.tensorize(order[1], "dot_u8s8")
    assert (kernels.run(sch.finish(), [a, w])[0] == 255 * -128 * 8).all()


def test_an_intrinsics_mistakes_are_named():
    dot, a = te.intrinsic("dot_u8s8"), te.placeholder((4, 8), "uint8")
    for mistake, message in [
        (lambda: te.intrinsic("dot"), "no intrinsic 'dot'"),
        (lambda: te.intrinsic(function(scan)), "one compute"),
        (lambda: te.intrinsic(function(compute, "n")), "fixed sizes"),
        (lambda: dot(a[0, :4], a[:, :4]), r"takes slices of uint8\[4\], int8\[16, 4\]"),
        (lambda: a[0, ::2], "no step"),
        (lambda: te.tensor_compute((4,), lambda i: a[i, 0]), "an intrinsic's call"),
    ]:
        with pytest.raises(tunewell.Error, match=message):
            mistake()


@pytest.mark.slow
def test_the_schedulable_kinds_are_tuned(tmp_path):
    x, db = te.placeholder((40, 8), "int64", "x"), tmp_path / "te.db"
    outputs = [build(x) for build in KINDS]
    model = te.function([x], [replace(y, name=f"y{n}") for n, y in enumerate(outputs)])
    result = tunewell.tune(model, db=db, trials=6, threads=1)
    assert result.trials >= 3 and not result.failed
    program = tunewell.compile(model, db=db, threads=1, missing="error")
    for got, expected in zip(program.run({"x": data(40)}).values(), KINDS.values(), strict=True):
        np.testing.assert_array_equal(got, expected(data(40)))
