"""Tune MiniLM for a minute, check it against ONNX Runtime, and compare their latency."""

import statistics
import sys
import time
import timeit

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download

import tunewell

REPOSITORY, FILE = "Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"
MODEL = f"hf://{REPOSITORY}/{FILE}"
DIMS = {"batch_size": 1, "sequence_length": 128}
DB = "minilm.db"


def main() -> None:
    print(f"Tuning {MODEL} at 1x128 for 60 s, into {DB}", flush=True)
    result = tunewell.tune(MODEL, db=DB, dims=DIMS, seconds=60, progress=True)
    print(f"Tried {result.trials} candidates in {result.seconds:.0f} s; {result.failed} failed")

    tuned = tunewell.compile(MODEL, db=DB, dims=DIMS)
    untuned = tunewell.compile(MODEL, db=":memory:", dims=DIMS)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = tuned.threads
    session = onnxruntime.InferenceSession(hf_hub_download(REPOSITORY, FILE), options)

    ids = np.random.default_rng(0).integers(30000, size=(1, 128))
    inputs = {
        "input_ids": ids,
        "attention_mask": np.ones_like(ids),
        "token_type_ids": np.zeros_like(ids),
    }
    (expected,) = session.run(None, inputs)
    for name, program in {"untuned": untuned, "tuned": tuned}.items():
        output = program.run(inputs)["last_hidden_state"]
        error = np.abs(output - expected).max() / np.abs(expected).max()
        print(f"The {name} program differs from ONNX Runtime by {error:.1e} of the largest output")
        if not error <= 1e-4:
            sys.exit("That is more than the 1e-4 allowed")

    contenders = {
        "Tunewell, untuned": lambda: untuned.run(inputs),
        "Tunewell, tuned": lambda: tuned.run(inputs),
        "ONNX Runtime": lambda: session.run(None, inputs),
    }
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(10):
        for name, call in contenders.items():
            time.sleep(0.1)  # The last contender's threads are still spinning.
            times[name] += timeit.repeat(call, number=1, repeat=10)
    print(f"\nMedian latency on {tuned.target.cpu_model}, threads: {tuned.threads}")
    for name, seconds in times.items():
        print(f"  {name:<18}{statistics.median(seconds) * 1e3:7.1f} ms")


if __name__ == "__main__":
    try:
        main()
    except tunewell.Error as error:
        sys.exit(f"error: {error}")
