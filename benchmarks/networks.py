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
    profile = zip(tuned.report["kernels"], tuned.profile(inputs, _PROFILE_REPEATS), strict=True)
    return {
        "model": name,
        "threads": threads,
        "tuning": tuning,
        "compile": fresh,
        "memory": memory,
        "weight_growth": max(saved.stat().st_size - path.stat().st_size, 0),
        "seconds": {key: median(turns) for key, turns in times.items()},
        "speedup": {key: min(speedup(times[key], times[peer]) for peer in theirs) for key in ours},
        "errors": {key: relative_error(arrays, expected) for key, arrays in outputs.items()},
        "kernels": [{**kernel, "seconds": taken} for kernel, taken in profile],
    }


def _in_new_process(module: str, *arguments: object) -> Any:
    command = [sys.executable, "-m", f"benchmarks.{module}", *map(str, arguments)]
    return json.loads(subprocess.check_output(command, cwd=Path(__file__).parents[1]))
