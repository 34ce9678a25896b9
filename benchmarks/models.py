"""The benchmark's models, kept in the user's cache folder.

python -m benchmarks.models     # fetches them all, and prints where they are
"""

import subprocess
import sys
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from platformdirs import user_cache_path

from tunewell.compiler.dtypes import Array

MODELS = ("resnet-18", "resnet-50", "mobilenet-v2", "minilm")
_TOKENS = 128
_VOCABULARY = 30522


def fetch(name: str) -> Path:
    """The model's ONNX file, downloaded or exported on first use."""
    if name == "minilm":
        return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    path = user_cache_path("tunewell-benchmarks", ensure_exists=True) / f"{name}.onnx"
    if not path.exists():
        print(f"Exporting {name} with PyTorch", file=sys.stderr)
        # PyTorch's threads and memory must stay out of the process that does the timing.
        command = [sys.executable, "-m", "benchmarks.export", name, str(path)]
        subprocess.run(command, check=True, stdout=sys.stderr, cwd=Path(__file__).parents[1])
    return path


def dims(name: str) -> dict[str, int]:
    return {"batch_size": 1, "sequence_length": _TOKENS} if name == "minilm" else {}


def inputs(name: str) -> dict[str, Array]:
    rng = np.random.default_rng(0)
    if name != "minilm":
        return {"pixel_values": rng.standard_normal((1, 3, 224, 224), dtype=np.float32)}
    ids = rng.integers(_VOCABULARY, size=(1, _TOKENS), dtype=np.int64)
    return {
        "input_ids": ids,
        "attention_mask": np.ones_like(ids),
        "token_type_ids": np.zeros_like(ids),
    }


if __name__ == "__main__":
    for model in MODELS:
        print(model, fetch(model))
