"""Old and rare operators that ONNX Runtime's CPU provider runs, compared with it."""

import re
from pathlib import Path

import numpy as np
import pytest
from onnx import helper
from onnxruntime.capi._pybind_state import get_all_opkernel_def

from tests.dynamic_models import Dynamic, ints
from tests.onnx_graphs import normal
from tunewell import Error
from tunewell.compiler.frontend.signatures import full_name
from tunewell.compiler.frontend.survey import refuse_unsupported

MS = {"domain": "com.microsoft"}


def microsoft():
    return Dynamic(domains={"com.microsoft": 1})


def test_operators_that_onnx_has_dropped():
    m = Dynamic(8)
    x = m.input(2, 3, "h", 5)
    outputs = [
        *(getattr(m, name)(x, alpha=0.7, beta=-0.4) for name in ("Affine", "ScaledTanh")),
        m.ParametricSoftplus(x, alpha=0.7, beta=3.0),
        m.ThresholdedRelu(x, alpha=0.2),
        m.Scale(x, scale=2.5),
        m.ImageScaler(x, scale=0.5, bias=[1.0, 2.0, 3.0]),
        m.Crop(x, border=[1, 2, 0, 1]),
        m.Crop(x, border=[1, 0, 0, 0], scale=[3, 2]),
        m.DynamicSlice(x, ints(1, 1), ints(3, -1), ints(1, 2)),
        m.MeanVarianceNormalization(x),
        m.MeanVarianceNormalization(x, across_channels=1, normalize_variance=0),
    ]
    program = m.check(outputs, [{"h": 4}, {"h": 9}])
    with pytest.raises(Error, match="border"):
        program.run(m.feeds(h=2))


def test_operators_that_onnx_has_taken_over():
    m = microsoft()
    x, grid = m.input("n", 2, 4, 4), m.input("n", 3, 3, 2)
    outputs = [
        m.GatherND(x, ints(0, 1).reshape(1, 2), **MS),
        m.GridSample(x, grid, **MS),
        m.Pad(x, ints(0, 0, 1, 2, 0, 1, 0, 0), **MS),
        m.Trilu(x, upper=0, **MS),
        m.TransposeMatMul(x, x, transB=1, alpha=0.5, **MS),
        m.ExpandDims(x, np.int32(-2), **MS),
        m.Range(1.0, 5.5, **MS),
        m.Range(9.0, 2.0, -1.5, **MS),
        *m.Unique(m.Round(m.Reshape(x, ints(-1))), outputs=3, **MS),
    ]
    m.check(outputs, [{"n": 1}, {"n": 3}])


def test_rare_operators_of_microsoft():
    m = microsoft()
    x, image = m.input("n", 3), m.input("n", 2, 4, 4)
    shorts, pixels = m.input("n", 3, dtype="int16"), m.input(1, 5, 5, 2, dtype="uint8")
    scaling = [0.1, np.uint8(3)]
    weights = np.arange(24, dtype="uint8").reshape(3, 2, 2, 2)
    outputs = [
        *(m.CDist(x, normal(5, 3), metric=name, **MS) for name in ("euclidean", "sqeuclidean")),
        m.ConvTransposeWithDynamicPads(image, normal(2, 3, 3, 3), ints(1, 0, 1, 1), **MS),
        m.Inverse(m.Add(image, 4 * np.eye(4, dtype="float32")[::-1]), **MS),
        m.MatMulInteger16(shorts, np.full((3, 2), -20000, "int16"), **MS),
        m.NhwcMaxPool(pixels, kernel_shape=[2, 3], strides=[2, 1], **MS),
        m.QLinearConv(pixels, *scaling, weights, *scaling, 1.7, scaling[1], channels_last=1, **MS),
        m.UnfoldTensor(image, dim=2, size=2, step=2, **MS),
        m.MurmurHash3(m.Cast(shorts, to=6), seed=7, **MS),
        m.MurmurHash3(m.Cast(shorts, to=7), positive=0, **MS),
        m.MurmurHash3(x, **MS),
    ]
    given = {"x2": [[1, -30000, 7], [0, 5, 9]], "x3": np.arange(50).reshape(1, 5, 5, 2) * 7 % 90}
    m.check(outputs, [{"n": 2, **given}])


def test_the_manual_lists_what_only_onnx_runtime_runs():
    lacking = set()
    for kernel in get_all_opkernel_def():
        node = helper.make_node(kernel.op_name, [], [], domain=kernel.domain)
        if kernel.provider == "CPUExecutionProvider" and not kernel.domain.endswith("nchwc"):
            try:
                refuse_unsupported([node])
            except Error:
                lacking.add(full_name(node).rpartition(".")[2])
    page = Path(__file__).parents[3] / "docs/reference/operators.md"
    section = page.read_text().partition("## What only ONNX Runtime runs")[2].partition("\n#")[0]
    rows = "".join(line for line in section.splitlines() if line.startswith("|"))
    assert set(re.findall(r"`(\w+)`", rows)) == lacking
