"""Export a vision model to ONNX. Only this module needs PyTorch.

python -m benchmarks.export resnet-18 resnet-18.onnx
"""

import sys
from pathlib import Path

import torch
import transformers

from benchmarks.models import DYNAMIC_RESNET, MODELS


def export(name: str, path: Path, *, dynamo: bool = True) -> None:
    """Write one file, by either of PyTorch's exporters. An interrupted export leaves none."""
    partial = path.with_suffix(".partial")
    dynamic = name == DYNAMIC_RESNET
    network, shape = MODELS["resnet-18-odd" if dynamic else name]
    sizes = {0: "batch", 2: "height", 3: "width"}
    torch.onnx.export(
        _Logits(_network(network)).eval(),
        (torch.zeros(shape),),
        partial,
        input_names=["pixel_values"],
        output_names=["logits"],
        dynamic_shapes=(sizes,) if dynamic else None,
        dynamo=dynamo,
        external_data=False,
        verbose=False,
    )
    partial.replace(path)


def _network(name: str) -> torch.nn.Module:
    if name == "vit-b16":
        return transformers.ViTForImageClassification.from_pretrained("google/vit-base-patch16-224")
    if name.startswith("resnet"):
        return transformers.ResNetForImageClassification.from_pretrained(f"microsoft/{name}")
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


class _Logits(torch.nn.Module):
    def __init__(self, network: torch.nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, pixel_values: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = self.network(pixel_values).logits
        return logits


if __name__ == "__main__":
    export(sys.argv[1], Path(sys.argv[2]))
