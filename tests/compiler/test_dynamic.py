"""A dynamic program as it runs: its variants, its memory and its failures."""

import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import tunewell
from tests.compiling import TARGET, assert_close
from tests.dynamic_models import Dynamic
from tests.onnx_graphs import normal
from tunewell import graph as g
from tunewell import te
from tunewell.compiler.codegen.kernel import build_kernel
from tunewell.compiler.graph.nodes import Call, Function
from tunewell.compiler.pipeline import compile_model, extract_tasks
from tunewell.compiler.program import Program
from tunewell.compiler.records.record import new_record
from tunewell.compiler.schedule.generate import generate
from tunewell.compiler.stages.link import link
from tunewell.compiler.target.host import host_target
from tunewell.compiler.te.lower import lower
from tunewell.compiler.tir.index import Symbol, index
from tunewell.compiler.tir.nodes import statements
from tunewell.compiler.vm.entry import Compiled
from tunewell.database import MemoryStore

TABLE = normal(10, 8)


@pytest.fixture(scope="module")
def program():
    """Scores of all pairs of tokens, which need memory in the square of their number."""
    m = Dynamic()
    ids, shift = m.input("n", dtype="int64", name="ids"), m.input("k", name="shift")
    x = m.Gather(TABLE, ids)
    scores = m.Softmax(m.Add(m.MatMul(x, m.Transpose(x)), shift))
    return m.compile(m.ReduceMax(scores, np.array([1]), keepdims=0))


def feeds(n):
    return {"ids": np.arange(n) * 7 % 10, "shift": np.zeros(n, "float32")}


def check(program, n):
    x = TABLE[feeds(n)["ids"]]
    weights = np.exp(x @ x.T)
    [y] = program.run(feeds(n)).values()
    assert_close(y, (weights / weights.sum(1, keepdims=True)).max(1, initial=0))


def slots(program):
    """The address and the capacity of each, in the frame that the next run takes."""
    instance = program._instance
    return instance._idle[-1].words[instance._layout.slots : instance._layout.own]


def test_ten_thousand_runs_at_random_sizes_leave_memory_flat(program):
    def resident():
        return int(Path("/proc/self/statm").read_text().split()[1]) * 4096

    rng, inputs = random.Random(0), [feeds(n) for n in range(65)]
    for each in inputs:
        program.run(each)
    blocks, before = slots(program), resident()
    for _ in range(10_000):
        program.run(rng.choice(inputs))
    assert slots(program) == blocks and any(blocks)
    assert resident() - before < 2**20


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        (
            {"shift": [0.0] * 3},
            r"add\(.*\) of the node 'v4' with n = 5, k = 3: the size . must be 1 or",
        ),
        ({"ids": [0, 1, 10, 2, 3]}, r"out of range in kernel 0 .* check the values of 'ids'"),
        (feeds(2**19), r"cannot allocate [\d,]+ bytes with n = 524288.*TUNEWELL_MEMORY_LIMIT"),
        (feeds(2**20 + 1), r"a tensor cannot have the shape \[1048577, 1048577"),
    ],
)
def test_a_program_runs_properly_after_a_failure(program, change, complaint):
    check(program, 9)
    with pytest.raises(tunewell.Error, match=complaint):
        program.run(feeds(5) | change)
    check(program, 33)


def test_one_name_has_one_size():
    m = Dynamic()
    program = m.compile(m.Add(m.input("n"), m.input("n")))
    with pytest.raises(tunewell.Error, match="'n' is 2 in input 'x0', but 1 in input 'x1'"):
        program.run({"x0": [1.0, 2.0], "x1": [1.0]})


def test_the_limit_is_on_each_run_whatever_earlier_ones_left(monkeypatch):
    monkeypatch.setenv("TUNEWELL_MEMORY_LIMIT", "10000")
    m = Dynamic()
    results = [m.Neg(m.input("n")), m.Abs(m.input("k"))]
    program = m.check(results, [{"n": 2400, "k": 1}, {"n": 1, "k": 2400}, {"n": 1250, "k": 1250}])
    with pytest.raises(tunewell.Error, match="within the limit of 10,000"):
        program.run(m.feeds(n=1250, k=1251))
    monkeypatch.setenv("TUNEWELL_MEMORY_LIMIT", "1 GB")
    with pytest.raises(tunewell.Error, match="give a whole number of bytes"):
        m.compile(results)


def test_a_loop_that_grows_without_end_stops_at_the_limit(monkeypatch):
    monkeypatch.setenv("TUNEWELL_MEMORY_LIMIT", str(2**20))
    m = Dynamic()
    x = m.input(4)
    program = m.compile(m.loop("", np.array(True), [], lambda _, go_on: [go_on, x], [], 1))
    with pytest.raises(tunewell.Error, match="cannot allocate"):
        program.run(m.feeds())


def test_runs_at_different_sizes_overlap(program):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: check(program, n * 37 % 150), range(200)))


def test_a_saved_program_keeps_its_sizes_and_checks(program, tmp_path):
    program.save(tmp_path / "model.tw")
    loaded = tunewell.load(tmp_path / "model.tw", threads=3)
    assert (loaded.inputs, loaded.outputs) == (program.inputs, program.outputs)
    for n in 0, 1, 70:
        check(loaded, n)
    with pytest.raises(tunewell.Error, match="must be 1 or"):
        loaded.run(feeds(5) | {"shift": [0.0] * 3})


def test_variants_share_their_weights_and_are_found_again_without_dims():
    m, weight, store = Dynamic(), normal(32, 48), MemoryStore()
    y = m.Relu(m.MatMul(m.input("n", 32), weight))
    workloads = [task.workload for task in extract_tasks(m.build(y), {"n": [1, 40]})]
    traces = [generate(workload.function, TARGET).trace for workload in workloads]
    records = [new_record(w, TARGET, t, [1e-3]) for w, t in zip(workloads, traces, strict=True)]
    store.commit(workloads, records)
    executable = compile_model(m.build(y), None, None, TARGET, store, "error")
    [kernel] = executable.report["kernels"]
    assert [(v["sizes"], v["schedule"]) for v in kernel["variants"]] == [
        ([1], "exact"),
        ([40], "exact"),
    ]
    assert len(executable.kernels) == 2 and executable.weights.size < 2 * weight.nbytes
    program = Program(executable)
    for n in range(50):
        x = normal(n, 32)
        assert_close(program.run({"x0": x})[y], np.maximum(x @ weight, 0))


def test_the_variant_whose_sizes_are_off_by_the_smallest_factor_runs():
    def filled(number):
        x = te.placeholder(("n",))
        workload = lower(te.function([x], [te.compute(x.shape, lambda i: x[i] + number)]))
        return build_kernel(generate(workload, TARGET).function, TARGET)

    x = g.placeholder(("n",), name="x")
    kernel, n = Function((x,), g.call("relu", x)), Symbol("n")
    variants = Compiled({(size,): filled(size) for size in (4, 0, 100)}, (index(n),), (n,))
    graph = g.function([x], {"y": Call(kernel, (x,))})
    program = Program(link(graph, {kernel: variants}, TARGET, {}))
    picked = [program.run({"x": [0.0] * size})["y"][0] for size in (1, 3, 19, 21, 5000)]
    assert picked == [0, 4, 4, 100, 100]


def test_winograd_on_few_channels_and_a_dynamic_width_fits_a_kernel():
    """With 32 registers, its tile has 12 rows, and each remainder had its own transform."""
    m, weights = Dynamic(), np.random.default_rng(0).normal(size=(32, 16, 3, 3)).astype("float32")
    y = m.Conv(m.input(2, 32, 19, "w"), weights, group=2)
    assert m.compile(y, target="x86-64-v4", threads=1).report["kernels"]
    m.check(y, [{"w": 7}, {"w": 90}])


def test_a_long_step_of_a_dynamic_batch_is_shared_among_threads():
    """The batch is taken to be large, and a run may bring one entry."""
    m, weights = Dynamic(), np.ones((256, 128, 5), "float32")
    model = m.build(m.Conv(m.input("n", 128, 512), weights))
    task = max(extract_tasks(model, {"n": [128]}), key=lambda each: each.workload.flops)
    function = generate(task.workload.function, host_target(2)).function
    shared = [s.var for s in statements(function.body) if getattr(s, "kind", "") == "parallel"]
    assert max(index(var.extent).size for var in shared) >= 2 * 128
