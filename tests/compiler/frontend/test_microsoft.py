"""ONNX Runtime's own operators, compared with ONNX Runtime."""

from functools import partial

import numpy as np
import pytest
from onnx import helper

from tests.compiling import compiled
from tests.dynamic_models import Dynamic, every
from tests.onnx_graphs import Model, normal, operators, run_onnxruntime
from tunewell import Error


class Fused:
    """Mixed into a builder: `m.ms("Gelu", x)` adds a node of the com.microsoft domain."""

    def ms(self, op_type, *args, **attrs):
        return self.__getattr__(op_type)(*args, domain="com.microsoft", **attrs)

    def build(self, *outputs):
        model = super().build(*outputs)
        model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
        return model


class Fixed(Fused, Model):
    pass


class Symbolic(Fused, Dynamic):
    pass


int32 = partial(np.array, dtype="int32")


def test_the_gelus():
    m = Fixed()
    x, bias = m.input(normal(2, 3, 4) * 3), normal(4)
    m.check(
        *(m.ms(name, x) for name in ("Gelu", "FastGelu", "QuickGelu")),
        *(m.ms(name, x, bias) for name in ("BiasGelu", "FastGelu")),
        m.ms("QuickGelu", x, alpha=1.0),
    )


def test_fused_products():
    m, flags = Fixed(), ("transA", "transB", "transBatchA", "transBatchB")
    a, b = (m.input(normal(2, 2, 2, 2, seed=n)) for n in range(2))
    outputs = [m.ms("FusedMatMul", a, b, **on) for on in every(**dict.fromkeys(flags, (0, 1)))]
    m.check(*outputs, m.ms("FusedMatMul", a, normal(2), alpha=0.3, transB=1))


def test_fused_activations():
    m = Fixed()
    x, image, z = (m.input(normal(*shape)) for shape in ((3, 4), (1, 2, 4, 4), (1, 3, 4, 4)))
    gemm = partial(m.ms, "FusedGemm", x, normal(5, 4), normal(5), transB=1, beta=0.5)
    conv = partial(m.ms, "FusedConv", image, normal(3, 2, 3, 3), normal(3), pads=[1] * 4)
    m.check(
        *(gemm(activation=name) for name in ("Relu", "Sigmoid", "Softplus", "Softsign", "Tanh")),
        *(
            gemm(activation=n, activation_alpha=0.3)
            for n in ("Elu", "LeakyRelu", "ThresholdedRelu")
        ),
        gemm(activation="Selu", activation_alpha=0.3, activation_gamma=2.0),
        gemm(activation="HardSigmoid", activation_alpha=0.3, activation_beta=0.1),
        conv(z),
        conv(z, activation="Relu"),
        conv(activation="Clip", activation_params=[-1.0, 2.0]),
        conv(activation="HardSigmoid", activation_params=[0.3, 0.1]),
        conv(activation="LeakyRelu", activation_params=[0.3]),
    )


def test_norms():
    m = Fixed(14)
    x, skip = m.input(normal(2, 3, 4)), m.input(normal(3, 4))
    gain, beta, bias = (normal(4, seed=n) for n in range(3))
    m.check(
        *m.ms("SkipLayerNormalization", x, skip, gain, beta, bias, outputs=4, epsilon=0.1)[::3],
        *m.ms("SkipSimplifiedLayerNormalization", x, x, gain, bias, outputs=4, epsilon=0.1)[::3],
        m.ms("SkipLayerNormalization", x, skip, gain, "", bias),
        m.SimplifiedLayerNormalization(x, normal(3, 4), axis=1),
        m.LayerNormalization(x, gain, beta),
    )


def test_embeddings():
    m = Fixed()
    ids, kinds = m.input(int32([[4, 0, 2], [1, 1, 3]])), m.input(int32([[0, 1, 1], [1, 0, 2]]))
    tables, weights = [normal(n, 4) for n in (5, 6, 3)], [normal(4, seed=n) for n in range(2)]
    embed = partial(m.ms, "EmbedLayerNormalization", ids)
    small = [(each * 20 + 100).astype("uint8") for each in (*tables, *weights)]
    scales, zeros = np.float32([0.1, 0.2, 0.3, 0.4, 0.5]), np.uint8([90, 95, 100, 105, 110])
    m.check(
        *m.ms("QEmbedLayerNormalization", ids, kinds, *small, kinds, *scales, *zeros, outputs=2),
        *embed(kinds, *tables, *weights, kinds, outputs=3),
        *embed("", *tables[:2], "", *weights, "", int32([[5, 0, 1]]), outputs=2, epsilon=0.1),
    )


MASKS = [
    "",
    int32([5, 0]),
    int32([4, 9, 1, 2]),
    int32([[1, 0, 2, 1, -1], [0, 0, 1, 1, 1]]),
    int32(normal(2, 3, 5) > 0),
]


@pytest.mark.parametrize("unidirectional", [0, 1])
def test_attention(unidirectional):
    m = Fixed()
    x, past = m.input(normal(2, 3, 4)), m.input(normal(2, 2, 2, 2, 3))
    attend = partial(m.ms, "Attention", x, num_heads=2, unidirectional=unidirectional)
    weights = normal(4, 18), normal(18)
    # A mild filter shows whether a mask is added or replaces, and how it joins the causal one.
    outputs = [attend(*weights, mask, past, outputs=2, mask_filter_value=-2.0) for mask in MASKS]
    m.check(
        *(each[0] for each in outputs),
        outputs[0][1],
        attend(*weights, int32([2, 1]), "", normal(1, 2, 3, 3), scale=0.2),
        attend(*weights, qkv_hidden_sizes=[4, 4, 10]),
    )


@pytest.mark.parametrize("unidirectional", [0, 1])
def test_multi_head_attention(unidirectional):
    m = Fixed()
    q, k, v = (m.input(normal(2, 3, 6, seed=n)) for n in range(3))
    past, split = ([m.input(normal(2, 2, rows, 3, seed=n)) for n in range(2)] for rows in (2, 5))
    attend = partial(m.ms, "MultiHeadAttention", num_heads=2, unidirectional=unidirectional)
    masked = partial(attend, q, k, v, normal(18), outputs=3, mask_filter_value=-2.0)
    outputs = [masked(mask, normal(2, 1, 3, 5), *past) for mask in (*MASKS[:2], *MASKS[3:])]
    m.check(
        *(each[0] for each in outputs),
        *outputs[0][1:],
        attend(q, *split, normal(18), scale=0.2),
        attend(q, normal(2, 5, 6), normal(2, 5, 4), normal(16)),
        attend(normal(2, 1, 6), k, v),
    )


def test_quantised_attention():
    m, rng = Fixed(), np.random.default_rng(0)
    x, w = rng.integers(0, 100, (2, 3, 4), "uint8"), rng.integers(-60, 60, (4, 18), "int8")
    args = normal(18), 0.02, np.abs(normal(18)) / 50, int32([3, 2]), np.uint8(50)
    m.check(m.ms("QAttention", m.input(x), w, *args, num_heads=2))


@pytest.mark.parametrize("interleaved", [0, 1])
def test_rotary_embedding(interleaved):
    m = Fixed()
    x, places = m.input(normal(2, 3, 16)), m.input([[4, 0, 1], [2, 2, 5]])
    turn = partial(m.ms, "RotaryEmbedding", interleaved=interleaved)
    caches = [normal(6, 2, seed=n) for n in range(2)]
    m.check(
        turn(x, places, *caches),
        turn(x, m.input([2]), *caches, num_heads=2, rotary_embedding_dim=4),
        turn(m.input(normal(2, 5, 3, 4)), places, *caches),
    )


@pytest.mark.parametrize(
    ("length", "room", "lengths"),
    [(3, 0, [3, 3]), (3, 5, [3, 2]), (1, 4, [5, 3]), (1, 6, [2, 4]), (2, 3, [5])],
    ids=["prompt", "padded prompt", "step", "step inside a buffer", "second prompt"],
)
def test_group_query_attention(length, room, lengths):
    m, batch, total = Fixed(), len(lengths), max(lengths)
    q, k, v = (m.input(normal(batch, length, 16 * n, seed=s)) for s, n in enumerate((4, 2, 2)))
    past = [m.input(normal(batch, 2, room, 16, seed=n)) for n in range(2)]
    state = (*past, m.input(int32(lengths) - 1), int32(total))
    caches = [normal(9, 8, seed=n) for n in range(2)]
    places = np.arange(batch * length).reshape(batch, length)[:, ::-1] + 1
    attend = partial(m.ms, "GroupQueryAttention", num_heads=4, kv_num_heads=2, outputs=3)
    bias = normal(batch, 1, length, total)
    m.check(
        *attend(q, k, v, *state, *caches, do_rotary=1),
        attend(q, k, v, *state, *caches, places, do_rotary=1, rotary_interleaved=1)[0],
        attend(m.Concat(q, k, v, axis=2), "", "", *state, local_window_size=2, softcap=1.5)[0],
        attend(q, k, v, *state, smooth_softmax=1, scale=0.1)[0],
        attend(q, k, v, *state, "", "", "", bias, normal(4))[0],
    )


def test_a_decoder_step_with_symbolic_sizes():
    m = Symbolic()
    x, past = m.input("n", "s", 32), [m.input("n", 1, "p", 8) for _ in range(2)]
    last, total = m.input("n", dtype="int32"), m.input(dtype="int32")
    attrs = {"num_heads": 2, "kv_num_heads": 1, "outputs": 3}
    outputs = m.ms("GroupQueryAttention", x, "", "", *past, last, total, **attrs)
    cases = [
        {"n": 2, "s": 3, "p": 0, last: [2, 2], total: 3},
        {"n": 2, "s": 1, "p": 20, last: [20, 7], total: 21},
    ]
    program = m.check(outputs, cases)
    for wrong in -1, 21:
        with pytest.raises(Error, match="out of range"):
            program.run(m.feeds(**cases[1] | {last: [wrong, 7]}))


def test_a_fused_layer_becomes_the_operators_of_the_plain_one():
    def layer(fused):
        m, bias, gain = Fixed(), normal(4), normal(4, seed=1)
        x = m.input(normal(2, 3, 4))
        y = m.MatMul(x, normal(4, 4))
        y = m.ms("BiasGelu", y, bias) if fused else m.Gelu(m.Add(y, bias))
        y = m.MatMul(y, normal(4, 4))
        if fused:
            return m.check(m.ms("SkipLayerNormalization", y, x, gain, bias, bias))
        return m.check(m.LayerNormalization(m.Add(m.Add(y, bias), x), gain, bias))

    assert operators(layer(fused=True)) == operators(layer(fused=False))


@pytest.mark.parametrize(
    ("op_type", "count", "attrs", "cause"),
    [
        ("Gelu", 2, {}, "input 1"),
        ("QuickGelu", 1, {"alpha": "one"}, "alpha .* wrong type"),
        ("FusedConv", 2, {"strides": 1}, "strides .* wrong type"),
        ("BiasGelu", 2, {"fast": 1}, "attribute fast"),
        ("FusedGemm", 2, {"activation": "ScaledTanh"}, "ScaledTanh"),
        ("Attention", 2, {"num_heads": 1, "do_rotary": 1}, "do_rotary"),
        ("Attention", 7, {"num_heads": 1}, "past_sequence_length"),
        ("MultiHeadAttention", 1, {"num_heads": 1}, "packed"),
        ("MultiHeadAttention", 3, {}, "heads"),
        ("RotaryEmbedding", 4, {"is_packed_batching": 1}, "is_packed_batching"),
        ("GroupQueryAttention", 13, {}, "k_scale"),
    ],
)
def test_what_is_not_supported_is_refused(op_type, count, attrs, cause):
    m = Fixed()
    with pytest.raises(Error, match=f"{op_type}.*{cause}"):
        m.run(m.ms(op_type, *[m.input(normal(3, 3, 3))] * count, **attrs))


def test_a_quantised_pool_needs_its_kernel_shape():
    m, scale_and_zero = Fixed(), (1.0, np.uint8(0))
    x = m.input(np.ones((1, 1, 3), "uint8"))
    with pytest.raises(Error, match="kernel must be"):
        m.run(m.ms("QLinearAveragePool", x, *scale_and_zero, *scale_and_zero))


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
@pytest.mark.parametrize("options", every(count_include_pad=(0, 1), channels_last=(0, 1)))
def test_a_quantised_average_whose_window_hangs_over_the_end(dtype, options):
    m, rng = Fixed(), np.random.default_rng(0)
    x, scales = (
        m.input(rng.integers(256, size=(1, 6, 6, 6)).astype(dtype)),
        (0.1, np.ones((), dtype)),
    )
    window = {"kernel_shape": [3, 2], "strides": [2, 3], "ceil_mode": 1, **options}
    model = m.build(
        m.ms("QLinearAveragePool", x, *scales, *scales, **window),
        m.ms("QLinearAveragePool", x, *scales, *scales, pads=[1, 1, 1, 0], **window),
    )
    results = compiled(model).run(m.feeds).values()
    for got, want in zip(results, run_onnxruntime(model, m.feeds), strict=True):
        np.testing.assert_allclose(got.astype(int), want, atol=1)  # A tie rounds either way.
