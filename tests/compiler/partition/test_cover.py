import random
from itertools import combinations

from hypothesis import given, settings
from hypothesis import strategies as st

from tunewell.compiler.partition import cover
from tunewell.compiler.partition.cover import Option, cheapest_cover


def is_cover(options, wanted):
    units = [option.units for option in options]
    return sum(units) == wanted and sum(map(int.bit_count, units)) == wanted.bit_count()


@settings(max_examples=200)
@given(
    st.lists(st.builds(Option, st.integers(1, 63), st.integers(0, 50)), max_size=11),
    st.integers(0, 63),
)
def test_the_search_finds_the_cheapest_of_all_covers(options, wanted):
    subsets = (s for size in range(7) for s in combinations(options, size) if is_cover(s, wanted))
    least = min((sum(option.cost for option in subset) for subset in subsets), default=None)
    found = cheapest_cover(options, wanted)
    if least is None:
        assert found is None
    else:
        assert is_cover([options[n] for n in found], wanted)
        assert sum(options[n].cost for n in found) == least


def test_a_wide_graph_keeps_the_frontier_bounded(monkeypatch):
    """Each of 150 branches may merge its two units, which are far apart: 2**150 states."""
    width, rng = 150, random.Random(0)
    singles = [Option(1 << n, 10) for n in range(2 * width)]
    pairs = [Option(1 << n | 1 << n + width, rng.choice([15, 25])) for n in range(width)]
    made, path = [], cover._Path
    monkeypatch.setattr(cover, "_Path", lambda *fields: made.append(None) or path(*fields))
    options = singles + pairs
    found = cheapest_cover(options, 2 ** (2 * width) - 1)
    assert sum(options[n].cost for n in found) == sum(min(pair.cost, 20) for pair in pairs)
    assert len(made) <= 2 * cover.FRONTIER * len(singles)
