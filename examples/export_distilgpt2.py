"""Export distilgpt2 to ONNX, with a key-value cache. Needs torch, transformers and onnxscript.

python examples/export_distilgpt2.py distilgpt2.onnx
"""

import sys

import torch
import transformers

LAYERS, HEADS, WIDTH = 6, 12, 64
PARTS = [f"{layer}.{part}" for layer in range(LAYERS) for part in ("key", "value")]


class Step(torch.nn.Module):
    """From new tokens and the cache, the last token's logits and the longer cache."""

    def __init__(self) -> None:
        super().__init__()
        self.network = transformers.GPT2LMHeadModel.from_pretrained("distilbert/distilgpt2")

    def forward(self, input_ids: torch.Tensor, past: list[torch.Tensor]) -> list[torch.Tensor]:
        cache = transformers.DynamicCache(list(zip(past[::2], past[1::2], strict=True)))
        result = self.network(input_ids, past_key_values=cache, use_cache=True, logits_to_keep=1)
        layers = result.past_key_values.layers
        return [result.logits, *(part for layer in layers for part in (layer.keys, layer.values))]


def export(path: str) -> None:
    new, old = (torch.export.Dim(name, max=512) for name in ("length", "past_length"))
    torch.onnx.export(
        Step().eval(),
        (torch.zeros((1, 3), dtype=torch.int64), [torch.zeros(1, HEADS, 5, WIDTH) for _ in PARTS]),
        path,
        input_names=["input_ids", *(f"past.{part}" for part in PARTS)],
        output_names=["logits", *(f"present.{part}" for part in PARTS)],
        dynamic_shapes=({1: new}, [{2: old} for _ in PARTS]),
        external_data=False,
        verbose=False,
    )


if __name__ == "__main__":
    export(sys.argv[1])
