"""Feeding, rewinding and generating."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tunewell
from tests.compiler.generation.language_models import VOCABULARY, Family, genai, reference
from tests.compiling import dense, noise
from tunewell import Decoder, Error

MODEL = genai(Family())
PROMPT = [3, 1, 4, 1, 5]


@pytest.fixture(scope="module")
def program():
    return tunewell.compile(MODEL, generate=True, threads=2)


def test_greedy_tokens_are_onnx_runtimes(program):
    ids, logits, decoder = list(PROMPT), reference(MODEL), Decoder(program)
    for _ in range(20):
        ids.append(int(logits(ids).argmax()))
    assert PROMPT + list(decoder.generate(PROMPT, 20)) == ids
    assert decoder.length == len(ids)


def test_it_ends_before_a_stop_token_or_when_the_cache_is_full(program):
    tokens = list(Decoder(program, 9).generate(PROMPT))
    assert len(tokens) == 4
    stopped = Decoder(program).generate(PROMPT, stop=[tokens[2]])
    assert list(stopped) == tokens[: tokens.index(tokens[2])]


def test_rewinding_forgets_what_followed(program):
    first, second = Decoder(program), Decoder(program)
    for decoder in first, second:
        decoder.feed(PROMPT)
    first.feed([7, 8, 9])
    first.rewind(len(PROMPT))
    np.testing.assert_array_equal(first.feed([2]), second.feed([2]))
    for wrong in -1, 7, 1.0:
        with pytest.raises(Error, match="from 0 to 6"):
            first.rewind(wrong)


@pytest.mark.parametrize(
    ("ids", "cause"),
    [
        ([1, VOCABULARY], "token 50 is outside the model's vocabulary of 50"),
        ([-1], "token -1 is outside"),
        ([1] * 4, "4 more tokens after 5 are past the decoder's max_length of 8"),
        *((wrong, "1-D array") for wrong in ([], [[1]], [1.0], "text", [[1], []])),
    ],
)
def test_a_refused_feed_changes_nothing(program, ids, cause):
    decoder, untouched = Decoder(program, 8), Decoder(program, 8)
    for each in decoder, untouched:
        each.feed(PROMPT)
    with pytest.raises(Error, match=cause):
        decoder.feed(ids)
    np.testing.assert_array_equal(decoder.feed([2]), untouched.feed([2]))


def test_a_feed_past_the_models_positions_changes_nothing(program):
    decoder, untouched = Decoder(program), Decoder(program)
    for each in decoder, untouched:
        each.feed(PROMPT)
    with pytest.raises(Error, match="positions for fewer than"):
        decoder.feed([1] * 300)
    np.testing.assert_array_equal(decoder.feed([2]), untouched.feed([2]))


def test_generate_does_not_go_on_from_a_decoder_that_has_moved(program):
    decoder = Decoder(program)
    for move in lambda: decoder.feed([2]), lambda: decoder.rewind(1):
        tokens = decoder.generate(PROMPT, 3)
        move()
        with pytest.raises(Error, match="fed or rewound"):
            next(tokens)


def test_decoders_run_at_once(program):
    def tokens(seed):
        return list(Decoder(program).generate([seed] * 3, 40, temperature=2, seed=seed))

    alone = list(map(tokens, range(4)))
    assert len(set(map(tuple, alone))) == 4
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(tokens, range(4))) == alone


def test_it_needs_a_program_for_generation_and_some_room(program):
    with pytest.raises(Error, match="generate=True"):
        Decoder(tunewell.compile(dense(noise(4, 4))))
    with pytest.raises(Error, match="max_length is 0"):
        Decoder(program, 0)
    with pytest.raises(Error, match=r"missing inputs .* use tunewell\.Decoder"):
        program.run({"input_ids": [[1]]})
