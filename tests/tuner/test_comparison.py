from random import Random

from tunewell.tuner.comparison import beats, winner


def compare(rng, *speeds):
    """Thirty rounds on a machine that drifts by half, with noise of 3% on each turn."""
    drift = [rng.uniform(1, 1.5) for _ in range(30)]
    return [[speed * now * rng.gauss(1, 0.03) for now in drift] for speed in speeds]


def test_an_equal_seldom_wins_and_a_real_gain_nearly_always():
    rng = Random(0)
    assert sum(beats(*compare(rng, 1, 1)) for _ in range(200)) < 15
    assert sum(beats(*compare(rng, 0.95, 1)) for _ in range(200)) > 195


def test_one_disturbed_round_does_not_save_a_far_slower_incumbent():
    assert beats([1, 9, 1], [3, 3, 3])


def test_a_challenger_must_beat_every_incumbent():
    incumbent, default, challenger = [2.0] * 9, [1.0] * 9, [1.5] * 9
    assert winner([incumbent, default], [challenger]) == 1
    assert winner([incumbent], [challenger, default]) == 2
    assert winner([], [incumbent, challenger]) == 1
