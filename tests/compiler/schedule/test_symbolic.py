"""A kernel that is scheduled for one size is right at all others, and keeps to its memory.

Each array and the scratch memory touch a page that cannot be read, so a stray access is a crash.
"""

import ctypes
import mmap
import random
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests import kernels, random_programs
from tests.dynamic_models import Dynamic, ints
from tunewell import graph, te
from tunewell.compiler.codegen import builder
from tunewell.compiler.codegen.kernel import build_kernel, kernel_text
from tunewell.compiler.errors import Error, ScheduleError
from tunewell.compiler.pipeline import extract_tasks, prepare
from tunewell.compiler.runtime.kernel import LoadedKernel, size_arguments
from tunewell.compiler.runtime.native import Context
from tunewell.compiler.schedule.generate import generate, replay
from tunewell.compiler.target.host import host_target
from tunewell.compiler.te.lower import lower
from tunewell.compiler.tir.evaluate import evaluate
from tunewell.compiler.tir.index import Symbol, index, volume
from tunewell.compiler.tir.verify import runs_at_its_sizes

seeds = st.integers(0, 2**32)
SIZES = (0, 1, 1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 33)
_protect = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)(
    ("mprotect", ctypes.CDLL(None))
)


def guarded(data, at_end):
    page = mmap.PAGESIZE
    inside = -(-data.nbytes // page) * page
    region = np.frombuffer(mmap.mmap(-1, inside + 2 * page), "uint8")
    for start in 0, page + inside:
        assert _protect(region.ctypes.data + start, page, 0) == 0
    array = np.ndarray(data.shape, data.dtype, region, page + at_end * (inside - data.nbytes))
    array[...] = data
    return array


def check(rng, scheduled, target, workloads):
    """`workloads` are the scheduled one, each at other sizes."""
    code, layouts = build_kernel(scheduled.function, target), scheduled.layouts
    kernel = LoadedKernel(code, 3, context := Context(3, 0))
    for workload in filter(runs_at_its_sizes, workloads):
        numbers, at_end = np.random.default_rng(0), rng.random() < 0.7
        inputs = [numbers.integers(-2, 3, b.sized_shape).astype(b.dtype) for b in workload.inputs]
        pairs = zip(scheduled.function.symbols, workload.symbols, strict=True)
        sizes = {own: index(other.size) for own, other in pairs}
        shared, each = (index(size).substitute(sizes).const for size in code.scratch)
        context.threads = rng.choice([1, 3])
        scratch = guarded(np.full(shared + each * context.threads, 255, "uint8"), at_end)
        context.scratch = scratch.ctypes.data
        packed = [layouts[n].pack(x) if n in layouts else x for n, x in enumerate(inputs)]
        blanks = [np.full(b.sized_shape, 77).astype(b.dtype) for b in workload.outputs]
        arrays = [guarded(x, at_end) for x in packed + blanks]
        try:
            expected = evaluate(workload, inputs)
        except Error:  # These sizes break what the program would have required.
            continue
        kernel.run(arrays + size_arguments(workload))
        for got, wanted in zip(arrays[len(inputs) :], expected, strict=True):
            largest = np.abs(wanted[np.isfinite(wanted)]).max(initial=1)
            note = f"{workload.symbols}\n{scheduled.trace}"
            np.testing.assert_allclose(got, wanted, rtol=0, atol=1e-5 * largest, err_msg=note)


def schedule_and_check(rng, at, count):
    """`at(sizes)` is a workload with `count` symbols."""

    def somewhere():
        return at(tuple(rng.choice(SIZES) for _ in range(count)))

    workload, target = somewhere(), rng.choice(kernels.targets(3))
    if rng.random() < 0.5:
        scheduled = generate(workload, target, lambda _, choices: rng.choice(choices))
        assert replay(workload, scheduled.trace).trace == scheduled.trace
    elif rng.random() < 0.3:
        scheduled = generate(workload, target)
    else:
        sch = random_programs.random_schedule(rng, workload, rng.choice([8, 20, 40]))
        try:
            build_kernel((scheduled := sch.finish()).function, target)
        except ScheduleError as error:
            assert "unroll" in str(error) or "scratch" in str(error)
            return
    check(rng, scheduled, target, [workload, *(somewhere() for _ in range(5))])


def _window(rng, x, tensors, source):
    d, stride, k = rng.randrange(x.ndim), rng.randint(1, 2), te.reduce_axis(3)
    w, shape = source((3,)), (*x.shape[:d], (x.shape[d] - 1) // stride + 1, *x.shape[d + 1 :])

    def body(*i):
        at = i[d] * stride + k - 1
        value = te.select((at >= 0) & (at < x.shape[d]), x[(*i[:d], at, *i[d + 1 :])], 0)
        return te.sum(value * w[k], k)

    return te.compute(shape, body)


def _flatten(rng, x, tensors, source):
    def body(i):
        return x[[i // volume(x.shape[d + 1 :]) % x.shape[d] for d in range(x.ndim)]]

    return te.compute((volume(x.shape),), body)


def _twice(rng, x, tensors, source):
    rows = x.shape[0]

    def body(i, *rest):
        return te.select(i < rows, x[(i, *rest)], x[(2 * rows - 1 - i, *rest)])

    return te.compute((2 * rows, *x.shape[1:]), body)


def random_workload(seed, sizes):
    rng, inputs = random.Random(seed), []

    def source(shape):
        if all(isinstance(size, int) for size in shape) and rng.random() < 0.5:
            return te.constant(np.zeros(shape, "float32"))
        inputs.append(te.placeholder(shape))
        return inputs[-1]

    shape = [index(Symbol(f"d{n}", size)) for n, size in enumerate(sizes)]
    shape += [rng.choice(random_programs.SIZES)] * rng.randint(0, 1)
    tensors, p = [source(rng.sample(shape, len(shape)))], random_programs
    steps = (p._combine, p._contract, p._contract, p._reduce, p._pad, p._transpose)
    for _ in range(rng.randint(1, 3)):
        step = rng.choice([*steps, _window, _flatten, _twice]) if tensors[-1].ndim else p._combine
        tensors.append(step(rng, tensors[-1], tensors, source))
    return lower(te.function(inputs, tensors[-1:]))


@settings(max_examples=15)
@given(seeds)
def test_random_programs(seed):
    rng = random.Random(seed)
    schedule_and_check(rng, lambda sizes: random_workload(seed, sizes), rng.randint(1, 2))


def _ones(*shape):
    return np.ones(shape, "float32")


def _conv(m, x, *shape, **attrs):
    return m.Conv(x, _ones(*shape), pads=[shape[-1] // 2] * 4, **attrs)


def _attention(m):
    q, k, v = m.input("b", "n", 8), m.input("b", 8, "k"), m.input("b", "k", 8)
    return m.MatMul(m.Softmax(m.MatMul(q, k)), v)


MODELS = {
    "rows": lambda m: m.Relu(m.MatMul(m.input("b", "n", 24), _ones(24, 40))),
    "columns": lambda m: m.MatMul(_ones(13, 24), m.input(24, "n")),
    "depth": lambda m: m.MatMul(m.input(9, "k"), m.Transpose(m.input(20, "k"))),
    "product": lambda m: m.Add(m.MatMul(m.input("n", "k"), m.input("k", "c")), m.input("c")),
    "attention": _attention,
    "softmax": lambda m: m.LogSoftmax(m.Softmax(m.input("n", "k")), axis=0),
    "layer norm": lambda m: m.LayerNormalization(m.input("n", "k"), m.input("k")),
    "argmax": lambda m: m.ArgMax(m.input("n", "k"), axis=1),
    "winograd": lambda m: m.Relu(_conv(m, m.input(1, 32, "h", "w"), 32, 32, 3, 3)),
    "stem": lambda m: m.MaxPool(
        _conv(m, m.input("b", 3, "h", "h"), 16, 3, 3, 3, strides=[2, 2]),
        kernel_shape=[3, 3],
        strides=[2, 2],
        pads=[1] * 4,
    ),
    "separable": lambda m: _conv(
        m,
        _conv(m, _conv(m, m.input(1, 8, "h", "w"), 24, 8, 1, 1), 24, 1, 3, 3, group=24),
        8,
        24,
        1,
        1,
    ),
    "average": lambda m: m.AveragePool(
        m.input(2, 5, "h", "w"), kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4, ceil_mode=1
    ),
    "concat": lambda m: m.Transpose(m.Concat(m.input("n", "a"), m.input("n", "b"), axis=1)),
    "shuffle": lambda m: m.Neg(m.Reshape(m.Transpose(m.input("n", 3, "k")), ints(-1))),
}


@cache
def candidates(name):
    m = Dynamic()
    plan = prepare(m.build(MODELS[name](m)))
    return [
        candidate.lowered for component in plan.components for candidate in component.candidates
    ]


def check_model(name, seed):
    rng = random.Random(seed)
    lowered = rng.choice(candidates(name))
    schedule_and_check(rng, lambda sizes: lowered.at(sizes).function, len(lowered.dims))


@pytest.mark.parametrize("name", MODELS)
def test_the_kernels_of_models(name):
    check_model(name, name)


@pytest.mark.parametrize("sizes", [(1, 128), (1, 200), (4, 128)])
def test_a_row_is_reduced_once_whatever_sizes_it_is_scheduled_for(sizes):
    """Inside the loop over a row's vectors, its cost would be quadratic in the row."""
    x = graph.placeholder(("batch", 12, "n", "n"), name="x")
    model = graph.function([x], {"y": graph.call("softmax", x)})
    [task] = extract_tasks(model, {"batch": [sizes[0]], "n": [sizes[1]]})
    steps = generate(task.workload.function, host_target(1)).trace.instructions
    places = [s.args[2] for s in steps if s.op == "sample" and s.args[0].startswith("place")]
    assert places and max(places) == 1


@pytest.mark.parametrize("nestings", [(8, 2), (8,)])
def test_a_kernel_whose_cases_are_too_much_code_gets_fewer(nestings, monkeypatch):
    x = graph.placeholder(("n", "m", "k"), name="x")
    model = graph.function(
        [x], {"y": graph.call("matmul", x, graph.call("transpose", x, order=(0, 2, 1)))}
    )
    [component] = prepare(model).components
    at, target = component.candidates[0].lowered.at, host_target(2)
    scheduled = generate(at((1, 64, 64)).function, target)
    usual = kernel_text(scheduled.function, target)
    longest = max(function.count(" = ") for function in usual.split("define "))
    monkeypatch.setattr(builder, "MAX_INSTRUCTIONS", longest * 9 // 10)
    monkeypatch.setattr("tunewell.compiler.codegen.kernel._NESTED_CASES", nestings)
    assert len(kernel_text(scheduled.function, target)) < len(usual)
    check(random.Random(0), scheduled, target, [at(s).function for s in ((1, 1, 1), (2, 71, 9))])
