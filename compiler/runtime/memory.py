"""Memory that kernels run on."""

import math
import mmap
import sys
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import numpy.typing as npt

from tunewell.compiler.codegen.abi import ALIGNMENT
from tunewell.compiler.dtypes import Array
from tunewell.compiler.errors import Error

HUGE_PAGE = 2 << 20


def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def aligned_empty(shape: Sequence[int], dtype: npt.DTypeLike) -> Array:
    """An array that starts on a cache line or, if it is large, on huge pages."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size < HUGE_PAGE // 2:
        raw, alignment = np.empty(size + ALIGNMENT, np.uint8), ALIGNMENT
    else:
        raw, alignment = _huge_pages(round_up(size, HUGE_PAGE) + HUGE_PAGE), HUGE_PAGE
    return np.ndarray(shape, dtype, raw, offset=-raw.ctypes.data % alignment)


def _huge_pages(size: int) -> Array:
    try:
        # Python's default is a shared mapping, which a forked child would write into.
        region = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    except (OSError, OverflowError):
        raise Error(
            f"cannot allocate {size:,} bytes; use smaller shapes or a machine with more memory"
        ) from None
    if sys.platform == "linux":
        with suppress(OSError):  # Only advice: a kernel built without huge pages refuses it.
            region.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(region, np.uint8)
