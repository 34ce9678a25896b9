"""Where ONNX's text and ONNX Runtime differ, or neither is clear."""

import numpy as np
import pytest

import tunewell
from tests.dynamic_models import LAST, Dynamic, every, ints


@pytest.mark.parametrize("end", [LAST, 2**31 - 1])
@pytest.mark.parametrize("size", [5, "n"])
def test_a_backward_slice_to_the_largest_end_reaches_the_start(end, size):
    m = Dynamic()
    x, given = m.input(size), m.input(1, dtype="int64", name="end")
    slices = [m.Slice(x, ints(-1), stop, ints(0), ints(-2)) for stop in (ints(end), given)]
    m.check(slices, every(n=(1, 4), end=[[end]]))


def test_an_empty_list_of_axes_squeezes_them_all():
    m = Dynamic()
    m.check(m.Squeeze(m.input(1, 3, 1), ints()))


@pytest.mark.parametrize("pool", ["MaxPool", "AveragePool", "LpPool"])
def test_ceil_mode_holds_with_valid_padding(pool):
    m, window = Dynamic(), {"kernel_shape": [2], "strides": [2], "auto_pad": "VALID"}
    m.check(getattr(m, pool)(m.input(1, 2, "n"), ceil_mode=1, **window), every(n=(4, 5)))


@pytest.mark.parametrize(("limit", "step"), [(0.3, 0.1), (0.6, 0.1), (0.9, 0.3), (4.9, 0.7)])
def test_a_range_of_floats_is_counted_in_float64(limit, step):
    m = Dynamic()
    m.check([m.Range(0.0, end, step) for end in (limit, m.input(name="x"))], [{"x": limit}])


def test_corners_cannot_be_aligned_on_an_axis_of_one():
    m = Dynamic()
    theta, x = m.input(1, 2, 3), m.input(1, 1, "h", 2)
    program = m.check(m.AffineGrid(theta, m.Shape(x), align_corners=1), every(h=(2, 3)))
    with pytest.raises(tunewell.Error, match="runtimes differ"):
        program.run(m.feeds(h=1))
    with pytest.raises(tunewell.Error, match="runtimes differ"):
        m.compile(m.AffineGrid(theta, np.array([1, 1, 1, 2]), align_corners=1))
