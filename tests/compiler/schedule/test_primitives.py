"""Each primitive's result as TIR, its values, and what it refuses."""

import json
from dataclasses import replace
from textwrap import dedent

import numpy as np
import pytest

import tunewell
from tests import kernels
from tunewell import te
from tunewell.compiler.errors import ScheduleError
from tunewell.compiler.schedule.generate import generate, replay
from tunewell.compiler.schedule.schedule import Schedule
from tunewell.compiler.schedule.trace import Instruction, Ref, Trace
from tunewell.compiler.te.lower import lower
from tunewell.compiler.tir.printer import format_function


def chain(shift=0):
    a = te.placeholder((10 + shift,), name="a")
    b = te.compute(a.shape, lambda i: a[i] * 2, "b")
    c = te.compute((10,), lambda i: b[i] + b[i + shift] if shift else b[i] + 1, "c")
    return started(lower(te.function([a], [c])))


def product(**options):
    return started(kernels.matmul(4, 6, 5, **options))


def started(workload):
    sch = Schedule(workload)
    return sch, *sch.state.stages


def gives(sch, expected):
    scheduled = sch.finish()
    text = format_function(scheduled.function)
    assert dedent(text[text.index("):\n") + 3 :]).strip() == dedent(expected).strip()
    kernels.check(sch.state.workload, scheduled)
    trace = Trace.from_json(json.loads(json.dumps(scheduled.trace.to_json())))
    assert format_function(replay(sch.state.workload, trace).function) == text


def refused(message, primitive, *args):
    with pytest.raises(ScheduleError, match=message):
        primitive(*args)


def test_inline_split_parallel_and_vectorize():
    sch, b, c = chain(1)
    sch.inline(b)
    outer, inner = sch.split(*c.loops, 4)
    sch.parallel(outer)
    sch.vectorize(inner)
    gives(
        sch,
        """
        for i0 in parallel(3):
            for i1 in vector(4):
                if i0 * 4 + i1 < 10:
                    c[i0 * 4 + i1] = (a[i0 * 4 + i1] * 2.0) + (a[i0 * 4 + i1 + 1] * 2.0)
        """,
    )


def test_reverse_inline_and_unroll():
    sch, b, c = chain()
    sch.reverse_inline(c, b)
    sch.unroll(*b.loops)
    gives(
        sch,
        """
        for i in unrolled(10):
            c[i] = (a[i] * 2.0) + 1.0
        """,
    )


def test_reorder_fuse_and_decompose_reduction():
    sch, c = product()
    i, j, k = c.loops
    sch.reorder([j, i, k])
    sch.decompose_reduction(sch.fuse([j, i]))
    gives(
        sch,
        """
        for j_i in range(20):
            c[j_i % 4, j_i // 4] = 0.0
        for j_i in range(20):
            for k in range(6):
                c[j_i % 4, j_i // 4] += a[j_i % 4, k] * b[k, j_i // 4]
        """,
    )


def test_compute_at_shrinks_a_buffer_to_what_is_read():
    sch, b, c = chain(2)
    sch.compute_at(b, sch.split(*c.loops, 4)[0])
    gives(
        sch,
        """
        for i0 in range(3):
            b = allocate(float32[6], origin=[i0 * 4])
            for i in range(6):
                if i0 * 4 + i < 12:
                    b[i0 * 4 + i] = a[i0 * 4 + i] * 2.0
            for i1 in range(4):
                if i0 * 4 + i1 < 10:
                    c[i0 * 4 + i1] = b[i0 * 4 + i1] + b[i0 * 4 + i1 + 2]
        """,
    )


def test_reverse_compute_at():
    sch, c, d = product(relu=True)
    sch.reverse_compute_at(d, c.loops[0])
    gives(
        sch,
        """
        for i in range(4):
            c = allocate(float32[1, 5], origin=[i, 0])
            for j in range(5):
                c[i, j] = 0.0
                for k in range(6):
                    c[i, j] += a[i, k] * b[k, j]
            for j in range(5):
                d[i, j] = max(c[i, j] - 9.0, 0.0)
        """,
    )


def test_cache_read_cache_write_and_pad():
    sch, c = product()
    copy = sch.cache_read(c, 1)
    sch.pad(copy, 0, 1, 8)
    sch.compute_at(c, sch.cache_write(c).loops[1])
    gives(
        sch,
        """
        b_copy = allocate(float32[5, 6], multiples=[1, 8])
        for j in range(5):
            for k in range(6):
                b_copy[j, k] = b[k, j]
        for i in range(4):
            for j in range(5):
                c_local = allocate(float32[1, 1], origin=[i, j])
                c_local[i, j] = 0.0
                for k in range(6):
                    c_local[i, j] += a[i, k] * b_copy[j, k]
                c[i, j] = c_local[i, j]
        """,
    )


def test_rfactor_leaves_out_what_lies_past_the_axis():
    sch, c = product()
    sch.compute_at(sch.rfactor(c, 0, 4), c.loops[1])
    gives(
        sch,
        """
        for i in range(4):
            for j in range(5):
                c_part = allocate(float32[1, 1, 4], origin=[i, j, 0])
                for k1 in range(4):
                    c_part[i, j, k1] = 0.0
                    for k0 in range(2):
                        if k0 * 4 + k1 < 6:
                            c_part[i, j, k1] += a[i, k0 * 4 + k1] * b[k0 * 4 + k1, j]
                c[i, j] = 0.0
                for k1 in range(4):
                    c[i, j] += c_part[i, j, k1]
        """,
    )


def test_split_reduction_stages_a_partial_accumulator():
    sch, c = product()
    part = sch.split_reduction(c, 0, 4)
    sch.reorder([c.loops[2], *c.loops[:2]])
    sch.compute_at(part, c.loops[1])
    gives(
        sch,
        """
        for i in range(4):
            for j in range(5):
                c[i, j] = 0.0
        for k0 in range(2):
            for i in range(4):
                c_block = allocate(float32[1, 1, 5], origin=[k0, i, 0])
                for j in range(5):
                    c_block[k0, i, j] = 0.0
                    for k1 in range(4):
                        if k0 * 4 + k1 < 6:
                            c_block[k0, i, j] += a[i, k0 * 4 + k1] * b[k0 * 4 + k1, j]
                for j in range(5):
                    c[i, j] += c_block[k0, i, j]
        """,
    )
    refused("already scheduled", sch.split_reduction, c, 0, 2)
    sch, c = product()
    for axis, size in (1, 2), (0, 0):
        refused("no reduction axis", sch.split_reduction, c, axis, size)


def test_transform_layout_takes_a_weight_packed():
    sch, c = product(weight=True)
    sch.transform_layout(c, 2, [1, 2], [1, 0, 2])
    assert sch.finish().function.inputs[1].shape == (3, 6, 2)
    gives(
        sch,
        """
        for i in range(4):
            for j in range(5):
                c[i, j] = 0.0
                for k in range(6):
                    c[i, j] += a[i, k] * b[j // 2, k, j % 2]
        """,
    )


def test_loop_primitives_refuse():
    sch, c, d = product(relu=True)
    i, j, k = c.loops
    refused("split by 0", sch.split, i, 0)
    refused("directly inside", sch.fuse, [i, k])
    refused("cannot be fused with a spatial", sch.fuse, [j, k])
    refused("not one of", sch.reorder, [i, d.loops[0]])
    refused("only once", sch.reorder, [i, i])
    refused("outermost spatial", sch.parallel, j)
    refused("innermost", sch.vectorize, j)
    refused("no reduction", sch.decompose_reduction, d.loops[0])
    refused("no annotation", sch.annotate, c, "colour", 1)
    sch.reorder([k, i, j])
    refused("outermost spatial", sch.parallel, k)
    refused("start anew", sch.decompose_reduction, j)
    refused("not finished", sch.reverse_compute_at, d, i)
    sch.vectorize(j)
    refused("already vector", sch.split, j, 2)
    sch.split(i, 2)
    refused("no longer exists", sch.unroll, i)


def test_placement_primitives_refuse():
    sch, c, d = product(relu=True)
    refused("reduction", sch.inline, c)
    refused("output", sch.inline, d)
    refused("output", sch.compute_at, d, c.loops[0])
    refused("also needed outside", sch.compute_at, c, c.loops[0])
    sch.compute_at(c, d.loops[0])
    refused("already scheduled", sch.compute_at, c, d.loops[1])
    refused("no loop may cross", sch.reorder, d.loops[::-1])
    refused("between the loops", sch.fuse, d.loops)
    refused("outermost spatial", sch.parallel, c.loops[0])
    refused("not valid everywhere", sch.cache_read, d, 0)
    sch, b, c = chain()
    sch.reverse_compute_at(c, *b.loops)
    refused("already scheduled", sch.cache_write, b)
    sch, b, c = chain(1)
    refused("elementwise consumer", sch.reverse_inline, c, b)
    refused("elementwise consumer", sch.reverse_compute_at, c, b.loops[0])
    sch.vectorize(*c.loops)
    refused("inside a vectorised", sch.compute_at, b, *c.loops)


def test_storage_primitives_refuse():
    sch, c = product(weight=True)
    refused("is fixed", sch.transform_layout, c, 1, [], [1, 0])
    refused("is fixed", sch.transform_layout, c, 0, [], [1, 0])
    refused("is no order", sch.transform_layout, c, 2, [], [0, 0])
    refused("too much", sch.transform_layout, c, 2, [0, 1024, 1, 1024], [0, 1, 2, 3])
    refused("is a parameter", sch.pad, c, 0, 0, 8)
    refused("no reduction axis", sch.rfactor, c, 1, 2)
    refused("no load number", sch.cache_read, c, 2)
    sch.split(c.loops[0], 2)
    refused("already scheduled", sch.cache_write, c)


def test_a_guarded_load_cannot_be_cached():
    a = te.placeholder((4,))
    sch, b = started(
        lower(te.function([a], [te.compute((5,), lambda i: te.select(i < 4, a[i], 0))]))
    )
    refused("not valid everywhere", sch.cache_read, b, 0)


def test_replay_caps_instructions_unrolling_and_scratch():
    workload = kernels.matmul(256, 256, 256, relu=True)
    refused("at most 4096", replay, workload, Trace((Instruction("block", (0,), 1),) * 5000))
    sch, c, _ = started(workload)
    sch.unroll(c.loops[0])
    sch.unroll(c.loops[1])
    refused("unrolls more", sch.finish)
    sch, c, _ = started(workload)
    sch.unroll(sch.split(c.loops[1], 128)[1])
    sch.unroll(sch.split(c.loops[-1], 64)[1])
    refused("code is too large", kernels.check, workload, sch.finish())
    sch, c, _ = started(workload)
    sch.pad(c, 0, 0, 2**30)
    refused("scratch memory", sch.finish)


@pytest.mark.parametrize(
    "step",
    [
        Instruction("finish", (), 0),
        Instruction("__init__", (0,), 0),
        Instruction("inline", (0,), 0),
        Instruction("inline", (Ref(5),), 0),
        Instruction("block", (0,), 2),
        Instruction("sample", ("x", (1, 2), 3), 1),
    ],
)
def test_replay_runs_only_well_formed_primitives(step):
    refused("instruction 0", replay, kernels.matmul(2, 2, 2), Trace((step,)))


@pytest.mark.parametrize(
    "data",
    [
        [],
        {"version": 2, "instructions": []},
        {"version": 1, "instructions": [["split", [1.5], 2]]},
        {"version": 1, "instructions": [["a b", [], 0]]},
        {"version": 1, "instructions": [["fuse", [[[[[1]]]]], 1]]},
    ],
)
def test_malformed_json_is_an_error(data):
    with pytest.raises(tunewell.Error):
        Trace.from_json(data)


def test_a_printed_trace_is_python_that_makes_the_same_schedule():
    workload = kernels.matmul(40, 24, 70, weight=True, relu=True)
    scheduled = generate(workload, kernels.targets()[0])
    sch = Schedule(workload)
    exec(str(scheduled.trace), {"sch": sch})
    assert sch.finish().trace == scheduled.trace


def test_replay_with_one_decision_changed():
    workload = kernels.matmul(40, 24, 70, weight=True)
    first = generate(workload, kernels.targets()[0])
    rows = first.trace.choices["tile_rows"][1]

    def with_rows(taken):
        steps = (
            replace(step, args=(*step.args[:2], taken)) if step.args[0] == "tile_rows" else step
            for step in first.trace.instructions
        )
        return replay(workload, Trace(tuple(steps)))

    second = with_rows(rows)
    assert second.trace.decisions == first.trace.decisions | {"tile_rows": rows}
    assert f"unrolled({rows})" in format_function(second.function)
    inputs = kernels.inputs_for(workload)
    np.testing.assert_array_equal(kernels.run(first, inputs), kernels.run(second, inputs))
    refused("not one of the choices", with_rows, 999)
