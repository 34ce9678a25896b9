"""What the stored databases were tuned for. It must never change, and nor must they."""

import numpy as np

from tunewell import te
from tunewell.compiler.target.target import Target

WEIGHT = (np.arange(32 * 40, dtype="float32").reshape(32, 40) % 7) - 3

# Each architecture's baseline, which any of its machines runs.
TARGETS = {
    "x86_64": Target("x86_64", "x86-64", (), "Stored CPU", 1),
    "aarch64": Target("aarch64", "generic", (), "Stored CPU", 1),
}


def dense():
    x = te.placeholder((8, 32), name="x")
    weight = te.constant(WEIGHT, "weight")
    k = te.reduce_axis(32, "k")
    product = te.compute((8, 40), lambda i, j: te.sum(x[i, k] * weight[k, j], axis=k), "product")
    return te.function([x], [te.compute((8, 40), lambda i, j: te.maximum(product[i, j], 0), "y")])
