"""python -m tests.packages.users PACKAGE RUNTIME: uses a package as its manual shows.

It prints the results as JSON. On Tunewell, it also fails unless Tunewell ran every session.
"""

import gc
import json
import sys
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

ROOT = Path(__file__).parents[2]
VOICE = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
TEXTS = ["Tune once, for the whole team.", "A right answer comes before speed, every time.", "Hi"]


def rapidocr():
    from rapidocr import RapidOCR
    from skimage.data import page

    engine = RapidOCR()
    pages = page(), page()[:90], page()[::-1, ::-1].copy()
    results = [engine(np.stack([each] * 3, axis=-1)) for each in pages]
    return engine, [[each.txts, each.scores, each.boxes] for each in results]


def magika():
    from magika import Magika

    names = (
        "README.md",
        "Makefile",
        "pyproject.toml",
        "tunewell/api.py",
        "docs/images/dashboard.png",
    )
    results = (model := Magika()).identify_paths([ROOT / name for name in names])
    return model, [[each.output.label, each.score] for each in results]


def _spoken(texts, **settings):
    from piper import PiperVoice, SynthesisConfig

    hf_hub_download(VOICE[0], f"{VOICE[1]}.json")
    voice, config = PiperVoice.load(hf_hub_download(*VOICE)), SynthesisConfig(**settings)
    return voice, [next(iter(voice.synthesize(text, config))).audio_float_array for text in texts]


def piper():
    """Without noise, both make the same sound. With it, each makes another one every time."""
    voice, sounds = _spoken(TEXTS, noise_scale=0, noise_w_scale=0)
    first, second = _spoken(TEXTS[:1] * 2)[1]
    return voice, [sounds, np.array_equal(first, second), 0.02 < first.std() < 0.4]


def silero():
    import torch
    from silero_vad import get_speech_timestamps, load_silero_vad

    sound, model = torch.from_numpy(np.load(sys.argv[3])), load_silero_vad(onnx=True)
    chances = [model.audio_forward(sound[::step], 16000 // step).numpy() for step in (1, 2)]
    return model, [get_speech_timestamps(sound, model), chances]


def fastembed():
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    name = "Xenova/all-MiniLM-L6-v2"
    TextEmbedding.add_custom_model(name, PoolingType.MEAN, True, ModelSource(hf=name), 384)
    return (model := TextEmbedding(name)), list(model.embed(TEXTS, batch_size=2))


if __name__ == "__main__":
    if is_ours := sys.argv[2] == "tunewell":
        import tunewell.onnxruntime

        tunewell.onnxruntime.install()
    owner, results = globals()[sys.argv[1]]()
    if is_ours:
        sessions = [x for x in gc.get_objects() if type(x).__name__ == "InferenceSession"]
        assert sessions and all(each.program for each in sessions)
    print(json.dumps(results, default=lambda array: array.tolist()))
