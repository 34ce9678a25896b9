"""What the default schedules' hottest loops are made of."""

import pytest

from tests.compiler.speed.kernels import CPUS, default_schedule, target
from tests.compiler.speed.loops import blocks, count, inner_loops, spills

_WHOLE_VECTOR = {"avx2": "%ymm", "avx512": "%zmm", "neon": r"\.4s"}
_FMA = {isa: rf"(vfn?madd\w+ps|fmla)\s.*{vector}" for isa, vector in _WHOLE_VECTOR.items()}
_DOT = {"avx2": "vpmaddubsw.*%ymm", "avx512": "vpdpbusd.*%zmm", "neon": "sdot"}
_WIDEN = {"avx2": "vcvtph2ps.*%ymm", "avx512": "vcvtph2ps.*%zmm", "neon": "fcvtl"}
_NARROW = {"avx2": "vcvtps2ph.*%ymm", "avx512": "vcvtps2ph.*%zmm", "neon": "fcvtn"}
_SLOW = r"call|bl\s|v?p?gather|vp?maskmov|v?div|fdiv|v(fn?madd|add|mul|sub)\w*ss"
# These tiles fill all but a register or two, and LLVM needs one more.
_SPILLS = {("convolution", "neon"): 3, ("depthwise", "avx512"): 2, ("depthwise", "neon"): 2}

pytestmark = pytest.mark.parametrize("isa", CPUS)


def densest(kind, isa, pattern):
    """The loop that has the largest share of such instructions, of those with at least four."""
    loops = inner_loops(default_schedule(kind, isa).function, target(isa))
    found = [loop for loop in loops if count(loop, pattern) >= 4]
    assert found, f"no inner loop has four of {pattern}"
    loop = max(found, key=lambda loop: count(loop, pattern) / len(loop))
    print(*loop, sep="\n")
    assert not count(loop, _SLOW)
    return loop


@pytest.mark.parametrize("kind", ["matmul", "deep-matmul", "convolution", "winograd", "attention"])
def test_a_register_tile_keeps_both_fma_ports_busy(kind, isa):
    loop = densest(kind, isa, _FMA[isa])
    assert count(loop, _FMA[isa]) >= target(isa).vector_registers * 3 // 4
    assert len(spills(loop)) <= _SPILLS.get((kind, isa), 0)
    assert (kind, isa) in _SPILLS or count(loop, _FMA[isa]) >= 0.48 * len(loop)


def test_a_matrix_vector_product_streams_and_prefetches_its_weights(isa):
    loop = densest("matrix-vector", isa, _FMA[isa])
    assert count(loop, "prefetch|prfm") and not spills(loop)


def test_a_tile_widens_float16_weights_once_for_all_its_rows(isa):
    loop, plain = (densest(kind, isa, _FMA[isa]) for kind in ("float16-matmul", "matmul"))
    assert 0 < count(loop, _WIDEN[isa]) <= count(loop, _FMA[isa]) / 4
    assert count(loop, _FMA[isa]) == count(plain, _FMA[isa]) and not spills(loop)
    assert len(loop) <= len(plain) + count(loop, _WIDEN[isa])


def test_a_float16_matrix_vector_product_widens_with_one_instruction(isa):
    loop = densest("float16-matrix-vector", isa, _FMA[isa])
    assert count(loop, _WIDEN[isa]) == count(loop, _FMA[isa]) >= len(loop) / 5
    assert count(loop, "prefetch|prfm") and not spills(loop)


def test_arithmetic_between_float16_conversions_stays_in_vectors(isa):
    loop = densest("float16-elementwise", isa, _NARROW[isa])
    assert len(loop) <= 4 * count(loop, _NARROW[isa]) + 4


def test_a_depthwise_window_is_unrolled_in_registers(isa):
    loop = densest("depthwise", isa, _FMA[isa])
    assert count(loop, _FMA[isa]) >= max(7 * 9, 0.4 * len(loop))
    assert len(spills(loop)) <= _SPILLS.get(("depthwise", isa), 0)


def test_bytes_are_multiplied_by_dot_products(isa):
    every = blocks(default_schedule("int8-matmul", isa).function, target(isa))
    step = max(every, key=lambda block: count(block, _DOT[isa]))
    assert count(step, _DOT[isa]) >= 16 and not spills(step)
    assert isa != "avx2" or len(step) <= 3.6 * count(step, _DOT[isa]), "weights come from memory"


def test_a_softmax_has_its_exponential_in_vectors(isa):
    assert count(densest("softmax", isa, _FMA[isa]), _FMA[isa]) >= 24


def test_a_layer_norm_sums_its_squares_in_vectors(isa):
    assert not spills(densest("layer-norm", isa, _FMA[isa]))


@pytest.mark.parametrize("kind", ["4-bit-matmul", "4-bit-vector"])
def test_4_bit_weights_are_unpacked_in_registers_for_dot_products(kind, isa):
    loop = densest(kind, isa, _DOT[isa])
    assert count(loop, _DOT[isa]) >= 8 and count(loop, "prefetch|prfm")
    assert not count(loop, "vpmulld|mla\\s")


def test_a_single_query_reads_its_keys_and_values_where_they_lie(isa):
    function = default_schedule("decoding", isa).function
    assert {"keys", "values"}.isdisjoint(block.name for block in function.blocks)
    streams = [loop for loop in blocks(function, target(isa)) if count(loop, "prefetch|prfm")]
    assert len(streams) >= 2 and not any(map(spills, streams))
