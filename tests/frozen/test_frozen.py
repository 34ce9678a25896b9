"""What users' programs and stored files rely on. The databases and exports of every revision are in
tests/database/stored.

`pytest tests/frozen --freeze` adds new lines and samples. It never changes or removes one.
"""

import json
import platform
import warnings
from pathlib import Path

import numpy as np
import pytest

import tunewell
from tests.compiling import TARGET
from tests.database.stored.model import TARGETS, WEIGHT, dense
from tests.frozen import surfaces
from tests.frozen.kernels import (
    changed_since_the_first_release,
    imported_otherwise_since_the_first_release,
    in_float16,
    pinned_hashes,
    with_other_algorithms_since_the_first_release,
)
from tests.onnx_graphs import run_onnxruntime
from tunewell.compiler.lockfile.file import LOCK_VERSION
from tunewell.compiler.pipeline import extract_tasks
from tunewell.compiler.records.record import new_record
from tunewell.compiler.runtime.file import FORMAT_VERSION
from tunewell.compiler.schedule.generate import generate
from tunewell.compiler.schedule.trace import TRACE_VERSION, Trace
from tunewell.database import MemoryStore

SAMPLES = Path(__file__).with_name("samples")
X = (np.arange(8 * 32, dtype="float32").reshape(8, 32) % 5) - 2
EXPECTED = np.maximum(X @ WEIGHT, 0)
BROKEN = "programs that use these would break"
RELOWERED = (
    "these kernels have new hashes, which strands their records: raise the version, list the "
    "operators in compiler/records/stranded.py, and then take these lines out"
)


@pytest.fixture
def freeze(request):
    return request.config.getoption("--freeze")


@pytest.mark.parametrize(
    ("lines", "harm"),
    [
        (surfaces.python_names, BROKEN),
        (surfaces.command_options, BROKEN),
        (surfaces.openapi, BROKEN),
        (pinned_hashes, RELOWERED),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_no_frozen_line_is_gone(lines, harm, freeze):
    path, current = SAMPLES / f"{lines.__name__}.txt", set(lines())
    frozen = set(path.read_text().splitlines())
    assert not frozen - current, harm
    if freeze:
        path.write_text("".join(f"{line}\n" for line in sorted(current)))
    else:
        assert not current - frozen, (
            "these are new: freeze them with `pytest tests/frozen --freeze`"
        )


def stored(pattern, version, write, freeze):
    """The samples of all versions, among which is the current one."""
    if not (current := SAMPLES / pattern.format(version)).exists():
        assert freeze, f"{current.name} is missing: add it with `pytest tests/frozen --freeze`"
        write(current)
    return sorted(SAMPLES.glob(pattern.format("*")))


def compiled(arch, **options):
    return tunewell.compile(dense(), db=":memory:", target=arch, threads=2, **options)


def test_stored_programs_run(freeze):
    for arch in TARGETS:
        write = compiled(arch).save if freeze else None
        for path in stored(f"{arch}.{{}}.tw", FORMAT_VERSION, write, freeze):
            if arch == platform.machine():
                np.testing.assert_array_equal(tunewell.load(path).run({"x": X})["y"], EXPECTED)
            else:
                with pytest.raises(tunewell.Error, match=f"lacks: {arch}"):
                    tunewell.load(path)


def test_stored_locks_build(freeze):
    def write(path):
        compiled(platform.machine(), write_lock=path)

    for path in stored(f"{platform.machine()}.{{}}.lock", LOCK_VERSION, write, freeze):
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*other machine code")
            program = tunewell.compile(dense(), lock=path)
        np.testing.assert_array_equal(program.run({"x": X})["y"], EXPECTED)


def test_stored_traces_replay(freeze):
    [workload] = (task.workload for task in extract_tasks(dense()))

    def write(path):
        path.write_text(generate(workload.function, TARGETS["x86_64"]).trace.to_text() + "\n")

    for path in stored("trace.{}.json", TRACE_VERSION, write, freeze):
        store = MemoryStore()
        trace = Trace.from_json(json.loads(path.read_text()))
        store.commit([workload], [new_record(workload, TARGET, trace, [1.0])])
        program = tunewell.compile(dense(), db=store, threads=1, missing="error")
        np.testing.assert_array_equal(program.run({"x": X})["y"], EXPECTED)


def test_an_old_lock_builds_with_a_warning_for_each_kernel_that_had_to_change():
    m, model = changed_since_the_first_release()
    with pytest.warns(UserWarning) as caught:
        program = tunewell.compile(model, lock=SAMPLES / f"changed-{platform.machine()}.lock")
    [said] = (text for each in caught if "computed otherwise" in (text := str(each.message)))
    assert all(name in said for name in ("conv_sign", "layer_norm", "cumsum"))
    assert "relu" not in said
    for got, want in zip(
        program.run(m.feeds).values(), run_onnxruntime(model, m.feeds), strict=True
    ):
        np.testing.assert_allclose(got, want, atol=1e-5 * np.abs(want).max())


def test_an_old_lock_still_refuses_a_changed_model():
    _, model = changed_since_the_first_release()
    next(node for node in model.graph.node if node.op_type == "Relu").op_type = "Tanh"
    with pytest.raises(tunewell.Error, match=r"no longer matches the lock.*tanh"):
        tunewell.compile(model, lock=SAMPLES / f"changed-{platform.machine()}.lock")


def test_an_old_lock_builds_a_graph_that_is_now_imported_otherwise():
    m, outputs = imported_otherwise_since_the_first_release()
    with pytest.warns(UserWarning, match="computed otherwise.*less"):
        lock = SAMPLES / f"reimported-{platform.machine()}.lock"
        m.check(
            outputs,
            [{"x0": np.linspace(0, 1, 540).reshape(1, 2, 3, 90), "x1": 1}],
            lock=lock,
            db=None,
        )


def test_an_old_lock_builds_a_model_whose_weights_now_stay_narrow():
    m, model = in_float16()
    with pytest.warns(UserWarning) as caught:
        program = tunewell.compile(model, lock=SAMPLES / f"halves-{platform.machine()}.lock")
    [said] = (text for each in caught if "computed otherwise" in (text := str(each.message)))
    assert "matmul" in said and "softmax" not in said
    [expected] = tunewell.compile(model, db=":memory:").run(m.feeds).values()
    np.testing.assert_allclose(*program.run(m.feeds).values(), expected, rtol=2**-10)


def test_an_old_lock_builds_operators_that_have_other_algorithms_now():
    m, outputs = with_other_algorithms_since_the_first_release()
    lock = SAMPLES / f"algorithms-{platform.machine()}.lock"
    with pytest.warns(UserWarning, match="computed otherwise.*attention") as caught:
        m.check(outputs, [{"s": 5}, {"s": 300}], lock=lock, db=None)
    assert not any("tanh" in str(w.message) for w in caught if "otherwise" in str(w.message))
