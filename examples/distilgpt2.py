"""Generate 64 greedy tokens with distilgpt2, from one program for every length of its cache.

python examples/distilgpt2.py [MODEL] [--threads N] [--seconds S]

The model is exported first if it does not exist, which needs PyTorch.
"""

import argparse
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import onnxruntime

import tunewell

PROMPT = [464, 1266, 835, 284, 2193, 257, 649, 3303, 318]  # The best way to learn a new language is
DIMS = {"length": [1, 16], "past_length": [32]}
TOKENS, ROUNDS, DB = 64, 7, "distilgpt2.db"

Step = Callable[[dict[str, np.ndarray]], Sequence[np.ndarray]]


def generate(step: Step, names: Sequence[str]) -> list[int]:
    """The first step reads the whole prompt, with an empty cache. Each later one reads a token."""
    new, tokens = PROMPT, []
    cache: Sequence[np.ndarray] = [np.zeros((1, 12, 0, 64), "float32")] * (len(names) - 1)
    for _ in range(TOKENS):
        logits, *cache = step(dict(zip(names, [np.array([new]), *cache], strict=True)))
        tokens += (new := [int(logits[0, -1].argmax())])
    return tokens


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="distilgpt2.onnx")
    parser.add_argument("--threads", type=int, help="default: every physical core")
    parser.add_argument("--seconds", type=float, default=30, help="of tuning; default: 30")
    options = parser.parse_args()
    if not Path(options.model).exists():
        exporter = Path(__file__).with_name("export_distilgpt2.py")
        subprocess.run([sys.executable, exporter, options.model], check=True)

    common = {"db": DB, "dims": DIMS, "threads": options.threads}
    tunewell.tune(options.model, **common, seconds=options.seconds, progress=True)
    program = tunewell.compile(options.model, **common)
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = program.threads
    session = onnxruntime.InferenceSession(options.model, settings)

    names = [spec.name for spec in program.inputs]
    steps: dict[str, Step] = {
        "Tunewell": lambda inputs: list(program.run(inputs).values()),
        "ONNX Runtime": lambda inputs: session.run(None, inputs),
    }
    ours, theirs = (generate(step, names) for step in steps.values())
    print(f"Tokens: {ours}")
    if ours != theirs:
        sys.exit(f"ONNX Runtime generates others: {theirs}")

    times: dict[str, list[float]] = {name: [] for name in steps}
    for _ in range(ROUNDS):
        for name, step in steps.items():
            time.sleep(0.1)  # The last contender's threads are still spinning.
            started = time.perf_counter()
            generate(step, names)
            times[name].append(time.perf_counter() - started)
    print(
        f"ONNX Runtime generates the same. {program.target.cpu_model}, threads: {program.threads}"
    )
    for name, seconds in times.items():
        print(f"  {name:<14}{TOKENS / statistics.median(seconds):7.1f} tokens/s")


if __name__ == "__main__":
    try:
        main()
    except tunewell.Error as error:
        sys.exit(f"error: {error}")
