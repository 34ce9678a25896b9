"""The course of a tune, under deterministic stand-ins."""

import itertools
from collections import Counter
from dataclasses import replace

import pytest

from tests.tuner.toys import (
    TARGET,
    Task,
    Toy,
    bowl,
    history,
    matmul,
    toy_size,
    toy_trace,
    trials_of,
    tune,
)
from tunewell import Error
from tunewell.compiler.records.record import new_record
from tunewell.compiler.schedule.generate import following
from tunewell.compiler.schedule.trace import Trace
from tunewell.compiler.system.process import OutOfTime
from tunewell.database import MemoryStore
from tunewell.tuner.builder import Rejected
from tunewell.tuner.runner import NoReference

KERNEL = matmul()
DEFAULT, OPTIMUM = {"a": 0, "b": 0}, {"a": 3, "b": 2, "c": 1}


@pytest.fixture
def store():
    return MemoryStore()


def chosen(store, kernel=KERNEL):
    [record] = store.best([kernel], TARGET)[kernel.hash]
    assert record.final
    return record.trace.decisions


def test_the_search_finds_the_optimum_in_a_small_part_of_the_space(store, tmp_path):
    result = tune([Task(KERNEL)], store, Toy().parts(tmp_path), trials=150)
    assert (result.trials, result.timed, result.failed, result.untuned) == (150, 150, 0, ())
    assert result.trials < toy_size(12) / 6
    assert chosen(store) == OPTIMUM


def test_a_seed_reproduces_a_search(tmp_path):
    def measured(seed):
        toy = Toy()
        tasks = [Task(KERNEL), Task(matmul(30, name="other"), 2)]
        tune(tasks, MemoryStore(), toy.parts(tmp_path), trials=60, seed=seed)
        return toy.measured

    assert measured(1) == measured(1) != measured(2)


def test_the_search_leaves_the_default_and_its_neighbours(tmp_path):
    """Only a far corner is faster, and no slope leads there."""

    def found(seed):
        toy = Toy(seconds=lambda _, decisions: 1.0 - 0.5 * (min(decisions.values()) >= 8))
        tune([Task(KERNEL)], store := MemoryStore(), toy.parts(tmp_path), trials=120, seed=seed)
        return min(chosen(store).values()) >= 8

    assert sum(map(found, range(5))) >= 4


def test_a_final_record_holds_all_the_times_by_which_the_tune_chose_its_kernels(store, tmp_path):
    tune([Task(KERNEL)], store, Toy().parts(tmp_path), trials=8)
    [record] = store.best([KERNEL], TARGET)[KERNEL.hash]
    assert record.final and len(record.run_secs) == 9


def test_a_small_space_is_searched_whole(store, tmp_path):
    toy = Toy(width=4, refuse=lambda decisions: decisions["a"] == 1)
    assert tune([Task(KERNEL)], store, toy.parts(tmp_path)).trials == toy_size(4) - 16


def test_defaults_come_first_and_the_heaviest_of_them(store, tmp_path):
    toy = Toy()
    counts = {"light": 1, "heavy": 50, "middle": 5}
    tasks = [Task(matmul(20 + n, name=name), counts[name]) for n, name in enumerate(counts)]
    result = tune(tasks, store, toy.parts(tmp_path), trials=2)
    assert toy.measured == [("heavy", DEFAULT), ("middle", DEFAULT)]
    assert result.untuned == ("light",)

    assert tune(tasks, store, toy.parts(tmp_path), trials=1).untuned == ()
    assert toy.measured[2:] == [("light", DEFAULT)]


def test_time_follows_cost(store, tmp_path):
    toy = Toy(width=40, seconds=lambda kernel, _: kernel.flops * 1e-9)
    tasks = [
        Task(matmul(10, name="small")),
        Task(matmul(11, name="frequent"), count=4),
        Task(matmul(160, name="large")),
    ]
    tune(tasks, store, toy.parts(tmp_path), trials=240)  # None has converged by then.
    trials = Counter(name for name, _ in toy.measured)
    assert 1 < trials["small"] < trials["frequent"] / 2 < trials["large"] / 4


def test_time_goes_to_the_kernel_that_is_far_from_its_limit(store, tmp_path):
    near, far = matmul(100, name="near"), matmul(50, name="far")
    toy = Toy(width=40, seconds=lambda *_: 1.025 * near.flops * 1e-9, peak=1e9)
    tune([Task(near), Task(far)], store, toy.parts(tmp_path), trials=200)
    trials = Counter(name for name, _ in toy.measured)
    assert 1 < trials["near"] < trials["far"] / 3


@pytest.mark.parametrize(("peak", "most"), [(1e9, 150), (1e10, 400)])
def test_a_tune_ends_early_at_the_limit_or_when_it_gains_no_more(store, tmp_path, peak, most):
    parts = Toy(peak=peak).parts(tmp_path)
    assert tune([Task(KERNEL)], store, parts, seconds=1e6).trials < most
    assert chosen(store) == OPTIMUM
    assert tune([Task(KERNEL)], store, parts, seconds=1e6).trials == 16
    assert tune([Task(KERNEL)], store, parts, trials=50).trials == 50


def test_resuming_repeats_no_trial_and_starts_from_the_incumbent(store, tmp_path):
    toy = Toy()
    for _ in range(4):
        assert tune([Task(KERNEL)], store, toy.parts(tmp_path), trials=40).trials == 40
    traces = [record.trace for record in trials_of(store, KERNEL)]
    assert len(set(traces)) == len(traces) == len(toy.measured) == 160
    assert chosen(store) == OPTIMUM


def test_another_thread_count_seeds_the_search_and_is_not_history(store, tmp_path):
    tune([Task(KERNEL)], store, Toy().parts(tmp_path), trials=150)
    toy = Toy()
    tune([Task(KERNEL)], store, toy.parts(tmp_path), trials=2, target=replace(TARGET, threads=2))
    assert [decisions for _, decisions in toy.measured] == [DEFAULT, OPTIMUM]


@pytest.mark.parametrize("stored_on", [TARGET, replace(TARGET, cpu_model="Z80")])
def test_a_similar_workload_seeds_the_search_with_the_nearest_choices(store, tmp_path, stored_on):
    trace = toy_trace(following({"a": 3, "b": 9, "c": 1}), 12)
    store.commit([other := matmul(100)], [new_record(other, stored_on, trace, [1.0])])
    toy = Toy(width=6)
    tune([Task(KERNEL)], store, toy.parts(tmp_path), trials=2)
    assert toy.measured[1][1] == {"a": 3, "b": 6, "c": 1}


def test_a_kernel_gets_the_best_of_a_similar_one_in_the_same_tune(store, tmp_path):
    toy, tasks = Toy(), [Task(KERNEL, 20), Task(light := matmul(25, name="light"))]
    tune(tasks, store, toy.parts(tmp_path), trials=150)
    assert len(trials_of(store, light)) < 20
    assert chosen(store, light) == OPTIMUM


def test_a_busy_machine_is_measured_again(store, tmp_path):
    calls = itertools.count()
    toy = Toy(busy=lambda: next(calls) in (0, 1, 5))
    result = tune([Task(KERNEL)], store, toy.parts(tmp_path), trials=8)
    assert (result.busy, len(toy.measured)) == (0, 11)
    assert all(r.seconds == bowl(KERNEL, r.trace.decisions) for r in history(store, KERNEL))


def test_a_comparison_on_a_machine_that_stays_busy_keeps_the_calm_times(
    store, tmp_path, monkeypatch
):
    monkeypatch.setattr("tunewell.tuner.tune._MOST_PATIENCE", 0.01)
    toy = Toy(busy=lambda: len(toy.measured) > 19)
    assert tune([Task(KERNEL)], store, toy.parts(tmp_path), trials=20).busy == 1
    final = history(store, KERNEL)[-1]
    assert final.final and final.seconds == bowl(KERNEL, final.trace.decisions)


def test_an_exhausted_space_ends_the_tune_and_a_repeat_stores_nothing(store, tmp_path):
    parts = Toy(width=4, refuse=lambda decisions: decisions["a"] == 2).parts(tmp_path)
    assert tune([Task(KERNEL)], store, parts, seconds=1e6).trials == toy_size(4) - 4
    before = history(store, KERNEL)
    assert tune([Task(KERNEL)], store, parts, seconds=1e6).trials == 0
    assert history(store, KERNEL) == before


def test_a_build_error_is_a_status_even_for_the_default(store, tmp_path):
    toy = Toy(width=4, breaks=lambda decisions: decisions["a"] == 0)
    assert tune([Task(KERNEL)], store, toy.parts(tmp_path)).failed == 4
    first = history(store, KERNEL)[0]
    assert (first.status, first.error) == ("build_error", "too much code")
    assert chosen(store) == OPTIMUM


def test_an_incumbent_that_no_longer_replays_is_replaced(store, tmp_path):
    tune([Task(KERNEL)], store, Toy().parts(tmp_path), trials=150)
    toy = Toy(refuse=lambda decisions: decisions == OPTIMUM)
    tune([Task(KERNEL)], store, toy.parts(tmp_path), trials=8)
    assert chosen(store) not in (OPTIMUM, DEFAULT)


def test_identical_machine_code_is_timed_once(store, tmp_path):
    toy = Toy(width=4, matter="a")
    result = tune([Task(KERNEL)], store, toy.parts(tmp_path))
    assert (result.trials, result.timed, len(toy.measured)) == (toy_size(4), 4, 4)


def test_a_lucky_timing_loses_the_comparison_to_the_default(store, tmp_path):
    toy = Toy(comparison_seconds=lambda kernel, decisions: 1.0 if decisions == DEFAULT else 0.995)
    tune([Task(KERNEL)], store, toy.parts(tmp_path), trials=40)
    [field] = toy.compared
    assert len(field) == 4
    assert chosen(store) == DEFAULT


def test_all_kernels_finish_in_one_comparison_so_that_alternatives_times_compare(store, tmp_path):
    ticks, baseline = itertools.count(1), matmul(25, name="rival")
    toy = Toy(seconds=lambda *args: bowl(*args) * next(ticks), comparison_seconds=bowl)
    tune([Task(KERNEL), Task(baseline, 0)], store, toy.parts(tmp_path), trials=20)
    assert len(toy.compared) == 1
    for kernel in (KERNEL, baseline):
        assert history(store, kernel)[-1].seconds == bowl(kernel, chosen(store, kernel))


def test_the_incumbent_races_and_keeps_a_tie(store, tmp_path):
    tune([Task(KERNEL)], store, Toy().parts(tmp_path), trials=8)
    incumbent = chosen(store)
    assert incumbent not in (DEFAULT, OPTIMUM)
    toy = Toy(comparison_seconds=lambda *_: 1.0)
    tune([Task(KERNEL)], store, toy.parts(tmp_path), trials=100)
    assert toy.compared[0][:2] == [incumbent, DEFAULT]
    assert chosen(store) == incumbent


def test_a_machine_that_slows_down_does_not_mislead_the_search(store, tmp_path):
    ticks = itertools.count(1)
    toy = Toy(
        seconds=lambda *args: bowl(*args) * 1.5 ** (next(ticks) // 2), comparison_seconds=bowl
    )
    tune([Task(KERNEL)], store, toy.parts(tmp_path), trials=150)
    assert chosen(store) == OPTIMUM


@pytest.mark.parametrize("interruption", [KeyboardInterrupt, OutOfTime])
def test_an_interruption_keeps_what_was_measured_and_blames_no_candidate(
    store, tmp_path, interruption
):
    def seconds(*args):
        if len(toy.measured) > 12:
            raise interruption
        return bowl(*args)

    toy = Toy(seconds=seconds, comparison_seconds=bowl)
    try:
        tune([Task(KERNEL)], store, toy.parts(tmp_path))
    except KeyboardInterrupt:
        assert not toy.compared
    else:
        assert interruption is OutOfTime and toy.compared
    assert [record.status for record in trials_of(store, KERNEL)] == ["ok"] * 12


def test_short_tunes_catch_up_on_the_races_that_an_interrupted_one_missed(store, tmp_path):
    class Hurried(Toy):
        room = 0

        def compare(self, field, seconds, deadline):
            self.room -= len({kernel for kernel, _ in field})
            if self.room < 0:
                raise OutOfTime
            return super().compare(field, seconds, deadline)

    toy, kernels = Hurried(width=1), [matmul(20 + n) for n in range(5)]
    for toy.room, finals in ((0, 0), (3, 2), (3, 5)):
        tune(list(map(Task, kernels)), store, toy.parts(tmp_path))
        assert sum(history(store, kernel)[-1].final for kernel in kernels) == finals


@pytest.mark.parametrize(
    "steps", ["[]", "[[1]]", '[["sample",["a",[4,4],4],1]]', '[["sample",["a",[1,2],7],1]]']
)
def test_an_unsound_stored_trace_does_not_stop_the_search(store, tmp_path, steps):
    class Strict(Toy):
        def _build(self, recipe):
            return Rejected(None, "unsound") if recipe == trace else super()._build(recipe)

    trace = Trace.from_text(f'{{"version":1,"instructions":{steps}}}')
    for kernel in (KERNEL, matmul(25)):
        store.commit([kernel], [new_record(kernel, TARGET, trace, [1e-9], final=True)])
    assert tune([Task(KERNEL)], store, Strict().parts(tmp_path), trials=150).trials == 150
    assert chosen(store) == OPTIMUM


def test_a_kernel_with_no_reference_is_named_and_the_others_are_tuned(store, tmp_path):
    def seconds(kernel, decisions):
        if kernel.name == "odd":
            raise NoReference(kernel, "it is odd")
        return bowl(kernel, decisions)

    tasks = [Task(matmul(99, name="odd")), Task(KERNEL)]
    with pytest.warns(UserWarning, match="'odd' is not tuned, because it is odd"):
        result = tune(tasks, store, Toy(seconds=seconds).parts(tmp_path), trials=20)
    assert (result.trials, result.untuned) == (20, ("odd",))


def test_progress_follows_each_commit(store, tmp_path):
    seen = []

    def progress(now):
        assert now.trials == len(trials_of(store, KERNEL))
        seen.append(now)

    tasks = [Task(KERNEL, 2), Task(matmul(name="the same"))]
    tune(tasks, store, Toy().parts(tmp_path), trials=20, progress=progress)
    assert seen[0].latency is None
    assert seen[1].latency == pytest.approx(3 * bowl(KERNEL, DEFAULT))
    assert seen[-1].stage == "race" and seen[-1].latency < seen[1].latency


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("seconds", [0, -1, float("nan"), float("inf"), "60", None, True]),
        ("trials", [0, -3, 2.5, "8", True]),
        ("seed", [-1, 0.5, "x", None]),
    ],
)
def test_bad_limits_are_refused(store, tmp_path, name, values):
    for value in values:
        with pytest.raises(Error, match=f"^{name} is .*; give"):
            tune([Task(KERNEL)], store, Toy().parts(tmp_path), **{name: value})


@pytest.mark.parametrize(
    ("change", "message"),
    [({"features": ("warp-drive",)}, "lacks warp-drive"), ({"cpu_model": "Z80"}, "on 'Z80'")],
)
def test_another_machines_target_is_refused(store, tmp_path, change, message):
    with pytest.raises(Error, match=message):
        tune([Task(KERNEL)], store, Toy().parts(tmp_path), target=replace(TARGET, **change))
    assert store.targets() == []


def test_a_tune_on_a_steadily_loaded_machine_leaves_each_kernels_cost(store, tmp_path):
    """Rivals for a place in the model compete by those costs."""
    new = matmul(rows=8, name="new")
    tune([Task(KERNEL)], store, Toy().parts(tmp_path), trials=4)
    loaded = Toy(seconds=lambda kernel, decisions: 3 * bowl(kernel, decisions))
    tune([Task(KERNEL), Task(new)], store, loaded.parts(tmp_path), trials=40)
    for kernel in KERNEL, new:
        [record] = store.best([kernel], TARGET)[kernel.hash]
        idle = bowl(kernel, record.trace.decisions)
        assert (record.seconds, record.cost) == pytest.approx((3 * idle, idle))
