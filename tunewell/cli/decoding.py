"""What `run` and `bench` do with a program that generates text: they go through a decoder."""

from __future__ import annotations

import statistics
import timeit
from collections.abc import Mapping
from typing import TYPE_CHECKING

import tunewell
from tunewell.compiler.errors import Error

if TYPE_CHECKING:
    from tunewell.compiler.dtypes import Array

SUMMARY = (
    "Prompt: {prompt_tokens:,} tokens at {prompt_tokens_per_second:,.1f} tokens/s. "
    "Generation: {tokens_per_second:,.1f} tokens/s"
)
_PROMPT_TOKENS, _MOST_PROMPTS = 128, 5


def prompt_in(arrays: Mapping[str, Array]) -> Array:
    from tunewell.compiler.runtime.generation import TOKENS

    ids = arrays.get(TOKENS)
    if ids is None or len(arrays) > 1 or ids.shape not in ((ids.size,), (1, ids.size)):
        raise Error(
            f"the program generates text, and fills its other inputs itself; give only {TOKENS!r}, "
            "with the tokens of one prompt"
        )
    return ids.reshape(-1)


def made_up_prompt(dims: Mapping[str, int | list[int]]) -> Array:
    import numpy as np

    from tunewell.compiler.sampling import whole_number
    from tunewell.compiler.tir.index import MAX_DIMENSION

    if set(dims) - {"length"}:
        raise Error("the program generates text; give only --dim length=N, the prompt's tokens")
    length = whole_number("length", dims.get("length", _PROMPT_TOKENS), 1, MAX_DIMENSION)
    return np.broadcast_to(0, length)


def run(program: tunewell.Program, arrays: Mapping[str, Array]) -> dict[str, Array]:
    """The logits that follow a prompt."""
    ids = prompt_in(arrays)
    return {program.outputs[0].name: tunewell.Decoder(program, len(ids) or 1).feed(ids)}


def time_tokens(
    program: tunewell.Program, ids: Array, repeats: int
) -> tuple[float, dict[str, float]]:
    """The median seconds of one token after the prompt, and the fields of `SUMMARY`."""
    decoder = tunewell.Decoder(program, len(ids) + 1)

    def median(start: int, tokens: Array, count: int) -> float:
        runs = timeit.repeat(
            lambda: decoder.feed(tokens), lambda: decoder.rewind(start), number=1, repeat=count + 1
        )
        return statistics.median(runs[1:])  # The first one warms up.

    prompt = median(0, ids, min(repeats, _MOST_PROMPTS))
    token = median(len(ids), ids[-1:], repeats)
    rates = {"prompt_tokens_per_second": len(ids) / prompt, "tokens_per_second": 1 / token}
    return token, {"prompt_tokens": len(ids), **rates}
