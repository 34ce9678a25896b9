"""The benchmark's models, kept in the user's cache folder.

python -m benchmarks.models     # fetches them all, and prints where they are
"""

import subprocess
import sys
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from platformdirs import user_cache_path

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
    "bert-base-512": ("bert-base", (1, 512)),
}
# These have operators and forms that the others lack. A decoder's shape is that of its tokens.
WIDER = {
    name: (name, shape)
    for name, shape in {
        "bert-base": (1, 128),
        "detr": (1, 3, 480, 640),
        "whisper-encoder": (1, 80, 3000),
        "whisper-decoder": (1, 32),
        "t5-encoder": (1, 128),
        "t5-decoder": (1, 32),
        "wav2vec2": (1, 80000),
    }.items()
}
# Each is the int8 form of the model whose name it starts with.
QUANTISED = {f"{name}-int8": (HEADLINE | WIDER)[name] for name in (*HEADLINE, "bert-base")}
MODELS = HEADLINE | OTHERS | WIDER | QUANTISED
DYNAMIC_RESNET = "resnet-18-dynamic"
SMOLLM, EXPORTED_SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct", "smollm-exported"
_VOCABULARY = 30522


def cached(name: str) -> Path:
    return user_cache_path("tunewell-benchmarks", ensure_exists=True) / f"{name}.onnx"


def at_hand() -> list[str]:
    """DETR needs timm, and so another PyTorch: it counts once it has been exported by hand."""
    return [name for name in MODELS if name != "detr" or cached(name).exists()]


def fetch(name: str) -> Path:
    """The model's ONNX file, downloaded or exported on first use."""
    if name.startswith("minilm"):
        file = "onnx/model_quantized.onnx" if name in QUANTISED else "onnx/model.onnx"
        return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", file))
    path = cached(name)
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


def inputs(name: str, seed: int = 0) -> dict[str, np.ndarray]:
    (network, shape), rng = MODELS[name], np.random.default_rng(seed)

    def normal(*shape: int) -> np.ndarray:
        return rng.standard_normal(shape, dtype=np.float32)

    def tokens() -> np.ndarray:
        return rng.integers(_VOCABULARY, size=shape, dtype=np.int64)

    def ones(*shape: int) -> np.ndarray:
        return np.ones(shape, np.int64)

    match network:
        case "minilm" | "bert-base":
            mask = ones(*shape)
            return {"input_ids": tokens(), "attention_mask": mask, "token_type_ids": mask * 0}
        case "t5-encoder":
            return {"input_ids": tokens(), "attention_mask": ones(*shape)}
        case "t5-decoder":
            return {
                "input_ids": tokens(),
                "encoder_hidden_states": normal(1, 128, 512) / 8,
                "encoder_attention_mask": ones(1, 128),
            }
        case "whisper-encoder":
            return {"input_features": normal(*shape)}
        case "whisper-decoder":
            return {"input_ids": tokens(), "encoder_hidden_states": normal(1, 1500, 384)}
        case "wav2vec2":
            return {"input_values": normal(*shape)}
        case "detr":
            return {"pixel_values": normal(*shape), "pixel_mask": ones(1, *shape[2:])}
    return {"pixel_values": normal(*shape)}


if __name__ == "__main__":
    for model in (*at_hand(), DYNAMIC_RESNET):
        print(model, fetch(model))
