"""Resize and Upsample, against ONNX Runtime."""

import random
from itertools import product

import numpy as np
import pytest

import tunewell
from tests.dynamic_models import Dynamic, every
from tests.onnx_graphs import Model, assert_close, interpret, normal, operators, run_onnxruntime
from tunewell import Error, graph

TRANSFORMS = (
    "asymmetric",
    "half_pixel",
    "pytorch_half_pixel",
    "half_pixel_symmetric",
    "align_corners",
    "tf_crop_and_resize",
)
ROUNDINGS = "floor", "ceil", "round_prefer_floor", "round_prefer_ceil"


def random_resize(m, x, rng):
    mode, transform = rng.choice(["nearest", "linear", "cubic"]), rng.choice(TRANSFORMS)
    attrs = {"mode": mode, "coordinate_transformation_mode": transform}
    if mode == "nearest":
        attrs["nearest_mode"] = rng.choice(ROUNDINGS)
    if mode == "cubic":
        attrs |= {"cubic_coeff_a": rng.choice([-0.5, -0.75]), "exclude_outside": rng.randrange(2)}
    if transform == "tf_crop_and_resize":
        roi = np.float32([0, 0, rng.choice([-0.25, 0.125]), 0.25, 1, 1, 0.75, rng.choice([0, 1.5])])
        sizes = [1, 2, rng.choice([1, 3, 9]), 5]
        return m.Resize(x, roi, "", sizes, extrapolation_value=7.0, **attrs)
    if mode != "nearest" and rng.random() < 0.4:
        attrs |= {"antialias": 1, "exclude_outside": 1}
    # Ties fall alike in float32 and in exact arithmetic at these sizes.
    if rng.random() < 0.5:
        return m.Resize(x, "", "", [1, 2, rng.choice([2, 3, 5, 17]), rng.choice([3, 9])], **attrs)
    return m.Resize(x, "", np.float32([1, 1, rng.choice([0.25, 2]), rng.choice([0.5, 2])]), **attrs)


def test_random_attributes():
    m, rng = Model(), random.Random(0)
    x = m.input(normal(1, 2, 8, 16))
    m.check(*(random_resize(m, x, rng) for _ in range(40)))


@pytest.mark.parametrize("opset", [7, 9, 10, 11])
def test_early_opsets(opset):
    m, scales = Model(opset), np.float32([1, 1, 2, 1.5])
    x, none = m.input(normal(1, 2, 4, 5)), np.float32([])
    make = {
        7: lambda **attrs: m.Upsample(x, scales=scales.tolist(), **attrs),
        9: lambda **attrs: m.Upsample(x, scales, **attrs),
        10: lambda **attrs: m.Resize(x, np.float32([1, 1, 0.75, 1.5]), **attrs),
        11: lambda **attrs: m.Resize(x, none, none, [1, 2, 8, 3], **attrs),
    }[opset]
    m.check(make(mode="nearest"), make(mode="linear"))


def test_one_program_serves_every_size():
    m = Model()
    x = m.input(normal(1, 2, 4, 4), "x", ["n", 2, "h", "w"])
    like = m.Shape(m.input(normal(1, 2, 4, 4), "like", ["n", 2, "a", "b"]))
    model = m.build(
        m.Resize(x, "", np.float32([1, 1, 2, 1.5])),
        m.Resize(
            x, "", "", like, coordinate_transformation_mode="asymmetric", nearest_mode="floor"
        ),
        m.Resize(x, "", "", like, mode="linear", coordinate_transformation_mode="align_corners"),
        m.Resize(x, "", "", like, mode="linear", antialias=1, exclude_outside=1),
    )
    program = tunewell.compile(model)
    for old, new in ((4, 6), (8, 3)), ((7, 2), (2, 19)), ((1, 8), (4, 1)):
        feeds = {"x": normal(2, 2, *old), "like": normal(2, 2, *new)}
        assert_close(list(program.run(feeds).values()), run_onnxruntime(model, feeds))


AWKWARD_SCALES = 1.3, 1.1, 0.7, 1 / 3, 2.3, 1.0625
WIDTHS = 4, 7, 10, 30, 90, 170, 330


@pytest.mark.parametrize("scale", AWKWARD_SCALES)
@pytest.mark.slow
def test_a_dynamic_size_is_scaled_in_float32(scale):
    m, scales = Dynamic(), np.float32([1, 1, 1, scale])
    x = m.input(1, 1, 2, "w")
    ramp = m.CumSum(m.Abs(x), np.array(3))  # Smooth, as ONNX Runtime's places are coarse.
    ways = every(coordinate_transformation_mode=TRANSFORMS[:3], nearest_mode=ROUNDINGS)
    nearest = [m.Resize(x, "", scales, **way) for way in ways]
    m.check([m.Resize(ramp, "", scales, mode="linear"), *nearest], every(w=WIDTHS))


def test_a_dynamic_width_gives_what_a_fixed_one_does():
    for width in 90, "w":
        m = Dynamic()
        y = m.Resize(m.input(1, 1, 1, width), "", np.float32([1, 1, 1, 1.3]), mode="linear")
        assert m.compile(y).run(m.feeds(w=90))[y].shape == (1, 1, 1, 116)


@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_nearest_reads_the_elements_that_float32_finds(rounding):
    m, results = Model(), []
    for width, transform in product(WIDTHS[2:6], TRANSFORMS[:3]):
        x = m.input(normal(1, 1, 1, width))
        way = {"coordinate_transformation_mode": transform, "nearest_mode": rounding}
        results += (m.Resize(x, "", np.float32([1, 1, 1, s]), **way) for s in AWKWARD_SCALES[:3])
        results += (m.Resize(x, "", "", [1, 1, 1, size], **way) for size in (21, 49))
    m.check(*results)


def test_a_resize_that_changes_no_size_changes_nothing():
    m = Model()
    m.check(m.Resize(m.input(normal(1, 1, 3, 4)), "", np.float32([1, 1, 1.1, 1.2]), mode="linear"))


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int32"])
def test_linear_cuts_integers_towards_zero(dtype):
    m = Model()
    x = m.input((normal(1, 1, 4, 6) * 30).astype("int32").astype(dtype))
    m.check(m.Resize(x, "", np.float32([1, 1, 2, 4]), mode="linear"))


def test_sizes_that_come_from_data():
    m = Model()
    x = m.Conv(m.input(normal(1, 2, 4, 5)), normal(3, 2, 1, 1))
    sizes = m.Concat([1, 3], m.Cast(m.input(np.float32([6, 7]), "size"), to=7), axis=0)
    model = m.build(m.Resize(x, "", "", sizes, mode="linear"))
    program = tunewell.compile(model)
    for feeds in m.feeds, m.feeds | {"size": np.float32([1, 20])}:
        assert_close(list(program.run(feeds).values()), run_onnxruntime(model, feeds))
    with pytest.raises(tunewell.Error, match="size"):
        program.run(m.feeds | {"size": np.float32([-1, 2])})


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_channels_stay_last_between_convolutions(mode):
    m = Model()
    small = m.Conv(m.input(normal(1, 4, 5, 5)), normal(8, 4, 1, 1))
    large = m.Resize(small, "", np.float32([1, 1, 2, 2]), mode=mode)
    assert operators(m.check(m.Conv(large, normal(4, 8, 3, 3)))).count("transpose") == 2


def test_integers_round_and_saturate():
    m = Model()
    x = m.input(np.uint8([0, 0, 255, 255]))
    result = m.run(m.Resize(x, "", np.float32([2]), mode="cubic"))
    assert result.tolist() == [0, 0, 0, 58, 197, 255, 255, 255]


def test_an_empty_result():
    m = Model()
    assert m.run(m.Resize(m.input(normal(0, 3)), "", "", [0, 0], mode="linear")).shape == (0, 0)


@pytest.mark.parametrize(
    ("args", "attrs", "complaint"),
    [
        (("", np.float32([1, 0])), {}, "must be positive"),
        (("", np.float32([1, np.nan])), {}, "must be positive"),
        (("", np.float32([1, 2]), [2, 2]), {}, "either 2 scales or 2 sizes"),
        (("", "", [2, -2]), {}, "not a shape"),
        (("", "", [2, 2]), {"axes": [1, -1]}, "twice"),
        (
            (np.float32([0, 0, 1, 0.5]), np.float32([1, 2])),
            {"coordinate_transformation_mode": "tf_crop_and_resize"},
            "export it with sizes",
        ),
    ],
)
def test_refusals(args, attrs, complaint):
    m = Model()
    with pytest.raises(tunewell.Error, match=complaint):
        m.run(m.Resize(m.input(normal(2, 3)), *args, **attrs))


def test_antialias_declares_its_attributes():
    x = graph.placeholder((4,), name="x")
    y = graph.call("antialias", x, axis=0, size=2, line=(4, 1, 2), scale=(1, 2))
    [result] = interpret(graph.function([x], {"y": y}), {"x": np.float32([0, 8, 16, 24])})
    np.testing.assert_allclose(result, [5, 19])
    with pytest.raises(Error, match=r"antialias: missing .* 'axis'"):
        graph.call("antialias", x, scale=(1, 2))
