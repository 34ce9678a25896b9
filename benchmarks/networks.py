"""Tune one model, and time it beside the peers."""

import json
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from math import ceil
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

import tunewell
from benchmarks import models
from benchmarks.kernels import kernel_table
from benchmarks.peers import peers, session
from benchmarks.results import Options, Row, significant, versions
from benchmarks.timing import check, relative_error, speedup, time_in_turns

_PROFILE_REPEATS, _PROFILE_SECONDS = 50, 4
_UNSEEN_SEEDS = range(100, 108)  # The quantiser was calibrated on others.
_MOST_DISTANCE = 1.25


def measure(name: str, options: Options) -> Iterator[Row]:
    for threads in options.threads:
        yield _measure(name, threads, options)


def _measure(name: str, threads: int, options: Options) -> Row:
    path, dims, inputs = models.fetch(name), models.dims(name), models.inputs(name)
    db = options.folder / f"{name}.t{threads}.db"
    print(f"\n{name}, threads: {threads}{', database reused' * db.exists()}", flush=True)
    common = {"dims": dims, "threads": threads}
    if options.seconds:
        tunewell.tune(path, db=db, **common, seconds=options.seconds, progress=True)
    stores = ({"tuned": str(db)} if db.exists() else {}) | {"untuned": ":memory:"}
    ours = {key: tunewell.compile(path, db=store, **common) for key, store in stores.items()}
    best = next(iter(ours))

    theirs = peers(path, inputs, threads)
    calls = {key: partial(program.run, inputs) for key, program in ours.items()}
    floats = {}
    if name in models.QUANTISED:
        original = tunewell.compile(models.fetch(models.MODELS[name][0]), db=":memory:", **common)
        floats = {"float": partial(original.run, inputs)}
    times = time_in_turns(calls | theirs | floats, options.rounds)
    if name in models.QUANTISED:
        distances = _beside_floats(name, path, threads, ours).items()
        accuracy = {"distance": max(check(f"{name}, {k}", d, _MOST_DISTANCE) for k, d in distances)}
    else:
        expected = theirs["onnxruntime"]()
        check(f"{name} in OpenVINO", relative_error(list(theirs["openvino"]()), expected))
        errors = ((k, relative_error(list(call().values()), expected)) for k, call in calls.items())
        accuracy = {"error": max(check(f"{name}, {key}", error) for key, error in errors)}
    repeats = min(_PROFILE_REPEATS, ceil(_PROFILE_SECONDS / median(times[best])))
    print(kernel_table(ours[best], inputs, repeats), flush=True)

    slowest = {key: min(speedup(times[key], times[peer]) for peer in theirs) for key in ours}
    row = {
        "table": "models",
        "name": name,
        "threads": threads,
        "seconds": options.seconds,
        "rounds": options.rounds,
        "speedup": {key: significant(value, 3) for key, value in slowest.items()},
        "ms": {key: significant(median(turns) * 1e3) for key, turns in times.items()},
        **{key: significant(value, 2) for key, value in accuracy.items()},
        "peers": versions(*theirs),
    }
    if floats:
        row["over_float"] = significant(speedup(times["untuned"], times["float"]), 3)
    if threads == 1:
        ours[best].save(saved := db.with_suffix(".tw"))
        files = {"tunewell": saved, "onnxruntime": path}
        row["mb"] = {key: _in_new_process("fresh_run", key, files[key], name) for key in files}
        row["compile"] = _in_new_process("fresh_compile", path, stores[best], json.dumps(dims))
    return row


def _beside_floats(
    name: str, path: Path, threads: int, programs: dict[str, tunewell.Program]
) -> dict[str, float]:
    """Each program's distance from the float model's outputs, as a multiple of ONNX Runtime's."""
    samples = [models.inputs(name, seed) for seed in _UNSEEN_SEEDS]
    files = models.fetch(models.MODELS[name][0]), path
    sessions = [session(file, threads) for file in files]
    exact, theirs = (np.array([each.run(None, x)[0] for x in samples]) for each in sessions)
    return {
        key: float(
            np.linalg.norm([next(iter(program.run(x).values())) for x in samples] - exact)
            / np.linalg.norm(theirs - exact)
        )
        for key, program in programs.items()
    }


def _in_new_process(module: str, *arguments: object) -> Any:
    command = [sys.executable, "-m", f"benchmarks.{module}", *map(str, arguments)]
    return json.loads(subprocess.check_output(command, cwd=Path(__file__).parents[1]))
