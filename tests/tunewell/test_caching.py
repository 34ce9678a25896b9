"""Whole programs in the cache: when one is served, and when it must not be."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import tunewell
from tests.compiling import record_all
from tests.dynamic_models import Dynamic
from tests.onnx_graphs import assert_close, normal
from tunewell import te
from tunewell.compiler import pipeline
from tunewell.compiler.frontend.registered import REGISTERED
from tunewell.database import MemoryStore

X, WEIGHT = normal(8, 32), normal(32, 16)


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setenv("TUNEWELL_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("TUNEWELL_CACHE_LIMIT", str(2**30))
    m = Dynamic()
    onnx.save(m.build(m.MatMul(m.input(8, 32), WEIGHT)), tmp_path / "m.onnx")
    return tmp_path / "m.onnx"


@pytest.fixture
def build(monkeypatch):
    """It gives the program, and whether it had to be compiled."""
    calls, real = [], pipeline.compile_and_lock
    monkeypatch.setattr(pipeline, "compile_and_lock", lambda *a: calls.append(1) or real(*a))

    def build(model, **options):
        calls.clear()
        return tunewell.compile(model, **{"db": ":memory:", "threads": 1, **options}), bool(calls)

    return build


def result(program):
    return list(program.run({"x0": X}).values())


def test_a_second_compile_loads_the_same_program(path, build, tmp_path):
    built = [build(each) for each in (path, path, path.read_bytes())]
    assert [compiled for _, compiled in built] == [True, False, False]
    for n in 0, 1:
        built[n][0].save(tmp_path / str(n))
    assert (tmp_path / "0").read_bytes() == (tmp_path / "1").read_bytes()
    assert built[0][0].report == built[1][0].report


def test_a_hit_imports_neither_onnx_nor_the_stages(path):
    script = (
        "import sys, tunewell.onnxruntime as o; o.InferenceSession(sys.argv[1]); "
        "print([name in sys.modules for name in ('onnx', 'tunewell.compiler.pipeline')])"
    )
    said = [subprocess.check_output([sys.executable, "-c", script, path]) for _ in range(2)]
    assert said == [b"[True, True]\n", b"[False, False]\n"]


@pytest.mark.parametrize(
    "options",
    [{"threads": 2}, {"precision": "strict"}, {"target": "x86-64-v2"}, {"missing": "warn"}],
)
@pytest.mark.filterwarnings("ignore")
def test_other_options_compile_again(path, build, options):
    build(path)
    assert [build(path, **options)[1] for _ in range(2)] == [True, False]


@pytest.mark.parametrize("external", [False, True])
def test_a_changed_byte_is_never_served(path, build, external):
    if external:
        onnx.save(onnx.load(path), path, save_as_external_data=True, location="data")
    assert [build(path)[1] for _ in range(2)] == [True, False]
    file = path.with_name("data") if external else path
    changed, stamp = WEIGHT.copy(), file.stat()
    changed[0, 0] *= -1
    file.write_bytes(file.read_bytes().replace(WEIGHT.tobytes(), changed.tobytes()))
    os.utime(file, ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    assert_close(result(build(path)[0]), [X @ changed])


def test_a_new_record_is_never_missed(path, build):
    store = MemoryStore()
    assert [build(path, db=store)[1] for _ in range(2)] == [True, False]
    for seconds in 1e-3, 1e-4:
        [record] = record_all(path, store, seconds=seconds)
        program, compiled = build(path, db=store)
        assert compiled and program.report["kernels"][0]["record"] == record.id
        assert not build(path, db=store)[1]
    assert build(path)[0].report["kernels"][0]["schedule"] == "default"


def test_a_hit_warns_and_refuses_as_a_compile_does(path, build):
    for _ in range(2):
        with pytest.warns(UserWarning, match="has no record"):
            build(path, missing="warn")
        with pytest.raises(tunewell.Error, match="no record"):
            build(path, missing="error")


def test_a_damaged_entry_is_compiled_again(path, build):
    build(path)
    [entry] = Path(os.environ["TUNEWELL_CACHE"]).glob("*.program")
    entry.write_bytes(entry.read_bytes()[:-1] + b"\xff")
    program, compiled = build(path)
    assert compiled and not build(path)[1]
    assert_close(result(program), [X @ WEIGHT])


def test_programs_count_towards_the_limit(path, build, monkeypatch):
    monkeypatch.setenv("TUNEWELL_CACHE_LIMIT", "60000")
    for n in range(8):
        weight = (WEIGHT + n).astype(np.float32).tobytes()
        build(path.read_bytes().replace(WEIGHT.tobytes(), weight))
    files = list(Path(os.environ["TUNEWELL_CACHE"]).iterdir())
    assert sum(file.stat().st_size for file in files) <= 60000
    assert 0 < sum(file.suffix == ".program" for file in files) < 8


def test_a_model_with_a_users_operator_is_never_served(path, build, monkeypatch):
    m = Dynamic(domains={"mine": 1})
    model = m.build(m.Grow(m.input(8, 32), domain="mine")).SerializeToString()
    for factor in 2, 3:
        monkeypatch.setitem(
            REGISTERED,
            ("Grow", "mine"),
            lambda x, by=factor: te.compute(x.shape, lambda i, j: x[i, j] * by),
        )
        assert_close(result(build(model)[0]), [X * factor])
    assert [build(path)[1] for _ in range(2)] == [True, False]
