"""Whether a language model's program gives the right text."""

import sys
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
from tokenizers import Tokenizer

from benchmarks.language import files
from benchmarks.language.runtimes import Stream
from benchmarks.peers import session
from benchmarks.results import Row, significant
from benchmarks.timing import check
from tunewell.compiler.dtypes import Array

GREEDY_TOKENS = 64
WINDOW = 1024
_TOPICS = "execmodel", "types", "compound"
_MOST_PERPLEXITY_GAP = 0.01
# Each runtime rounds activations to int8 in its own way. Another model's logits are 1 or more away.
_MOST_DISTANCE = 0.3


def english(folder: Path) -> Array:
    """A window of tokens from each of a few chapters of Python's reference."""
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    texts = (" ".join(topics[name].split()) for name in _TOPICS)
    return np.array([tokenizer.encode(text).ids[:WINDOW] for text in texts], "int32")


def check_greedy(what: str, ours: Stream, theirs: Stream, prompt: Array) -> None:
    got, wanted = _greedy(ours, prompt), _greedy(theirs, prompt)
    if got != wanted:
        sys.exit(f"{what} gives the greedy tokens {got}, and GenAI gives {wanted}")


def check_logits(what: str, stream: Stream, reference: Stream) -> None:
    """After both were fed the same tokens. An offset of all logits means nothing."""
    got, wanted = (x - x.mean() for x in (stream.logits(), reference.logits()))
    check(what, float(np.linalg.norm(got - wanted) / np.linalg.norm(wanted)), _MOST_DISTANCE)


def perplexities(what: str, stream: Stream, folder: Path, threads: int) -> Row:
    """Beside ONNX Runtime on the same file."""
    reference, windows = session(folder / "model.onnx", threads), english(folder)
    sizes = files.config(folder)["decoder"]
    empty = np.empty((1, sizes["num_key_value_heads"], 0, sizes["head_size"]), "float32")
    inputs = {each.name: empty for each in reference.get_inputs()}
    ours, theirs = [], []
    for window in windows:
        ids = window[None, :-1].astype("int64")
        inputs |= {"input_ids": ids, "attention_mask": np.ones_like(ids)}
        theirs += map(_surprise, reference.run(["logits"], inputs)[0][0], window[1:])
        stream.reset()
        for place, token in enumerate(window[1:]):
            stream.feed(window[place : place + 1])
            ours.append(_surprise(stream.logits(), token))
    got, wanted = np.exp([np.mean(ours), np.mean(theirs)])
    check(f"The perplexity of {what}", abs(got / wanted - 1), _MOST_PERPLEXITY_GAP)
    both = {"tunewell": significant(got, 5), "onnxruntime": significant(wanted, 5)}
    return {"tokens": len(ours), "perplexity": both}


def _surprise(logits: Array, token: int) -> float:
    shifted = logits - logits.max()
    return float(np.log(np.exp(shifted).sum()) - shifted[token])


def _greedy(stream: Stream, prompt: Array) -> list[int]:
    stream.reset()
    tokens: list[int] = []
    for _ in range(GREEDY_TOKENS):
        stream.feed(np.array(tokens[-1:] or prompt, "int32"))
        tokens.append(int(stream.logits().argmax()))
    return tokens
