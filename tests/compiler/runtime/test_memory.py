import numpy as np
import pytest

from tunewell.compiler.errors import Error
from tunewell.compiler.runtime.memory import HUGE_PAGE, aligned_empty


@pytest.mark.parametrize("shape", [(), (1,), (0, 3), (3, 5), (1000, 1000)])
def test_arrays_start_on_a_cache_line(shape):
    array = aligned_empty(shape, "float32")
    array[...] = 1
    assert (array.shape, array.dtype, array.sum()) == (shape, np.float32, array.size)
    assert array.flags.c_contiguous
    assert array.ctypes.data % 64 == 0


def test_large_arrays_start_on_a_huge_page():
    assert aligned_empty((HUGE_PAGE + 1,), "uint8").ctypes.data % HUGE_PAGE == 0


@pytest.mark.parametrize("size", [2**60, 2**70])
def test_an_impossible_size_is_an_error(size):
    with pytest.raises(Error, match="cannot allocate"):
        aligned_empty((size,), "uint8")
