import gc
import weakref
from dataclasses import replace

import numpy as np
import pytest

from tests.compiling import TARGET, assert_close, compiled, dense, noise, record_all
from tunewell import graph as g
from tunewell import te
from tunewell.compiler.errors import Error
from tunewell.compiler.graph.nodes import Constant, post_order
from tunewell.compiler.lowering.workloads import kernel_calls
from tunewell.compiler.partition.plan import choose, partitioned
from tunewell.compiler.pipeline import compile_model, extract_tasks, prepare
from tunewell.compiler.records.lookup import lookup
from tunewell.compiler.records.record import new_record
from tunewell.compiler.records.workload import Workload
from tunewell.compiler.schedule.schedule import Schedule
from tunewell.compiler.schedule.trace import Trace
from tunewell.compiler.stages.repacking import final_schedules, pack_weights, restore
from tunewell.compiler.tir.evaluate import evaluate
from tunewell.database import MemoryStore, open_store

X, W = noise(8, 64), noise(64, 1000)
EXPECTED = np.maximum(X @ W, 0)


def second_step(packed, target, store):
    [order] = final_schedules(packed, target, store).values()
    return order.scheduled.function


def first_step(model, store):
    plan = prepare(model)
    graph, picks = partitioned(plan, choose(plan, TARGET, store))
    workloads = {kernel: pick.candidate.workload for kernel, pick in picks.items()}
    matches = lookup(list(workloads.values()), TARGET, store)
    return pack_weights(graph, {kernel: [w] for kernel, w in workloads.items()}, matches, store)


def rewritten(packed):
    [call] = kernel_calls(packed.graph).values()
    return packed.cache.lower(call).at(())


def record_layouts(model, store, *layouts, seconds=1e-3):
    """Commit a trace that only re-tiles weights: each of `layouts` is (read, tiles, order)."""
    [task] = extract_tasks(model)
    sch = Schedule(task.workload.function)
    for read, tiles, order in layouts:
        sch.transform_layout(sch.block(0), 1 + read, tiles, order)
    record = new_record(task.workload, TARGET, sch.finish().trace, [seconds])
    store.commit([task.workload], [record])
    return record


def panels(width):
    return 1, (1, width), (1, 0, 2)


@pytest.fixture(params=["memory", "sqlite"])
def store(request, tmp_path):
    with open_store(":memory:" if request.param == "memory" else tmp_path / "team.db") as opened:
        yield opened


def test_the_dummy_entry_is_the_source_under_the_rewritten_workload(store):
    [source] = record_all(dense(W), store)
    workload = rewritten(first_step(dense(W), store))
    [dummy] = store.dummies([(source.id, workload.hash)]).values()

    assert dummy.workload == workload.hash != source.workload
    assert dummy.derived_from == source.id
    for field in "trace", "run_secs", "target", "arg_types":
        assert getattr(dummy, field) == getattr(source, field)
    assert Workload(restore(workload.function)).hash == source.workload


def test_a_rewritten_workload_computes_the_same_from_packed_weights(store):
    function = rewritten(first_step(dense(W), store)).function
    assert_close(evaluate(function, [X, function.inputs[1].data])[0], EXPECTED)


def test_final_lowering_takes_its_trace_from_the_dummy_entry(store):
    record_all(dense(W), store)
    packed = first_step(dense(W), store)
    expected = second_step(packed, TARGET, store)
    forgetful = {kernel: [replace(c, trace=Trace())] for kernel, [c] in packed.choices.items()}
    function = second_step(replace(packed, choices=forgetful), TARGET, store)
    assert function.inputs[1].packing == expected.inputs[1].packing is not None

    with pytest.raises(Error, match="left the database"):
        final_schedules(packed, TARGET, MemoryStore())


def test_the_compiled_kernel_holds_no_weight_copy(store):
    record_all(dense(W), store)
    packed = first_step(dense(W), store)
    function = second_step(packed, TARGET, store)
    weight = function.inputs[1]
    [reader] = [block for block in function.blocks if weight.name in [b.name for b in block.reads]]
    assert reader.reduce_axes

    executable = compile_model(dense(W), None, None, TARGET, store)
    assert executable.entry.scratch_bytes(1) + executable.arena_bytes < W.nbytes / 4
    assert executable.weights.tobytes().startswith(weight.packing.layout.pack(W).tobytes())
    assert executable.weights.nbytes < 1.25 * W.nbytes


def test_compiling_again_adds_nothing_and_a_dummy_is_no_measurement(store):
    record_all(dense(W), store)
    for _ in range(2):
        program = compiled(dense(W), store)
        assert (store.stats().records, store.stats().dummies) == (1, 1)
    [kernel] = program.report["kernels"]
    assert (kernel["schedule"], kernel["layout_rewritten"]) == ("exact", True)
    assert_close(program.run({"x": X})["y"], EXPECTED)


def test_a_default_schedule_packs_its_weights_and_stores_nothing(store):
    program = compiled(dense(W), store)
    assert program.report["kernels"][0]["layout_rewritten"]
    assert store.stats().dummies == 0
    assert_close(program.run({"x": X})["y"], EXPECTED)


def test_1000_and_1008_columns_pack_alike_but_are_different_workloads(store):
    def column_sums(columns):
        w, k = te.constant(noise(64, columns)), te.reduce_axis(64)
        x = te.placeholder((64,), name="x")
        y = te.compute((1000,), lambda j: te.sum(x[k] * w[k, j], k), "y")
        model = te.function([x], [y])
        record_layouts(model, store, panels(16))
        return rewritten(first_step(model, store))

    narrow, wide = column_sums(1000), column_sums(1008)
    assert narrow.arg_types == wide.arg_types
    assert narrow.hash != wide.hash


def test_a_commit_between_the_two_steps_changes_nothing(store):
    record_layouts(dense(W), store, panels(16), seconds=2.0)
    packed = first_step(dense(W), store)

    faster = record_layouts(dense(W), store, panels(32), seconds=1.0)
    assert compiled(dense(W), store).report["kernels"][0]["record"] == faster.id

    function = second_step(packed, TARGET, store)
    assert function.inputs[1].shape == (63, 64, 16)


def test_several_weights_of_one_kernel_have_a_map_each(store):
    first, second = noise(64, 24), noise(24, 64)
    a, b, k = te.constant(first), te.constant(second), te.reduce_axis(64)
    x = te.placeholder((8, 64), name="x")
    y = te.compute((8, 24), lambda i, j: te.sum(x[i, k] * a[k, j] * b[j, k], k), "y")
    model = te.function([x], [y, te.compute((64, 24), lambda i, j: a[i, j] + 1, "z"), b])
    record_layouts(model, store, panels(16), (2, (0, 5, 1, 7), (1, 0, 3, 2)))

    inputs = rewritten(first_step(model, store)).function.inputs
    assert [buffer.shape for buffer in inputs] == [(8, 64), (2, 64, 16), (10, 5, 7, 5)]
    results = compiled(model, store).run({"x": X})
    for actual, expected in zip(
        results.values(), [X @ (first * second.T), first + 1, second], strict=True
    ):
        assert_close(actual, expected)


def test_kernels_with_one_workload_keep_their_own_weights_and_share_a_tied_one(store):
    tied, other = g.constant(noise(64, 64)), g.constant(noise(64, 64, seed=1))
    x = node = g.placeholder((8, 64), name="x")
    for weight in tied, other, tied:
        node = g.call("matmul", node, weight)
    model = g.function([x], {"y": node})
    record_all(model, store)

    nodes = post_order([first_step(model, store).graph.body])
    assert sum(isinstance(node, Constant) for node in nodes) == 2
    assert store.stats().dummies == 1
    assert_close(compiled(model, store).run({"x": X})["y"], X @ tied.data @ other.data @ tied.data)


def test_an_anchor_match_goes_through_a_dummy_entry_too(store):
    record_all(dense(W), store)
    program = compiled(dense(W, "tanh"), store)
    assert program.report["kernels"][0]["schedule"] == "anchor"
    assert store.stats().dummies == 1
    assert_close(program.run({"x": X})["y"], np.tanh(X @ W))


def test_a_store_that_may_not_write_keeps_its_dummy_entries_in_memory(tmp_path):
    path = tmp_path / "team.db"
    with open_store(path) as store:
        record_all(dense(W), store)
    before = path.read_bytes()
    with open_store(f"sqlite:///file:{path}?mode=ro&uri=true") as store:
        program = compiled(dense(W), store)
    assert program.report["kernels"][0]["schedule"] == "exact"
    assert path.read_bytes() == before
    assert_close(program.run({"x": X})["y"], EXPECTED)


def test_a_weight_is_freed_once_it_is_packed(store):
    weight = Constant(W.copy())
    original = weakref.ref(weight.data)
    x = g.placeholder((8, 64), name="x")
    packed = first_step(g.function([x], {"y": g.call("matmul", x, weight)}), store)
    del weight
    gc.collect()
    assert original() is None
    assert len(final_schedules(packed, TARGET, store)) == 1
