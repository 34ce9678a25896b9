"""Old and rare operators that ONNX Runtime's CPU provider runs, compared with it."""

import re
from pathlib import Path

import numpy as np
import pytest
from onnx import helper
from onnxruntime.capi._pybind_state import get_all_opkernel_def

from tests.dynamic_models import Dynamic, every, ints
from tests.onnx_graphs import assert_close, normal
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


def test_crops_and_masked_pools():
    m = microsoft()
    x, boxes, which = m.input(2, 3, "h", 7), m.input("n", 4), m.input("n", dtype="int32")
    mask = m.input(1, 1, "h", 7, dtype="int32")
    outputs = [
        m.CropAndResize(x, boxes, which, np.int32(size), mode=mode, extrapolation_value=9.0, **MS)
        for size, mode in (([3, 4], "bilinear"), ([1, 5], "nearest"), ([2, 1], "bilinear"))
    ]
    window = {"kernel_shape": [2, 3], "strides": [2, 1], "pads": [1, 1, 0, 1]}
    outputs.append(m.MaxpoolWithMask(x, mask, **window, **MS))
    row, own = (m.Gather(each, np.int64(0), axis=2) for each in (x, mask))
    outputs.append(m.MaxpoolWithMask(row, own, kernel_shape=[3], strides=[2], **MS))
    corners = [[0, 0, 1, 1], [0.9, 0.3, 0.1, 0.55], [-0.3, 0.2, 0.7, 1.4], [np.nan, 0, 1, 1]]
    given = {"x1": corners, "x2": [1, 0, 1, 0]}
    cases = [{"h": h, "x3": np.arange(h * 7).reshape(1, 1, h, 7) % 5, **given} for h in (2, 5)]
    program = m.check(outputs, cases)
    with pytest.raises(Error, match="out of range"):
        program.run(m.feeds(**cases[0] | {"x2": [0, -1, 0, 0]}))


def test_operators_on_tokens():
    m = microsoft()
    words, ids = m.input("n", 6, dtype="int32"), m.input("n", "length", dtype="int64")
    scores = m.input("n", 4)
    outputs = [m.NGramRepeatBlock(ids, scores, ngram_size=n, **MS) for n in (1, 2, 3)]
    outputs.append(m.WordConvEmbedding(words, normal(5, 1, 3, 2), normal(5), normal(9, 2), **MS))
    given = {
        "n": 4,
        "x0": [[1, 2, 3, 4, 5, 8], [3, 0, 0, 0, 0, 0], [5, 0, 2, 2, 0, 1], [7, 7, 1, 2, 0, 0]],
    }
    rng = np.random.default_rng(0)
    m.check(outputs, [{**given, "x1": rng.integers(3, size=(4, n))} for n in (1, 2, 3, 12)])


def test_a_prediction_is_kept_until_it_leaves_the_source():
    m = microsoft()
    source, tokens, guess = (m.input(name, dtype="int64") for name in ("s", "t", "p"))
    start = m.input(dtype="int64")
    outputs = m.BifurcationDetector(source, tokens, start, guess, outputs=2, **MS)
    outputs += m.BifurcationDetector(source, tokens, start, min_ngram_size=2, outputs=2, **MS)
    rng, cases = np.random.default_rng(0), []
    for _ in range(60):
        text, at = rng.integers(3, size=7), rng.integers(8)
        predicted = np.append(text[at:], 1) ^ (rng.random(8 - at) < 0.2)
        own = rng.integers(3, size=rng.integers(1, 5))
        cases.append({"x0": text, "x1": own, "x2": predicted, "x3": at})
    m.check(outputs, cases)


def test_dynamic_time_warping():
    m = microsoft()
    x = m.input("n", "k")
    outputs = [m.DynamicTimeWarping(each, **MS) for each in (x, m.Unsqueeze(m.Round(x), ints(0)))]
    m.check(outputs, every(n=(1, 4, 9), k=(1, 13)))


@pytest.mark.parametrize("ways", [1, 2])
def test_an_lstm_with_attention(ways):
    m = microsoft()
    x, memory, width = m.input("t", 3, 2), m.input(3, "m", 5), 6 if ways == 2 else 5
    weights = [normal(ways, 16, 2 + width), normal(ways, 16, 4)]
    attention = [normal(ways, 4, 7), normal(ways, 5, 7), normal(ways, 7), memory]
    if ways == 1:
        inputs = [*weights, "", "", "", "", "", *attention]
    else:
        states = normal(2, 3, 4), normal(2, 3, 4)
        inputs = [*weights, normal(2, 32), np.int32([3, 1, 4]), *states, normal(2, 12), *attention]
        inputs += [np.int32([2, 3, 1]), normal(2, 9, 6)]
    direction = "bidirectional" if ways == 2 else "forward"
    outputs = m.AttnLSTM(x, *inputs, hidden_size=4, direction=direction, outputs=3, **MS)
    m.check(outputs, [{"t": 4, "m": 3}, {"t": 6, "m": 8}])


def test_weights_in_the_code_books_of_bitsandbytes():
    m, codes = microsoft(), np.random.default_rng(0).integers(256, size=88, dtype="uint8")
    x, sizes = m.input(2, "n", 35), {"K": 35, "N": 5, "block_size": 16}
    outputs = [m.MatMulBnb4(x, codes, normal(11), quant_type=n, **sizes, **MS) for n in (0, 1)]
    m.check(outputs, [{"n": 3}])
    with pytest.raises(Error, match="quant_type"):
        m.compile(m.MatMulBnb4(x, codes, normal(11), **sizes, **MS))
    with pytest.raises(Error, match="must be uint8"):
        m.compile(m.MatMulBnb4(x, normal(88), normal(11), quant_type=0, **sizes, **MS))


@pytest.mark.parametrize("has_zeros", [0, 1])
def test_weights_in_blobs(has_zeros):
    """ONNX Runtime has this operator only for AVX-512."""
    m, rng = microsoft(), np.random.default_rng(0)
    codes, scales = rng.integers(16, size=(5, 4, 32)), normal(5, 4, 1)
    zeros = rng.integers(16, size=scales.shape) if has_zeros else 8
    fields = [scales.view("uint8"), *[zeros] * has_zeros, codes[..., :16] + 16 * codes[..., 16:]]
    blobs = np.uint8(np.concatenate(fields, axis=2)).ravel()
    y = m.MatMulFpQ4(m.input(3, 100), blobs, ints(100, 5), blk_quant_type=has_zeros, **MS)
    weights, feeds = ((codes - zeros) * scales).reshape(5, 128)[:, :100], m.feeds()
    assert_close([m.compile(y).run(feeds)[y]], [np.float32(feeds["x0"] @ weights.T)])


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
