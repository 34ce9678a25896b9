"""Block-quantised weights as ONNX files hold them, beside their real values."""

from dataclasses import dataclass

import ml_dtypes
import numpy as np
from onnx import helper

from tests.onnx_graphs import Model


class Fused(Model):
    def ms(self, op_type, *args, **attrs):
        return getattr(self, op_type)(*args, domain="com.microsoft", **attrs)

    def build(self, *outputs):
        model = super().build(*outputs)
        model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
        return model


def packed(values, bits):
    count = 8 // bits
    whole = np.pad(values, [(0, 0), (0, -values.shape[1] % count)]).reshape(len(values), -1, count)
    return (whole << np.arange(0, 8, bits)).sum(-1).astype("uint8")


def nibbles(values, signed):
    """Values from 0 to 15, less 8 if they are signed."""
    return (values - 8).astype(ml_dtypes.int4) if signed else values.astype(ml_dtypes.uint4)


@dataclass
class Weights:
    """`zeros` is None, "packed" or "float"."""

    columns: int
    depth: int
    bits: int = 4
    size: int = 32
    zeros: str | None = None
    dtype: str = "float32"

    def __post_init__(self):
        random = np.random.default_rng([self.columns, self.depth, self.bits])
        shape, top = (self.columns, -(-self.depth // self.size)), 2**self.bits
        self.q = random.integers(top, size=(self.columns, shape[1] * self.size))
        self.scales = (random.uniform(-1, 1, shape) / top).astype(self.dtype)
        self.points = random.integers(top, size=shape) if self.zeros else np.full(shape, top // 2)
        if self.zeros == "float":
            self.points = (self.points + random.uniform(-0.5, 0.5, shape)).astype(self.dtype)
        points, scales = (
            x.astype("float64").repeat(self.size, 1) for x in (self.points, self.scales)
        )
        self.real = ((self.q - points) * scales)[:, : self.depth]

    def stored_zeros(self):
        if self.zeros == "packed":
            return packed(self.points, self.bits)
        return self.points if self.zeros else ""

    def product(self, m, x, bias="", data=None, **attrs):
        own = packed(self.q, self.bits).reshape(*self.scales.shape, -1)
        attrs = {"K": self.depth, "N": self.columns, "block_size": self.size, **attrs}
        args = data or own, self.scales.reshape(-1), self.stored_zeros(), "", bias
        return m.ms("MatMulNBits", x, *args, **{"bits": self.bits, **attrs})

    def gathered(self, m, rows, data=None):
        args = data or packed(self.q, self.bits), rows, self.scales, self.stored_zeros()
        return m.ms("GatherBlockQuantized", *args, bits=self.bits, block_size=self.size)

    def as_nibbles(self, signed, axis):
        """The inputs of a `DequantizeLinear` whose blocks lie along this axis."""
        arrays = [nibbles(self.q[:, : self.depth], signed), self.scales]
        if self.zeros or not signed:
            arrays.append(nibbles(self.points, signed))
        return [x if axis else x.T for x in arrays]

    def expected(self, x, in_bytes=False):
        """`in_bytes` rounds each block of `x` to 255 levels first."""
        x = x.astype("float32")
        if in_bytes:
            whole = np.pad(x, [(0, 0), (0, -self.depth % self.size)])
            blocks = whole.reshape(len(x), -1, self.size)
            steps = np.abs(blocks).max(-1, keepdims=True) / np.float32(127)
            x = (np.rint(blocks * (1 / steps)) * steps).reshape(len(x), -1)[:, : self.depth]
        return (x @ self.real.T).astype("float32")
