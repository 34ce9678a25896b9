"""Whether an algorithm that rounds more than the direct one is still accurate enough."""

import numpy as np

from tunewell.compiler.dtypes import Array
from tunewell.compiler.ops.inner_product import STEPS
from tunewell.compiler.ops.winograd import INTEGER_POINTS, POINTS, integer_matrices, matrices

# Of the largest output. A whole model must stay within 1e-4, and errors of layers add up.
KERNEL_TOLERANCE = 1.5e-5
_TILES, _CHANNELS = 4, 8
_FEW_SIZES, _SAMPLE, _SHORT_BITS = 16, 256, 8
_MATRIX_SAMPLE = 96  # Rows
_MOST_ZEROS, _MOST_TINY, _MOST_SWING = 2, 0.08, 128  # In a column
_HUGE = 1e8  # With inputs that are not huge either, no transform overflows.


def accurate_winograd_tiles(weights: Array) -> list[int]:
    """Try a few tiles of random data on the filters that give the largest outputs.

    This only estimates an error, in float32 beside float64. No result of it reaches a program.
    """
    if not _are_learned(weights):
        return []
    sizes = np.maximum(weights.max(axis=(0, 1, 2)), -weights.min(axis=(0, 1, 2)))
    filters = weights[..., np.argsort(sizes)[-_CHANNELS:]]
    return [tile for tile in POINTS if _is_accurate(filters, tile)]


def exact_winograd_tiles(weights: Array) -> list[int]:
    """For signed bytes: the tiles that leave room in 32 bits for the largest possible sum."""
    sums = (side(weights, 0).sum((0, 1, 2), dtype="int64") for side in (np.maximum, np.minimum))
    largest = 255 * max(int(np.abs(each).max()) for each in sums)
    return [tile for tile in INTEGER_POINTS if largest < 2 ** (31 - integer_matrices(tile).shift)]


def suits_inner_product(weights: Array) -> bool:
    """Whether a matrix looks learned, and is even once its rows and columns have been scaled.

    A large input would disturb the results of a column that hardly weighs it. And the product of
    two large weights of one pair would enter the sum, and be taken off again.
    """
    highest, lowest = weights.max(axis=0), weights.min(axis=0)
    used = (sizes := np.maximum(highest, -lowest)) > 0
    if not (0 < sizes.max() < _HUGE and ((highest > 0) & (lowest < 0))[used].all()):
        return False
    even = np.abs(weights if used.all() else weights[:, used])
    even /= even.mean(axis=0)
    rows = even.mean(axis=1)
    if ((even == 0).sum(axis=0) > (rows == 0).sum() + _MOST_ZEROS).any():
        return False
    even /= rows.clip(1e-30)[:, None]
    typical = even.mean(axis=0)
    taken = np.flatnonzero(rows)[:: -(-len(weights) // _MATRIX_SAMPLE) | 1]
    if len(taken) < 2 * _FEW_SIZES or _are_coarse(weights[taken][:, used]).any():
        return False
    if (even[taken] < typical / 256).mean(axis=0).max() > _MOST_TINY:
        return False
    pairs = even[: len(even) - 1 : STEPS] * even[1::STEPS]
    swing = np.sqrt(np.square(pairs, out=pairs).sum(axis=0)) / typical**2
    return bool(swing.max() <= max(_MOST_SWING, 4 * len(pairs) ** 0.5))


def _are_learned(weights: Array) -> bool:
    """Whether no filter is of a kind whose direct sum has a sure sign, or is exact, or ignores a
    part of its window. One of zeros alone gives zeros either way."""
    taps = weights.reshape(9, *weights.shape[2:])
    highest, lowest = taps.max(axis=1), taps.min(axis=1)
    sizes = np.maximum(highest, -lowest)
    if not sizes.max() < _HUGE:
        return False
    used = sizes.any(axis=0)
    mixed = (highest > 0).any(axis=0) & (lowest < 0).any(axis=0) & sizes.all(axis=0)
    # Most filters show in their first weights that they are no small integers, however scaled.
    doubtful = used & _are_coarse(_by_filter(taps[:, : _SAMPLE // 9]))
    coarse = _are_coarse(_by_filter(taps[..., doubtful]))
    return bool(used.any() and mixed[used].all() and not coarse.any())


def _by_filter(taps: Array) -> Array:
    return taps.reshape(9 * taps.shape[1], taps.shape[2])


def _are_coarse(weights: Array) -> Array:
    """For each column: whether its weights have few sizes, or are short multiples of one bit."""
    sizes = np.sort(np.abs(weights), axis=0)
    steps = np.ldexp(sizes, _SHORT_BITS - np.frexp(sizes[-1])[1])
    few = (sizes[1:] != sizes[:-1]).sum(axis=0) < _FEW_SIZES
    return np.asarray(few | (steps % 1 == 0).all(axis=0) | (sizes % 1 == 0).all(axis=0))


def _is_accurate(g: Array, tile: int) -> bool:
    with np.errstate(all="ignore"):
        d = np.random.default_rng(0).standard_normal((_TILES, tile + 2, tile + 2, g.shape[2]), "f")
        windows = np.lib.stride_tricks.sliding_window_view(d, (3, 3), (1, 2))
        exact = np.einsum("tyxcij,ijco->tyxo", windows.astype("d"), g)

        rules = matrices(tile)
        b, w, a = (np.array(m, "f") for m in (rules.data, rules.weights, rules.results))
        v = np.einsum("bj,tajc->tabc", b, np.einsum("ai,tijc->tajc", b, d))
        u = np.einsum("bj,ajco->abco", w, np.einsum("ai,ijco->ajco", w, g))
        products = np.einsum("tabc,abco->tabo", v, u)
        found = np.einsum("xb,tybo->tyxo", a, np.einsum("ya,tabo->tybo", a, products))
        return bool(np.abs(found - exact).max() <= KERNEL_TOLERANCE * np.abs(exact).max())
