"""The instruction that can saturate is used only on weights with which it cannot."""

import json
import random
import re
from dataclasses import replace
from operator import attrgetter

import numpy as np
import pytest

import tunewell
from tests import kernels
from tests.compiler.quantised.layers import RUNNABLE, bell, convolve, draw
from tests.onnx_graphs import Model
from tests.random_programs import random_schedule
from tunewell.api import compile_plan
from tunewell.compiler.codegen import kernel as codegen
from tunewell.compiler.errors import Error, ScheduleError
from tunewell.compiler.partition import integers
from tunewell.compiler.pipeline import for_target, prepare
from tunewell.compiler.records.record import new_record
from tunewell.compiler.schedule.generate import following, generate, replay
from tunewell.compiler.schedule.schedule import Schedule
from tunewell.compiler.target import llvm
from tunewell.compiler.target.host import missing_features, resolve_target
from tunewell.compiler.tir.deserialize import from_json
from tunewell.compiler.tir.serialize import to_json
from tunewell.compiler.tir.weight_class import WeightClass
from tunewell.database import MemoryStore
from tunewell.tuner.inputs import draws

AVX2 = resolve_target("x86-64-v3", 1, [])
ESTIMATE = attrgetter("estimate")
ON_AVX2 = {"target": "x86-64-v3", "threads": 1}
needs_avx2 = pytest.mark.skipif(bool(missing_features(AVX2)), reason="this CPU has no AVX2")


def one_unsafe_pair(depth=64, columns=40):
    w = bell(depth, columns, spread=5)
    w[10:12, 3] = 127, 2
    return w


def one_unsafe_window(depth=64, columns=40):
    w = bell(depth, columns)
    w[16:32, 5], w[-11:, 38] = 127, -128
    return w


WEIGHTS = {
    "all 127": lambda: np.full((64, 40), 127, "int8"),
    "all -128": lambda: np.full((64, 40), -128, "int8"),
    "all 64": lambda: np.full((64, 40), 64, "int8"),
    "all -32": lambda: np.full((64, 40), -32, "int8"),
    "all 16": lambda: np.full((64, 40), 16, "int8"),
    "all 17": lambda: np.full((64, 40), 17, "int8"),
    "opposite signs": lambda: np.tile(np.int8([[127], [-128]]), (32, 40)),
    "one unsafe pair": one_unsafe_pair,
    "one unsafe window": one_unsafe_window,
    "a ragged window": lambda: one_unsafe_window(139, 43),
    "full range": lambda: bell(320, 96, spread=40),
    "uniform": lambda: draw("int8", 48, 33),
}


def data(depth, rows=7):
    x = draw("uint8", rows, depth)
    x[0], x[1] = 255, 0
    return x


def product(w, rows=7):
    m, x = Model(), data(len(w), rows)
    return m.build(m.MatMulInteger(m.input(x, "x"), w)), x


def candidates(model, target=AVX2):
    return [c for each in for_target(prepare(model), target).components for c in each.candidates]


def fastest(w, target=AVX2):
    return min(candidates(product(w, 128)[0], target), key=ESTIMATE)


def assert_exact(program, x, w):
    [sums] = program.run({"x": x}).values()
    np.testing.assert_array_equal(sums, x.astype(int) @ w.astype(int))


@pytest.mark.parametrize("target", RUNNABLE)
def test_sums_equal_numpys_with_any_weights(target):
    m, expected = Model(), {}
    for make in WEIGHTS.values():
        x = data(len(w := make()), 33)
        expected[m.MatMulInteger(m.input(x), w)] = x.astype(int) @ w.astype(int)
    results = tunewell.compile(m.build(*expected), db=":memory:", target=target).run(m.feeds)
    for name, (key, sums) in zip(WEIGHTS, expected.items(), strict=True):
        np.testing.assert_array_equal(results[key], sums, err_msg=name)


@pytest.mark.parametrize(
    ("name", "implementation"),
    [
        ("all 127", "widened"),
        ("all -128", "widened"),
        ("all 64", "pairs, 1 in 16 bits"),
        ("all -32", "pairs, 2 in 16 bits"),
        ("all 16", "pairs, 4 in 16 bits"),
        ("all 17", "pairs, 2 in 16 bits"),
        ("one unsafe pair", "reordered pairs, 4 in 16 bits"),
        ("one unsafe window", "reordered pairs, 1 in 16 bits"),
        ("full range", "reordered pairs, 1 in 16 bits"),
    ],
)
def test_weights_get_the_fastest_class_that_they_allow(name, implementation):
    assert fastest(WEIGHTS[name]()).implementation.name == f"direct, {implementation}"


def test_a_processor_with_vnni_needs_no_class():
    [only] = candidates(product(WEIGHTS["all 16"]())[0], resolve_target("alderlake", 1, []))
    assert not any(buffer.weight_class for buffer in only.workload.function.inputs)


def test_the_class_is_in_the_hash_and_the_values_are_not():
    first, retrained = (fastest(bell(64, 40, spread=4)).workload for _ in range(2))
    other = fastest(WEIGHTS["all 64"]()).workload
    assert first.hash == retrained.hash
    assert first.hash != other.hash and first.anchor != other.anchor
    again = from_json(json.loads(json.dumps(to_json(first.function))))
    assert again.inputs[1].weight_class == WeightClass("pairs", 4)


@pytest.mark.parametrize("kind", [["pairs", 3], ["picks", 16], ["other", 1], "pairs", None])
def test_a_class_that_does_not_suit_its_weight_is_refused(kind):
    text = to_json(fastest(WEIGHTS["all 16"]()).workload.function)
    text["structure"]["inputs"][1]["class"] = kind
    with pytest.raises(Error, match="an input"):
        from_json(text)


@pytest.mark.parametrize("name", ["all 16", "all 64", "one unsafe pair", "a ragged window"])
def test_the_tuner_draws_weights_of_the_class(name):
    workload = fastest(WEIGHTS[name]()).workload.function
    for n, arrays in enumerate(draws(workload)):
        own = [
            (b.weight_class, a) for b, a in zip(workload.inputs, arrays, strict=True) if b.constant
        ]
        assert own[0][0] and all(kind.holds(values) for kind, values in own if kind)
        assert n or len(np.unique(own[0][1])) > 16


@needs_avx2
@pytest.mark.parametrize("later", ["all 127", "all 64", "one unsafe pair", "one unsafe window"])
def test_weights_that_change_class_under_a_lock_or_a_record_stay_exact(later, tmp_path):
    store, lock, (model, x) = (
        MemoryStore(),
        tmp_path / "a.lock",
        product(bell(64, 40, spread=4), 64),
    )
    workload = min(candidates(model), key=ESTIMATE).workload
    trace = generate(workload.function, AVX2).trace
    store.commit([workload], [new_record(workload, AVX2, trace, [1e-6])])
    tunewell.compile(model, db=store, **ON_AVX2, write_lock=lock, missing="error")

    same = bell(64, 40, spread=4)
    assert_exact(tunewell.compile(product(same, 64)[0], lock=lock), x, same)
    hit = tunewell.compile(product(same, 64)[0], db=store, **ON_AVX2, missing="error")
    assert_exact(hit, x, same)

    model, _ = product(w := WEIGHTS[later](), 64)
    assert_exact(tunewell.compile(model, db=store, **ON_AVX2), x, w)
    with pytest.warns(UserWarning, match="computed otherwise than the lock says"):
        locked = tunewell.compile(model, lock=lock)
    assert_exact(locked, x, w)
    assert (
        locked.report["kernels"][0]["workload"]
        == min(candidates(model), key=ESTIMATE).workload.hash
    )
    for candidate in candidates(model):  # As if someone had stored that trace for these.
        try:
            scheduled = replay(candidate.workload.function, trace)
        except ScheduleError:
            continue
        assert_kernel_is_exact(candidate, scheduled, x, w, AVX2)


def test_packing_checks_the_class(monkeypatch):
    def careless(layer, weights, lanes, every):
        weight = integers.Constant(weights, WeightClass("pairs", 4))
        return [integers._Form("careless", integers._with_weights, [weight])]

    monkeypatch.setattr(integers, "_forms", careless)
    with pytest.raises(Error, match="is not of the class that it needs"):
        tunewell.compile(product(one_unsafe_pair(), 64)[0], db=":memory:", **ON_AVX2)


def assert_kernel_is_exact(candidate, scheduled, x, w, target):
    weights = [buffer.data for buffer in candidate.workload.function.inputs[1:]]
    [sums] = kernels.run(scheduled, [x, *weights], target)
    np.testing.assert_array_equal(sums, x.astype(int) @ w.astype(int), err_msg=str(scheduled.trace))


@needs_avx2
def test_a_trace_cannot_cut_across_the_runs_of_a_class():
    w = np.tile(np.int8([[-128], [127], [127], [-128]]), (6, 8))
    [_, candidate, *_] = sorted(candidates(product(w)[0]), key=lambda c: len(c.implementation.name))
    sch = Schedule(candidate.workload.function)
    [stage, *_] = sch.state.stages
    rows, columns, k = stage.loops
    outer, inner = sch.split(k, 5)  # Its second run would begin at an odd weight.
    rest, steps = sch.split(inner, 4)
    sch.reorder([rows, outer, rest, steps, columns])
    sch.vectorize(columns)
    sch.tensorize(steps, "dot_pairs")
    with pytest.raises(ScheduleError, match="must take whole runs of its weights"):
        sch.finish()


@needs_avx2
@pytest.mark.parametrize("name", ["all 64", "all 17", "one unsafe pair", "a ragged window"])
def test_random_choices_and_traces_are_refused_or_exact(name):
    model, x = product(w := WEIGHTS[name]())
    candidate, rng = candidates(model)[-1], random.Random(name)
    assert "pairs" in candidate.implementation.name
    workload, accepted = candidate.workload.function, 0
    for _ in range(4):
        scheduled = generate(workload, AVX2, lambda _, choices: rng.choice(choices))
        assert "pmadd.ub.sw" in codegen.kernel_text(scheduled.function, AVX2)
        assert_kernel_is_exact(candidate, scheduled, x, w, AVX2)
    for _ in range(12):
        try:
            scheduled = random_schedule(rng, workload, 12).finish()
            assert_kernel_is_exact(candidate, scheduled, x, w, AVX2)
            accepted += 1
        except ScheduleError:
            continue
    assert accepted >= 6


def in_halves(match):
    """The definition of a 512-bit intrinsic, by two of its 256-bit kind."""
    result, name, left, right = match.groups()
    narrow = {"pmaddw.d": "pmadd.wd", "pmaddubs.w": "pmadd.ub.sw", "pshuf.b": "pshuf.b"}[name]

    def half(kind):
        return re.sub(r"\d+", lambda n: str(int(n[0]) // 2), kind, count=1)

    def lanes(kind, start=0):
        count = int(re.search(r"\d+", kind)[0])
        return f"<{count} x i32> <{', '.join(f'i32 {n + start * count}' for n in range(count))}>"

    lines = [f"define private {result} @{name}({left} %a, {right} %b) #0 {{"]
    for n in range(2):
        lines += [
            f"%{side}{n} = shufflevector {kind} %{side}, {kind} poison, {lanes(half(kind), n)}"
            for side, kind in zip("ab", (left, right), strict=True)
        ]
        operands = f"{half(left)} %a{n}, {half(right)} %b{n}"
        lines.append(f"%r{n} = call {half(result)} @llvm.x86.avx2.{narrow}({operands})")
    both = f"{half(result)} %r0, {half(result)} %r1, {lanes(result)}"
    return "\n".join([*lines, f"%r = shufflevector {both}", f"ret {result} %r", "}"])


@needs_avx2
@pytest.mark.parametrize("name", ["all -32", "one unsafe pair", "a ragged window", "full range"])
def test_the_code_for_512_bits_is_exact_when_run_in_halves(name, monkeypatch):
    wide, (model, x) = resolve_target("skylake-avx512", 1, []), product(w := WEIGHTS[name]())
    candidate = next(c for c in candidates(model, wide) if "pairs" in c.implementation.name)
    scheduled = generate(candidate.workload.function, wide)
    text = codegen.kernel_text(scheduled.function, wide)
    assert re.search("vpmaddubsw.*zmm", llvm.assembly(text, wide))

    intrinsic = r"@llvm\.x86\.avx512\.([\w.]+)\.512"
    text = re.sub(rf"declare (<.*?>) {intrinsic}\((<.*?>), (<.*?>)\)", in_halves, text)
    code = llvm.compile_module(re.sub(intrinsic, r"@\1", text), AVX2)
    monkeypatch.setattr(codegen, "compile_module", lambda *_: code)
    assert_kernel_is_exact(candidate, scheduled, x, w, wide)


def convolution(x, w, zero, **attrs):
    m = Model()
    first = m.Transpose(m.input(x.transpose(0, 2, 3, 1).copy(), "x"), perm=[0, 3, 1, 2])
    y = m.ConvInteger(first, w, np.uint8(zero), **attrs)
    return m.build(m.Transpose(y, perm=[0, 2, 3, 1])), m.feeds


def assert_every_implementation_is_exact(x, w, target, stride=1, groups=1, zero=9):
    attrs = {"pads": [1] * 4, "strides": [stride] * 2, "group": groups}
    model, feeds = convolution(x, w, zero, **attrs)
    expected = convolve(x.astype(int) - zero, w.astype(int), stride, 1, groups)
    plan, names = for_target(prepare(model), resolve_target(target, 1, [])), []
    [component] = plan.components
    for candidate, units in zip(component.candidates, component.units, strict=True):
        only = replace(component, candidates=(candidate,), units=(units,))
        alone = replace(plan, components=[only], adapted=None)
        [sums] = compile_plan(alone, ":memory:", None, target).run(feeds).values()
        names.append(candidate.implementation.name)
        np.testing.assert_array_equal(sums.transpose(0, 3, 1, 2), expected, err_msg=names[-1])
    return names


@pytest.mark.parametrize("target", RUNNABLE)
@pytest.mark.parametrize("extreme", [False, True])
def test_winograd_on_bytes_is_exact(extreme, target):
    x, w = draw("uint8", 2, 64, 23, 16), bell(32, 64, 3, 3)
    if extreme:
        x[0], w[0], w[1] = 255, 127, -128
        x[1] = 255 * (np.indices(x.shape[2:]).sum(0) % 2)
        w[2] = np.where(np.indices((3, 3)).sum(0) % 2, -128, 127)
    assert "Winograd F(4,3)" in assert_every_implementation_is_exact(x, w, target)


@needs_avx2
def test_winograd_takes_a_smaller_tile_where_the_sums_could_outgrow_a_larger_one():
    x, w = np.full((1, 128, 16, 16), 255, "uint8"), np.full((32, 128, 3, 3), -128, "int8")
    names = assert_every_implementation_is_exact(x, w, "x86-64-v3")
    assert "Winograd F(2,3)" in names and "Winograd F(4,3)" not in names


@needs_avx2
@pytest.mark.parametrize(
    ("shape", "groups", "expected"),
    [((40, 40), 1, "reordered pairs"), ((40, 1), 40, "in floats"), ((24, 3), 1, "widened")],
)
def test_each_form_of_a_strided_convolution_is_exact(shape, groups, expected):
    x, w = draw("uint8", 2, shape[1] * groups, 21, 19), bell(*shape, 3, 3, spread=40)
    x[0], w[0] = 255, 127 if shape[1] < 16 else w[0]
    names = assert_every_implementation_is_exact(x, w, "x86-64-v3", 2, groups)
    assert any(expected in name for name in names)


@needs_avx2
def test_reordered_pairs_are_tuned_and_run_at_any_size():
    m, store, w = Model(), MemoryStore(), one_unsafe_window()
    model = m.build(m.MatMulInteger(m.input(data(64), "x", ["rows", 64]), w))
    options = {"db": store, "dims": {"rows": [64]}, **ON_AVX2}
    assert not tunewell.tune(model, **options, trials=6).failed
    program = tunewell.compile(model, **options, missing="error")
    assert program.report["kernels"][0]["intrinsic"] == "dot_picked_pairs"
    for rows in 2, 3, 65:
        assert_exact(program, data(64, rows), w)


@needs_avx2
@pytest.mark.parametrize("columns", [9, 17, 25, 33])
def test_a_last_vector_of_one_lane_keeps_the_instruction(columns):
    model, x = product(w := bell(64, columns, spread=40), 64)
    candidate = next(c for c in candidates(model) if "reordered" in c.implementation.name)
    scheduled = generate(candidate.workload.function, AVX2, following({"vector_axis": 1}))
    assert not re.search(r"mul <\d+ x i32>", codegen.kernel_text(scheduled.function, AVX2))
    assert_kernel_is_exact(candidate, scheduled, x, w, AVX2)


@needs_avx2
def test_unsigned_weights_of_a_reduced_range_qualify_as_they_are():
    m, x, w = Model(), data(64, 64), draw("uint8", 64, 32) // 2
    model = m.build(m.MatMulInteger(m.input(x, "x"), w, np.uint8(0), np.uint8(63)))
    program = tunewell.compile(model, db=":memory:", **ON_AVX2)
    assert [k["implementation"] for k in program.report["kernels"]] == [
        "direct, pairs, 1 in 16 bits"
    ]
    assert_exact(program, x, w.astype(int) - 63)
