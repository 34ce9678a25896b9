"""Integer layers of every kind, with their exact sums."""

import numpy as np

from tests.onnx_graphs import Model
from tunewell.compiler.target.host import missing_features, resolve_target

RNG = np.random.default_rng(7)
_NAMES = ("host", "skylake-avx512", "alderlake", "x86-64-v3", "x86-64-v2", "x86-64")
RUNNABLE = [name for name in _NAMES if not missing_features(resolve_target(name, 1, []))]


def draw(dtype, *shape):
    return RNG.integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, shape).astype(dtype)


def bell(*shape, spread=25):
    """Signed bytes, spread as trained weights are."""
    return np.clip(RNG.normal(0, spread, shape).round(), -128, 127).astype("int8")


def convolve(x, w, stride, pad, groups):
    x = np.pad(x, [(0, 0), (0, 0), (pad, pad), (pad, pad)])
    windows = np.lib.stride_tricks.sliding_window_view(x, w.shape[2:], (2, 3))
    windows = windows[:, :, ::stride, ::stride]
    parts = zip(np.split(windows, groups, 1), np.split(w, groups), strict=True)
    return np.concatenate([np.einsum("ncyxij,ocij->noyx", a, b) for a, b in parts], 1)


def integer_layers():
    m, expected = Model(), {}

    def matmul(x, w, x_zero, w_zero, constant=True, zero_is_input=False):
        name = m.MatMulInteger(
            m.input(x),
            w if constant else m.input(w),
            m.input(x_zero) if zero_is_input else x_zero,
            w_zero,
        )
        rows = x_zero.reshape(-1, 1)
        expected[name] = (x.astype(int) - rows) @ (w.astype(int) - w_zero)

    def conv(x, w, x_zero, w_zero, stride=1, pad=1, groups=1):
        attrs = {"strides": [stride] * 2, "pads": [pad] * 4, "group": groups}
        name = m.ConvInteger(m.input(x), w, x_zero, w_zero, **attrs)
        centred = x.astype(int) - x_zero, w.astype(int) - w_zero.reshape(-1, 1, 1, 1)
        expected[name] = convolve(*centred, stride, pad, groups)

    u, s = np.uint8, np.int8
    matmul(np.full((3, 8192), 255, u), np.full((8192, 32), -128, s), np.array(0, u), np.array(0, s))
    matmul(
        np.full((2, 4096), -128, s), np.full((4096, 8), 255, u), np.array(127, s), np.array(0, u)
    )
    matmul(draw(u, 7, 37), draw(s, 37, 21), np.array(9, u), np.zeros(21, s), zero_is_input=True)
    matmul(draw(s, 5, 64), draw(u, 64, 8), np.array(-3, s), np.array(128, u))
    matmul(draw(u, 5, 30), draw(s, 30, 19), draw(u, 5), draw(s, 19))
    matmul(draw(u, 2, 5, 15), draw(u, 2, 15, 19), np.array(200, u), np.array(7, u), constant=False)
    conv(draw(u, 1, 3, 9, 21), draw(s, 20, 3, 3, 3), np.array(131, u), np.array(0, s), stride=2)
    conv(draw(s, 1, 20, 6, 6), draw(s, 20, 1, 3, 3), np.array(-7, s), np.array(0, s), groups=20)
    conv(draw(u, 1, 16, 5, 5), draw(s, 32, 8, 3, 3), np.array(255, u), np.array(0, s), groups=2)
    conv(draw(u, 1, 6, 5, 5), draw(u, 9, 6, 3, 3), np.array(17, u), draw(u, 9))
    conv(draw(u, 1, 8, 5, 5), draw(u, 8, 1, 3, 3), np.array(17, u), draw(u, 8), groups=8)
    conv(draw(u, 1, 32, 12, 12), bell(32, 32, 3, 3), np.array(3, u), np.array(-5, s))
    matmul(draw(u, 2, 9, 64), bell(64, 40), np.array(77, u), draw(s, 40), zero_is_input=True)
    return m, expected
