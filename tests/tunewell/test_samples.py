"""Sample inputs, the whole run that ends a tune, and `max_error`."""

import json
import subprocess
import sys
from contextlib import nullcontext

import numpy as np
import onnx
import pytest

import tunewell
from tests.compiling import proven
from tests.dynamic_models import Dynamic
from tests.onnx_graphs import normal
from tunewell import Error
from tunewell.compiler.building import kernels
from tunewell.compiler.pipeline import compile_and_lock, for_target, prepare
from tunewell.compiler.records.lookup import best_records
from tunewell.compiler.records.record import new_record
from tunewell.compiler.schedule.generate import generate, unscheduled
from tunewell.compiler.target.host import host_target
from tunewell.database import MemoryStore
from tunewell.tuner import whole_run
from tunewell.tuner.settling import Snapshot, Times, settle

OPTIONS = {"db": ":memory:", "threads": 1}


def rows(count, size=64):
    return [{"x": normal(size, 256, seed=seed)} for seed in range(count)]


def network():
    """The outputs "fine" and "coarse" each have a layer. Most of the first one's sum cancels."""
    m = Dynamic()
    x, weights = m.input("n", 256, name="x"), normal(256, 512)
    pairs = np.hstack([weights, weights + normal(256, 512, seed=1) / 8])
    fine = m.Sub(*m.Split(m.MatMul(m.Tanh(x), pairs), axis=1, num_outputs=2, outputs=2))
    coarse = m.MatMul(x, normal(256, 768))
    return m.build([fine, coarse, m.ArgMax(coarse, axis=1)])


def precisions(program):
    """By each layer's columns."""
    return {k["shapes"][0][-1]: k["precision"] for k in program.report["kernels"] if k["precision"]}


def error(program, exact, sample):
    pairs = zip(program.run(sample).values(), exact.run(sample).values(), strict=True)
    return max(np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in pairs if a.dtype.kind == "f")


@pytest.fixture(scope="module")
def exact():
    return tunewell.compile(network(), **OPTIONS)


def tuned_sizes(result):
    return sorted({kernel.sizes for kernel in result.kernels if kernel.count and kernel.flops})


def test_samples_give_the_sizes_to_tune_at(tmp_path):
    m = Dynamic()
    model, db = m.build(m.Exp(m.input("n", "k"))), tmp_path / "db"
    samples = [{"x0": normal(*shape) + 12345} for shape in ((2, 9), (5, 3), (2, 9))]
    result = tunewell.tune(model, db=db, inputs=samples, trials=2)
    assert tuned_sizes(result) == [(2, 9), (5, 3)]
    assert [each.dims for each in result.measured] == [{"n": 5, "k": 3}, {"n": 2, "k": 9}]
    assert all(0 < each.seconds < 1 and 0 < each.default_seconds < 1 for each in result.measured)
    program = tunewell.compile(model, db=db, inputs=samples[1], missing="error")
    assert program.inputs[0].shape == ("n", "k")
    stored = b"".join(file.read_bytes() for file in tmp_path.glob("db*"))
    assert samples[0]["x0"].tobytes()[:8] not in stored


def test_many_sizes_are_tuned_at_three():
    m = Dynamic()
    samples = [{"x0": normal(size)} for size in range(10, 70)]
    result = tunewell.tune(m.build(m.Exp(m.input("n"))), inputs=samples, trials=3, **OPTIONS)
    assert tuned_sizes(result) == [(20,), (40,), (60,)]


def test_samples_give_the_sizes_that_data_decides(tmp_path):
    m = Dynamic()
    x = m.input(40)
    model = m.build(m.Exp(m.Compress(x, m.Less(x, 7.0))))
    sample, lock = {"x0": np.arange(40, dtype="float32")}, tmp_path / "m.lock"
    assert (7,) in tuned_sizes(tunewell.tune(model, inputs=sample, trials=6, **OPTIONS))
    program = tunewell.compile(model, inputs=sample, write_lock=lock, **OPTIONS)
    assert tunewell.compile(model, lock=lock).report == program.report


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"inputs": []}, "a list of 1 to"),
        ({"inputs": normal(2, 256)}, "a dict of arrays"),
        ({"inputs": [*rows(1), {"x": normal(2, 3)}]}, "sample 1: .*'x'"),
        ({"inputs": rows(1), "dims": {"n": 3}}, "sample 0: .*'x'"),
        ({"max_error": 0.1}, "measured on samples"),
        ({"inputs": rows(3), "max_error": 0.1}, "at least 4 samples"),
        *(({"inputs": rows(4), "max_error": e}, "positive") for e in (0, -1, np.nan, "1", True)),
        ({"inputs": rows(4), "max_error": 0.1, "precision": "strict"}, "leave out precision"),
        ({"inputs": [*rows(4), {"x": normal(2, 256) * np.inf}], "max_error": 1}, "sample 4: .*NaN"),
    ],
)
@pytest.mark.parametrize("action", [tunewell.compile, tunewell.tune])
def test_bad_samples_and_budgets(action, options, cause):
    with pytest.raises(Error, match=cause):
        action(network(), **options, **OPTIONS)


def test_a_budget_decides_layer_by_layer(exact):
    samples = rows(12)
    programs = [
        tunewell.compile(network(), inputs=samples[:8], max_error=budget, **OPTIONS)
        for budget in (0.2, 0.03)
    ]
    assert precisions(programs[0]) == {1024: "int8", 768: "int8"}
    assert precisions(programs[1])[768] == "int8" != precisions(programs[1])[1024]
    for program in programs:
        said = program.report["precision"]
        assert (said["name"], said["samples"], said["held_back"]) == ("mixed", 8, 2)
        measured = max(error(program, exact, sample) for sample in samples[:8])
        assert said["error"] == pytest.approx(measured, rel=0.01) and measured <= said["max_error"]
        assert max(error(program, exact, each) for each in samples[8:]) <= 1.25 * said["max_error"]
        [changed] = said["changed"].values()
        assert 0 < changed < 0.1


def test_if_nothing_fits_the_program_is_the_float_one(exact):
    with pytest.warns(UserWarning, match="stay in float32"):
        program = tunewell.compile(network(), inputs=rows(4), max_error=1e-7, **OPTIONS)
    assert set(precisions(program).values()) == {"float32"}
    assert program.report["precision"]["name"] == "fp32"
    assert error(program, exact, rows(1)[0]) < 1e-5


def test_a_choice_that_fails_on_a_sample_that_it_did_not_see_is_not_taken():
    m, weights = Dynamic(), normal(256, 768)
    model = m.build(m.MatMul(m.input("n", 256, name="x"), np.vstack([weights[:-1], weights[-2]])))
    samples = rows(4)
    samples[3]["x"][:, -2:] = 1e5, -1e5  # These cancel, and set the scale of all the others.
    with pytest.warns(UserWarning, match="stay in float32"):
        tunewell.compile(model, inputs=samples, max_error=0.05, **OPTIONS)


def test_convolutions_keep_the_images_of_a_batch_apart():
    m = Dynamic()
    x = m.Conv(m.input("n", 32, 20, 20), normal(32, 32, 3, 3) / 17, pads=[1] * 4)
    x = m.Relu(m.Conv(x, normal(128, 32, 1, 1), normal(128)))
    model = m.build(y := m.Conv(x, normal(64, 128, 3, 3), pads=[1] * 4, strides=[2, 2]))
    samples = [{"x0": normal(2, 32, 20, 20, seed=seed)} for seed in range(5)]
    program = tunewell.compile(model, inputs=samples[:4], max_error=0.05, **OPTIONS)
    assert list(precisions(program).values()).count("int8") >= 2
    assert error(program, tunewell.compile(model, **OPTIONS), samples[4]) < 0.05
    alone = program.run(samples[4])[y][0]
    for other in 1e6, np.inf, np.nan:
        samples[4]["x0"][1, 0, 5, 5] = other
        first, second = program.run(samples[4])[y]
        np.testing.assert_array_equal(first, alone)
        assert np.isfinite(second).all() == np.isfinite(other)


def test_a_lock_rebuilds_it_byte_for_byte_with_no_samples(tmp_path):
    lock = tmp_path / "m.lock"
    first = tunewell.compile(network(), inputs=rows(4), max_error=0.03, write_lock=lock, **OPTIONS)
    first.save(tmp_path / "first")
    tunewell.compile(network(), lock=lock).save(tmp_path / "second")
    assert (tmp_path / "first").read_bytes() == (tmp_path / "second").read_bytes()
    with pytest.raises(Error, match="leave out inputs"):
        tunewell.compile(network(), lock=lock, inputs=rows(4))
    data = json.loads(lock.read_text())
    for damage in [[9, "int8", "", ""]], [[0, "int8", "a", "!"]], [[0, "int4"]]:
        lock.write_text(json.dumps(data | {"options": data["options"] | {"layers": damage}}))
        with pytest.raises(Error, match="lock"):
            tunewell.compile(network(), lock=lock)


@pytest.mark.slow
def test_the_commands(tmp_path):
    onnx.save(network(), tmp_path / "m.onnx")
    for number, sample in enumerate(rows(4)):
        np.savez(tmp_path / f"{number}.npz", **sample)
    given = ["m.onnx", "--db=db", "--max-error=0.2", *(f"--inputs={n}.npz" for n in range(4))]

    def command(*arguments):
        whole = [sys.executable, "-m", "tunewell", *arguments, *given, "-o", "m.tw"]
        return subprocess.check_output(whole, cwd=tmp_path, text=True)

    said = command("tune", "--trials=24")
    assert "A run at n=64 takes" in said and "2 in int8. The largest error on 4 samples" in said
    report = json.loads(command("compile", "--json", "--missing=error"))["report"]
    assert report["precision"]["name"] == "mixed"


def slow_incumbent(rows=64, **dims):
    """A plan, and a store whose best records claim too much of a scalar schedule."""
    m, store, target = Dynamic(), MemoryStore(), host_target(1)
    plan = prepare(m.build(m.MatMul(m.input(rows, 64), normal(64, 64))), dims, precision="strict")
    for workload in plan.workloads:
        trace = unscheduled(workload.function).trace
        store.commit([workload], [proven(new_record(workload, target, trace, [1e-5], final=True))])
    return plan, target, store


def traces(plan, target, store):
    return {
        key: record.trace for key, record in best_records(plan.workloads, target, store).items()
    }


@pytest.mark.parametrize("sizes", [{}, {"rows": "n", "n": [24, 96]}])
def test_a_kernel_that_loses_within_the_whole_run_is_replaced(sizes):
    plan, target, store = slow_incumbent(**sizes)
    before = traces(plan, target, store)
    measured = whole_run.measure_whole(plan, target, store, [], 1, turn=nullcontext).measured
    assert len(measured) == len(before) == len(sizes.get("n", [64]))
    for key, after in best_records(plan.workloads, target, store).items():
        assert after.final and after.from_tuner and after.trace != before[key]


def raced(plan, target, store, seconds):
    """Five equal rounds, in which each kernel takes so long."""
    lock = compile_and_lock(plan, target, store, "default")[1]
    return Times(lock, [seconds * len(lock.kernels)] * 5, [[seconds] * len(lock.kernels)] * 5)


def test_an_earlier_program_that_wins_the_whole_run_comes_back():
    plan, target, store = slow_incumbent()
    [workload], before = plan.workloads, traces(plan, target, store)
    earlier = Snapshot(store, plan.workloads, target)
    trace = generate(workload.function, target).trace
    store.commit(
        [workload], [proven(new_record(workload, target, trace, [9e-6], final=True), speedup=2.0)]
    )
    assert traces(plan, target, store) != before == traces(plan, target, earlier)

    ours, slower, faster = (
        raced(plan, target, *e) for e in ((store, 1), (earlier, 2), (earlier, 0.9))
    )
    assert not settle(plan, store, [{}], [(ours, slower)])
    assert settle(plan, store, [{}], [(ours, faster)])
    assert traces(plan, target, store) == before


def test_another_partition_that_wins_the_whole_run_is_taken():
    m, store, target = Dynamic(), MemoryStore(), host_target(1)
    wide = m.Relu(m.Conv(m.input(1, 16, 56, 56), normal(96, 16, 1, 1)))
    plan = prepare(m.build(m.Conv(wide, normal(96, 1, 3, 3), group=96, pads=[1] * 4)))
    plan = for_target(plan, target)
    usual = raced(plan, target, MemoryStore(), 1e-3)
    for workload in plan.workloads:
        seconds = 1 if workload.key in usual.lock.traces else 0.1
        trace = generate(workload.function, target).trace
        store.commit(
            [workload], [proven(new_record(workload, target, trace, [seconds], final=True))]
        )
    ours = raced(plan, target, store, 1)
    groups = [[kernel.groups for kernel in each.lock.kernels] for each in (ours, usual)]
    assert groups[0] != groups[1]
    assert settle(plan, store, [{}], [(ours, usual)])
    assert [kernel.groups for kernel in raced(plan, target, store, 1).lock.kernels] == groups[1]


def test_a_compile_after_a_tune_builds_no_kernel(tmp_path, monkeypatch):
    monkeypatch.setenv("TUNEWELL_CACHE", str(tmp_path))
    monkeypatch.setenv("TUNEWELL_CACHE_LIMIT", str(2**30))
    monkeypatch.setattr(kernels, "build_kernel", None)
    m = Dynamic()
    model = m.build(m.Softmax(m.MatMul(m.input("n", 64), normal(64, 64))))
    options = {"db": MemoryStore(), "threads": 1, "dims": {"n": [8, 40]}, "precision": "strict"}
    assert tunewell.tune(model, trials=12, **options).measured
    assert tunewell.compile(model, missing="error", **options).report["kernels"]


def test_outputs_that_differ_are_reported(monkeypatch):
    plan, target, store = slow_incumbent()
    m, real = Dynamic(), whole_run._build
    other = prepare(m.build(m.MatMul(m.input(64, 64), normal(64, 64) * 1.01)), precision="strict")

    def build(plan, target, own):
        return real(other if own is store else plan, target, own)

    monkeypatch.setattr(whole_run, "_build", build)
    with pytest.warns(UserWarning, match="differ from the untuned one's by 1.0e-02"):
        whole_run.measure_whole(plan, target, store, [], 0, turn=nullcontext)


def test_a_loop_never_runs_on_made_up_inputs():
    m = Dynamic()
    x, step = m.input("n", 8, name="x"), m.input(dtype="int64", name="step")

    def body(number, _, value):
        return m.Less(m.Mul(number, step), np.int64(4)), m.Sin(value)

    model, sample = m.build(m.loop("", np.True_, [x], body, [2])), {"x": normal(4, 8), "step": 1}
    result = tunewell.tune(model, **OPTIONS, inputs=sample, dims={"n": [4, 16]}, trials=2)
    assert [each.dims for each in result.measured] == [{"n": 4}]


def test_samples_of_one_shape_differ_in_what_their_data_decides():
    m = Dynamic()
    x, kept = m.input(40, 8, name="x"), m.input(40, dtype="bool", name="kept")
    model = m.build(m.Softmax(m.Compress(x, kept, axis=0)))
    samples = [{"x": normal(40, 8), "kept": np.arange(40) < n} for n in (30, 40, 35, 30, 35, 1)]
    last = tunewell.compile(model, **OPTIONS, inputs=samples).report["kernels"][-1]
    assert [list(each["sizes"]) for each in last["variants"]] == [[30], [35], [40]]


def test_samples_that_show_no_error_and_a_budget_beyond_floats_are_refused():
    with pytest.raises(Error, match="nothing but zeros"):
        tunewell.compile(network(), **OPTIONS, inputs=rows(4, 0), max_error=0.1)
    with pytest.raises(Error, match="max_error is"):
        tunewell.compile(network(), **OPTIONS, inputs=rows(4), max_error=10**400)
