"""Memory that kernels run on."""

import ctypes
import math
import mmap
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
import numpy.typing as npt

from tunewell.compiler.dtypes import Array
from tunewell.compiler.errors import Error
from tunewell.compiler.system.cgroups import memory_limits
from tunewell.compiler.target.abi import ALIGNMENT

HUGE_PAGE = 2 << 20
LIMIT_VARIABLE = "TUNEWELL_MEMORY_LIMIT"


def memory_limit() -> int:
    """The bytes that one run may allocate for tensors whose sizes are not fixed.

    The system grants more than it has and then kills the process, so the default is half of it.
    """
    if given := os.environ.get(LIMIT_VARIABLE):
        if not (given.isascii() and given.isdigit() and len(given) < 19):
            raise Error(f"{LIMIT_VARIABLE} is {given!r}; give a whole number of bytes")
        return int(given)
    return machine_memory() // 2


def check_fits(size: int, what: str) -> None:
    if size > (total := machine_memory()):
        raise Error(
            f"cannot allocate {size:,} bytes for {what}, as there are {total:,} in all; use "
            "smaller shapes or a machine with more memory"
        )


@cache
def machine_memory() -> int:
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return min([physical, *memory_limits(Path("/"))])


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


def array_at(address: int, shape: Sequence[int], dtype: npt.DTypeLike) -> Array:
    """A view of memory that someone else owns."""
    if not (size := math.prod(shape) * np.dtype(dtype).itemsize):
        return np.empty(shape, dtype)
    return np.ndarray(shape, dtype, memoryview((ctypes.c_char * size).from_address(address)))


def _huge_pages(size: int) -> Array:
    try:
        # Python's default is a shared mapping, which a forked child would write into.
        region = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    except (OSError, OverflowError):
        raise Error(
            f"cannot allocate {size:,} bytes; use smaller shapes or a machine with more memory"
        ) from None
    ask_for_huge_pages(region)
    return np.frombuffer(region, np.uint8)


def ask_for_huge_pages(region: mmap.mmap) -> None:
    if sys.platform == "linux":
        with suppress(OSError):  # Only advice: a kernel built without huge pages refuses it.
            region.madvise(mmap.MADV_HUGEPAGE)
