"""Tune one model, and race it against the peers."""

import json
import subprocess
import sys
from math import ceil
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

import tunewell
from benchmarks import models
from benchmarks.peers import peers, session
from benchmarks.race import race, relative_error, speedup

_PROFILE_REPEATS, _PROFILE_SECONDS = 50, 4
_UNSEEN_SEEDS = range(100, 108)  # The quantiser was calibrated on others.
_MOST_DISTANCE = 1.25


def measure_model(name: str, threads: int, db: Path, seconds: float, rounds: int) -> dict[str, Any]:
    path, dims, inputs = models.fetch(name), models.dims(name), models.inputs(name)
    tuning = None
    if seconds:
        result = tunewell.tune(
            path, db=db, dims=dims, threads=threads, seconds=seconds, progress=True
        )
        tuning = {"timed": result.timed, "failed": result.failed, "seconds": result.seconds}
        tuning["recorded"] = sum(k.count * (k.seconds or 0) for k in result.kernels)
    fresh = _in_new_process("fresh_compile", path, db, threads, json.dumps(dims))
    tuned = tunewell.compile(path, db=db, dims=dims, threads=threads)
    untuned = tunewell.compile(path, db=":memory:", dims=dims, threads=threads)
    tuned.save(saved := db.with_suffix(".tw"))
    memory = {
        runtime: _in_new_process("fresh_run", runtime, file, name, threads)
        for runtime, file in (("tunewell", saved), ("onnxruntime", path))
    }

    theirs = peers(path, inputs, threads)
    ours = {"tuned": tuned, "untuned": untuned}
    times = race({key: lambda p=p: p.run(inputs) for key, p in ours.items()} | theirs, rounds)
    expected = theirs["onnxruntime"]()
    outputs = {key: list(program.run(inputs).values()) for key, program in ours.items()}
    outputs["openvino"] = list(theirs["openvino"]())
    checks: dict[str, Any] = {
        "errors": {key: relative_error(arrays, expected) for key, arrays in outputs.items()}
    }
    if name in models.QUANTISED:
        checks = _beside_floats(name, path, threads, ours)
    repeats = min(_PROFILE_REPEATS, ceil(_PROFILE_SECONDS / median(times["tuned"])))
    profile = zip(tuned.report["kernels"], tuned.profile(inputs, repeats), strict=True)
    return {
        "model": name,
        "threads": threads,
        "tuning": tuning,
        "compile": fresh,
        "memory": memory,
        "weight_growth": max(saved.stat().st_size - path.stat().st_size, 0),
        "seconds": {key: median(turns) for key, turns in times.items()},
        "speedup": {key: min(speedup(times[key], times[peer]) for peer in theirs) for key in ours},
        **checks,
        "kernels": [{**kernel, "seconds": taken} for kernel, taken in profile],
    }


def _beside_floats(
    name: str, path: Path, threads: int, programs: dict[str, tunewell.Program]
) -> dict[str, Any]:
    """Each program's distance from the float model's outputs, as a multiple of ONNX Runtime's."""
    samples = [models.inputs(name, seed) for seed in _UNSEEN_SEEDS]
    files = models.fetch(models.MODELS[name][0]), path
    sessions = [session(file, threads) for file in files]
    exact, theirs = (np.array([each.run(None, x)[0] for x in samples]) for each in sessions)
    errors = {
        key: float(
            np.linalg.norm([next(iter(program.run(x).values())) for x in samples] - exact)
            / np.linalg.norm(theirs - exact)
        )
        for key, program in programs.items()
    }
    return {"errors": errors, "allowed": _MOST_DISTANCE}


def _in_new_process(module: str, *arguments: object) -> Any:
    command = [sys.executable, "-m", f"benchmarks.{module}", *map(str, arguments)]
    return json.loads(subprocess.check_output(command, cwd=Path(__file__).parents[1]))
