"""The models that packages ship or download, and scikit-learn's, with inputs as they get them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from importlib.metadata import files
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from huggingface_hub import hf_hub_download

from benchmarks import models
from tunewell.compiler.dtypes import Array

VOICE = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
# Kokoro's waveform is chaotic in the phases that this tensor holds, and they in its pitch.
SPECTRUM = "/decoder/decoder/generator/Concat_3_output_0"
_KOKORO = "onnx-community/Kokoro-82M-v1.0-ONNX"


@dataclass(frozen=True)
class Case:
    """`inputs` gives the feeds of each of `sizes`."""

    model: Callable[[], Path | str]
    inputs: Callable[..., dict[str, Array]]
    sizes: tuple[tuple[int, ...], ...]


def _shipped(package: str, name: str) -> Path:
    [file] = (each for each in files(package) or () if each.match(name))
    return Path(str(file.locate()))


def _uniform(*shape: int) -> Array:
    return np.random.default_rng(0).uniform(-1, 1, shape).astype("float32")


def _codes(end: int, *shape: int) -> Array:
    return np.random.default_rng(0).integers(1, end, shape)


def _print(batch: int, height: int, width: int) -> dict[str, Array]:
    """A printed page, repeated to fill the size."""
    from skimage.data import page

    pixels = np.tile(page(), (batch * height // 191 + 1, width // 384 + 1))
    pixels = pixels[: batch * height, :width].reshape(batch, 1, height, width)
    return {"x": (pixels / 127.5 - 1).repeat(3, axis=1).astype("float32")}


def _sound(samples: int) -> dict[str, Array]:
    return {"input": _uniform(1, samples), "state": _uniform(2, 1, 128), "sr": np.array(16000)}


def _phonemes(count: int) -> dict[str, Array]:
    """With the noise scaled by 0, so that both runtimes make the same sound."""
    scales = np.array([0, 1, 0], "float32")
    return {"input": _codes(100, 1, count), "input_lengths": np.array([count]), "scales": scales}


def _styled(count: int) -> dict[str, Array]:
    ids = np.pad(_codes(60, 1, count - 2) + 42, [(0, 0), (1, 1)])
    return {"input_ids": ids, "style": _uniform(1, 256) / 5, "speed": np.ones(1, "float32")}


def _sentences(*shape: int) -> dict[str, Array]:
    ids = _codes(30000, *shape)
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": ids * 0}


@cache
def _digits() -> Any:
    from sklearn.datasets import load_digits

    pixels, labels = load_digits(return_X_y=True)
    return (pixels / 16).astype("float32"), labels


def _trained(name: str) -> Path:
    """On scikit-learn's digits, with its defaults, and converted with skl2onnx's."""
    if not (path := models.cached(name)).exists():
        from skl2onnx import to_onnx
        from sklearn import ensemble, linear_model, neural_network

        estimator = {
            "sklearn-mlp": neural_network.MLPClassifier,
            "sklearn-logistic": linear_model.LogisticRegression,
            "sklearn-forest": ensemble.RandomForestClassifier,
        }[name](random_state=0)
        converted = to_onnx(estimator.fit(*_digits()), _digits()[0][:1])
        path.write_bytes(converted.SerializeToString())
    return path


def _one_node() -> Path:
    text = '<ir_version: 10, opset_import: ["": 20]> g (float[n] x) => (float[n] y) {y = Relu(x)}'
    onnx.save(onnx.parser.parse_model(text), path := models.cached("one-node"))
    return path


_ocr = partial(partial, _shipped, "rapidocr")
CASES = {
    "rapidocr-detector": Case(_ocr("*_det_*.onnx"), _print, ((1, 736, 992),)),
    "rapidocr-classifier": Case(_ocr("*_cls_*.onnx"), _print, ((6, 48, 192),)),
    "rapidocr-recogniser": Case(_ocr("*_rec_*.onnx"), _print, ((6, 48, 400),)),
    "magika": Case(
        partial(_shipped, "magika", "model.onnx"),
        lambda *shape: {"bytes": _codes(256, *shape).astype("int32")},
        ((1, 2048),),
    ),
    "silero": Case(partial(_shipped, "silero-vad", "silero_vad.onnx"), _sound, ((576,),)),
    "piper": Case(partial(hf_hub_download, *VOICE), _phonemes, ((120,),)),
    "fastembed": Case(partial(models.fetch, "minilm"), _sentences, ((8, 40),)),
    "kokoro": Case(partial(hf_hub_download, _KOKORO, "onnx/model.onnx"), _styled, ((30,),)),
    "kokoro-int8": Case(
        partial(hf_hub_download, _KOKORO, "onnx/model_quantized.onnx"), _styled, ((30,),)
    ),
    **{
        name: Case(partial(_trained, name), lambda n: {"X": _digits()[0][:n]}, ((1,), (1000,)))
        for name in ("sklearn-mlp", "sklearn-logistic", "sklearn-forest")
    },
    "one-node": Case(_one_node, lambda n: {"x": _uniform(n)}, ((4,),)),
}
