import time
from collections import defaultdict
from dataclasses import replace

import pytest

from tests.dynamic_models import Dynamic
from tests.onnx_graphs import normal
from tests.tuner.toys import TARGET, matmul
from tunewell import Error
from tunewell.compiler.codegen.kernel import kernel_text
from tunewell.compiler.pipeline import prepare
from tunewell.compiler.schedule.generate import generate, replay
from tunewell.compiler.schedule.trace import Instruction, Trace
from tunewell.compiler.system.process import Child
from tunewell.tuner.builder import Broken, Built, Proposal, Rejected
from tunewell.tuner.tune import child_processes

pytestmark = pytest.mark.slow


def build(target, *recipes):
    with child_processes(target, 60) as (builder, _):
        candidates = [Proposal(matmul(), recipe) for recipe in recipes]
        return builder.build(candidates, time.monotonic() + 60)


def test_a_trace_replays_to_the_same_binary_and_a_bad_one_is_refused():
    default, bad = build(TARGET, {}, Trace((Instruction("explode", (), 0),)))
    assert isinstance(default, Built) and default.binary.layouts
    assert isinstance(bad, Rejected) and "explode" in bad.reason
    [again] = build(TARGET, default.trace)
    assert again == default and again.binary.digest == default.binary.digest


def test_scheduling_alone_gives_the_builds_trace():
    with child_processes(TARGET, 60) as (builder, _):
        asked = [Proposal(matmul(), {"tile_vectors": 1})], time.monotonic() + 60
        [trace], [built] = builder.schedule(*asked), builder.build(*asked)
    assert trace == built.trace and trace.decisions["tile_vectors"] == 1


def test_a_failure_in_llvm_keeps_the_trace():
    [outcome] = build(replace(TARGET, arch="unknown"), {})
    assert isinstance(outcome, Broken) and outcome.trace.instructions
    assert "No available targets" in outcome.error


def test_a_child_that_cannot_start_is_an_error_and_no_candidates_crash():
    with pytest.raises(Error, match="No module named"):
        Child("tunewell.tuner.absent").call("check", {}, 1, time.monotonic() + 60)


def test_a_trace_gives_the_same_code_at_any_size():
    """So variants, and the cache, may share it."""
    m = Dynamic()
    x = m.Add(m.input("n", "k", 64), m.input("k", 64))
    scores = m.Softmax(m.MatMul(x, m.Transpose(x, perm=[0, 2, 1])))
    y = m.LayerNormalization(m.MatMul(m.MatMul(scores, x), normal(64, 96)), normal(96))
    variants = defaultdict(list)
    for workload in prepare(m.build(y), {"n": [1, 40], "k": [300]}).workloads:
        variants[workload.hash].append(workload.function)
    assert any(len(own) > 1 for own in variants.values())
    for own in variants.values():
        trace = generate(own[-1], TARGET).trace
        assert len({kernel_text(replay(each, trace).function, TARGET) for each in own}) == 1
