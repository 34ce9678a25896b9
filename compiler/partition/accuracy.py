"""Whether an algorithm that rounds more than the direct one is still accurate enough."""

import numpy as np

from tunewell.compiler.dtypes import Array
from tunewell.compiler.ops.winograd import POINTS, matrices

# Of the largest output. A whole model must stay within 1e-4, and errors of layers add up.
KERNEL_TOLERANCE = 1.5e-5
_TILES, _CHANNELS = 4, 8


def accurate_winograd_tiles(weights: Array) -> list[int]:
    """Try a few tiles of random data on the filters that give the largest outputs.

    This only estimates an error, in float32 beside float64. No result of it reaches a program.
    """
    sizes = np.maximum(weights.max(axis=(0, 1, 2)), -weights.min(axis=(0, 1, 2)))
    filters = weights[..., np.argsort(sizes)[-_CHANNELS:]]
    return [tile for tile in POINTS if _is_accurate(filters, tile)]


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
