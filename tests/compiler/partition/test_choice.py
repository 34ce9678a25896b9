"""Which cover is taken, from which records."""

import random
from itertools import combinations

import pytest

import tunewell
from tests.compiler.partition import networks as nets
from tests.compiling import TARGET, compiled
from tests.onnx_graphs import Model, normal
from tunewell.compiler.partition.plan import choose
from tunewell.compiler.pipeline import prepare
from tunewell.compiler.target.host import host_target
from tunewell.database import MemoryStore, open_store

F2, F4 = "Winograd F(2,3)", "Winograd F(4,3)"


def plan_of(network):
    m, output = network
    return prepare(m.build(output))


def chosen(plan, store, target=TARGET):
    return [selection.candidate.implementation.name for selection in choose(plan, target, store)]


@pytest.mark.parametrize("seed", range(4))
def test_the_cheapest_of_all_covers_is_chosen(seed):
    plan, rng = plan_of(nets.inverted_block()), random.Random(seed)
    every = nets.candidates(plan)
    times = {c.workload: rng.uniform(0.5, 1.5) * len(c.groups) for c in every}
    groups = sorted({group for c in every for group in c.groups})
    covers = [
        subset
        for size in range(1, len(groups) + 1)
        for subset in combinations(every, size)
        if sorted(group for c in subset for group in c.groups) == groups
    ]
    assert len(covers) >= 4
    selections = choose(plan, TARGET, nets.store_with(plan, lambda c: times[c.workload]))
    least = min(sum(times[c.workload] for c in cover) for cover in covers)
    assert sum(times[selection.candidate.workload] for selection in selections) == pytest.approx(
        least
    )


def test_an_estimate_never_displaces_a_measurement():
    plan = plan_of(nets.residual_block())
    assert F2 not in chosen(plan, MemoryStore())
    assert F2 in chosen(
        plan, nets.store_with(plan, lambda c: 1000.0 if c.implementation.name == F2 else None)
    )


def test_without_a_cover_at_this_thread_count_the_nearest_one_is_taken():
    plan, store = plan_of(nets.residual_block()), MemoryStore()
    for threads, winner, scale in ((2, F2, 1), (8, F4, 0.1)):
        times = {winner: scale * 1e-3}
        nets.store_with(
            plan,
            lambda c, t=times, s=scale: t.get(c.implementation.name, s),
            host_target(threads),
            store=store,
        )
    assert F2 in chosen(plan, store, host_target(3))
    assert F4 in chosen(plan, store, host_target(6))


def test_the_report_names_the_runner_up():
    plan = plan_of(nets.residual_block())
    store = nets.store_with(plan, lambda c: {F4: 1e-3, F2: 3e-3}.get(c.implementation.name, 5e-3))
    [kernel] = [k for k in compiled(plan, store).report["kernels"] if k["runner_up"]]
    assert (kernel["implementation"], kernel["recorded_seconds"]) == (F4, 1e-3)
    assert kernel["runner_up"] == {
        "implementations": [F2],
        "seconds": pytest.approx(3e-3),
        "measured": True,
    }
    assert kernel["executed_flops"] < kernel["flops"] / 1.5


def test_a_loser_is_worth_less_tuning_the_further_behind_it_is():
    plan = plan_of(nets.residual_block())
    by_name = {c.implementation.name: c.workload.hash for c in nets.candidates(plan)}
    seconds = dict.fromkeys(by_name.values(), 2.0) | {by_name[F4]: 1.0, by_name[F2]: 1.2}
    del seconds[by_name["Winograd F(6,3)"]]
    task_weights = plan.task_weights(seconds)
    assert task_weights[by_name[F4]] == (1, 1)
    assert task_weights[by_name[F2]] == (0, pytest.approx(0.5**2))
    assert task_weights[by_name["Winograd F(6,3)"]] == (0, 1)
    assert task_weights[by_name[f"{F4}, weights transformed in the kernel"]] == (0, 0)


@pytest.mark.as_proposed
def test_the_alternatives_suit_the_layer():
    def names(size, channels):
        return {
            c.implementation.name
            for c in nets.candidates(plan_of(nets.residual_block(1, size, size, channels)))
        }

    assert F4 in names(56, 64) and F2 not in names(56, 64)
    assert {F2, f"{F2}, weights transformed in the kernel"} <= names(7, 512)


def test_an_anchor_match_carries_winograd_to_another_epilogue():
    def network(activation):
        m = Model()
        x = nets.conv(m, m.input(normal(1, 8, 12, 12)), 8, 32, 1)
        return m, getattr(m, activation)(nets.conv(m, x, 32, 32))

    rng, plan = random.Random(0), plan_of(network("Relu"))
    store = nets.store_with(
        plan,
        lambda c: 1e-3 if c.implementation.name == F2 else None,
        choose=lambda _, c: rng.choice(c),
    )
    program = compiled(plan_of(network("Tanh")), store)
    assert (F2, "anchor") in [
        (k["implementation"], k["schedule"]) for k in program.report["kernels"]
    ]
    nets.check(program, network("Tanh"))


@pytest.mark.slow
def test_compiling_reproduces_the_cover_that_tuning_chose(tmp_path):
    m, output = network = nets.inverted_block(40)
    options = {"db": tmp_path / "team.db", "threads": 1}
    result = tunewell.tune(m.build(output), **options, trials=30, seconds=600)
    assert not result.failed and any(not kernel.count for kernel in result.kernels)
    program = tunewell.compile(m.build(output), **options, missing="error")
    tuned = sorted(k.workload for k in result.kernels for _ in range(k.count))
    assert sorted(kernel["workload"] for kernel in program.report["kernels"]) == tuned
    nets.check(program, network)
    with open_store(options["db"]) as store:
        assert store.stats().workloads == len(result.kernels)
