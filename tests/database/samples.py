"""Small workloads, targets and records for the tests of hashes, stores and lookup."""

from dataclasses import replace
from unittest.mock import Mock

import numpy as np

from tunewell import graph as g
from tunewell import te
from tunewell.compiler.partition.plan import choose, partitioned
from tunewell.compiler.pipeline import extract_tasks, prepare
from tunewell.compiler.records.lookup import lookup
from tunewell.compiler.records.record import Status, new_record
from tunewell.compiler.records.workload import Workload
from tunewell.compiler.schedule.generate import generate
from tunewell.compiler.schedule.trace import Instruction, Trace
from tunewell.compiler.stages.repacking import pack_weights
from tunewell.compiler.target.target import Target
from tunewell.compiler.te.lower import lower
from tunewell.database import MemoryStore

_AVX2 = ("avx", "avx2", "fma", "sse3", "sse4.1", "sse4.2", "ssse3")
HERE = Target("x86_64", "haswell", _AVX2, "Example CPU family 6 model 60", 4)
OTHER_MACHINES = (
    replace(HERE, cpu_model="Example CPU family 6 model 63"),
    replace(HERE, features=("sse3",)),
    replace(HERE, cpu="skylake"),
)


def threads(count):
    return replace(HERE, threads=count)


def workload(inputs, outputs):
    return Workload(lower(te.function(inputs, outputs)))


def matmul(*sizes, **options):
    return Workload(lower(matmul_function(*sizes, **options)))


def matmul_function(m=16, k=32, n=48, *, relu=False, dtype="float32", prefix="", fill=1):
    a = te.placeholder((m, k), dtype, f"{prefix}a")
    b = te.constant(np.full((k, n), fill, dtype), f"{prefix}b")
    r = te.reduce_axis(k, f"{prefix}k")
    c = te.compute((m, n), lambda i, j: te.sum(a[i, r] * b[r, j], axis=r), f"{prefix}c")
    d = te.compute((m, n), lambda i, j: te.maximum(c[i, j], 0), f"{prefix}d")
    return te.function([a], [d if relu else c])


def dynamic_matmul(rows, n=48):
    """A kernel that takes any number of rows, as it is measured at so many."""
    x = g.placeholder(("rows", 32), name="x")
    model = g.function([x], {"y": g.call("matmul", x, np.ones((32, n), "float32"))})
    return extract_tasks(model, {"rows": [rows]})[0].workload


def packed_matmul(**options):
    """The trace that the rules give a matmul, and the workload that takes its weight packed."""
    source, store = matmul(**options), Mock(wraps=MemoryStore())
    trace = generate(source.function, HERE).trace
    store.commit([source], [record(source, 1, trace=trace)])
    plan = prepare(matmul_function(**options))
    graph, picks = partitioned(plan, choose(plan, HERE, store))
    kernels = {kernel: [pick.candidate.workload] for kernel, pick in picks.items()}
    pack_weights(graph, kernels, lookup([source], HERE, store), store)
    [(_, rewritten)] = store.derive.call_args.args[0]
    return trace, rewritten


def record(of, seconds, target=HERE, *, trace=None, status=Status.OK, **changes):
    """Unless it is given, the trace takes one decision that nothing uses."""
    trace = trace or Trace((Instruction("sample", ("unused", (1, 2), 2), 1),))
    times = [] if seconds is None else [seconds, seconds * 3, seconds / 2]
    return replace(new_record(of, target, trace, times, status), **changes)
