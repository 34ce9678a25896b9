"""Work is counted in lines of Python that run, which no other process can disturb."""

import gc
import sys
from collections import Counter

import pytest

from tests.compiler import large_graphs
from tests.compiling import compiled
from tunewell.compiler.pipeline import prepare


def lines_run(model):
    """By file, so that a small step which grows too fast stands out in a small model."""
    counts = Counter()

    def count(frame, event, argument):
        counts[frame.f_code.co_filename] += 1
        return count

    def enter(frame, event, argument):
        name = frame.f_code.co_filename
        return None if "/tir/" in name or "/codegen/" in name or "/compiler/" not in name else count

    previous = sys.gettrace()
    gc.disable()  # A collection would run the finalizers of earlier programs.
    sys.settrace(enter)
    try:
        compiled(model)
    finally:
        sys.settrace(previous)
        gc.enable()
    return counts


@pytest.mark.parametrize("kind, step", [("residual", 24), ("dynamic-outputs", 12)])
def test_each_further_node_costs_the_same(kind, step):
    compiled(large_graphs.make(kind, step)[0])
    one, two, four = (lines_run(large_graphs.make(kind, step * n)[0]) for n in (1, 2, 4))
    assert sum(four.values()) > sum(two.values()) > sum(one.values())
    assert [f for f in four if (four[f] - two[f]) / 2 > 1.01 * (two[f] - one[f]) + 10] == []


def test_a_chain_of_overlapping_candidates_is_cut_into_components():
    plan = prepare(large_graphs.make("separable", 70)[0])
    groups = [{g for c in each.candidates for g in c.groups} for each in plan.components]
    assert len(set().union(*groups)) == sum(map(len, groups)) >= 70
    assert 2 < max(map(len, groups)) <= 64


@pytest.mark.parametrize("kind, size", [("concat", 200), ("sines", 1500)])
def test_wide_and_long_models_give_the_right_values(kind, size):
    model, feeds = large_graphs.make(kind, size)
    plan = prepare(model)
    assert max(len(workload.function.params) for workload in plan.workloads) <= 161
    assert large_graphs.error(compiled(plan), model, feeds) < 1e-5
