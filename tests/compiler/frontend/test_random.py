"""The operators that draw random numbers."""

from math import erf, sqrt

import numpy as np
import pytest

import tunewell
from tests.dynamic_models import Dynamic

COUNT = 40_000
# Kolmogorov's distance passes this in one run of a billion.
FAR = 3.3 / sqrt(COUNT)


def distance(values, cdf):
    chances = np.array([cdf(x) for x in np.sort(values.ravel()).tolist()])
    return np.abs(chances - np.linspace(0, 1, len(chances))).max()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_draws_have_their_distributions_and_are_independent(dtype):
    m, code = Dynamic(), {"float32": 1, "float64": 11}[dtype]
    x, shape = m.input("n", 200, dtype=dtype), {"shape": [200, 200], "dtype": code}
    normal, uniform = {"mean": 2.0, "scale": 3.0}, {"low": -1.0, "high": 3.0}
    outputs = [m.RandomNormalLike(x, **normal) for _ in range(2)]
    outputs += [m.RandomNormal(**normal, **shape)]
    outputs += [m.RandomUniformLike(x, **uniform), m.RandomUniform(**uniform, **shape)]
    program = m.compile(outputs)
    runs = [list(program.run(m.feeds(n=200)).values()) for _ in range(2)]
    assert {(x.shape, x.dtype.name) for x in runs[0]} == {((200, 200), dtype)}
    for x in runs[0][:3]:
        assert distance(x, lambda v: (1 + erf((v - 2) / 3 / sqrt(2))) / 2) < FAR
    for x in runs[0][3:]:
        assert distance(x, lambda v: (v + 1) / 4) < FAR and x.min() >= -1 and x.max() <= 3
    every = [
        x.ravel() for x in (*runs[0], *runs[1], np.roll(runs[0][0], 1), np.roll(runs[0][3], 1))
    ]
    assert np.abs(np.corrcoef(every) - np.eye(len(every))).max() < 2 * FAR


def test_classes_and_coins_come_by_their_chances():
    m, chances = Dynamic(), np.array([0.5, 0, 0.125, 0.375])
    outputs = m.Multinomial(m.input(1, 4), sample_size=COUNT), m.Bernoulli(m.input(COUNT, 4))
    with np.errstate(divide="ignore"):
        feeds = m.feeds(x0=[np.log(chances) + 30], x1=np.tile(chances, (COUNT, 1)))
    classes, coins = m.compile(outputs).run(feeds).values()
    assert (classes.dtype, coins.dtype) == ("int32", "float32")
    for shares in np.bincount(classes[0]) / COUNT, coins.mean(axis=0):
        np.testing.assert_allclose(shares, chances, atol=FAR)
        assert shares[1] == 0


def test_a_seed_repeats_the_sequence_of_runs(tmp_path):
    def runs(program):
        return [program.run({})["v0"].tolist() for _ in range(3)]

    def drawn(threads=2, **seed):
        m = Dynamic()
        return m.compile(m.RandomNormal(shape=[5000], **seed), threads=threads)

    first = runs(program := drawn(seed=1.0))
    assert first[0] != first[1] != first[2]
    program.save(tmp_path / "m.tw")
    assert runs(drawn(1, seed=1.0)) == runs(tunewell.load(tmp_path / "m.tw")) == first
    assert runs(drawn(seed=2.0)) != first
    assert runs(drawn()) != runs(drawn())


def test_each_step_of_a_loop_draws_anew_and_each_reader_sees_one_draw():
    m = Dynamic()

    def body(step, go_on, state):
        noise = m.RandomUniform(shape=[3])
        return go_on, state, noise, m.Sub(m.Exp(noise), m.Exp(m.Identity(noise)))

    outputs = m.loop(np.int64(4), "", [m.input(1)], body, [1], outputs=3)
    _, noise, gaps = m.compile(outputs).run(m.feeds()).values()
    assert len(set(noise.ravel())) == 12 and not gaps.any()


def test_a_model_that_draws_tunes(tmp_path):
    m = Dynamic()
    x = m.input(64, 64)
    result = m.Add(x, m.RandomNormalLike(x))
    tunewell.tune(m.build(result), db=tmp_path / "db", trials=6, threads=2)
    noise = m.compile(result, db=tmp_path / "db").run(feeds := m.feeds())[result] - feeds[x]
    assert 0.9 < noise.std() < 1.1
