"""The main kinds of kernel, and the three vector instruction sets."""

from functools import cache

import numpy as np

from tunewell import graph
from tunewell.compiler.frontend.block_weights import Arranger
from tunewell.compiler.pipeline import for_target, prepare
from tunewell.compiler.schedule.generate import generate
from tunewell.compiler.target.isa import cpu_features
from tunewell.compiler.target.target import Target

CPUS = {
    "avx2": ("x86_64", "haswell"),
    "avx512": ("x86_64", "icelake-server"),
    "neon": ("aarch64", "neoverse-n1"),
}
_SAME = {"pads": ((1, 1), (1, 1)), "layout": "channels_last"}
call = graph.call


def _weights(*shape):
    return np.random.default_rng(0).normal(size=shape).astype("float32")


def _dense(x, dtype="float32"):
    product = call("matmul", x, _weights(384, 768).astype(dtype))
    return call("relu", call("add", product, _weights(768)))


def _in_float16(x):
    rounded = call("cast", x, dtype="float16")
    return call("cast", call("sqrt", call("cast", rounded, dtype="float32")), dtype="float16")


def _convolution(x, *shape, **attrs):
    return call("relu", call("conv", x, _weights(*shape), **_SAME, **attrs))


def _attention(q, k, v):
    rank = len(k.type.shape)
    scores = call("matmul", q, call("transpose", k, order=(*range(rank - 2), rank - 1, rank - 2)))
    return call("matmul", call("softmax", scores), v)


def _bytes(x):
    return call("matmul", x, (_weights(384, 768) * 30).astype("int8"))


def _four_bits(x):
    rng = np.random.default_rng(0)
    packed, scales = rng.integers(256, size=(768, 192), dtype="uint8"), _weights(768, 12)
    return Arranger().weights(packed, scales, 8, 4, 32, 384).product(x, in_bytes=True)


# Each has the start of its implementation's name, its function, and its inputs' shapes.
KINDS = {
    "matmul": ("direct", _dense, (128, 384)),
    "deep-matmul": ("direct", lambda x: call("matmul", x, _weights(4096, 768)), (128, 4096)),
    "matrix-vector": ("direct", _dense, (1, 384)),
    "convolution": (
        "direct",
        lambda x: _convolution(x, 3, 3, 64, 128, strides=(2, 2)),
        (1, 56, 56, 64),
    ),
    "winograd": ("Winograd", lambda x: _convolution(x, 3, 3, 64, 64), (1, 56, 56, 64)),
    "depthwise": (
        "depthwise",
        lambda x: _convolution(x, 3, 3, 1, 192, groups=192),
        (1, 28, 28, 192),
    ),
    "max-pool": (
        "direct",
        lambda x: call("max_pool", x, kernel=(3, 3), strides=(2, 2), **_SAME),
        (1, 112, 112, 64),
    ),
    "attention": ("direct", _attention, *[(6, 1500, 64)] * 3),
    "softmax": ("direct", lambda x: call("softmax", x), (128, 1024)),
    "layer-norm": (
        "direct",
        lambda x: call("layer_norm", x, _weights(768), _weights(768)),
        (128, 768),
    ),
    "float16-matmul": ("direct", lambda x: _dense(x, "float16"), (128, 384)),
    "float16-matrix-vector": ("direct", lambda x: _dense(x, "float16"), (1, 384)),
    "float16-elementwise": ("direct", _in_float16, (128, 1024)),
    "4-bit-matmul": ("direct", _four_bits, (128, 384)),
    "4-bit-vector": ("direct", _four_bits, (1, 384)),
    "decoding": ("direct", _attention, (3, 3, 1, 64), *[(3, 1, "keys", 64)] * 2),
    "int8-matmul": ("direct", _bytes, (128, 384)),
}


@cache
def target(isa):
    arch, cpu = CPUS[isa]
    return Target(arch, cpu, cpu_features(cpu, arch), isa, 2)


@cache
def _plan(kind):
    _, body, *shapes = KINDS[kind]
    dtype = "uint8" if kind.startswith("int8") else "float32"
    inputs = [graph.placeholder(shape, dtype, f"x{n}") for n, shape in enumerate(shapes)]
    return prepare(graph.function(inputs, {"y": body(*inputs)}))


@cache
def default_schedule(kind, isa):
    components = for_target(_plan(kind), target(isa)).components
    every = (candidate for each in components for candidate in each.candidates)
    own = [c for c in every if c.implementation.name.startswith(KINDS[kind][0])]
    return generate(max(own, key=lambda c: (c.flops, -c.estimate)).workload.function, target(isa))
