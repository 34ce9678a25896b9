"""Race programs with dynamic shapes against ONNX Runtime, at sizes that they were not tuned for.

python -m benchmarks.dynamic [--models NAME...] [--threads N] [--seconds S] [--rounds N]
"""

import argparse
import sys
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
from benchmarks.race import TOLERANCE, race, relative_error, speedup
from benchmarks.tables import markdown
from tunewell.compiler.dtypes import Array
from tunewell.compiler.target.host import host_target
from tunewell.database import MemoryStore

_RNG = np.random.default_rng(0)
_TURN, _PAUSE = 0.12, 0.03


@dataclass(frozen=True)
class Case:
    """It is tuned at `dims` for a share of the time, and raced at each of `sizes`."""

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


_TUNED = [(1, 16), (1, 128), (4, 16), (4, 128)]
CASES = {
    "minilm": Case(
        partial(models.fetch, "minilm"),
        {"batch_size": [1, 4], "sequence_length": [16, 128]},
        1,
        _tokens,
        [*_TUNED, (1, 1), (1, 3), (1, 7), (3, 13), (1, 45), (1, 77), (7, 33), (2, 200), (1, 511)],
    ),
    "resnet-18": Case(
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


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.dynamic", description=__doc__)
    parser.add_argument("--models", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--threads", type=int, default=1, help="default: 1")
    parser.add_argument("--seconds", type=float, default=120, help="MiniLM's tune; default: 120")
    parser.add_argument("--rounds", type=int, default=10, help="of each race; default: 10")
    options = parser.parse_args()
    rows = [row for name in options.models for row in _measure(name, options)]
    print(f"{host_target().cpu_model}, threads: {options.threads}\n{markdown(rows)}")


def _measure(name: str, options: argparse.Namespace) -> Iterator[dict[str, str]]:
    case, model = CASES[name], CASES[name].model()

    def tuned(dims: dict[str, Any], seconds: float) -> tunewell.Program:
        common = {"db": MemoryStore(), "dims": dims, "threads": options.threads}
        if seconds:
            tunewell.tune(model, **common, seconds=seconds, progress=True)
        return tunewell.compile(model, **common)

    program = tuned(case.dims, options.seconds * case.share)
    peer = session(model if isinstance(model, Path) else model.SerializeToString(), options.threads)

    def error(inputs: dict[str, Array]) -> float:
        found = relative_error(list(program.run(inputs).values()), peer.run(None, inputs))
        if not found <= TOLERANCE:
            sys.exit(f"{name} is off by {found:.1e} at {[a.shape for a in inputs.values()]}")
        return found

    if name == "minilm":
        worst = max(error(_tokens(1, length)) for length in range(1, 513))
        print(f"MiniLM's largest error at the lengths from 1 to 512: {worst:.0e}")
    for sizes in case.sizes:
        inputs = case.inputs(*sizes)
        calls = {"ours": partial(program.run, inputs), "peer": partial(peer.run, None, inputs)}
        is_tuned = all(size in own for size, own in zip(sizes, case.dims.values(), strict=True))
        if is_tuned and name == "minilm":  # It gets the time that each of the variants had.
            fixed = tuned(dict(zip(case.dims, sizes, strict=True)), options.seconds / len(_TUNED))
            calls["fixed"] = partial(fixed.run, inputs)
        times = race(calls, options.rounds, _TURN, _PAUSE)
        ratios = {key: f"{speedup(times['ours'], own):.2f}x" for key, own in times.items()}
        yield {
            "Model": name,
            "Sizes": "x".join(map(str, sizes)) + " (tuned)" * is_tuned,
            "Tunewell, ms": f"{median(times['ours']) * 1e3:.2f}",
            "ONNX Runtime, ms": f"{median(times['peer']) * 1e3:.2f}",
            "Beside it": ratios["peer"],
            "Beside fixed shapes": ratios.get("fixed", ""),
            "Error": f"{error(inputs):.0e}",
        }


if __name__ == "__main__":
    main()
