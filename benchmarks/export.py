"""Export a model to ONNX. Only this module needs PyTorch, and it does not need Tunewell.

python -m benchmarks.export resnet-18 [FILE] [--torchscript]
"""

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
import transformers

from benchmarks.models import DYNAMIC_RESNET, EXPORTED_SMOLLM, MODELS, SMOLLM, cached, inputs

_OUTPUTS = {
    "bert-base": ("last_hidden_state", "pooler_output"),
    "detr": ("logits", "pred_boxes"),
    "t5-encoder": ("last_hidden_state",),
    "whisper-encoder": ("last_hidden_state",),
}


def export(name: str, path: Path, *, dynamo: bool = True) -> None:
    """Write one file, by either of PyTorch's exporters. An interrupted export leaves none."""
    partial = path.with_suffix(".partial")
    dynamic = name == DYNAMIC_RESNET
    name = "resnet-18-odd" if dynamic else name
    network, examples = MODELS[name][0], inputs(name)
    outputs = _OUTPUTS.get(network, ("logits",))
    torch.onnx.export(
        _Positional(_network(network), list(examples), outputs).eval(),
        tuple(map(torch.from_numpy, examples.values())),
        partial,
        input_names=list(examples),
        output_names=outputs,
        dynamic_shapes=(({0: "batch", 2: "height", 3: "width"},),) if dynamic else None,
        dynamo=dynamo,
        external_data=False,
        verbose=False,
    )
    partial.replace(path)


def export_with_cache(repository: str, path: Path) -> None:
    """A language model, with the inputs and outputs that Optimum's exports have too."""
    partial = path.with_suffix(".partial")
    network = transformers.AutoModelForCausalLM.from_pretrained(repository, dtype=torch.float32)
    config, new, old = network.config, 3, 5
    parts = [f"{n}.{part}" for n in range(config.num_hidden_layers) for part in ("key", "value")]
    examples = {
        "input_ids": torch.zeros((1, new), dtype=torch.int64),
        "attention_mask": torch.ones((1, old + new), dtype=torch.int64),
        "position_ids": torch.arange(old, old + new)[None],
    }
    past = [torch.zeros(1, config.num_key_value_heads, old, config.head_dim) for _ in parts]
    length, total = {1: "sequence_length"}, {1: "total_sequence_length"}
    torch.onnx.export(
        _WithCache(network).eval(),
        (*examples.values(), past),
        partial,
        input_names=[*examples, *(f"past_key_values.{part}" for part in parts)],
        output_names=["logits", *(f"present.{part}" for part in parts)],
        dynamic_shapes=(length, total, length, [{2: "past_sequence_length"} for _ in parts]),
        external_data=False,
        verbose=False,
    )
    partial.replace(path)


def _network(name: str) -> torch.nn.Module:
    match name.split("-"):
        case ["resnet", _]:
            return transformers.ResNetForImageClassification.from_pretrained(f"microsoft/{name}")
        case ["vit", _]:
            return transformers.ViTForImageClassification.from_pretrained(
                "google/vit-base-patch16-224"
            )
        case ["bert", _]:
            return transformers.BertModel.from_pretrained("google-bert/bert-base-uncased")
        case ["detr"]:
            return transformers.DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50")
        case ["wav2vec2"]:
            return transformers.Wav2Vec2ForCTC.from_pretrained("facebook/wav2vec2-base-960h")
        case ["whisper", half]:
            whole = transformers.WhisperForConditionalGeneration.from_pretrained(
                "openai/whisper-tiny"
            )
        case ["t5", half]:
            # The newer exporter fails on this model's default attention.
            whole = transformers.T5ForConditionalGeneration.from_pretrained(
                "google-t5/t5-small", attn_implementation="eager"
            )
        case _:
            return _seeded(name)
    if half == "encoder":
        return whole.get_encoder()
    return _Decoder(whole.get_decoder(), whole.get_output_embeddings())


def _seeded(name: str) -> torch.nn.Module:
    torch.manual_seed(0)
    if name == "regnet-y":
        network = transformers.RegNetForImageClassification(
            transformers.RegNetConfig(num_labels=1000)
        )
    else:
        config = transformers.MobileNetV2Config(num_labels=1000)
        network = transformers.MobileNetV2ForImageClassification(config)
    # With the library's initialisation, activations vanish and any output would pass the check.
    for layer in network.modules():
        if isinstance(layer, torch.nn.Conv2d | torch.nn.Linear):
            torch.nn.init.kaiming_normal_(layer.weight, nonlinearity="linear")
        elif isinstance(layer, torch.nn.BatchNorm2d):
            torch.nn.init.uniform_(layer.weight, 1.0, 1.4)
            torch.nn.init.normal_(layer.bias, std=0.1)
    return network


class _Decoder(torch.nn.Module):
    """Every token's logits, with no cache."""

    def __init__(self, decoder: torch.nn.Module, head: torch.nn.Module) -> None:
        super().__init__()
        self.decoder, self.head = decoder, head

    def forward(self, **arguments: torch.Tensor) -> dict[str, torch.Tensor]:
        return {"logits": self.head(self.decoder(**arguments, use_cache=False).last_hidden_state)}


class _WithCache(torch.nn.Module):
    """Every new token's logits, and each layer's keys and values with theirs appended."""

    def __init__(self, network: torch.nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(
        self, ids: torch.Tensor, mask: torch.Tensor, places: torch.Tensor, past: list[torch.Tensor]
    ) -> list[torch.Tensor]:
        cache = transformers.DynamicCache(list(zip(past[::2], past[1::2], strict=True)))
        logits = self.network(ids, mask, places, past_key_values=cache, use_cache=True).logits
        return [logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))]


class _Positional(torch.nn.Module):
    """The exporters take and give tuples, where the library has keywords and records."""

    def __init__(
        self, network: Callable[..., Any], names: Sequence[str], outputs: Sequence[str]
    ) -> None:
        super().__init__()
        self.network, self.names, self.outputs = network, names, outputs

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        result = self.network(**dict(zip(self.names, tensors, strict=True)))
        return tuple(result[name] for name in self.outputs)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.export")
    parser.add_argument("model", choices=[*MODELS, DYNAMIC_RESNET, EXPORTED_SMOLLM])
    parser.add_argument("file", nargs="?", type=Path, help="default: the benchmark's cache")
    parser.add_argument("--torchscript", action="store_true", help="use the older exporter")
    options = parser.parse_args()
    file = options.file or cached(options.model)
    if options.model != EXPORTED_SMOLLM:
        export(options.model, file, dynamo=not options.torchscript)
    elif options.torchscript:
        parser.error(f"{EXPORTED_SMOLLM} needs the newer exporter; leave out --torchscript")
    else:
        export_with_cache(SMOLLM, file)
