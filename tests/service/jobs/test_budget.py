import pytest
from hypothesis import given
from hypothesis import strategies as st

from tunewell.service.jobs.budget import deal, split_trials, wave_shares


@given(st.floats(0.001, 86400), st.integers(1, 3600))
def test_waves_spend_the_budget_and_none_is_too_long(seconds, longest):
    shares = wave_shares(seconds, None, longest)
    assert sum(shares) == pytest.approx(1)
    assert seconds < 20 or max(shares) * seconds <= longest * 1.0001


@pytest.mark.parametrize(
    ("seconds", "trials", "waves"), [(5, None, 1), (60, None, 2), (600, None, 3), (86400, 50, 2)]
)
def test_waves_are_few(seconds, trials, waves):
    assert len(wave_shares(seconds, trials, 300)) == waves


@given(st.dictionaries(st.text(), st.integers(0, 1000), min_size=1), st.integers(1, 8))
def test_every_worker_gets_a_hand_of_about_equal_effort(efforts, workers):
    hands = deal(efforts, workers)
    assert sorted(key for hand in hands for key in hand) == sorted(efforts)
    assert all(hands) and len(hands) == min(workers, len(efforts))
    loads = [sum(efforts[key] for key in hand) for hand in hands]
    assert max(loads) - min(loads) <= max(efforts.values())


@given(st.integers(0, 500), st.lists(st.integers(1, 30), min_size=1))
def test_trials_add_up_and_reach_every_kernel(trials, kernels):
    caps = split_trials(trials, kernels)
    assert sum(caps) == trials
    assert trials < sum(kernels) or all(cap >= n for cap, n in zip(caps, kernels, strict=True))
