"""Short tunes beside a long one, and the latency that a tune reports beside `tunewell bench`."""

import json
import os
import subprocess
import sys
import warnings
from collections.abc import Iterator
from functools import partial
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import tunewell
from benchmarks import dynamic, models
from benchmarks.results import Options, Row, significant
from benchmarks.timing import speedup, time_in_turns
from tunewell.compiler.building.cache import FOLDER_VARIABLE
from tunewell.database import MemoryStore

# Each one's model, and a related one.
CASES = {
    "mobilenet-v2-short": ("mobilenet-v2", "regnet-y"),
    "resnet-50-short": ("resnet-50", "resnet-18"),
    "minilm-dynamic-short": ("minilm-dynamic", "minilm-odd"),
}
_FIRST, _SHORT, _RELATED, _AFTER = 15, 20, 30, 10  # seconds
_TURN, _PAUSE = 0.12, 0.03


def measure(case: str, options: Options) -> Iterator[Row]:
    name, related = CASES[case]
    if own := dynamic.CASES.get(name):
        path, dims = own.model(), own.dims
        samples = [own.inputs(*sizes) for sizes in product(*dims.values())]
    else:
        path, dims, samples = models.fetch(name), models.dims(name), [models.inputs(name)]
    for threads in options.threads:
        stores = {key: MemoryStore() for key in ("first", "short", "after", "long")}
        common = {"dims": dims, "threads": threads}
        first = _tune(path, stores["first"], _FIRST, **common)
        _tune(path, stores["short"], _SHORT, **common)
        other = {"dims": models.dims(related), "threads": threads}
        _tune(models.fetch(related), stores["after"], _RELATED, **other)
        _tune(path, stores["after"], _AFTER, **common)
        result = _tune(path, stores["long"], options.seconds, **common)
        long = tunewell.compile(path, db=stores.pop("long"), **common)
        long.save(saved := options.folder / f"{name}.tw")
        reported = [each.seconds / _bench(saved, each.dims) for each in result.measured]

        programs = {key: tunewell.compile(path, db=own, **common) for key, own in stores.items()}
        shares: dict[str, list[float]] = {key: [] for key in programs}
        for inputs in samples:
            calls = {k: partial(own.run, inputs) for k, own in (programs | {"long": long}).items()}
            times = time_in_turns(calls, options.rounds, _TURN, _PAUSE)
            for key, found in shares.items():
                found.append(speedup(times[key], times["long"]))
        yield {
            "table": "short-tunes",
            "name": name,
            "threads": threads,
            "seconds": options.seconds,
            "untuned": len(first.untuned),
            "took": significant(first.seconds, 3),
            "shares": {key: significant(min(found), 3) for key, found in shares.items()},
            "reported": [significant(extreme(reported), 3) for extreme in (min, max)],
        }


def _tune(path: Path, store: MemoryStore, seconds: float, **options: Any) -> tunewell.TuneResult:
    """With no machine code from any earlier compile or tune."""
    with (
        TemporaryDirectory() as cache,
        patch.dict(os.environ, {FOLDER_VARIABLE: cache}),
        warnings.catch_warnings(action="ignore"),
    ):
        return tunewell.tune(path, db=store, seconds=seconds, **options)


def _bench(program: Path, dims: dict[str, int]) -> float:
    sizes = [f"--dim={name}={size}" for name, size in dims.items()]
    command = [sys.executable, "-m", "tunewell", "bench", str(program), "--json", *sizes]
    return float(json.loads(subprocess.check_output(command))["seconds"])
