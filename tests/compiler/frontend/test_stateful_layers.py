"""Layers that carry a state from one run to the next, compared with ONNX Runtime."""

from functools import partial

import numpy as np
import pytest

from tests.compiler.frontend.test_gated_layers import inputs
from tests.compiler.frontend.test_microsoft import Fixed, Symbolic, int32
from tests.compiling import compiled
from tests.dynamic_models import every, ints
from tests.onnx_graphs import assert_close, normal, run_onnxruntime
from tunewell import Error

BOUNDS, COUNTS = int32([0, 4, 5, 7]), int32([9, 2, -1])
NGRAMS = {"max_ngram_size": 4, "n_head_per_ngram": 2, "pad_id": 7}


class Fed(Fixed):
    """Every array is an input, and the model is checked as machine code."""

    def weight(self, data):
        return self.input(data)

    def check(self, *outputs):
        model = self.build(*outputs)
        results = compiled(model).run(self.feeds)
        assert_close(list(results.values()), run_onnxruntime(model, self.feeds))


@pytest.mark.parametrize("length", [1, 5])
def test_a_causal_convolution(length):
    m = Fixed()
    x, past, y, before = inputs(m, (2, 6, length), (2, 6, 4), (2, length, 3, 2), (2, 2, 3, 2))
    conv, weights, bias = (
        partial(m.ms, "CausalConvWithState", outputs=2),
        normal(6, 1, 3),
        normal(6),
    )
    m.check(
        *conv(x, weights),
        *conv(x, normal(6, 1, 1), bias, activation="swish"),
        *conv(x, weights, bias, past, dilation=2, activation="silu"),
        *conv(y, weights, bias, before, channels_last=1),
        *conv(y, weights, channels_last=1, dilation=3),
    )


def test_a_packed_causal_convolution():
    m = Fed()
    x, past, long_past = inputs(m, (7, 5), (3, 5, 2), (3, 5, 4))
    conv = partial(
        m.ms, "VarlenCausalConvWithState", x, normal(5, 1, 3), m.input(BOUNDS), outputs=3
    )
    attrs = {"dilation": 2, "activation": "silu", "state_update_capacity": 3}
    m.check(*conv("", past), *conv(normal(5), long_past, m.input(COUNTS), **attrs))


def test_convolutions_with_symbolic_sizes():
    m, weights = Symbolic(), normal(20, 1, 4)
    past, bounds = m.input("n", 20, 3), m.input("m", dtype="int32")
    dense = m.ms("CausalConvWithState", m.input("n", 20, "s"), weights, "", past, outputs=2)
    packed = m.ms(
        "VarlenCausalConvWithState", m.input("s", 20), weights, bounds, "", past, outputs=2
    )
    cases = [{"n": 1, "s": 1, bounds: [0, 1]}, {"n": 3, "s": 7, bounds: BOUNDS}]
    program = m.check(dense + packed, cases)
    for wrong in [1, 4, 5, 7], [0, 4, 5, 6], [0, 5, 4, 7], [0, 4, 4, 7], [0, 4, 9, 7]:
        with pytest.raises(Error, match=f"out of range.*{bounds}"):
            program.run(m.feeds(**cases[1] | {bounds: wrong}))


@pytest.mark.parametrize(
    ("rule", "queries", "keys", "decays", "betas", "size"),
    [
        ("linear", 2, 2, 2, 1, 3),
        ("gated", 4, 2, 6, 2, 8),
        ("delta", 1, 2, 2, 1, 4),
        ("gated_delta", 4, 1, 6, 2, 12),
    ],
)
def test_linear_attention(rule, queries, keys, decays, betas, size):
    m = Fed()
    widths = queries * 3, keys * 3, 2 * size, decays, betas
    q, k, v, decay, beta = (normal(2, 3, width, seed=n) / 2 for n, width in enumerate(widths))
    attrs = {"q_num_heads": queries, "kv_num_heads": 2, "update_rule": rule, "outputs": 2}
    attend = partial(m.ms, "LinearAttention", q, k, v, **attrs)
    state = normal(2, 2, 3, size)
    m.check(*attend("", decay, beta) + attend(state, decay, beta, scale=0.7, chunk_size=2))


def test_linear_attention_with_symbolic_sizes():
    m = Symbolic()
    q, k, v, decay, beta = (m.input("n", "s", width) for width in (32, 16, 64, 2, 2))
    gates = m.ms("LinearAttentionGate", decay, normal(2), np.float32([-1, -0.1]), beta, outputs=2)
    args = q, m.Mul(k, 0.3), v, m.input("n", 2, 8, 32), *gates
    outputs = m.ms("LinearAttention", *args, q_num_heads=4, kv_num_heads=2, outputs=2)
    m.check(outputs, every(n=(1, 3), s=(0, 1, 70)))


def delta_net(m, outer=(6,), packed=False, state=True, bounds="", decay=(), bias=None, **attrs):
    """One key head of size 3, and two value heads of size 4. `decay` is its last axis, if any."""
    parts = [normal(*outer, *own, seed=n) / 2 for n, own in enumerate([(1, 3), (1, 3), (2, 4)])]
    if attrs.get("qk_l2_norm"):  # Tiny keys show the norm's epsilon.
        parts[1][:2] *= np.float32([1e-3, 1e-6])[:, None, None]
    if packed:
        parts = [np.concatenate([x.reshape(*outer, -1) for x in parts], -1), "", ""]
    rule, count = attrs.get("update_rule", "gated_delta"), len(bounds) - 1 if len(bounds) else 2
    return m.ms(
        "GatedDeltaNet",
        *parts,
        bounds,
        normal(*outer, 2, *decay) if "gated" in rule else "",
        normal(*outer, 2, seed=5) if "delta" in rule else "",
        normal(count, 2, 4, 3) if state else "",
        *((normal(2, seed=6), normal(*bias)) if bias else ("", "")),
        *attrs.pop("capture", ()),
        outputs=3,
        **attrs,
    )


CAPTURE = {"bounds": int32([0, 4, 4, 6]), "state_update_capacity": 3}


@pytest.mark.parametrize(
    "form",
    [
        {"update_rule": "linear", "scale": 2.0, "capture": [int32([2, 1, 9])], **CAPTURE},
        {"update_rule": "gated", "outer": (2, 2), "state": False, "decay": (3,)},
        {"update_rule": "delta", "packed": True, "beta_activation": "sigmoid", "qk_l2_norm": 1},
        {"gate_activation": "qwen", "bias": (2,), "packed": True, "outer": (2, 1), "chunk_size": 8},
        {"gate_activation": "softplus", "bias": (6,), "decay": (3,)},
        {"gate_activation": "kda", "bias": (2, 3), "decay": (3,), "gate_lower_bound": -2.0},
        {"gate_activation": "sigmoid", "bias": (2,), "decay": (3,), "qk_l2_norm": 1, **CAPTURE}
        | {"capture": [int32([9, -1, 1]), int32([1])]},
        {"capture": [COUNTS, int32([0])], "state": False, **CAPTURE},
    ],
)
def test_a_gated_delta_net(form):
    m = Fed()
    m.check(*delta_net(m, **form))


def test_a_gated_delta_net_shares_its_tokens_evenly():
    m = Symbolic()
    args = m.input("t", 12), "", "", "", "", "", m.input("n", 1, 4, 4)
    outputs = m.ms("GatedDeltaNet", *args, update_rule="linear", outputs=2)
    program = m.check(outputs, every(n=(1, 3), t=(3, 6)))
    with pytest.raises(Error, match="do not share"):
        program.run(m.feeds(n=2, t=5))


def test_a_gated_delta_net_with_symbolic_sizes():
    m = Symbolic()
    bounds, counts = (m.input(size, dtype="int32") for size in "mn")
    gates, state = [m.input("t", 4) for _ in range(2)], m.input("n", 4, 16, 8)
    args = m.input("t", 96), "", "", bounds, *gates, state, normal(4), normal(4, seed=1), counts
    attrs = {"gate_activation": "softplus", "beta_activation": "sigmoid", "qk_l2_norm": 1}
    outputs = m.ms("GatedDeltaNet", *args, state_update_capacity=2, outputs=3, **attrs)
    cases = [
        {"n": 1, "t": 1, bounds: [0, 1], counts: [1]},
        {"n": 4, "t": 40, bounds: [0, 0, 1, 40, 40], counts: [1, 2, 3, 1]},
    ]
    program = m.check(outputs, cases)
    with pytest.raises(Error, match="out of range"):
        program.run(m.feeds(**cases[1] | {bounds: [0, 3, 1, 40, 40]}))


def tokens(dtype, *shape):
    return np.random.default_rng(shape).integers(-1, 4, shape).astype(dtype)


def hash_weights(dtype):
    """Multipliers whose products overflow, and the sizes of the heads' tables."""
    multipliers = np.random.default_rng(0).integers(0, np.iinfo(dtype).max, 5, dtype)
    return multipliers, np.array([1009, 1013, 1019, 1021, 1031, 1], dtype)


@pytest.mark.parametrize(("dtype", "length"), [("int32", 9), ("int64", 2), ("int64", 0)])
def test_ngram_hashes(dtype, length):
    m = Fed()
    ids, past, end = tokens(dtype, 3, length), tokens(dtype, 3, 3), np.array(2, dtype)
    hashed = partial(m.ms, "NGramHashMapping", ids, *hash_weights(dtype), outputs=2, **NGRAMS)
    segments = tokens("int32", 3, length) // 3
    outputs = (
        hashed(reset_on_eos=1) + hashed("", tokens(dtype, 6), end) + hashed(past, "", "", segments)
    )
    m.check(*outputs + hashed(past, "", end, reset_on_eos=1))


def test_packed_ngram_hashes():
    m, weights = Fed(), hash_weights("int32")
    hashed = partial(m.ms, "VarlenNGramHashMapping", tokens("int32", 7), *weights, BOUNDS, **NGRAMS)
    past, segments = tokens("int32", 3, 3), int32([1, 1, 2, 1, 4, 5, 5])
    earlier, offsets = int32([[0, 1, 1], [4, 3, 4], [4, 4, 4]]), int32([2**31 - 1] * 6)
    rest = int32(2), segments, earlier, COUNTS
    outputs = hashed(outputs=2) + hashed(past, offsets, "", segments, outputs=4)
    m.check(*outputs + hashed(past, "", *rest, state_update_capacity=3, reset_on_eos=1, outputs=4))


def test_ngram_hashes_with_symbolic_sizes():
    m, (multipliers, sizes) = Symbolic(), hash_weights("int64")
    ids, past, tables = (m.input(*s, dtype="int64") for s in (("n", "s"), ("n", 3), (6,)))
    bounds, rest = m.input("m", dtype="int32"), (past, "", np.int64(2))
    hashed = partial(m.ms, reset_on_eos=1, outputs=2, **NGRAMS)
    outputs = hashed("NGramHashMapping", ids, multipliers, tables, *rest)
    flat = m.Reshape(ids, ints(-1))
    outputs += hashed("VarlenNGramHashMapping", flat, multipliers, sizes, bounds, *rest)
    cases = [
        {ids: tokens("int64", n, s), past: tokens("int64", n, 3), bounds: ends, tables: sizes}
        for n, s, ends in ((1, 1, [0, 1]), (3, 5, [0, 1, 12, 15]))
    ]
    program = m.check(outputs, cases)
    with pytest.raises(Error, match="out of range"):
        program.run(m.feeds(**cases[0] | {tables: sizes - 1}))


CONV, PACKED_CONV = [(2, 3, 5), (3, 1, 2)], [(7, 3), (3, 1, 2), BOUNDS, "", (3, 3, 1)]
HEADS, PARTS = {"q_num_heads": 2, "kv_num_heads": 2}, [(1, 3, 4)] * 3
LINEAR, IDS = {"update_rule": "linear"}, tokens("int64", 2, 3)


@pytest.mark.parametrize(
    ("op_type", "args", "attrs", "cause"),
    [
        ("CausalConvWithState", [(2, 3, 0), CONV[1]], {}, "does not fit"),
        ("CausalConvWithState", CONV, {"ndim": 2}, "ndim"),
        ("CausalConvWithState", CONV, {"state_window": 2}, "state_window"),
        ("CausalConvWithState", CONV, {"channels_last": 1}, "input 0 must have the shape"),
        ("CausalConvWithState", [*CONV, (1,)], {}, "input bias must"),
        ("CausalConvWithState", [*CONV, "", (2, 3, 2)], {}, "past_state"),
        ("VarlenCausalConvWithState", [(8, 3), *PACKED_CONV[1:]], {}, "from 0 to 8"),
        ("VarlenCausalConvWithState", [*PACKED_CONV, COUNTS], {}, "capture_count"),
        ("VarlenCausalConvWithState", [*PACKED_CONV, "", (7, 2, 3)], {}, "kernel_delta"),
        ("LinearAttention", PARTS, HEADS, "needs the input 'decay'"),
        ("LinearAttention", PARTS, HEADS | {"state_window": 1}, "state_window"),
        ("LinearAttention", [*PARTS[:2], (1, 1, 4)], HEADS | LINEAR, "input value must"),
        ("LinearAttention", [(1, 3, 6), *PARTS[1:]], HEADS | LINEAR | {"q_num_heads": 3}, "share"),
        ("LinearAttention", [*PARTS, "", (1, 3, 3), (1, 3, 2)], HEADS, "input decay must"),
        ("GatedDeltaNet", PARTS, LINEAR, "cu_seqlens or an initial_state"),
        ("GatedDeltaNet", [*PARTS, "", "", "", (2, 3, 4, 4)], LINEAR, "do not share"),
        ("GatedDeltaNet", [(2, 2, 4), (2, 2, 4), (2, 1, 4), int32([0, 2])], LINEAR, "value heads"),
        ("GatedDeltaNet", [*PARTS, int32([0, 1]), (1, 3)], LINEAR, "no use for"),
        ("GatedDeltaNet", [(2, 9)], LINEAR, "needs an initial_state"),
        ("GatedDeltaNet", [*PARTS, int32([0, 1])], LINEAR | {"gate_activation": "kda"}, "a_log"),
        ("NGramHashMapping", [IDS, ints(1, 3, 5), ints(*[5] * 6)], NGRAMS, "4 multipliers"),
        ("NGramHashMapping", [IDS, ints(1, 3, 5, 7), ints(*range(6))], NGRAMS, "positive"),
    ],
)
def test_what_does_not_fit_is_refused(op_type, args, attrs, cause):
    m = Fixed()
    args = [m.input(normal(*arg)) if isinstance(arg, tuple) else arg for arg in args]
    with pytest.raises(Error, match=f"{op_type}.*{cause}"):
        m.run(m.ms(op_type, *args, **attrs))
