"""The course of a tune, under deterministic stand-ins."""

import itertools
from collections import Counter
from dataclasses import replace

import pytest

from tests.tuner.toys import TARGET, Task, Toy, bowl, history, matmul, toy_size, trials_of, tune
from tunewell import Error
from tunewell.database import MemoryStore
from tunewell.tuner.process import OutOfTime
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


def test_a_ruinous_choice_is_shunned_but_stays_in_the_space(tmp_path):
    def taken(slowdown, **limits):
        toy = Toy(width=6, seconds=lambda _, decisions: slowdown if decisions["a"] == 1 else 1.0)
        tune([Task(KERNEL)], MemoryStore(), toy.parts(tmp_path), **limits)
        return sum(decisions["a"] == 1 for _, decisions in toy.measured)

    ruinous, mild = (sum(taken(s, trials=60, seed=n) for n in range(5)) for s in (9.0, 1.5))
    assert 0 < ruinous < mild / 2
    assert taken(9.0) == 6 * 6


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
    tune(tasks, store, toy.parts(tmp_path), trials=400)
    trials = Counter(name for name, _ in toy.measured)
    assert 1 < trials["small"] < trials["frequent"] / 2 < trials["large"] / 4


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


def test_a_lucky_timing_loses_the_race_to_the_default(store, tmp_path):
    toy = Toy(race_seconds=lambda kernel, decisions: 1.0 if decisions == DEFAULT else 0.995)
    tune([Task(KERNEL)], store, toy.parts(tmp_path), trials=40)
    [field] = toy.raced
    assert len(field) == 4
    assert chosen(store) == DEFAULT


def test_the_incumbent_races_and_keeps_a_tie(store, tmp_path):
    tune([Task(KERNEL)], store, Toy().parts(tmp_path), trials=8)
    incumbent = chosen(store)
    assert incumbent not in (DEFAULT, OPTIMUM)
    toy = Toy(race_seconds=lambda *_: 1.0)
    tune([Task(KERNEL)], store, toy.parts(tmp_path), trials=100)
    assert toy.raced[0][:2] == [incumbent, DEFAULT]
    assert chosen(store) == incumbent


def test_a_machine_that_slows_down_does_not_mislead_the_search(store, tmp_path):
    ticks = itertools.count(1)
    toy = Toy(seconds=lambda *args: bowl(*args) * 1.5 ** (next(ticks) // 2), race_seconds=bowl)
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

    toy = Toy(seconds=seconds, race_seconds=bowl)
    try:
        tune([Task(KERNEL)], store, toy.parts(tmp_path))
    except KeyboardInterrupt:
        assert not toy.raced
    else:
        assert interruption is OutOfTime and toy.raced
    assert [record.status for record in trials_of(store, KERNEL)] == ["ok"] * 12


def test_a_kernel_with_no_reference_is_named_and_the_others_are_tuned(store, tmp_path):
    def seconds(kernel, decisions):
        if kernel.name == "odd":
            raise NoReference("it is odd")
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
