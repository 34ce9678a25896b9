"""No trace, whoever wrote it, gives wrong values. A failure prints the seed that makes it."""

import json
import random
from collections import Counter
from dataclasses import replace

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from tests import kernels
from tests.random_programs import random_schedule, random_workload
from tunewell.compiler.errors import ScheduleError
from tunewell.compiler.schedule.generate import generate, replay, unscheduled
from tunewell.compiler.schedule.schedule import _SIGNATURES
from tunewell.compiler.schedule.trace import Ref, Trace
from tunewell.compiler.tir.printer import format_function

# Dot products have random schedules of their own, and the other three only name things.
PRIMITIVES = set(_SIGNATURES) - {"tensorize", "block", "loops", "sample"}

seeds = st.integers(0, 2**32)


def test_random_traces_are_refused_or_give_the_unscheduled_values():
    accepted = [_check_a_random_trace(seed) for seed in range(200)]
    used = Counter(op for ops in accepted for op in ops)
    assert sum(len(ops) >= 3 for ops in accepted) >= 150
    assert [name for name in PRIMITIVES if used[name] < 3] == []


def _check_a_random_trace(seed):
    """Gives the primitives of a schedule that was accepted."""
    print(f"seed {seed}")
    rng = random.Random(seed)
    workload = random_workload(rng)
    sch = random_schedule(rng, workload, rng.choice([8, 20, 40]))
    try:
        scheduled = sch.finish()
        kernels.check(workload, scheduled, rng.choice(kernels.targets()))
    except ScheduleError as error:
        assert "unroll" in str(error) or "scratch" in str(error)
        return set()
    again = replay(workload, Trace.from_json(json.loads(json.dumps(scheduled.trace.to_json()))))
    assert format_function(again.function) == format_function(scheduled.function)
    return PRIMITIVES.intersection(step.op for step in scheduled.trace.instructions)


@settings(max_examples=100)
@given(seeds)
def test_the_rules_never_refuse_their_own_choices(seed):
    rng = random.Random(seed)
    workload, target = random_workload(rng), rng.choice(kernels.targets())
    choose = rng.choice([None, lambda _, choices: rng.choice(choices)])
    scheduled = generate(workload, target, choose)
    kernels.check(workload, scheduled, target)
    assert replay(workload, scheduled.trace).trace == scheduled.trace


@settings(max_examples=100)
@given(seeds)
def test_damaged_traces_are_refused_or_right(seed):
    rng = random.Random(seed)
    workload = random_workload(rng)
    steps = list(generate(workload, kernels.targets()[0]).trace.instructions)

    def damage(argument):
        if isinstance(argument, tuple) and rng.random() < 0.8:
            return tuple(damage(part) if rng.random() < 0.4 else part for part in argument)
        return rng.choice([Ref(rng.randrange(12)), rng.randint(-2, 20), 2**30, "prefetch", ()])

    if steps:
        at = rng.randrange(len(steps))
        args = list(steps[at].args)
        which = rng.randrange(len(args))
        args[which] = damage(args[which])
        changed = replace(steps[at], args=tuple(args))
        steps[at : at + 1] = rng.choice([[changed], [changed], [], [steps[at]] * 2])
    try:
        scheduled = replay(workload, Trace(tuple(steps)))
    except ScheduleError as error:
        assert str(error).startswith(("instruction", "the schedule"))
    else:
        kernels.check(workload, scheduled)


@settings(max_examples=30)
@given(seeds)
def test_the_reference_equals_the_empty_trace_bit_for_bit(seed):
    workload = random_workload(random.Random(seed))
    inputs = [
        x * x.dtype.type(1.37) if buffer.data is None else x
        for buffer, x in zip(workload.inputs, kernels.inputs_for(workload), strict=True)
    ]
    plain = kernels.run(replay(workload, Trace()), inputs)
    for got, wanted in zip(kernels.run(unscheduled(workload), inputs), plain, strict=True):
        np.testing.assert_array_equal(got, wanted)
