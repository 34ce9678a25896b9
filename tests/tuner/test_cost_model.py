from math import inf
from random import Random

from tunewell.tuner.builder import ScheduleCandidate
from tunewell.tuner.cost_model import BoostedRanker
from tunewell.tuner.space import Decision


def sketch(size, noise=0.0):
    return ScheduleCandidate(
        (Decision("size", tuple(range(10)), size),), {"size": size, "noise": noise}
    )


def order(model):
    model.update()
    costs = model.predict([sketch(size) for size in range(10)])
    return sorted(range(10), key=costs.__getitem__)


def test_with_no_records_the_hardware_model_ranks():
    assert order(BoostedRanker()) == list(range(10))


def test_it_ranks_within_workloads_whatever_their_scale_and_learns_failures():
    model, rng = BoostedRanker(), Random(0)
    for _ in range(400):
        # The slow workload has mostly good sizes, which would mislead a model of plain times.
        group = rng.randrange(2)
        size = rng.randrange(4, 10) if group else rng.randrange(7)
        seconds = inf if size == 1 else 1000**group * (1 + 0.1 * abs(size - 7))
        model.learn(group, sketch(size, rng.random()), seconds)
    ranked = order(model)
    assert (ranked[0], set(ranked[1:3]), ranked[-1]) == (7, {6, 8}, 1)
