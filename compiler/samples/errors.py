"""How far a program's outputs lie from those of the float program."""

from collections.abc import Sequence
from math import inf

import numpy as np

from tunewell.compiler.dtypes import FLOATS, HALVES, Array


def is_float(array: Array) -> bool:
    return array.dtype.name in FLOATS + HALVES


def relative_error(got: Sequence[Array], expected: Sequence[Array]) -> float:
    """The largest of the float outputs', each by its Euclidean norm."""
    errors = [0.0]
    for ours, theirs in zip(got, expected, strict=True):
        if is_float(theirs) and ours.shape != theirs.shape:
            return inf
        if is_float(theirs) and not np.array_equal(ours, theirs, equal_nan=True):
            wide, exact = ours.astype("d"), theirs.astype("d")
            with np.errstate(all="ignore"):
                errors.append(float(np.linalg.norm(wide - exact) / np.linalg.norm(exact)))
    return float(np.nan_to_num(np.max(errors), nan=inf, posinf=inf))


def changed_share(got: Sequence[Array], expected: Sequence[Array]) -> float:
    """Of the values of one output, over several samples."""
    pairs = list(zip(got, expected, strict=True))
    sizes = [max(a.size, b.size) for a, b in pairs]
    same = sum(int((a == b).sum()) for a, b in pairs if a.shape == b.shape)
    return 1 - same / sum(sizes) if any(sizes) else 0.0
