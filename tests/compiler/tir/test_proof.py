"""Arithmetic and proofs on symbolic indices, against brute force. A failure prints its seed."""

import random
from itertools import product
from math import prod

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tunewell.compiler.tir import index as ix
from tunewell.compiler.tir.facts import Facts
from tunewell.compiler.tir.index import Symbol, Var, index
from tunewell.compiler.tir.proof import proves

seeds = st.integers(0, 2**32)
N, M = index(Symbol("n")), index(Symbol("m"))
SIZES = (N, M, N + 1, N * M, 2 * N, (N + 3) // 4, ix.minimum(N, index(3)), N + M)


def value(position, at):
    """What an index means, with no simplification. `at` has an array for each leaf."""
    position = index(position)
    return position.const + sum(scale * _atom(a, at) for a, scale in position.terms.items())


def _atom(atom, at):
    match atom:
        case ix.Div(top, by):
            return value(top, at) // np.maximum(value(by, at), 1)
        case ix.Mod(top, by):
            return value(top, at) % np.maximum(value(by, at), 1)
        case ix.Min(left, right):
            return np.minimum(value(left, at), value(right, at))
        case ix.Product(factors):
            return prod(_atom(factor, at) for factor in factors)
    return at[atom]


def points(variables):
    """Every small size of the symbols, and every value that the variables have at those."""
    rows = []
    for sizes in product(range(7), range(5)):
        at = dict(zip(ix.symbols([N, M]), sizes, strict=True))
        rows += (sizes + row for row in product(*(range(value(v.extent, at)) for v in variables)))
    return dict(zip([*ix.symbols([N, M]), *variables], np.array(rows).T, strict=True))


def random_index(rng, at, depth):
    """An index, its values by NumPy's arithmetic, and where no divisor in it is 0."""
    if not depth or rng.random() < 0.15:
        leaf = rng.choice(list(at))
        return index(leaf), at[leaf], True
    (a, x, sound), (b, y, also) = (random_index(rng, at, depth - 1) for _ in range(2))
    number, size = rng.randint(-5, 5), rng.choice([*SIZES, 2, 3, 4, 8])
    by = value(size, at)
    return rng.choice(
        [
            lambda: (a + b, x + y, sound & also),
            lambda: (a * number - b, x * number - y, sound & also),
            lambda: (a + number, x + number, sound),
            lambda: (a * size + b, x * by + y, sound & also),
            lambda: (a // size, x // np.maximum(by, 1), sound & (by > 0)),
            lambda: (a % size, x % np.maximum(by, 1), sound & (by > 0)),
            lambda: (ix.minimum(a, b), np.minimum(x, y), sound & also),
            lambda: (ix.maximum(a, index(number)), np.maximum(x, number), sound),
        ]
    )()


def setting(rng):
    variables = [Var("i", rng.choice(SIZES)), Var("j", rng.choice([*SIZES[:3], 3, 4]))]
    return points(variables[: rng.randint(0, 2)])


@settings(max_examples=100)
@given(seeds)
def test_simplifying_and_substituting_keep_every_value(seed):
    rng = random.Random(seed)
    at = setting(rng)
    position, wanted, sound = random_index(rng, at, 3)
    got, (low, high) = value(position, at) + 0 * wanted, position.bounds
    assert not (sound & (got != wanted)).any(), position
    assert low <= int(got.min()) and int(got.max()) <= high, position
    for row in rng.sample(range(len(got)), 5):
        known = position
        for leaf in rng.sample(list(at), len(at)):
            known = known.substitute({leaf: index(int(at[leaf][row]))})
        assert known == index(int(got[row])) or not np.broadcast_to(sound, got.shape)[row]


@settings(max_examples=50)
@given(seeds)
@example(3533)  # A fact divides by the size that it is asked about.
def test_what_is_proved_is_true(seed):
    rng = random.Random(seed)
    at = setting(rng)
    facts, where = Facts(), np.ones(len(next(iter(at.values()))), bool)
    for _ in range(rng.randint(0, 2)):
        fact = random_index(rng, at, 2)[0] * rng.choice([1, -1]) + rng.randint(-3, 6)
        if (where & (value(fact, at) >= 0)).any():
            facts, where = facts.assume(fact), where & (value(fact, at) >= 0)
    for _ in range(6):
        goal = random_index(rng, at, 2)[0] - rng.choice([0, *SIZES, *facts.known])
        values = np.broadcast_to(value(goal, at), where.shape)[where]
        # The nearest claims that are false.
        for false in goal - int(values.min()) - 1, int(values.max()) - 1 - goal:
            assert not facts.holds(false), (false, facts)
            assert facts.decide(-false - 1) is not False, (false, facts)


@settings(max_examples=20)
@given(seeds)
def test_unflattening_finds_the_element_at_an_offset(seed):
    rng = random.Random(seed)
    shape = [rng.choice([N, M, N + 1, 2, 3]) for _ in range(3)]
    axes, other = [Var("i", size) for size in shape], rng.sample(shape, 3)
    at, offset = points(axes), ix.flatten(list(map(index, axes)), shape)
    element = ix.unflatten(offset, other)
    assert (value(ix.flatten(element, other), at) == value(offset, at)).all()
    for position, size in zip(element, other, strict=True):
        assert np.all((value(position, at) >= 0) & (value(position, at) < value(size, at)))
    if N + 1 not in shape:
        assert ix.unflatten(offset, shape) == tuple(map(index, axes))


ROW, TILE, FLAT = (index(Var("i", size)) for size in (N, N // 4, N * M))


@pytest.mark.parametrize(
    "goal",
    [
        N - 1 - ROW,
        N * M - 1 - (ROW * M + index(Var("j", M))),
        N - 1 - (TILE * 4 + index(Var("lane", 4))),
        N - 1 - FLAT // M,
        M - 1 - FLAT % M,
        N - 1 - ix.minimum(FLAT, N - 1),
        ix.ceil_div(N, 4) * 4 - N,
    ],
    ids=str,
)
def test_what_loops_need_is_proved_and_no_more(goal):
    assert proves(goal)
    assert not proves(goal - 1)
