"""Random TE programs and random traces. Values stay whole numbers, so every order is exact."""

from math import prod

import numpy as np

from tunewell import te
from tunewell.compiler.errors import ScheduleError
from tunewell.compiler.schedule.schedule import Schedule
from tunewell.compiler.te.lower import lower

SIZES = (1, 2, 3, 4, 5, 7, 8, 12, 16, 17, 21, 33, 40)


def random_workload(rng):
    dtype = rng.choice(["float32", "float32", "int32", "float64"])
    inputs = []

    def source(shape):
        if rng.random() < 0.4:
            data = np.random.default_rng(rng.randrange(99)).integers(-2, 3, shape)
            return te.constant(data.astype(dtype))
        inputs.append(te.placeholder(shape, dtype))
        return inputs[-1]

    tensors = [source(tuple(rng.choice(SIZES) for _ in range(rng.randint(1, 3))))]
    for _ in range(rng.randint(1, 4)):
        x = tensors[-1] if rng.random() < 0.8 else rng.choice(tensors)
        step = rng.choice(_STEPS) if x.ndim and x.size < 20_000 else _combine
        tensors.append(step(rng, x, tensors, source))
    outputs = [tensors[-1], *(t for t in tensors[1:-1] if rng.random() < 0.15)]
    return lower(te.function(inputs, outputs))


def _put(element, dimension, *values):
    return (*element[:dimension], *values, *element[dimension + 1 :])


def _combine(rng, x, tensors, source):
    other = rng.choice([t for t in tensors if t.shape == x.shape] + [source(x.shape[-1:])])
    return te.compute(
        x.shape, lambda *i: te.maximum(x[i] - other[i[x.ndim - other.ndim :]], -3) % 5
    )


def _contract(rng, x, tensors, source):
    d, size = rng.randrange(x.ndim), rng.choice(SIZES)
    k, flipped = te.reduce_axis(x.shape[d]), rng.choice([1, -1])
    w = source((x.shape[d], size)[::flipped])
    return te.compute(
        _put(x.shape, d, size), lambda *i: te.sum(x[_put(i, d, k)] * w[(k, i[d])[::flipped]], k)
    )


def _reduce(rng, x, tensors, source):
    kept = [d for d in range(x.ndim) if rng.random() < 0.5][: x.ndim - 1]
    axes = {d: te.reduce_axis(x.shape[d]) for d in range(x.ndim) if d not in kept}
    reducer = rng.choice([te.max, te.min, lambda value, over: te.sum(value % 3, over)])

    def body(*i):
        element = [axes[d] if d in axes else i[kept.index(d)] for d in range(x.ndim)]
        return reducer(x[element], list(axes.values()))

    reduced = te.compute([x.shape[d] for d in kept], body)
    if rng.random() < 0.5:
        return reduced
    return te.compute(x.shape, lambda *i: x[i] - reduced[[i[d] for d in kept]])


def _argmax(rng, x, tensors, source):
    d = rng.randrange(x.ndim)
    k = te.reduce_axis(x.shape[d])
    where, most = te.compute(_put(x.shape, d), lambda *i: te.argmax(x[(*i[:d], k, *i[d:])], k))
    return te.compute(most.shape, lambda *i: most[i] + where[i].astype(x.dtype))


def _pad(rng, x, tensors, source):
    d, before, fill = rng.randrange(x.ndim), rng.randint(0, 3), rng.randint(0, 1)
    size = x.shape[d]

    def body(*i):
        inside = (i[d] >= before) & (i[d] < size + before)
        return te.select(inside, x[_put(i, d, i[d] - before)], fill)

    return te.compute(_put(x.shape, d, size + before + rng.randint(0, 3)), body)


def _window(rng, x, tensors, source):
    x = _pad(rng, x, tensors, source) if rng.random() < 0.6 else x
    d, stride = rng.randrange(x.ndim), rng.randint(1, 2)
    width = min(3, x.shape[d])
    k, w = te.reduce_axis(width), source((width,))
    shape = _put(x.shape, d, (x.shape[d] - width) // stride + 1)
    return te.compute(shape, lambda *i: te.sum(x[_put(i, d, i[d] * stride + k)] * w[k], k))


def _transpose(rng, x, tensors, source):
    order = rng.sample(range(x.ndim), x.ndim)
    shape = [x.shape[d] for d in order]
    return te.compute(shape, lambda *i: x[[i[order.index(d)] for d in range(x.ndim)]])


def _reshape(rng, x, tensors, source):
    columns = rng.choice([n for n in range(1, 41) if x.size % n == 0])

    def body(i, j):
        return x[[(i * columns + j) // prod(x.shape[d + 1 :]) % x.shape[d] for d in range(x.ndim)]]

    return te.compute((x.size // columns, columns), body)


def _mirror(rng, x, tensors, source):
    d = rng.randrange(x.ndim)
    return te.compute(x.shape, lambda *i: x[i] + x[_put(i, d, abs(x.shape[d] // 2 - i[d]))])


def _gather(rng, x, tensors, source):
    d = rng.randrange(x.ndim)
    picks = source((rng.choice(SIZES),))
    return te.compute(
        _put(x.shape, d, picks.size),
        lambda *i: x[_put(i, d, picks[i[d]].astype("int64") % x.shape[d])],
    )


_STEPS = (
    *(_combine, _combine, _contract, _contract, _reduce, _argmax),
    *(_pad, _window, _transpose, _reshape, _mirror, _gather),
)


def random_schedule(rng, workload, attempts):
    """Try primitives blindly, mostly on consumers first, and keep whatever is not refused."""
    sch = Schedule(workload)
    stages = sch.state.stages
    for attempt in range(attempts):
        from_end = min(attempt * len(stages) // attempts, len(stages) - 1)
        stage = stages[-1 - from_end] if rng.random() < 0.7 else rng.choice(stages)
        if not (loops := [loop for each in stages for loop in each.loops]):
            break
        try:
            _try_primitive(rng, sch, stage, stage.loops or loops, rng.choice(loops))
        except ScheduleError:
            continue
    return sch


def _try_primitive(rng, sch, stage, own, other):
    loop, start = rng.choice(own), rng.randrange(len(own))
    buffers = stage.block.writes + stage.block.reads
    buffer = rng.randrange(len(buffers))
    producers = list(filter(None, map(sch.state.producer, stage.block.reads)))
    earlier = [each for producer in producers for each in producer.loops]
    rank = len(buffers[buffer].shape)
    tiles = (rng.randrange(rank), rng.choice(SIZES)) if rank and rng.random() < 0.6 else ()
    order = rng.sample(range(rank + len(tiles) // 2), rank + len(tiles) // 2)
    name, *args = rng.choice(
        [
            *[("split", loop, rng.choice(SIZES))] * 3,
            *[("compute_at", rng.choice(sch.state.stages), loop), ("compute_at", stage, other)] * 2,
            *[("reorder", rng.sample(own, rng.randint(1, len(own))))] * 2,
            ("reverse_compute_at", rng.choice(sch.state.stages), other),
            *[("reverse_compute_at", stage, rng.choice(earlier or [other]))] * 2,
            ("fuse", own[start : start + 2]),
            ("parallel", own[0]),
            ("vectorize", own[-1]),
            ("vectorize", loop),
            ("unroll", min(loop, other, key=lambda each: each.typical > 8)),
            ("decompose_reduction", loop),
            ("inline", stage),
            *[("reverse_inline", stage, rng.choice(producers or sch.state.stages))] * 2,
            ("cache_read", stage, rng.randrange(2)),
            ("cache_write", stage),
            *[("rfactor", stage, axis, rng.choice(SIZES)) for axis in (0, 0, 1)],
            *[("split_reduction", stage, axis, rng.choice(SIZES)) for axis in (0, 0, 1)],
            ("transform_layout", stage, buffer, tiles, order),
            ("pad", stage, buffer, rng.randrange(3), rng.choice(SIZES)),
            ("annotate", stage, "prefetch", 256),
        ]
    )
    getattr(sch, name)(*args)
