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

# Each model's network, and the shape of its input.
HEADLINE = {
    "resnet-18": ("resnet-18", (1, 3, 224, 224)),
    "resnet-50": ("resnet-50", (1, 3, 224, 224)),
    "mobilenet-v2": ("mobilenet-v2", (1, 3, 224, 224)),
    "minilm": ("minilm", (1, 128)),
}
# These watch that the gains are general.
OTHERS = {
    "resnet-18-batch-8": ("resnet-18", (8, 3, 224, 224)),
    "resnet-18-odd": ("resnet-18", (3, 3, 157, 203)),
    "regnet-y": ("regnet-y", (1, 3, 224, 224)),
    "vit-b16": ("vit-b16", (1, 3, 224, 224)),
    "minilm-odd": ("minilm", (1, 77)),
}
# Each is the int8 form of the model whose name it starts with.
QUANTISED = {f"{name}-int8": model for name, model in HEADLINE.items()}
MODELS = HEADLINE | OTHERS | QUANTISED
DYNAMIC_RESNET = "resnet-18-dynamic"
_VOCABULARY = 30522


def fetch(name: str) -> Path:
    """The model's ONNX file, downloaded or exported on first use."""
    if name.startswith("minilm"):
        file = "onnx/model_quantized.onnx" if name in QUANTISED else "onnx/model.onnx"
        return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", file))
    path = user_cache_path("tunewell-benchmarks", ensure_exists=True) / f"{name}.onnx"
    if not path.exists():
        print(f"Making {name}", file=sys.stderr)
        # PyTorch's threads and memory must stay out of the process that does the timing.
        how = ["quantise", MODELS[name][0]] if name in QUANTISED else ["export", name]
        command = [sys.executable, "-m", f"benchmarks.{how[0]}", how[1], str(path)]
        subprocess.run(command, check=True, stdout=sys.stderr, cwd=Path(__file__).parents[1])
    return path


def dims(name: str) -> dict[str, int]:
    network, shape = MODELS[name]
    return {"batch_size": shape[0], "sequence_length": shape[1]} if network == "minilm" else {}


def inputs(name: str, seed: int = 0) -> dict[str, Array]:
    (network, shape), rng = MODELS[name], np.random.default_rng(seed)
    if network != "minilm":
        return {"pixel_values": rng.standard_normal(shape, dtype=np.float32)}
    ids = rng.integers(_VOCABULARY, size=shape, dtype=np.int64)
    return {
        "input_ids": ids,
        "attention_mask": np.ones_like(ids),
        "token_type_ids": np.zeros_like(ids),
    }


if __name__ == "__main__":
    for model in (*MODELS, DYNAMIC_RESNET):
        print(model, fetch(model))
