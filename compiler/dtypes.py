"""Element types, under NumPy's names."""

from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from tunewell.compiler.errors import Error

Array: TypeAlias = npt.NDArray[Any]

FLOATS = ("float32", "float64")
HALVES = ("float16", "bfloat16")  # These are only stored, moved and cast.
SIGNED = ("int8", "int16", "int32", "int64")
UNSIGNED = ("uint8", "uint16", "uint32", "uint64")
INTEGERS = SIGNED + UNSIGNED
ITEMSIZE = {name: np.dtype(name).itemsize for name in ("bool", *INTEGERS, *FLOATS)}
ITEMSIZE |= dict.fromkeys(HALVES, 2)


def canonical(dtype: npt.DTypeLike) -> str:
    """The name of a supported element type, given anything that NumPy takes for one.

    NumPy then knows that name. It learns bfloat16 from an import that takes over half a second.
    """
    if isinstance(dtype, str) and dtype == "bfloat16":
        import ml_dtypes  # noqa: F401
    if type(dtype) is str and dtype in ITEMSIZE:  # NumPy works a name out anew each time.
        return dtype
    try:
        name = np.dtype(dtype).name
    except TypeError:
        name = str(dtype)
    if name not in ITEMSIZE:
        raise Error(f"element type {name} is not supported; use one of {', '.join(ITEMSIZE)}")
    return name


def computed_as(dtype: str) -> str:
    return "float32" if dtype in HALVES else dtype


def weight(array: npt.ArrayLike) -> Array:
    """A dense copy of a user's array, of a supported element type."""
    try:
        data = np.asarray(array)
    except ValueError:
        raise Error("a constant's rows differ in length; give an array of numbers") from None
    return data.astype(canonical(data.dtype), order="C")


def extremes(dtype: str) -> tuple[float, float]:
    """The lowest and the highest value of a type."""
    if dtype in FLOATS + HALVES:
        return -np.inf, np.inf
    if dtype == "bool":
        return False, True
    info = np.iinfo(dtype)
    return info.min, info.max


# Each addition of float32 may lose 2^-24 of the sum so far, and equal terms lose it in the same
# direction. This many keep the error within 1e-5 of the sum of the terms' magnitudes.
MAX_SUM_DEPTH = 166
SUM_BLOCK = 128  # The most terms in each block of a longer sum.


def summed_as(dtype: str, count: object) -> str:
    """The type in which to add up terms one after another. Their count may be unknown."""
    is_short = isinstance(count, int) and count <= MAX_SUM_DEPTH
    return "float64" if dtype == "float32" and not is_short else dtype
