"""Reordering a layer's sums so that its products cannot saturate. `ops/picked.py` has the form.

All of this arranges weights. No result of a layer is computed here.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from tunewell.compiler.dtypes import Array
from tunewell.compiler.ops.picked import VECTORS, window_count
from tunewell.compiler.tir.weight_class import UNUSED, WINDOW, WORD, saturating, window_starts

_ORDERS, _BATCH = 4000, 4096
# More lanes than this without a safe order would fill the spare windows.
_MOST_LEFT = 0.02
_HOPELESS = (3, 0.5), (12, 0.1), (60, _MOST_LEFT)  # The share of lanes left after so many orders.
_SAMPLE_ROWS = 128


class Picked(NamedTuple):
    weights: Array
    starts: Array
    picks: Array


def reordered(weights: Array, lanes: int, words: int) -> Picked | None:
    """Weights `[*taps, k, n]` for sums of so many words in 16 bits, if they allow it."""
    *taps, depth, columns = weights.shape
    if words > 1 and depth > 2 * _SAMPLE_ROWS:
        sample = _windows(weights.reshape(-1, depth, columns)[:1, :_SAMPLE_ROWS], lanes)
        if _order(sample, np.zeros_like(sample[..., 0, :]), words).mean() > _MOST_LEFT:
            return None
    windows = _windows(weights.reshape(-1, depth, columns), lanes)
    count, total, _, panels, *_ = windows.shape
    regular = len(begins := window_starts(depth))
    picks = np.empty((count, total, WINDOW, panels, lanes), "uint8")
    picks[...] = np.arange(WINDOW)[:, None, None]
    starts = np.full((count, panels, total), UNUSED, "uint16")
    starts[..., :regular] = begins

    if (left := _order(windows, picks, words)).any():
        if words > 1 and left.mean() > _MOST_LEFT:
            return None
        # Half of each weight of such a lane goes into a spare window over the same channels.
        tap, window, panel, lane = np.nonzero(left)
        spare = regular - 1 + left.any(-1).cumsum(1)[tap, window, panel]
        if spare.max() >= total:
            return None
        half = windows[tap, window, :, panel, :, lane] >> 1
        windows[tap, window, :, panel, :, lane] -= half
        windows[tap, spare, :, panel, :, lane], starts[tap, panel, spare] = half, begins[window]
        if words > 1 and _order(windows, picks, words).any():
            return None
    in_words = picks.reshape(count, -1, WORD, panels, lanes).transpose(3, 0, 1, 4, 2)
    return Picked(
        windows.reshape(*taps, total * WINDOW, -1)[..., :columns],
        starts.swapaxes(0, 1).reshape(panels, *taps, total),
        in_words.reshape(panels, *taps, -1, lanes, WORD),
    )


def _windows(weights: Array, lanes: int) -> Array:
    """As `[tap, window, 16, panel, vector, lane]`, with zeros in the spare windows, and where the
    last one overlaps."""
    count, depth, columns = weights.shape
    width, whole = VECTORS * lanes, depth - depth % WINDOW
    result = np.zeros((count, window_count(depth) * WINDOW, columns + -columns % width), "int8")
    result[:, :whole, :columns] = weights[:, :whole]
    result[:, whole + WINDOW - depth % WINDOW : whole + WINDOW, :columns] = weights[:, whole:]
    return result.reshape(count, -1, WINDOW, result.shape[-1] // width, VECTORS, lanes)


def _order(windows: Array, picks: Array, words: int) -> Array:
    """Shuffle each lane's window until it is safe in all of its vectors, and its picks likewise.
    Gives the `[tap, window, panel, lane]` for which no order was found."""
    count, total, _, panels, _, lanes = windows.shape
    unsafe = saturating(windows.reshape(count, total, WINDOW, -1), words).any(2)
    left = np.asarray(unsafe.reshape(count, total, panels, VECTORS, lanes).any(3))
    places, tried = np.array(np.nonzero(left)), 0
    own = windows[places[0], places[1], :, places[2], :, places[3]].transpose(1, 2, 0)
    while (waiting := places.shape[1]) and tried < _ORDERS // words**2:
        if words > 1 and any(tried >= n and waiting > share * left.size for n, share in _HOPELESS):
            break
        orders = _orders()[tried : tried + max(_BATCH // waiting, 1)]
        trials = own[orders].reshape(len(orders), WINDOW, -1)
        safe = ~saturating(trials, words).reshape(len(orders), -1, waiting).any(1)
        done = safe.any(0)
        order = orders[safe.argmax(0)[done]]
        tap, window, panel, lane = places[:, done, None]
        for array in windows, picks:
            mine = array[tap, window, order, panel, ..., lane]
            array[tap, window, np.arange(WINDOW), panel, ..., lane] = mine
        left[tap, window, panel, lane] = False
        places, own, tried = places[:, ~done], own[..., ~done], tried + len(orders)
    return left


@cache
def _orders() -> Array:
    """NumPy's older generator never changes, so a lock always gives the same program."""
    return np.random.RandomState(0).random_sample((_ORDERS, WINDOW)).argsort()
