from hypothesis import given
from hypothesis import strategies as st

from tunewell.compiler.graph.nodeset import NodeSet

numbers = st.sets(st.integers(0, 200), max_size=8)


@given(numbers, numbers, st.integers(0, 200))
def test_it_behaves_like_a_set(a, b, number):
    first, second = NodeSet.of(a), NodeSet.of(b)
    assert list(first) == sorted(a)
    assert len(first) == len(a)
    assert (number in first) == (number in a)
    assert first | second == NodeSet.of(a | b)
    assert (first <= second) == (a <= b)
    assert first.isdisjoint(second) == a.isdisjoint(b)


def test_it_costs_only_what_it_spans():
    assert NodeSet.of([10**6, 10**6 + 3]).bits == 0b1001
