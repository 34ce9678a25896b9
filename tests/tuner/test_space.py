from collections import Counter
from random import Random

from tests.tuner.toys import toy_size, toy_trace
from tunewell.compiler.schedule.generate import following
from tunewell.tuner.space import Decision, SearchSpace, path_of


def path(overrides, width):
    return path_of(toy_trace(following(overrides), width))


def test_sampling_visits_every_path_once_and_then_knows_it():
    space, rng, visited = SearchSpace(), Random(0), []
    while not space.exhausted:
        overrides = space.sample(rng)
        assert space.is_new(overrides)
        visited.append(path(overrides, 5))
        space.visit(visited[-1])
        assert not space.is_new(overrides)
    assert len(set(visited)) == len(visited) == toy_size(5)


def test_overrides_that_do_not_fit_lead_to_a_visited_path():
    space = SearchSpace()
    space.visit(path({}, 4))
    assert not space.is_new({"b": 99, "c": 2})
    assert space.is_new({"b": 1})


def test_samples_lean_to_the_front():
    space, rng = SearchSpace(), Random(0)
    space.visit(path({}, 8))
    counts = Counter(space.sample(rng)["a"] for _ in range(2000))
    assert counts[0] > 2 * counts[1] > 4 * counts[7] > 0


def test_a_kernel_without_decisions_has_one_schedule():
    space = SearchSpace()
    space.visit(())
    assert space.exhausted


def test_paths_of_older_rules_give_way():
    space = SearchSpace()
    for taken in (1, 2):
        space.visit((Decision("old", (1, 2), taken),))
    space.visit(path({}, 4))
    assert not space.exhausted and space.is_new({"a": 1})
