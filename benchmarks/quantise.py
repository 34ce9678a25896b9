"""Quantise a model with ONNX Runtime: dynamically if it is a transformer, and else statically.

python -m benchmarks.quantise resnet-18 resnet-18-int8.onnx
"""

import sys
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory

from onnxruntime import quantization

from benchmarks import models

_SAMPLES = 8
_TRANSFORMERS = "minilm", "bert", "vit"


class _Samples(quantization.CalibrationDataReader):
    def __init__(self, samples: Iterable[dict]) -> None:
        self._samples = iter(samples)

    def get_next(self) -> dict | None:
        return next(self._samples, None)


def quantise(name: str, path: Path, samples: Iterable[dict] = (), **options: object) -> None:
    """By default as ONNX Runtime is fastest on x86-64: unsigned activations, signed weights. It
    calibrates on the `samples`, or else on random ones."""
    settings = {"per_channel": True, "activation_type": quantization.QuantType.QUInt8} | options
    reader = _Samples(samples or (models.inputs(name, seed) for seed in range(1, _SAMPLES + 1)))
    with TemporaryDirectory() as folder:
        prepared, partial = Path(folder, "prepared.onnx"), path.with_suffix(".partial")
        quantization.quant_pre_process(models.fetch(name), prepared, skip_symbolic_shape=True)
        if name.startswith(_TRANSFORMERS):
            quantization.quantize_dynamic(prepared, partial)
        else:
            quantization.quantize_static(prepared, partial, reader, **settings)
    partial.replace(path)


if __name__ == "__main__":
    quantise(sys.argv[1], Path(sys.argv[2]))
