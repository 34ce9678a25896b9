"""Rows of a table in GGUF's blocks, compared with ONNX Runtime."""

import numpy as np
import pytest
from onnx import TensorProto

from tests.compiler.frontend.test_microsoft import Fixed, Symbolic
from tests.onnx_graphs import normal
from tunewell import Error
from tunewell.compiler.frontend.load import load_graph

# For each number: the values and the bytes of a block, and where its float16 scales lie.
BLOCKS = {
    **{2: (32, 18, [0]), 6: (32, 22, [0]), 8: (32, 34, [0]), 20: (32, 18, [0]), 42: (64, 18, [0])},
    **{13: (256, 176, [0, 2]), 14: (256, 210, [208]), 23: (256, 136, [0])},
}


def table(number):
    """Five rows of two blocks."""
    values, size, scales = BLOCKS[number]
    blocks = np.random.default_rng(number).integers(256, size=(10, size), dtype="uint8")
    for at in scales:
        blocks[:, at : at + 2] = normal(10, 1, seed=at).astype("float16").view("uint8")
    return blocks.reshape(5, -1), 2 * values


@pytest.mark.parametrize(("count", "dtype"), [(3, "int32"), ("n", "int64")])
def test_every_format(count, dtype):
    m, plain = Symbolic(), normal(5, 3)
    rows = m.input(2, count, dtype=dtype)
    floats = {0: plain, 1: plain.astype("float16"), 30: plain.view("uint16")[:, 1::2].copy()}
    tables = {n: (x.view("uint8"), 3) for n, x in floats.items()} | {n: table(n) for n in BLOCKS}
    outputs = [
        m.ms("GatherPacked", data, rows, K=depth, packed_type=n, output_dtype=TensorProto.FLOAT)
        for n, (data, depth) in tables.items()
    ]
    m.check(outputs, [{rows: [[4, 0, 2], [-1, 5, 3]]}])


def test_the_result_is_rounded_to_its_type():
    m, (data, depth) = Fixed(), table(8)
    args, attrs = (data, m.input(np.int64(3))), {"K": depth, "packed_type": 8}
    m.check(
        m.ms("GatherPacked", *args, **attrs, output_dtype=TensorProto.FLOAT16),
        m.Cast(m.ms("GatherPacked", *args, **attrs), to=TensorProto.FLOAT),
    )


@pytest.mark.parametrize(
    ("number", "depth", "cause"),
    [(16, 256, "packed_type 16"), (2, 48, "multiple of 32"), (2, 32, "36 and 18 must be equal")],
)
def test_what_does_not_fit_is_refused(number, depth, cause):
    m = Fixed()
    y = m.ms("GatherPacked", table(2)[0], m.input([0]), K=depth, packed_type=number)
    with pytest.raises(Error, match=f"GatherPacked.*{cause}"):
        load_graph(m.build(y))
