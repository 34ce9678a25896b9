"""Tune one model, and race it against the peers."""

import json
import subprocess
import sys
from pathlib import Path
from statistics import median
from typing import Any

import tunewell
from benchmarks import models
from benchmarks.peers import peers
from benchmarks.race import race, relative_error, speedup

_PROFILE_REPEATS = 50


def measure_model(name: str, threads: int, db: Path, seconds: float, rounds: int) -> dict[str, Any]:
    path, dims, inputs = models.fetch(name), models.dims(name), models.inputs(name)
    tuning = None
    if seconds:
        result = tunewell.tune(
            path, db=db, dims=dims, threads=threads, seconds=seconds, progress=True
        )
        tuning = {"timed": result.timed, "failed": result.failed, "seconds": result.seconds}
    fresh = _fresh_compile(path, db, threads, dims)
    tuned = tunewell.compile(path, db=db, dims=dims, threads=threads)
    untuned = tunewell.compile(path, db=":memory:", dims=dims, threads=threads)

    theirs = peers(path, inputs, threads)
    ours = {"tuned": tuned, "untuned": untuned}
    times = race({key: lambda p=p: p.run(inputs) for key, p in ours.items()} | theirs, rounds)
    expected = theirs["onnxruntime"]()
    outputs = {key: list(program.run(inputs).values()) for key, program in ours.items()}
    outputs["openvino"] = list(theirs["openvino"]())
    profile = zip(tuned.report["kernels"], tuned.profile(inputs, _PROFILE_REPEATS), strict=True)
    return {
        "model": name,
        "threads": threads,
        "tuning": tuning,
        "compile": fresh,
        "seconds": {key: median(turns) for key, turns in times.items()},
        "speedup": {key: min(speedup(times[key], times[peer]) for peer in theirs) for key in ours},
        "errors": {key: relative_error(arrays, expected) for key, arrays in outputs.items()},
        "kernels": [{**kernel, "seconds": taken} for kernel, taken in profile],
    }


def _fresh_compile(path: Path, db: Path, threads: int, dims: dict[str, int]) -> Any:
    arguments = [str(path), str(db), str(threads), json.dumps(dims)]
    command = [sys.executable, "-m", "benchmarks.fresh_compile", *arguments]
    return json.loads(subprocess.check_output(command, cwd=Path(__file__).parents[1]))
