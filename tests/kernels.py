"""Running a scheduled workload between guard bands, against the NumPy interpreter."""

from dataclasses import replace

import numpy as np

from tunewell import te
from tunewell.compiler.codegen.kernel import build_kernel
from tunewell.compiler.runtime.kernel import LoadedKernel
from tunewell.compiler.schedule.generate import generate
from tunewell.compiler.target.host import host_target
from tunewell.compiler.te.lower import lower
from tunewell.compiler.tir.evaluate import evaluate

_BAND = 64


def targets(threads=2):
    """The host, and the host held to each narrower vector that it has."""
    host = host_target(threads)
    avx2 = tuple(name for name in host.features if "avx512" not in name and "vnni" not in name)
    return list(dict.fromkeys(replace(host, features=f) for f in (host.features, avx2, ())))


def inputs_for(workload, seed=0):
    """Small whole numbers, whose sums are exact in any order."""
    rng = np.random.default_rng(seed)
    return [
        b.data if b.data is not None else rng.integers(0, 5, b.shape).astype(b.dtype)
        for b in workload.inputs
    ]


def run(scheduled, inputs, target=None):
    """The outputs. Fails if the kernel wrote just outside an array, or into an input."""
    target = target or host_target(2)
    layouts, function = scheduled.layouts, scheduled.function
    given = [layouts[n].pack(x) if n in layouts else np.asarray(x) for n, x in enumerate(inputs)]
    blanks = [np.full(b.shape, 77).astype(b.dtype) for b in function.outputs]
    bands = [np.pad(x.ravel(), _BAND, constant_values=99) for x in given + blanks]
    arrays = [b[_BAND:-_BAND].reshape(x.shape) for b, x in zip(bands, given + blanks, strict=True)]
    LoadedKernel(build_kernel(function, target), target.threads).run(arrays)
    for band in bands:
        assert (np.r_[band[:_BAND], band[-_BAND:]] == band.dtype.type(99)).all()
    for before, after in zip(given, arrays, strict=False):
        np.testing.assert_array_equal(after, before)
    return arrays[len(given) :]


def check(workload, scheduled, target=None):
    inputs = inputs_for(workload)
    for got, wanted in zip(run(scheduled, inputs, target), evaluate(workload, inputs), strict=True):
        np.testing.assert_array_equal(got, wanted, err_msg=str(scheduled.trace), strict=True)


def elementwise(body, *arrays, target=None):
    """`body` on the elements of one-dimensional arrays, under the default schedule."""
    target = target or host_target(1)
    inputs = [te.placeholder(x.shape, x.dtype) for x in arrays]
    result = te.compute(arrays[0].shape, lambda i: body(*(x[i] for x in inputs)))
    return run(generate(lower(te.function(inputs, [result])), target), arrays, target)[0]


def matmul(rows, depth, columns, weight=False, relu=False):
    a = te.placeholder((rows, depth), name="a")
    if weight:
        b = te.constant(np.arange(depth * columns, dtype="f").reshape(depth, columns) % 7, "b")
    else:
        b = te.placeholder((depth, columns), name="b")
    k = te.reduce_axis(depth)
    c = te.compute((rows, columns), lambda i, j: te.sum(a[i, k] * b[k, j], k), "c")
    d = te.compute(c.shape, lambda i, j: te.maximum(c[i, j] - 9, 0), "d") if relu else c
    return lower(te.function([a, b], [d]))
