"""Convolutions and pools, against the specification's formulas, one element at a time."""

import math
import random

import numpy as np
import pytest

import tunewell
from tests.compiling import compiled
from tests.onnx_graphs import Model, assert_close, normal, operators, run_onnxruntime

AUTO_PADS = "VALID", "SAME_UPPER", "SAME_LOWER"


def random_window(rng, rank):
    def ints(low, high, count=rank):
        return [rng.randint(low, high) for _ in range(count)]

    attrs = {"kernel_shape": ints(1, 3), "strides": ints(1, 4), "dilations": ints(1, 2)}
    if rng.random() < 0.4:
        return ints(5, 7), attrs | {"auto_pad": rng.choice(AUTO_PADS)}
    return ints(5, 7), attrs | {"pads": ints(0, 3, 2 * rank)}


def taps_along(size, axis, attrs):
    """For each window, the places of its taps that lie in the data or in the stated pads."""
    kernel, stride, dilation = (
        attrs[key][axis] for key in ("kernel_shape", "strides", "dilations")
    )
    span = (kernel - 1) * dilation + 1
    before, after = attrs["pads"][axis :: len(attrs["strides"])] if "pads" in attrs else (0, 0)
    count = (size + before + after - span) // stride + 1
    if attrs.get("auto_pad", "").startswith("SAME"):
        count = math.ceil(size / stride)
        total = max((count - 1) * stride + span - size, 0)
        before = total // 2 if attrs["auto_pad"] == "SAME_UPPER" else total - total // 2
        after = total - before
    elif attrs.get("ceil_mode"):
        count = math.ceil((size + before + after - span) / stride) + 1
        count = min(count, math.ceil((size + before) / stride))
    starts = range(-before, count * stride - before, stride)
    return [np.arange(start, min(start + span, size + after), dilation) for start in starts]


def slid(x, attrs, combine):
    """`combine(window, inside)` at each place. A window is [n, c, taps], with zeros for pads."""
    taps = [taps_along(size, axis, attrs) for axis, size in enumerate(x.shape[2:])]
    results = []
    for place in np.ndindex(*map(len, taps)):
        grid = np.meshgrid(*(own[at] for own, at in zip(taps, place, strict=True)), indexing="ij")
        points, last = np.reshape(grid, (len(taps), -1)), np.c_[list(x.shape[2:])] - 1
        inside = ((points >= 0) & (points <= last)).all(0)
        results.append(combine(np.where(inside, x[:, :, *points.clip(0, last)], 0), inside))
    return np.stack(results, -1).reshape(*results[0].shape, *map(len, taps)).astype("float32")


POOLS = [
    ("MaxPool", {}, lambda w, inside: w.max(-1, where=inside, initial=-np.inf)),
    ("AveragePool", {}, lambda w, inside: w.sum(-1) / max(inside.sum(), 1)),
    ("AveragePool", {"count_include_pad": 1}, lambda w, _: w.mean(-1)),
    ("LpPool", {"p": 3}, lambda w, _: (abs(w) ** 3).sum(-1) ** (1 / 3)),
]


def with_a_pad(m, rng, x):
    """An input, half of the time behind a Pad, and its value there."""
    if rng.random() < 0.5:
        return m.input(x), x
    pads = [(0, 0)] * 2 + [(rng.randint(0, 2), rng.randint(0, 2)) for _ in x.shape[2:]]
    mode, value = rng.choice([("constant", 0.0)] * 3 + [("constant", -9.0), ("reflect", 0.0)])
    padded = np.pad(x, pads, mode, **({"constant_values": value} if value else {}))
    return m.Pad(m.input(x), np.transpose(pads).ravel(), value, mode=mode), padded


@pytest.mark.parametrize("seed", range(60))
def test_pools(seed):
    m, rng = Model(22), random.Random(seed)
    name, extra, combine = POOLS[seed % 4]
    space, attrs = random_window(rng, 1 + seed % 3)
    attrs |= extra | {"ceil_mode": rng.randrange(2)}
    if attrs["ceil_mode"] and "count_include_pad" in attrs:
        attrs["dilations"] = [1] * len(space)
    data = normal(1, 2, *space) - 2
    data.flat[rng.randrange(data.size)] = rng.choice([np.nan, np.inf, -np.inf])
    x, padded = with_a_pad(m, rng, data)
    assert_close([m.run(getattr(m, name)(x, **attrs))], [slid(padded, attrs, combine)])


@pytest.mark.parametrize("seed", range(24))
def test_conv(seed):
    m, rng = Model(11 + seed % 12), random.Random(seed)
    space, attrs = random_window(rng, 1 + seed % 3)
    weights = normal(3, 2, *attrs["kernel_shape"])
    x, padded = with_a_pad(m, rng, normal(2, 2, *space))
    expected = slid(padded, attrs, lambda w, _: w.reshape(2, -1) @ weights.reshape(3, -1).T)
    assert_close([m.run(m.Conv(x, weights, **attrs))], [expected])


def test_a_dilated_average_on_which_runtimes_differ_is_refused():
    m = Model()
    window = {"kernel_shape": [3], "strides": [2], "dilations": [2], "ceil_mode": 1}
    y = m.AveragePool(m.input(normal(1, 1, 7)), count_include_pad=1, **window)
    assert m.run(y).shape == (1, 1, 2)
    with pytest.raises(tunewell.Error, match="runtimes differ"):
        m.run(m.AveragePool(m.input(normal(1, 1, 6)), count_include_pad=1, **window))


@pytest.mark.parametrize(
    ("mode", "expected"), [("SAME_UPPER", [1, 1, 3, 2, 5, 3]), ("SAME_LOWER", [1, 3, 2, 5, 3, 3])]
)
@pytest.mark.parametrize("opset", [11, 22])
def test_conv_transpose_with_same_padding(opset, mode, expected):
    m = Model(opset)
    x, weights = m.input(np.float32([[[1, 2, 3]]])), np.ones((1, 1, 3), "float32")
    y = m.ConvTranspose(x, weights, strides=[2], auto_pad=mode)
    assert m.run(y).ravel().tolist() == expected


@pytest.mark.parametrize("seed", range(30))
def test_conv_transpose(seed):
    m, rng = Model(), random.Random(seed)
    space, attrs = random_window(rng, 1 + seed % 3)
    if seed % 5 == 0:
        attrs["strides"] = [1] * len(space)
    if "pads" in attrs:
        attrs["pads"] = [min(amount, 2) for amount in attrs["pads"]]
        attrs["output_padding"] = [rng.randrange(stride) for stride in attrs["strides"]]
    else:  # ONNX Runtime gives less than the specified size where the windows leave gaps.
        attrs["strides"] = list(map(min, attrs["strides"], attrs["kernel_shape"]))
    groups, run = rng.choice([(1, 2), (2, 2), (4, 2), (4, 1)])
    x, weights = m.input(normal(1, 4, *space)), normal(4, run, *attrs["kernel_shape"])
    m.check(m.ConvTranspose(x, weights, normal(run * groups), group=groups, **attrs))


def test_same_padding_centres_a_kernel_that_is_shorter_than_its_stride():
    m = Model()
    x, weights = m.input(np.float32([[[1, 2]]])), np.ones((1, 1, 1), "float32")
    y = m.ConvTranspose(x, weights, np.float32([5]), strides=[3], auto_pad="SAME_UPPER")
    assert m.run(y).ravel().tolist() == [5, 6, 5, 5, 7, 5]


def test_conv_transpose_multiplies_no_inserted_zeros():
    m = Model()
    weights = np.float32([[[np.inf, 1, 1]]])
    y = m.ConvTranspose(m.input(np.float32([[[1, 2]]])), weights, strides=[2], output_shape=[6])
    assert m.run(y).ravel().tolist() == [np.inf, 1, np.inf, 2, 2, 0]


def test_an_encoder_and_its_decoder_serve_every_size():
    m = Model()
    x = m.input(normal(1, 2, 4, 4), "x", ["n", 2, "h", "w"])
    window = {"kernel_shape": [2, 2], "strides": [2, 2]}
    maxima, places = m.MaxPool(x, outputs=2, **window)
    grown = m.ConvTranspose(maxima, normal(2, 3, 4, 3), strides=[2, 2], pads=[1, 1, 1, 0])
    model = m.build(m.MaxUnpool(maxima, places, m.Shape(x), **window), grown)
    program = compiled(model)
    for feeds in {"x": normal(2, 2, 6, 4)}, {"x": normal(1, 2, 2, 8)}:
        assert_close(list(program.run(feeds).values()), run_onnxruntime(model, feeds))


@pytest.mark.parametrize("order", [0, 1])
@pytest.mark.parametrize("space", [(7,), (5, 6), (3, 4, 5)])
def test_max_pool_indices_take_the_first_of_equals(space, order):
    m, ones = Model(), [1] * len(space)
    x = m.input(np.round(normal(2, 2, *space)))
    window = {"kernel_shape": [*ones[1:], 3], "pads": [0] * (2 * len(space) - 1) + [1]}
    m.check(*m.MaxPool(x, outputs=2, storage_order=order, ceil_mode=1, **window))


def test_max_unpool_checks_its_indices():
    m = Model()
    y = m.MaxUnpool(m.input(normal(1, 1, 2)), m.input([[[0, 3]]]), kernel_shape=[2])
    with pytest.raises(tunewell.Error, match="out of range"):
        compiled(m.build(y)).run(m.feeds)


def test_norms_over_windows():
    m = Model()
    x = m.input(normal(2, 6, 3, 4))
    responses = m.LRN(x, size=3, alpha=0.5), m.LRN(x, size=5, alpha=2.0, beta=0.6, bias=2.0)
    m.check(*responses, m.GlobalLpPool(x), m.GlobalLpPool(x, p=1))


def test_an_even_lrn_looks_further_ahead_than_behind():
    m = Model()
    y = m.LRN(m.input(np.float32([[1, 2, 3]])), size=2, alpha=2.0, beta=1.0, bias=0.0)
    np.testing.assert_allclose(m.run(y), [[1 / 5, 2 / 13, 3 / 9]], rtol=1e-6)


def test_channels_stay_last_through_a_decoder():
    m = Model()
    y = m.Conv(m.input(normal(1, 4, 5, 5)), normal(8, 4, 1, 1))
    y = m.LRN(m.ConvTranspose(y, normal(8, 4, 3, 3), normal(4), strides=[2, 2]), size=3)
    assert operators(m.check(m.Conv(y, normal(4, 4, 3, 3)))).count("transpose") == 2
