"""Programs with dynamic shapes beside ONNX Runtime, also at sizes that they were not tuned for."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

import tunewell
from benchmarks import models, sequences
from benchmarks.peers import session
from benchmarks.results import Options, Row, significant, versions
from benchmarks.timing import check, relative_error, speedup, time_in_turns
from tunewell.compiler.dtypes import Array
from tunewell.database import MemoryStore

_RNG = np.random.default_rng(0)
_TURN, _PAUSE = 0.12, 0.03


@dataclass(frozen=True)
class Case:
    """It is tuned at `dims` for a share of the time, and timed at each of `sizes`."""

    model: Callable[[], Any]
    dims: dict[str, list[int]]
    share: float
    inputs: Callable[..., dict[str, Array]]
    sizes: Sequence[tuple[int, ...]]


def _tokens(*shape: int) -> dict[str, Array]:
    ids = _RNG.integers(30000, size=shape)
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": ids * 0}


def _images(batch: int, height: int, width: int) -> dict[str, Array]:
    return {"pixel_values": _RNG.standard_normal((batch, 3, height, width), "float32")}


CASES = {
    "minilm-dynamic": Case(
        partial(models.fetch, "minilm"),
        {"batch_size": [1, 4], "sequence_length": [16, 128]},
        1,
        _tokens,
        [(1, 16), (1, 128), (4, 128), (1, 1), (1, 77), (7, 33), (1, 511)],
    ),
    models.DYNAMIC_RESNET: Case(
        partial(models.fetch, models.DYNAMIC_RESNET),
        {"batch": [1], "height": [224], "width": [224]},
        1 / 2,
        _images,
        [(1, 224, 224), (3, 157, 203), (1, 65, 97), (1, 480, 640)],
    ),
    "lstm": Case(
        sequences.lstm,
        {"length": [32], "batch": [1, 8]},
        1 / 6,
        sequences.lstm_inputs,
        [(32, 1), (32, 8), (7, 3), (200, 1)],
    ),
    "detections": Case(
        sequences.detections, {"boxes": [1000]}, 1 / 12, sequences.boxes, [(1000,), (77,), (5000,)]
    ),
}


def measure(name: str, options: Options) -> Iterator[Row]:
    case, model = CASES[name], CASES[name].model()
    for threads in options.threads:
        common = {"db": MemoryStore(), "dims": case.dims, "threads": threads}
        if options.seconds:
            tunewell.tune(model, **common, seconds=options.seconds * case.share, progress=True)
        program = tunewell.compile(model, **common)
        peer = session(model if isinstance(model, Path) else model.SerializeToString(), threads)
        for sizes in case.sizes:
            inputs, label = case.inputs(*sizes), "x".join(map(str, sizes))
            ours, theirs = partial(program.run, inputs), partial(peer.run, None, inputs)
            check(f"{name} at {label}", relative_error(list(ours().values()), theirs()))
            calls = {"tunewell": ours, "onnxruntime": theirs}
            times = time_in_turns(calls, options.rounds, _TURN, _PAUSE)
            listed = (size in own for size, own in zip(sizes, case.dims.values(), strict=True))
            yield {
                "table": "dynamic",
                "name": name,
                "sizes": label,
                "threads": threads,
                "tuned": bool(options.seconds) and all(listed),
                "speedup": significant(speedup(*times.values()), 3),
                "ms": {key: significant(median(turns) * 1e3) for key, turns in times.items()},
                "peers": versions("onnxruntime"),
            }
