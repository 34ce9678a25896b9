"""Quantise a model with ONNX Runtime: statically if it takes images, and else dynamically.

python -m benchmarks.quantise resnet-18 resnet-18-int8.onnx
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from onnxruntime import quantization

from benchmarks import models

_SAMPLES = 8


class _Samples(quantization.CalibrationDataReader):
    def __init__(self, name: str) -> None:
        self._samples = (models.inputs(name, seed) for seed in range(1, _SAMPLES + 1))

    def get_next(self) -> dict | None:
        return next(self._samples, None)


def quantise(name: str, path: Path, **options: object) -> None:
    """By default as ONNX Runtime is fastest on x86-64: unsigned activations, signed weights."""
    settings = {"per_channel": True, "activation_type": quantization.QuantType.QUInt8} | options
    with TemporaryDirectory() as folder:
        prepared, partial = Path(folder, "prepared.onnx"), path.with_suffix(".partial")
        quantization.quant_pre_process(models.fetch(name), prepared, skip_symbolic_shape=True)
        if "pixel_values" in models.inputs(name):
            quantization.quantize_static(prepared, partial, _Samples(name), **settings)
        else:
            quantization.quantize_dynamic(prepared, partial)
    partial.replace(path)


if __name__ == "__main__":
    quantise(sys.argv[1], Path(sys.argv[2]))
