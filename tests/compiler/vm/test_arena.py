from itertools import combinations

from hypothesis import given, settings
from hypothesis import strategies as st

from tunewell.compiler.vm.arena import Lifetime, plan_arena

lifetimes = st.builds(
    lambda size, first, length: Lifetime(size, first, first + length),
    st.integers(0, 200) | st.integers(0, 5000) | st.integers(1024, 2047),
    st.integers(0, 20),
    st.integers(0, 6),
)


def assert_sound(wanted):
    offsets, size = plan_arena(wanted)
    placed = list(zip(offsets, wanted, strict=True))
    assert all(at % 64 == 0 and 0 <= at <= size - life.size for at, life in placed)
    for (a_at, a), (b_at, b) in combinations(placed, 2):
        if a.size and b.size and a.first <= b.last and b.first <= a.last:
            assert a_at + a.size <= b_at or b_at + b.size <= a_at
    return offsets, size


@settings(derandomize=True, max_examples=300)
@given(st.lists(lifetimes, max_size=60))
def test_live_tensors_never_overlap(wanted):
    assert_sound(wanted)


def test_a_long_chain_needs_two_tensors():
    assert plan_arena([Lifetime(1000, step, step + 1) for step in range(20_000)])[1] == 2 * 1024


def test_the_most_recently_freed_memory_is_taken():
    early, fence, late = Lifetime(64, 0, 1), Lifetime(64, 0, 9), Lifetime(640, 0, 2)
    offsets, _ = assert_sound([early, fence, late, Lifetime(64, 3, 4)])
    assert offsets[3] == offsets[2]


def test_the_warm_end_of_a_hole_is_taken():
    offsets, _ = assert_sound([Lifetime(640, 0, 1), Lifetime(64, 0, 2), Lifetime(64, 3, 4)])
    assert offsets[2] == offsets[1]


def test_neighbouring_holes_merge():
    parts = [Lifetime(64, 0, last) for last in (1, 3, 2)]
    assert assert_sound([*parts, Lifetime(64, 0, 9), Lifetime(192, 4, 5)])[1] == 256


def test_the_arena_grows_from_a_hole_at_its_end():
    assert assert_sound([Lifetime(64, 0, 0), Lifetime(640, 1, 1)])[1] == 640


def test_a_fitting_hole_behind_many_smaller_ones_leaves_the_plan_sound():
    fence = Lifetime(64, 0, 9)
    small = [life for _ in range(12) for life in (Lifetime(1024, 0, 2), fence)]
    later = [Lifetime(1536, 3, 9), Lifetime(384, 4, 9)]
    assert_sound([*small, Lifetime(1984, 0, 1), *later])
