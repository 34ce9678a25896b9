"""Fourier transforms and mel filters.

A transform works in float64, so that a weak frequency is not lost in the rounding of a strong one.
Its data is [2, length, columns], with the real parts first.
"""

from math import prod, tau

import numpy as np

from tunewell.compiler.dtypes import Array
from tunewell.compiler.errors import Error
from tunewell.compiler.frontend.building import number
from tunewell.compiler.frontend.files import element_type
from tunewell.compiler.frontend.halves import computable
from tunewell.compiler.frontend.onnx_node import OnnxNode, converts, from_front
from tunewell.compiler.graph.matching import shape_of, tensor_type
from tunewell.compiler.graph.nodes import Constant, Node
from tunewell.compiler.ops import call
from tunewell.compiler.ops.checks import least, most
from tunewell.compiler.ops.indexing import replaced
from tunewell.compiler.tir.index import Dim, dim

_MAX_RADIX = 32
_MAX_TABLE = 2**20  # The longest transform whose turns are stored in the program.


def _size(op: OnnxNode, position: int, name: str, otherwise: Dim | None = None) -> Dim:
    if otherwise is not None and op.optional(position) is None:
        return otherwise
    sizes = op.known_sizes(position, name)
    if len(sizes) != 1 or (isinstance(sizes[0], int) and sizes[0] < 1):
        raise Error(f"its input {name!r} must be one positive number, not {sizes}")
    return sizes[0]


def _turns(rows: int, columns: int, whole: int, inverse: bool) -> tuple[Array, Array]:
    angles = np.outer(range(rows), range(columns)) % whole * ((tau if inverse else -tau) / whole)
    return np.cos(angles), np.sin(angles)


def _fourier(x: Node, inverse: bool) -> Node:
    """Each small factor of a fixed length is one product of matrices, in Stockham's order."""
    shape = _, size, columns = shape_of(x)
    while size != 1:
        fixed = size if isinstance(size, int) and size <= _MAX_TABLE else 1
        radix = max(n for n in range(1, _MAX_RADIX + 1) if fixed % n == 0)
        if radix == 1:
            x = call("fourier", call("reshape", x, shape=(2, size, columns)), inverse=inverse)
            break
        rest = fixed // radix
        cos, sin = _turns(radix, radix, radix, inverse)
        x = call("reshape", x, shape=(2 * radix, rest * columns))
        x = call("matmul", Constant(np.block([[cos, -sin], [sin, cos]])), x)
        if rest > 1:
            x = call("reshape", x, shape=(2, radix, rest, columns))
            x = call("transpose", x, order=(0, 2, 1, 3))
            cos, sin = (part[..., None] for part in _turns(rest, radix, fixed, inverse))
            crossed = call("slice", x, axis=0, step=-1)
            crossed = call("multiply", crossed, Constant(np.stack([-sin, sin])))
            x = call("add", call("multiply", x, Constant(cos)), crossed)
        size, columns = rest, columns * radix
    return call("reshape", x, shape=shape)


def _placed(x: Node, start: int, stop: Dim, length: Dim) -> Node:
    """Some rows where they are, and zeros in the others up to `length`."""
    x = call("slice", x, axis=1, start=start, stop=stop)
    before = least(start, length)
    after = most(dim(length - before - shape_of(x)[1]), 0)
    x = call("pad", x, pads=((0, 2 - shape_of(x)[0]), (before, after), (0, 0)))
    return call("expect_shape", x, shape=(2, length, shape_of(x)[2]))


def _transform(signal: Node, axis: int, length: Dim, inverse: bool, onesided: bool) -> Node:
    shape, last = shape_of(signal), len(shape_of(signal)) - 1
    allowed = (1 + inverse,) if onesided else (1, 2)
    if shape[-1] not in allowed:
        raise Error(
            f"its last dimension must be {' or '.join(map(str, allowed))} with onesided="
            f"{int(onesided)}, not {shape[-1]}"
        )
    order, others = (last, axis, *replaced(range(last), axis)), replaced(shape[:-1], axis)
    x: Node = call("cast", call("transpose", signal, order=order), dtype="float64")
    x = call("reshape", x, shape=(shape[-1], shape[axis], prod(others)))
    half = dim(length // 2 + 1)
    if inverse and onesided:  # A frequency that has a mirror image counts twice.
        x = call("add", _placed(x, 0, half, length), _placed(x, 1, dim((length + 1) // 2), length))
    else:
        x = _placed(x, 0, length, length)
    x = _fourier(x, inverse)
    if onesided:
        x = call("slice", x, axis=0, stop=1) if inverse else call("slice", x, axis=1, stop=half)
    if inverse:
        x = call("divide", x, number(length, "float64"))
    x = call("cast", x, dtype=tensor_type(signal).dtype)
    x = call("reshape", x, shape=(*shape_of(x)[:2], *others))
    return call("transpose", x, order=sorted(range(last + 1), key=order.__getitem__))


@converts("DFT")
def _dft(op: OnnxNode) -> Node:
    inverse, onesided = bool(op.attr("inverse")), bool(op.attr("onesided"))
    named = op.number(2, "axis")
    axis = from_front(op.attr("axis", -2) if named is None else named, len(op.shape))
    if axis == len(op.shape) - 1:
        raise Error("its axis cannot be the last, which holds the real and imaginary parts")
    whole = dim(2 * op.shape[axis] - 2) if inverse and onesided else op.shape[axis]
    length = _size(op, 1, "dft_length", whole)
    if isinstance(length, int) and length < 1:
        raise Error("its signal is empty")
    return _transform(op[0], axis, most(length, 0), inverse, onesided)


@converts("STFT")
def _stft(op: OnnxNode) -> Node:
    window, step = op.optional(2), op.number(1, "frame_step")
    if len(op.shape) not in (2, 3) or (window and len(shape_of(window)) != 1):
        raise Error("its signal needs two or three dimensions, and its window one")
    signal = call("reshape", op[0], shape=(*op.shape, 1)[:3])
    length = _size(op, 3, "frame_length", shape_of(window)[0] if window else op.shape[1])
    frames = call("frames", signal, length=length, step=step)
    if window:
        window = call("expect_shape", window, shape=(length,))
        frames = call("multiply", frames, call("reshape", window, shape=(length, 1)))
    return _transform(frames, 2, length, False, bool(op.attr("onesided")))


@converts("MelWeightMatrix")
def _mel_weight_matrix(op: OnnxNode) -> Node:
    numbers = (call("cast", call("reshape", op[n], shape=()), dtype="float64") for n in (2, 3, 4))
    bands, length = _size(op, 0, "num_mel_bins"), _size(op, 1, "dft_length")
    weights = call("mel_weights", *numbers, bands=bands, length=length)
    return computable(call("cast", weights, dtype=element_type(op.attr("output_datatype"))))
