"""Start-up, the exported C library beside Python, and AVX2 beside OpenVINO.

python -m benchmarks.deploy [--parts NAME ...] [--seconds S] [--rounds N]
"""

import argparse
import os
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np

import tunewell
from benchmarks import models
from benchmarks.peers import peers
from benchmarks.race import TOLERANCE, race, relative_error, speedup
from benchmarks.tables import markdown
from tests.compiler.export.c_programs import build_example, run_example, start_example
from tunewell.compiler.target.host import host_target

Row = dict[str, str]

_AVX2 = "x86-64-v3"
_MODELS = {"resnet-18": None, "minilm": {"batch_size": [1], "sequence_length": [128]}}
_IMAGE = "import numpy; x = {'pixel_values': numpy.ones((1, 3, 224, 224), 'float32')}"
_FIRST_RESULT = {
    "Tunewell": "import tunewell; tunewell.load('model.tw').run(x)",
    "ONNX Runtime": "import onnxruntime; onnxruntime.InferenceSession({!r}).run(None, x)",
    "OpenVINO": "import openvino; openvino.compile_model({!r}, 'CPU')(x)",
}
_RUNS_A_TURN = 15


def start_up(folder: Path, options: argparse.Namespace) -> Iterator[Row]:
    """Whole processes, from their start to their end, with the files in the page cache."""
    model = str(models.fetch("resnet-50"))
    command = [sys.executable, "-m", "tunewell"]
    compiling = [*command, "compile", model, "--db", ":memory:", "-o", "model.tw"]
    in_python = f"import tunewell; tunewell.compile({model!r}, db=':memory:')"
    cases = {
        "`tunewell --help`": ([*command, "--help"], None),
        "`tunewell compile` of ResNet-50, with no cache": (compiling, "0"),
        "The same, repeated": (compiling, None),
        "Repeated in Python, with no file written": ([sys.executable, "-c", in_python], None),
    }
    for name, code in _FIRST_RESULT.items():
        script = f"{_IMAGE}; {code.format(model)}"
        cases[f"Import, load and first result: {name}"] = ([sys.executable, "-c", script], None)
    for name, (arguments, limit) in cases.items():
        env = os.environ | {"TUNEWELL_CACHE": str(folder), "TUNEWELL_CACHE_LIMIT": limit or ""}
        env.pop("PYTHONDONTWRITEBYTECODE", None)
        stamps = []
        for _ in range(6):
            subprocess.run(arguments, cwd=folder, env=env, check=True, capture_output=True)
            stamps.append(time.perf_counter())
        yield {"A new process": name, "Seconds": f"{np.median(np.diff(stamps)):.2f}"}
    calls = []
    for _ in range(6):
        started = time.perf_counter()
        tunewell.compile(model, db=":memory:")
        calls.append(time.perf_counter() - started)
    yield {"A new process": "(A repeated call within one)", "Seconds": f"{median(calls[1:]):.2f}"}


def beside_python(folder: Path, options: argparse.Namespace) -> Iterator[Row]:
    for name, dims in _MODELS.items():
        for threads in options.threads:
            inputs = models.inputs(name)
            made = tunewell.compile(models.fetch(name), db=":memory:", dims=dims, threads=threads)
            made.save(folder / "model.tw")
            loaded = tunewell.load(folder / "model.tw", threads=threads)
            main = build_example(loaded, folder)
            _check_equal(name, run_example(main, inputs, threads=threads), loaded.run(inputs))
            python = {"compiled": partial(made.run, inputs), "loaded": partial(loaded.run, inputs)}
            times: dict[str, list[float]] = {"C": [], "loaded": [], "compiled": []}
            for _ in range(options.rounds):
                said = start_example(main, inputs, threads=threads, runs=_RUNS_A_TURN).stdout
                times["C"] += [float(ms) / 1e3 for ms in re.findall(r"median: (\S+)", said)]
                for key, turns in race(python, 1, turn=0.15, pause=0.01).items():
                    times[key] += turns
            yield {
                "Model": name,
                "Threads": str(threads),
                **{f"{key}, ms": f"{median(turns) * 1e3:.2f}" for key, turns in times.items()},
                "C / loaded": f"{speedup(times['C'], times['loaded']):.2f}x",
            }


def under_valgrind(folder: Path, options: argparse.Namespace) -> Iterator[Row]:
    checking = ["valgrind", "--quiet", "--error-exitcode=9", "--leak-check=full"]
    checking += ["--errors-for-leak-kinds=all", "--fair-sched=yes"]
    for name, dims in _MODELS.items():
        inputs = models.inputs("minilm-odd" if dims else name)
        program = tunewell.compile(models.fetch(name), db=":memory:", dims=dims, target=_AVX2)
        outputs = run_example(build_example(program, folder), inputs, checking, runs=1)
        _check_equal(name, outputs, program.run(inputs))
        yield {"Model": name, "valgrind": "no error and no leak"}


def on_avx2(folder: Path, options: argparse.Namespace) -> Iterator[Row]:
    os.environ["ONEDNN_MAX_CPU_ISA"] = "AVX2"  # OpenVINO reads it when it first compiles.
    for name in _MODELS:
        for threads in options.threads:
            path, inputs = models.fetch(name), models.inputs(name)
            common = {"dims": models.dims(name), "threads": threads, "target": _AVX2}
            tunewell.tune(path, db=folder / "avx2.db", seconds=options.seconds, **common)
            ours = {
                key: partial(tunewell.compile(path, db=db, **common).run, inputs)
                for key, db in (("tuned", folder / "avx2.db"), ("untuned", ":memory:"))
            }
            theirs = peers(path, inputs, threads)
            times = race(ours | {"openvino": theirs["openvino"]}, options.rounds)
            error = relative_error(list(ours["tuned"]().values()), theirs["onnxruntime"]())
            if not error <= TOLERANCE:
                sys.exit(f"{name} is off by {error:.1e}")
            yield {
                "Model": name,
                "Threads": str(threads),
                **{f"{key}, ms": f"{median(turns) * 1e3:.2f}" for key, turns in times.items()},
                **{f"{k} / peer": f"{speedup(times[k], times['openvino']):.2f}x" for k in ours},
                "Error": f"{error:.0e}",
            }


def _check_equal(name: str, got: dict[str, np.ndarray], want: dict[str, np.ndarray]) -> None:
    if not all(np.array_equal(got[key], array) for key, array in want.items()):
        sys.exit(f"{name}: C's values are not Python's")


_PARTS = {"start-up": start_up, "c": beside_python, "valgrind": under_valgrind, "avx2": on_avx2}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--parts", nargs="+", choices=_PARTS, default=list(_PARTS))
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--seconds", type=float, default=30, help="for each tune for AVX2")
    parser.add_argument("--rounds", type=int, default=20)
    options = parser.parse_args()
    print(host_target().cpu_model)
    for part in options.parts:
        with TemporaryDirectory() as folder:
            print(f"\n{markdown(list(_PARTS[part](Path(folder), options)))}", flush=True)


if __name__ == "__main__":
    main()
