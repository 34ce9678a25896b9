"""The simplifier against Python's own arithmetic."""

from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tunewell.compiler.tir.facts import Facts
from tunewell.compiler.tir.index import Symbol, Var, flatten, index, minimum, unflatten

VARS = (Var("i", 5), Var("j", 4), Var("k", 3))
POINTS = list(product(*(range(var.extent) for var in VARS)))
i, j, k = map(index, VARS)

_RULES = {
    "+": lambda a, b, n: a + b * n,
    "-": lambda a, b, n: a * n - b,
    "//": lambda a, b, n: a // n + b,
    "%": lambda a, b, n: a % n + b,
    "*": lambda a, b, n: a * b,
    "min": lambda a, b, n: min(a, b) if isinstance(a, int) else minimum(a, b),
}
trees = st.recursive(
    st.sampled_from(VARS) | st.integers(-9, 9),
    lambda part: st.tuples(
        st.sampled_from(list(_RULES)), part, part, st.sampled_from([1, 2, 3, 4, 6, 8, 12])
    ),
    max_leaves=10,
)


def fold(tree, leaf):
    if not isinstance(tree, tuple):
        return leaf(tree)
    op, left, right, number = tree
    return _RULES[op](fold(left, leaf), fold(right, leaf), number)


def at(value, point):
    result = value.substitute({var: index(n) for var, n in zip(VARS, point, strict=True)})
    assert not result.terms
    return result.const


@settings(max_examples=300)
@given(trees, trees)
def test_values_bounds_and_facts_are_right(tree, condition):
    value, known = fold(tree, index), fold(condition, index)
    facts = Facts().assume(known)
    for point in POINTS:
        true = fold(tree, lambda leaf, p=point: p[VARS.index(leaf)] if leaf in VARS else leaf)
        assert at(value, point) == at(flatten([value], [1]), point) == true
        assert value.bounds[0] <= true <= value.bounds[1]
        if at(known, point) >= 0:
            assert facts.lowest(value) <= true <= facts.highest(value)


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ((i * 4 + j) // 4, "i"),
        ((i * 4 + j) % 4, "j"),
        ((i * 4 + j) // 8, "i // 2"),
        ((i * 4 + j) % 8, "i % 2 * 4 + j"),
        ((i * 7 + j) // 2 // 3, "(i * 7 + j) // 6"),
        (minimum(j, i + 3), "j"),
        (i - i, "0"),
        (flatten(unflatten(i * 12 + j * 3 + k, (2, 6, 5)), (2, 6, 5)), "i * 12 + j * 3 + k"),
        (index(Symbol("n")) * 6 // 3, "n * 2"),
    ],
)
def test_simplest_forms(value, text):
    assert str(value) == text


def test_a_fact_pins_down_the_last_tile():
    last = Facts().assume(i * 4 + 3 - 18)
    assert (last.lowest(i), last.highest(i)) == (4, 4)
    assert [last.decide(17 - i * 4 - step) for step in range(4)] == [True, True, False, False]
