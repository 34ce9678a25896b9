"""Mixtures of experts and their router, compared with ONNX Runtime."""

from functools import partial

import numpy as np
import pytest

from tests.compiler.frontend.test_microsoft import Fixed, Symbolic
from tests.compiler.speed.kernels import target
from tests.compiler.speed.loops import count, inner_loops
from tests.compiling import compiled
from tests.onnx_graphs import assert_close, normal, run_onnxruntime
from tunewell import Error
from tunewell.compiler.frontend.load import load_graph
from tunewell.compiler.pipeline import extract_tasks
from tunewell.compiler.schedule.generate import generate

EXPERTS = 5
SWIGLU = {"activation_type": "swiglu", "swiglu_fusion": 1}
# Rows with ties, with one usable expert, and with shares that are all but zero.
LOGITS = np.float32([[1] * 5, [0, 2, 2, -1, 2], [0, *[-np.inf] * 4], [-40, -25, 0, -30, -50]])


def floats(width, inner, gated=False):
    shapes = (inner * (1 + gated), width), (width, inner)
    return [x for n, k in shapes for x in (normal(EXPERTS, n, k) / 4, normal(EXPERTS, n))]


def packed(codes, bits):
    codes = np.pad(codes, [*[(0, 0)] * (codes.ndim - 1), (0, -codes.shape[-1] % (8 // bits))])
    fields = codes.reshape(*codes.shape[:-1], -1, 8 // bits) << np.arange(0, 8, bits)
    return fields.sum(-1).astype("uint8")


def quantised(width, inner, gated=False, bits=(4, 4), size=0, zeros=False):
    """QMoE's inputs from the third on, and MoE's for the same weights."""
    rng, given, points, real = np.random.default_rng(0), [], [], []
    for own, (n, k) in zip(bits, ((inner * (1 + gated), width), (width, inner)), strict=True):
        blocks = (EXPERTS, n, k // size) if size else (EXPERTS, n)
        codes, scales = rng.integers(2**own, size=(EXPERTS, n, k)), normal(*blocks) / 2**own
        zero = rng.integers(2**own, size=blocks) if zeros else np.full(blocks, 2 ** (own - 1))
        given += [packed(codes, own), scales, normal(EXPERTS, n)]
        points.append(packed(zero, own) if zeros else "")
        step, middle = (x.reshape(EXPERTS, n, -1).repeat(size or k, 2) for x in (scales, zero))
        real += [np.float32((codes - middle) * step), given[-1]]
    return [*given, "", "", "", *points, ""], real


def test_float_experts():
    m = Symbolic()
    mix = partial(m.ms, "MoE", m.input(2, 2, 20), logits := m.input(4, EXPERTS))
    first, _, second, _ = layers = floats(20, 70)
    clamped = {"activation_alpha": 1.7, "activation_beta": 1.0, "swiglu_limit": 0.8}
    outputs = [
        mix(first, "", second),
        *(mix(*layers, k=2, activation_type=name) for name in ("gelu", "silu", "identity")),
        mix(*floats(20, 9, gated=True), k=EXPERTS, **SWIGLU),
        mix(*floats(20, 9, gated=True), k=2, normalize_routing_weights=1, **SWIGLU, **clamped),
    ]
    m.check(outputs, [{}, {logits: LOGITS}])


@pytest.mark.parametrize("tokens", [1, 50, "n"])
def test_any_number_of_tokens_and_any_load_on_the_experts(tokens):
    m = Symbolic()
    x, logits = m.input(tokens, 32), m.input(tokens, EXPERTS)
    outputs = [
        m.ms("MoE", x, logits, *floats(32, 8), k=2),
        m.ms("QMoE", x, logits, *quantised(32, 16, size=16)[0], k=2, block_size=16),
    ]
    counts = (1, 2, 3, 7, 50) if tokens == "n" else [tokens]
    # The same two experts for all tokens, and then as even a load as there can be.
    skews = [(n, np.eye(EXPERTS)[np.arange(n) % turn]) for n in counts for turn in (1, EXPERTS)]
    program = m.check(outputs, [{"n": counts[-1]}, *({"n": n, logits: own} for n, own in skews)])
    if tokens == "n":
        assert [y.shape for y in program.run(m.feeds(n=0)).values()] == [(0, 32)] * 2


def test_quantised_experts():
    m = Symbolic()
    mix = partial(m.ms, "QMoE", m.input(4, 64), logits := m.input(4, EXPERTS), k=2)
    shares = m.input(4, EXPERTS)
    in_blocks = quantised(64, 32, gated=True, size=32, zeros=True)[0]
    outputs = [
        mix(*quantised(64, 22, zeros=True)[0], activation_type="silu", quant_type="int"),
        mix(*quantised(64, 21, bits=(8, 8))[0], expert_weight_bits=8, weights_prepacked=0),
        mix(*quantised(64, 32, bits=(2, 2), size=16)[0], expert_weight_bits=2, block_size=16),
        mix(*quantised(64, 32, size=32)[0], block_size=32, accuracy_level=4),
        *(
            mix(*in_blocks, shares, block_size=32, normalize_routing_weights=n, **SWIGLU)
            for n in (0, 1)
        ),
    ]
    m.check(outputs, [{}, {logits: LOGITS, shares: np.tile([1, 0, 2, 3, -3], (4, 1))}])


@pytest.mark.parametrize("bits", [(8, 8), (2, 4)])
def test_blocks_of_eight_bits_and_mixed_widths(bits):
    """With the first ONNX Runtime rounds rows to bytes unasked, and it does not run the second.
    So its MoE says what the weights mean."""
    m, plain = Fixed(), Fixed()
    given, real = quantised(32, 32, bits=bits, size=16, zeros=True)
    data = [[each.input(normal(3, n)) for n in (32, EXPERTS)] for each in (m, plain)]
    widths = {"expert_weight_bits": bits[0], "fc2_expert_weight_bits": bits[1]}
    y = m.ms("QMoE", *data[0], *given, k=2, block_size=16, **widths)
    want = plain.ms("MoE", *data[1], *real, k=2, normalize_routing_weights=1)
    results = compiled(m.build(y)).run(m.feeds).values()
    assert_close(results, run_onnxruntime(plain.build(want), plain.feeds))


@pytest.mark.parametrize(
    ("level", "instruction"), [(None, "vfmadd"), (0, "vfmadd"), (4, "vpdpbusd|vpdpbssd")]
)
def test_the_products_read_the_weights_in_place_with_whole_vectors(level, instruction):
    m = Fixed()
    data = m.input(normal(16, 64)), m.input(normal(16, EXPERTS))
    layers = floats(64, 64) if level is None else quantised(64, 64, size=32)[0]
    attrs = {} if level is None else {"block_size": 32, "accuracy_level": level}
    model = m.build(m.ms("QMoE" if attrs else "MoE", *data, *layers, **attrs))
    kernels, cpu = (task.workload.function for task in extract_tasks(model)), target("avx512")
    first, *_ = (k for k in kernels if any(x.nbytes == layers[0].nbytes for x in k.inputs))
    loops = inner_loops(generate(first, cpu).function, cpu)
    assert max(count(loop, f"({instruction}).*%zmm") for loop in loops) >= 16
    assert not any(count(loop, "vp?gather") for loop in loops)


def test_the_group_router():
    m = Symbolic()
    x, bias = m.input("n", 2, 12), normal(12) / 4
    route = partial(m.ms, "MoEGroupRouter", x)
    outputs = [
        route(bias, top_k=3, router_sentinel=-9.0),
        route(bias, top_k=3, n_group=4, topk_group=2, router_sentinel=-9.0),
        route(bias, top_k=2, n_group=3, group_topk=9, router_sentinel=-9.0),
        route(bias, top_k=5, n_group=4, group_topk=1, router_sentinel=-9.0),
        route(bias * 0 - 2, top_k=2, n_group=2),
    ]
    for args in (x, bias), (m.input("n", 256), bias, normal(12, 256) / 16):
        outputs += m.ms("MoEGroupRouter", *args, top_k=2, outputs=3)[1:]
        m.nodes[-1].output[0] = ""
    m.check(outputs, [{"n": 9}, *({"n": 1, x: np.full((1, 2, 12), v)} for v in (0, -80))])


def test_the_scores_of_a_float16_router_are_float32():
    m = Fixed()
    x = m.input(normal(3, 4).astype("float16"))
    _, *scores = m.ms("MoEGroupRouter", x, normal(4), top_k=2, outputs=3)
    m.nodes[-1].output[0] = ""
    m.check(*scores)


FLOATS, (NIBBLES, _) = floats(16, 8), quantised(16, 16)


@pytest.mark.parametrize(
    ("op_type", "inputs", "attrs", "cause"),
    [
        ("MoE", [*FLOATS, FLOATS[0]], {}, "fc3_experts_weights"),
        ("MoE", FLOATS, {"k": 6}, "k must be from 1 to 5"),
        ("MoE", FLOATS, {"use_sparse_mixer": 1}, "use_sparse_mixer"),
        ("MoE", FLOATS, {"activation_type": "geglu"}, "geglu"),
        ("MoE", FLOATS, {**SWIGLU, "swiglu_fusion": 2}, "swiglu_fusion=1"),
        ("MoE", FLOATS, SWIGLU, r"fc2_experts_weights' must be float32\[5, 16, 4\]"),
        ("MoE", [FLOATS[2], "", FLOATS[0]], {}, "fc1_experts_weights' must be"),
        ("MoE", [FLOATS[0], FLOATS[3], FLOATS[2]], {}, "16 and 8 must be equal"),
        ("MoE", [x[:4] for x in FLOATS], {}, "5 and 4 must be equal"),
        ("QMoE", NIBBLES, {"quant_type": "fp4"}, "quant_type"),
        ("QMoE", NIBBLES, {"expert_weight_bits": 3}, "expert_weight_bits 3"),
        ("QMoE", NIBBLES, {"weights_prepacked": 1}, "weights_prepacked"),
        ("QMoE", NIBBLES, {"block_size": 32}, "whole bytes and blocks"),
        ("QMoE", NIBBLES, {"block_size": 16}, "fc1_scales' must be"),
        ("QMoE", [*NIBBLES[:6], NIBBLES[0]], {}, "fc3"),
    ],
)
def test_what_does_not_fit_is_refused(op_type, inputs, attrs, cause):
    m = Fixed()
    y = m.ms(op_type, m.input(normal(2, 16)), m.input(normal(2, EXPERTS)), *inputs, **attrs)
    with pytest.raises(Error, match=f"{op_type}.*{cause}"):
        load_graph(m.build(y))


@pytest.mark.parametrize(
    ("attrs", "cause"),
    [({"n_group": 4}, "4 equal groups"), ({"topk_group": 2}, "topk_group"), ({}, "top_k")],
)
def test_groups_that_do_not_fit_are_refused(attrs, cause):
    m = Fixed()
    with pytest.raises(Error, match=cause):
        load_graph(m.build(m.ms("MoEGroupRouter", m.input(normal(2, 6)), normal(6), **attrs)))
