"""MRotaryEmbedding, compared with ONNX Runtime."""

from functools import partial

import numpy as np
import pytest

from tests.compiler.frontend.test_microsoft import Fixed, Symbolic
from tests.dynamic_models import every
from tests.onnx_graphs import normal
from tunewell import Error

CACHES = [normal(9, 6, seed=n) for n in range(2)]
PLACES = np.random.default_rng(0).integers(9, size=(3, 2, 4))


@pytest.mark.parametrize("sizes", [(2, 4), ("n", "s")])
def test_sections_and_layouts(sizes):
    m, (batch, length) = Symbolic(), sizes
    x, places = m.input(batch, length, 24), m.input(3, batch, length, dtype="int64")
    turn = partial(m.ms, "MRotaryEmbedding", mrope_section=[3, 1, 2])
    forms = every(mrope_layout=(0, 1), interleaved=(0, 1))
    outputs = [
        *(turn(x, places, *CACHES, num_heads=2, **form) for form in forms),
        turn(x, places, *CACHES, num_heads=1, rotary_embedding_dim=12, scale=0.5),
        turn(
            m.input(batch, 3, length, 12), places, *CACHES, mrope_section=[0, 5, 1], mrope_layout=1
        ),
    ]
    case = {"n": 2, "s": 4, places: PLACES}
    program = m.check(outputs, [case])
    for wrong in -1, 9:
        with pytest.raises(Error, match="out of range"):
            program.run(m.feeds(**case | {places: np.full_like(PLACES, wrong)}))


@pytest.mark.parametrize(
    ("attrs", "cause"),
    [
        ({"mrope_section": [6]}, "mrope_section must be 3"),
        ({"mrope_section": [2, 2, 1]}, "half of 12"),
        ({"mrope_section": [1, 1, 1], "rotary_embedding_dim": 6}, "6 and 3 must be equal"),
        ({"mrope_layout": 2}, "mrope_layout 2"),
        ({"interleaved": 2}, "interleaved 2"),
        ({"num_heads": 0}, "0 heads"),
    ],
)
def test_what_does_not_fit_is_refused(attrs, cause):
    m, usual = Fixed(), {"mrope_section": [2, 2, 2], "num_heads": 1}
    with pytest.raises(Error, match=f"MRotaryEmbedding.*{cause}"):
        m.run(m.ms("MRotaryEmbedding", m.input(normal(2, 4, 12)), PLACES, *CACHES, **usual | attrs))
