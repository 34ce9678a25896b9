"""Float models with an error budget, beside the peers on the float file and on a quantised one."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import tunewell
from benchmarks import models
from benchmarks.peers import peers, session
from benchmarks.quantise import quantise
from benchmarks.results import Options, Row, significant, versions
from benchmarks.samples import real_inputs
from benchmarks.timing import check, speedup, time_in_turns
from tunewell.compiler.dtypes import Array
from tunewell.compiler.samples.errors import relative_error
from tunewell.compiler.samples.sizes import Sample
from tunewell.database import MemoryStore

CASES = {f"{name}-budget": name for name in ("minilm", "resnet-50", "bert-base", "vit-b16")}
_BUDGET, _BUDGETS = 0.08, (0.001, 0.003, 0.01, 0.03, 0.08, 0.2)
_SAMPLES, _UNSEEN, _MOST_EXCESS = 16, 8, 1.25
_PLOTTED = "minilm", "resnet-50"


def measure(case: str, options: Options) -> Iterator[Row]:
    path, samples = models.fetch(name := CASES[case]), real_inputs(name, _SAMPLES)
    unseen = real_inputs(name, _UNSEEN, unseen=True)
    expected = list(map(partial(session(path, 1).run, None), unseen))

    def error_of(run: Callable[[Sample], Sequence[Array]]) -> float:
        return max(map(relative_error, map(run, unseen), expected))

    def within(budget: float, common: Mapping[str, Any]) -> tuple[tunewell.Program, float]:
        with warnings.catch_warnings(action="ignore"):  # A small budget may allow nothing.
            program = tunewell.compile(path, **common, max_error=budget)
        error = error_of(lambda each: list(program.run(each).values()))
        return program, check(f"{name} on unseen inputs", error, _MOST_EXCESS * budget)

    for threads in options.threads:
        common = {"db": MemoryStore(), "dims": models.dims(name), "threads": threads}
        common |= {"inputs": samples}
        if options.seconds:
            tunewell.tune(path, **common, max_error=_BUDGET, seconds=options.seconds, progress=True)
        is_plotted = name in _PLOTTED and threads == options.threads[-1]
        ours = {
            budget: within(budget, common) for budget in (_BUDGETS if is_plotted else [_BUDGET])
        }
        calls = {str(budget): partial(own.run, samples[0]) for budget, (own, _) in ours.items()}
        errors = {str(budget): error for budget, (_, error) in ours.items()}
        if is_plotted:
            file = _quantised(name, samples, options.folder)
            for key, call in peers(file, samples[0], threads).items():
                calls[key], errors[key] = call, error_of(partial(_run_peer, file, key, threads))
        theirs = {f"float {key}": call for key, call in peers(path, samples[0], threads).items()}
        times = time_in_turns(calls | theirs, options.rounds)
        ratios = {key: min(speedup(times[key], times[peer]) for peer in theirs) for key in calls}
        row = {"name": name, "threads": threads, "seconds": options.seconds}
        yield row | {
            "table": "budgets",
            "budget": _BUDGET,
            "speedup": significant(ratios[str(_BUDGET)], 3),
            "ms": significant(median(times[str(_BUDGET)]) * 1e3),
            "error": significant(ours[_BUDGET][0].report["precision"]["error"], 2),
            "unseen": significant(errors[str(_BUDGET)], 2),
            "peers": versions("onnxruntime", "openvino"),
        }
        if is_plotted:
            points = {k: [significant(errors[k], 2), significant(ratios[k], 3)] for k in calls}
            yield row | {"table": "trade-offs", "points": points}


def _quantised(name: str, samples: Sequence[Sample], folder: Path) -> Path:
    """The published file, or else one that is calibrated on the same samples."""
    if name == "minilm":
        return models.fetch("minilm-int8")
    quantise(name, file := folder / f"{name}-int8.onnx", samples)
    return file


def _run_peer(file: Path, peer: str, threads: int, inputs: Sample) -> Sequence[Array]:
    return peers(file, inputs, threads)[peer]()
