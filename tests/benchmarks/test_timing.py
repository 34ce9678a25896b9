import numpy as np
import pytest

from benchmarks.timing import TOLERANCE, relative_error, speedup


def test_speedup_is_the_median_of_the_rounds_ratios():
    assert speedup([1, 2, 10], [2, 6, 10]) == 2


def test_each_output_is_held_to_its_own_largest_value():
    expected = [np.array([1000.0]), np.array([0.5, -2.0])]
    assert relative_error([expected[0], np.array([1.0, -2.0])], expected) == 0.25


@pytest.mark.parametrize("wrong", [np.array([1.0, np.nan]), np.ones((1, 2))])
def test_a_nan_or_another_shape_fails_the_check(wrong):
    assert not relative_error([np.ones(2), wrong], [np.ones(2), np.ones(2)]) <= TOLERANCE
