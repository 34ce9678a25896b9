"""Real inputs for the benchmark's models: Python's own manual, and scikit-image's photographs."""

from pydoc_data.topics import topics

import numpy as np
from huggingface_hub import hf_hub_download

from benchmarks import models
from tunewell.compiler.dtypes import Array

_PHOTOGRAPHS = "astronaut", "chelsea", "coffee", "rocket"
_MEAN, _SPREAD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


def real_inputs(name: str, count: int, unseen: bool = False) -> list[dict[str, Array]]:
    """Those that are `unseen` come from other pages and other photographs."""
    network, shape = models.MODELS[name]
    if network in ("minilm", "bert-base"):
        return _texts(shape[1], count, unseen)
    return _crops(shape[2:], count, unseen)


def _texts(length: int, count: int, unseen: bool) -> list[dict[str, Array]]:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download("Xenova/all-MiniLM-L6-v2", "tokenizer.json"))
    tokenizer.enable_truncation(length)
    pages = [text for _, text in sorted(topics.items()) if len(text) > 8 * length][unseen::2]
    rows = [np.array([each.ids]) for each in tokenizer.encode_batch(pages[:count])]
    return [{"input_ids": x, "attention_mask": x * 0 + 1, "token_type_ids": x * 0} for x in rows]


def _crops(size: tuple[int, ...], count: int, unseen: bool) -> list[dict[str, Array]]:
    from skimage import data, transform
    from sklearn.datasets import load_sample_images

    images = load_sample_images().images if unseen else [getattr(data, n)() for n in _PHOTOGRAPHS]
    rng, samples = np.random.default_rng(0), []
    for number in range(count):
        image = images[number % len(images)]
        side = int(min(image.shape[:2]) * rng.uniform(0.6, 1))
        top, left = (rng.integers(whole - side + 1) for whole in image.shape[:2])
        crop = transform.resize(image[top : top + side, left : left + side], size)
        pixels = ((crop - _MEAN) / _SPREAD).transpose(2, 0, 1)[None]
        samples.append({"pixel_values": np.ascontiguousarray(pixels, "float32")})
    return samples
