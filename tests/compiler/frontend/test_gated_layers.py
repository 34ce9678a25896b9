"""ONNX Runtime's gates and hyper-connections, compared with ONNX Runtime."""

from functools import partial

import pytest

from tests.compiler.frontend.test_microsoft import Fixed, Symbolic
from tests.dynamic_models import every
from tests.onnx_graphs import normal
from tunewell import Error


def inputs(m, *shapes):
    return [m.input(normal(*shape, seed=len(m.inputs))) for shape in shapes]


def test_gates():
    m = Fixed()
    x, y, gate, factor = inputs(m, (2, 3, 8), (2, 3, 8), (2, 3, 1), ())
    norm = partial(m.ms, "GatedRMSNorm", x)
    m.check(
        m.ms("GatedAdd", x, y, gate),
        m.ms("ScaledSiLU", x),
        m.ms("ScaledSiLU", x, alpha=-0.3),
        m.ms("ScaledSiLU", x, factor, alpha=5.0),
        norm(normal(8), y),
        *(norm(normal(4), y, activation=name, epsilon=0.5) for name in ("swish", "sigmoid")),
        m.ms("LinearAttentionGate", x, normal(8) * 50, normal(8)),
        *m.ms("LinearAttentionGate", x, normal(8, seed=1), normal(8), y, outputs=2),
    )


def test_the_engram_gate():
    m, scales = Fixed(), [normal(2, 4, seed=n) for n in range(3)]
    keys = normal(2, 3, 2, 4)
    keys[0, 0], keys[0, 1] = 0, 1e-10  # The root has a floor, but the sign of zero is zero.
    gate = partial(m.ms, "EngramGate", m.input(keys), *inputs(m, (2, 3, 2, 4), (2, 3, 4)))
    m.check(gate(*scales[:2]), *gate(*scales, epsilon=0.2, outputs=2))


@pytest.mark.parametrize(("last", "attrs"), [((3, 4), {}), ((12,), {"num_branches": 3})])
def test_hyper_connections(last, attrs):
    m = Fixed()
    x, block, mix, flat = inputs(m, (2, *last), (2, 4), (2, 3, 3), (2, 12))
    gates = inputs(m, (2, 3), (2, 3, 1), (2, 3, 4))
    norm, pre, post = (
        partial(m.ms, name, x, **attrs)
        for name in ("BranchwiseRMSNorm", "HyperConnectionPreMix", "HyperConnectionPostMix")
    )
    m.check(
        norm(),
        *(norm(normal(*shape), epsilon=0.3) for shape in ((12,), (3, 4), (4,))),
        *map(pre, gates),
        pre(flat if attrs else gates[0], reduction_scale=0.25),
        *(post(block, gate, *rest) for gate in gates for rest in ((), (mix,))),
    )


def test_symbolic_sizes():
    m = Symbolic()
    x, mix, gate = m.input("n", "s", 12), m.input("n", "s", 3, 3), m.input("n", "t", 3)
    y = m.ms("BranchwiseRMSNorm", x, normal(4), num_branches=3)
    y = m.ms("ScaledSiLU", m.ms("HyperConnectionPreMix", y, gate, num_branches=3), alpha=0.5)
    y = m.ms("HyperConnectionPostMix", x, y, gate, mix, num_branches=3)
    y = m.ms("GatedAdd", x, m.ms("GatedRMSNorm", y, normal(4), x), m.input("n", "s", 1))
    keys, scale = m.input("n", "s", 2, 12), normal(2, 12)
    y = m.ms("EngramGate", keys, m.input("n", "s", 2, 12), y, scale, scale)
    program = m.check(y, [case | {"t": case["s"]} for case in every(n=(1, 2), s=(1, 5))])
    with pytest.raises(Error, match="must be equal"):
        program.run(m.feeds(n=2, s=5, t=1))


@pytest.mark.parametrize(
    ("op_type", "shapes", "attrs", "cause"),
    [
        ("GatedAdd", [(2, 4), (2, 4), (1, 1)], {}, r"input gate must have the shape \[2, 1\]"),
        ("GatedAdd", [(2, 4), (2, 4), (2, 3), (3, 1)], {}, "gate_weight"),
        ("ScaledSiLU", [(2,), (2,)], {}, "input scale must have the shape"),
        ("GatedRMSNorm", [(2, 4), (3,), (2, 4)], {}, "its scale's, 3, divides"),
        ("GatedRMSNorm", [(2, 4), (4,), (2, 4)], {"activation": "relu"}, "relu"),
        ("LinearAttentionGate", [(2, 4), (1,), (4,)], {}, "dt_bias"),
        ("EngramGate", [(1, 1, 2, 4)] * 2 + [(1, 1, 4), (2, 4), (4,)], {}, "query_norm_scale"),
        ("BranchwiseRMSNorm", [(4,)], {}, "needs num_branches"),
        ("BranchwiseRMSNorm", [(4,)], {"num_branches": 3}, "that 3 divides"),
        ("BranchwiseRMSNorm", [(2, 4), (2,)], {}, "input scale must have the shape"),
        ("HyperConnectionPreMix", [(5, 2, 4), (2,)], {}, "pre_mix"),
        ("HyperConnectionPostMix", [(5, 2, 4), (5, 4), (5, 2), (2, 2)], {}, "stream_mix"),
    ],
)
def test_what_does_not_fit_is_refused(op_type, shapes, attrs, cause):
    m = Fixed()
    with pytest.raises(Error, match=f"{op_type}.*{cause}"):
        m.run(m.ms(op_type, *inputs(m, *shapes), **attrs))
