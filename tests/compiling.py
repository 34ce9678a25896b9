"""Compiling through the whole pipeline, with records that no tuner had to measure."""

from dataclasses import replace

import numpy as np

from tunewell import graph as g
from tunewell.compiler.pipeline import compile_model, extract_tasks
from tunewell.compiler.program import Program
from tunewell.compiler.records.record import Evidence, new_record
from tunewell.compiler.schedule.generate import generate
from tunewell.compiler.target.host import host_target
from tunewell.database import MemoryStore

TARGET = host_target(1)


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).uniform(-1, 1, shape).astype("float32")


def dense(weight, activation="relu"):
    """`activation(x @ weight)`, for eight rows."""
    x = g.placeholder((8, len(weight)), name="x")
    return g.function([x], {"y": g.call(activation, g.call("matmul", x, weight))})


def compiled(model, store=None, target=TARGET, missing="default"):
    return Program(compile_model(model, None, None, target, store or MemoryStore(), missing))


def proven(record, *beside, **comparison):
    """With the evidence that a tuner would give it."""
    digests = tuple(each.subject for each in beside)
    return replace(record, evidence=Evidence(record.subject, digests, **comparison))


def record_all(model, store, target=TARGET, choose=None, seconds=1e-3):
    """Commit a record for each of the model's kernels, and return them."""
    workloads = [task.workload for task in extract_tasks(model)]
    records = [
        proven(new_record(w, target, generate(w.function, target, choose).trace, [seconds]))
        for w in workloads
    ]
    store.commit(workloads, records)
    return records


def assert_close(actual, expected):
    assert actual.shape == expected.shape
    np.testing.assert_allclose(
        actual, expected, rtol=0, atol=1e-5 * np.abs(expected).max(initial=1)
    )
