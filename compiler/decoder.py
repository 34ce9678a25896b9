"""Generating tokens with a program that was compiled with `generate=True`."""

import math
from collections.abc import Iterable, Iterator, Sequence
from threading import Lock

import numpy as np
import numpy.typing as npt

from tunewell.compiler.dtypes import Array
from tunewell.compiler.errors import Error, OutOfRange
from tunewell.compiler.program import Program
from tunewell.compiler.runtime.generation import CHUNK
from tunewell.compiler.runtime.memory import aligned_empty, check_fits
from tunewell.compiler.sampling import Sampler, whole_number
from tunewell.compiler.tir.index import MAX_DIMENSION


class Decoder:
    """One sequence of a language model, with room for `max_length` tokens in its cache.

    Decoders share their program's weights, and several may run at once, each in its own thread.
    """

    def __init__(self, program: Program, max_length: int = 2048) -> None:
        if not isinstance(program, Program) or "caches" not in program.report:
            raise Error("a Decoder takes a program that was compiled with generate=True")
        self._capacity = whole_number("max_length", max_length, 1, MAX_DIMENSION)
        rows = [tuple(map(int, spec.shape[1:])) for spec in program.inputs[2:]]
        size = 4 * self._capacity * sum(map(math.prod, rows))
        check_fits(size, f"a cache of max_length={max_length}")
        self._caches = [aligned_empty((self._capacity, *row), "float32") for row in rows]
        self._program, self._length, self._feeding = program, 0, Lock()
        self._vocabulary = int(program.outputs[0].shape[0])
        self._thresholds: Sequence[int] = program.report.get("thresholds", ())
        self._ids = np.empty(self._capacity, "int64")
        self._filled_for: int | None = None  # The room that the cache's rows were computed for
        self._latest: Array | None = None  # The last feed's logits, until a rewind

    @property
    def length(self) -> int:
        """The tokens in its cache."""
        return self._length

    @property
    def max_length(self) -> int:
        """The most tokens that its cache holds."""
        return self._capacity

    def feed(self, ids: npt.ArrayLike) -> Array:
        """Append a list or 1-D array of token ids, and give the last position's logits.

        If that fails, the decoder stays as it was.
        """
        with self._feeding:
            tokens, start = self._checked(ids), self._length
            end = start + len(tokens)
            self._ids[start:end] = tokens
            room = min([self._capacity, *(each for each in self._thresholds if each >= end)])
            if room != self._filled_for:
                start, self._filled_for = 0, None
            for past in range(start, end, CHUNK):
                logits = self._run(past, min(past + CHUNK, end), room)
            self._length, self._filled_for, self._latest = end, room, logits
            return logits

    def rewind(self, length: int) -> None:
        """Keep the first `length` tokens, so that another continuation can share them."""
        with self._feeding:
            self._length = whole_number("the length to rewind to", length, 0, self._length)
            self._latest = None

    def generate(
        self,
        ids: npt.ArrayLike,
        max_new_tokens: int = 64,
        *,
        temperature: float = 0.0,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        stop: Iterable[int] = (),
    ) -> Iterator[int]:
        """Feed `ids` now, and give the tokens that follow them, one at a time.

        It ends before a token of `stop`, or when the cache is full. Each token that it has given is
        in the cache, so that `feed` or another `generate` can add to them.

        Args:
            max_new_tokens: The most tokens to give.
            temperature: 0 always takes the likeliest token. Above that, tokens are drawn, and the
                more evenly the higher it is.
            top_k: Draws only among so many of the likeliest tokens.
            top_p: Draws only among the fewest likeliest tokens whose chances add up to this.
            seed: The same seed gives the same draws.
            stop: The ids of the tokens that end the text.
        """
        count = whole_number("max_new_tokens", max_new_tokens, 0)
        if not np.iterable(stop):
            raise Error(f"stop is {stop!r}; give a list of token ids")
        ends = {whole_number("each token of stop", token, 0) for token in stop}
        sampler = Sampler(temperature, top_k, top_p, seed)
        return self._tokens(self.feed(ids), count, sampler, ends)

    def _tokens(self, logits: Array, count: int, sampler: Sampler, ends: set[int]) -> Iterator[int]:
        for _ in range(count):
            if logits is not self._latest:
                raise Error("the decoder was fed or rewound since generate began; call it again")
            if self._length == self._capacity or (token := sampler.draw(logits)) in ends:
                return
            logits = self.feed([token])
            yield token

    def _run(self, past: int, end: int, room: int) -> Array:
        chunk = self._ids[None, past:end]
        sizes = {"length": chunk.size, "past": past, "capacity": room}
        try:
            # No element of the second input is read, so any array stands for it.
            return self._program._run_unchecked([chunk, chunk, *self._caches], sizes)[0]
        except OutOfRange as error:  # The tokens were checked, which leaves their positions.
            raise Error(
                f"the model has positions for fewer than {end:,} tokens; rewind the decoder, or "
                "give a max_length within the model's context"
            ) from error

    def _checked(self, ids: npt.ArrayLike) -> Array:
        try:
            tokens = np.asarray(ids)
        except ValueError:
            tokens = np.empty(())
        if tokens.ndim != 1 or not tokens.size or tokens.dtype.kind not in "iu":
            raise Error(f"the tokens are {ids!r:.80}; give a list or 1-D array of one or more ids")
        if (outside := (tokens < 0) | (tokens >= self._vocabulary)).any():
            raise Error(
                f"the token {tokens[outside][0]} is outside the model's vocabulary of "
                f"{self._vocabulary:,}; use the model's own tokenizer"
            )
        if self._length + tokens.size > self._capacity:
            raise Error(
                f"{tokens.size:,} more tokens after {self._length:,} are past the decoder's "
                f"max_length of {self._capacity:,}; rewind it, or make one with a larger max_length"
            )
        return tokens
