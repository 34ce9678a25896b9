import json
import multiprocessing
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from tests.compiler.runtime.graphs import add, multiply, program, sum_and_difference, take, var
from tunewell.compiler.errors import Error
from tunewell.compiler.graph.nodes import Constant, Projection, Tuple
from tunewell.compiler.program import load
from tunewell.compiler.runtime.executable import TensorSpec
from tunewell.compiler.target.host import default_threads, host_target
from tunewell.compiler.target.target import Target

X = np.arange(6, dtype="float32")
FUTURE = replace(host_target(1), features=(*host_target(1).features, "amx-fp8", "xop"))


def squares(size, threads=None):
    """`(x + 1) * (x - 1)`, through weights, scratch memory and the arena."""
    x = var("x", size)
    pair = sum_and_difference(Tuple((x, Constant(np.ones(size, "float32")))))
    return program([x], {"y": multiply(Projection(pair, 0), Projection(pair, 1))}, threads)


def assert_squares(compiled, seed):
    x = np.random.default_rng(seed).random(compiled.inputs[0].shape, "float32")
    np.testing.assert_array_equal(compiled.run({"x": x})["y"], (x + 1) * (x - 1))


def doubling(target):
    x = var("x", 6)
    return program([x], {"y": add(x, x, target)}, target=target)


def test_a_program_describes_itself():
    compiled = squares(6)
    assert compiled.inputs == [TensorSpec("x", "float32", (6,))]
    assert compiled.outputs == [TensorSpec("y", "float32", (6,))]
    assert (compiled.target, compiled.threads) == (host_target(2), 2)
    assert json.loads(json.dumps(compiled.report)) == compiled.report
    assert "['x'] -> ['y']" in repr(compiled)


@pytest.mark.parametrize("threads", [1, 2, 3, 33])
def test_a_program_is_right_on_any_number_of_threads(threads):
    assert_squares(squares(20_011, threads), threads)


@pytest.mark.parametrize("threads", [0, -1, 1.5, "2", 10**6])
def test_a_bad_thread_count_is_refused(threads):
    with pytest.raises(Error, match="threads"):
        squares(6, threads)


def test_python_threads_run_one_program_at_once():
    compiled = squares(20_011)
    with ThreadPoolExecutor(6) as executor:
        list(executor.map(lambda seed: assert_squares(compiled, seed), range(600)))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")
def test_a_forked_child_and_its_parent_run_one_program_at_once():
    def run_many(first_seed):
        for seed in range(first_seed, first_seed + 50):
            assert_squares(compiled, seed)

    compiled = squares(300_000)  # The arena is large enough to be a mapping of its own.
    assert_squares(compiled, 0)
    child = multiprocessing.get_context("fork").Process(target=run_many, args=(100,), daemon=True)
    child.start()
    run_many(0)
    child.join(60)
    assert child.exitcode == 0


def test_a_bad_index_names_the_first_kernel_that_met_it_and_the_program_still_works():
    x, ids = var("x", 6), var("ids", 6, dtype="int64")
    compiled = program([x, ids], {"y": take(take(add(x, x), ids), ids)})
    with pytest.raises(Error, match=r"out of range in kernel 1 \(take\).* 'ids'"):
        compiled.run({"x": X, "ids": [0, 1, 2, 3, 4, 6]})
    assert compiled.run({"x": X, "ids": [1, 2, 3, 4, 5, 0]})["y"].tolist() == [4, 6, 8, 10, 0, 2]


def test_a_profile_has_a_time_for_each_kernel():
    compiled = squares(20_011)
    seconds = compiled.profile({"x": np.ones(20_011, "float32")}, 5)
    assert len(seconds) == len(compiled.report["kernels"]) == 2
    assert all(0 < each < 10 for each in seconds)
    assert_squares(compiled, 0)
    assert program([], {"c": Constant(X)}).profile({}, 2) == []
    with pytest.raises(Error, match="repeats"):
        compiled.profile({"x": X}, 0)


def test_a_loaded_program_takes_this_machines_threads(tmp_path):
    squares(6, threads=7).save(tmp_path / "a.tw")
    assert load(tmp_path / "a.tw").threads == default_threads()
    assert load(tmp_path / "a.tw", threads=5).threads == 5


def other_architecture():
    arch = "aarch64" if host_target().arch == "x86_64" else "x86_64"
    return Target(arch, "generic", (), "another", 1)


@pytest.mark.parametrize(
    ("target", "lacking"), [(FUTURE, "xop"), (other_architecture(), other_architecture().arch)]
)
def test_a_program_for_another_cpu_saves_but_neither_runs_nor_loads(tmp_path, target, lacking):
    compiled = doubling(target)
    compiled.save(tmp_path / "other.tw")
    with pytest.raises(Error, match=f"this CPU lacks: .*{lacking}"):
        compiled.run({"x": X})
    with pytest.raises(Error, match=rf"other\.tw .* this CPU lacks: .*{lacking}"):
        load(tmp_path / "other.tw")


def test_load_takes_the_best_file_that_runs_here(tmp_path):
    baseline = replace(host_target(2), features=(), cpu_model="another")
    targets = [baseline, FUTURE, host_target(1), host_target(2)]
    paths = [tmp_path / f"{n}.tw" for n in range(len(targets))]
    for target, path in zip(targets, paths, strict=True):
        doubling(target).save(path)
    assert load(*paths, threads=2).target == host_target(2)
    assert load(*reversed(paths), threads=1).target == host_target(1)
    assert load(*paths[:2]).target == baseline
    assert load(*paths[:2]).run({"x": X})["y"].tolist() == (2 * X).tolist()
    with pytest.raises(Error, match="no file"):
        load()


@pytest.mark.slow
def test_a_fresh_process_runs_a_file_without_the_compilers_libraries(tmp_path):
    squares(6).save(tmp_path / "a.tw")
    script = """
import sys
from tunewell.compiler.program import load
print(load("a.tw", threads=2).run({"x": [0, 1, 2, 3, 4, 5]})["y"].tolist())
print([n for n in ("onnx", "ml_dtypes", "sqlalchemy", "typer", "rich") if n in sys.modules])
"""
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert printed.splitlines() == ["[-1.0, 0.0, 3.0, 8.0, 15.0, 24.0]", "[]"]
