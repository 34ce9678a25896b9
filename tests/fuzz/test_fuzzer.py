"""Seeded cases of the fuzzer, and proof that it can find a fault."""

import os
import signal
from dataclasses import replace
from math import inf

import numpy as np
import pytest
from onnx import helper

from tests.compiling import compiled
from tests.fuzz.campaign import fuzz, judging
from tests.fuzz.case import Case, Leaf
from tests.fuzz.draft import Draft
from tests.fuzz.runners import run_tunewell
from tests.fuzz.shrink import shrink
from tests.fuzz.stresses import fast_convolution

pytestmark = pytest.mark.slow

_X = np.random.default_rng(0).normal(size=(3, 5)).astype("f")
_CHAIN = Case(
    20,
    {"x": Leaf("input", (_X,))},
    tuple(map(helper.make_node, ("Neg", "Tanh", "Relu"), "xab", "abc")),
    ("c",),
)


def test_seeded_cases():
    summary = fuzz(range(100), seconds=inf, shrinking=10)
    assert not summary.failures
    verdicts = summary.verdicts.values()
    assert sum(bool(verdict.compared) for verdict in verdicts) >= 80
    assert sum(v.compared for v in verdicts) >= 0.7 * sum(v.elements for v in verdicts)


def test_the_large_convolutions_really_run_as_winograd():
    forms = []
    for seed in range(24):
        d = Draft(seed, [20])
        with np.errstate(all="ignore"):
            fast_convolution(d)
        case = Case(20, d.leaves, tuple(d.nodes), (d.pool[-1].name,), d.runs)
        report = compiled(case.model({d.pool[-1].name: np.dtype(d.pool[-1].dtype)})).report
        forms += (kernel["implementation"] for kernel in report["kernels"])
    assert sum("Winograd" in form for form in forms) >= 3


def _faulty(case, model):
    """Takes Tanh for Sin, which is near it, and dies on two threads."""
    if case.threads == 2:
        os.kill(os.getpid(), signal.SIGKILL)
    for node in model.graph.node:
        node.op_type = {"Tanh": "Sin"}.get(node.op_type, node.op_type)
    return run_tunewell(case, model)


def test_a_crash_is_survived_and_a_planted_fault_is_found_and_shrunk():
    with judging(_faulty) as verdict_of:
        assert verdict_of(replace(_CHAIN, threads=2)).kind == "crash"
        case, verdict = shrink(_CHAIN, verdict_of(_CHAIN), verdict_of)
    assert verdict.kind == "wrong"
    assert [node.op_type for node in case.nodes] == ["Tanh"]
    assert [leaf.at(0).tolist() for leaf in case.leaves.values()] == [[[1]]]
