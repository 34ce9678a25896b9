"""Tokens are drawn with the chances that the options give them."""

import numpy as np
import pytest

from tunewell import Error
from tunewell.compiler.sampling import Sampler

CHANCES = np.array([0.1, 0.4, 0.0, 0.2, 0.3])
LOGITS = np.log(CHANCES, out=np.full(5, -np.inf), where=CHANCES > 0).astype("float32")


def draws(count, logits=LOGITS, temperature=1, top_k=None, top_p=None, seed=0):
    sampler = Sampler(temperature, top_k, top_p, seed)
    return [sampler.draw(logits) for _ in range(count)]


@pytest.mark.parametrize(
    ("options", "weights"),
    [
        ({}, CHANCES),
        ({"temperature": 0.5}, CHANCES**2),
        ({"temperature": 0}, [0, 1, 0, 0, 0]),
        ({"temperature": 1e-320}, [0, 1, 0, 0, 0]),
        ({"top_k": 2}, [0, 4, 0, 0, 3]),
        ({"top_k": 99}, CHANCES),
        ({"top_p": 0.75}, [0, 4, 0, 2, 3]),
        ({"top_p": 1e-9}, [0, 1, 0, 0, 0]),
        ({"top_k": 3, "top_p": 0.75}, [0, 4, 0, 0, 3]),
    ],
)
def test_the_distribution(options, weights):
    count, chances = 2000, np.array(weights) / sum(weights)
    shares = np.bincount(draws(count, **options), minlength=5) / count
    assert (abs(shares - chances) <= 4 * np.sqrt(chances * (1 - chances) / count)).all()


def test_a_nucleus_of_many_tokens():
    logits = np.linspace(0, -1e-3, 2000, dtype="float32")
    assert 950 < max(draws(300, logits, top_p=0.5)) < 1000


def test_a_seed_repeats_its_draws():
    assert draws(30, seed=1) == draws(30, seed=1) != draws(30, seed=2)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("temperature", -1),
        ("temperature", np.nan),
        ("top_k", 0),
        ("top_p", 0),
        ("seed", -1),
        ("temperature", 10**400),
        ("top_p", 10**400),
    ],
    ids=lambda value: str(value)[:12],
)
def test_wrong_options(name, value):
    with pytest.raises(Error, match=f"{name} is"):
        draws(1, **{name: value})


def test_logits_that_are_not_numbers():
    with pytest.raises(Error, match="highest logit is nan"):
        draws(1, np.array([1, np.nan], "float32"))
