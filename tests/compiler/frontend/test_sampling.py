"""Operators that read images at places that come from data."""

import itertools

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import tunewell
from tests.compiling import compiled
from tests.onnx_graphs import Model, assert_close, normal, run_onnxruntime

PADDINGS = "zeros", "border", "reflection"


@pytest.mark.parametrize(("opset", "space"), [(16, (4, 5)), (20, (1, 3)), (22, (3, 2, 4))])
def test_grid_sample(opset, space):
    m = Model(opset)
    x, grid = (
        m.input(normal(2, 3, *space)),
        m.input(np.round(normal(2, *[3] * len(space), len(space)) * 16) / 8),
    )
    modes = ["nearest", "bilinear", "bicubic"] if opset < 20 else ["nearest", "linear"]
    cases = itertools.product(modes, PADDINGS, (0, 1) if min(space) > 1 else (0,))
    m.check(*(m.GridSample(x, grid, mode=a, padding_mode=b, align_corners=c) for a, b, c in cases))


def test_no_place_reads_outside_the_image():
    m = Model()
    x = m.input(np.float32([[[1, 2, 3]]]), shape=[1, 1, "w"])
    grid = m.input(np.float32([np.inf, -1e30, np.nan, 0]).reshape(1, 4, 1))
    program = compiled(m.build(*(m.GridSample(x, grid, padding_mode=each) for each in PADDINGS)))
    zeros, border, mirrored = (y.ravel() for y in program.run(m.feeds).values())
    np.testing.assert_array_equal([zeros, border], [[0, 0, np.nan, 2], [3, 1, np.nan, 2]])
    np.testing.assert_array_equal(mirrored[2:], [np.nan, 2])


def test_a_warp_serves_every_size():
    m = Model()
    x = m.input(normal(1, 2, 4, 4), "x", ["n", 2, "h", "w"])
    theta = m.input(normal(1, 2, 3), "theta", ["n", 2, 3])
    model = m.build(m.GridSample(x, m.AffineGrid(theta, m.Shape(x))))
    program = compiled(model)
    for n, *space in (1, 5, 3), (2, 2, 9):
        feeds = {"x": normal(n, 2, *space), "theta": normal(n, 2, 3)}
        assert_close(list(program.run(feeds).values()), run_onnxruntime(model, feeds))


@pytest.mark.parametrize(("groups", "bands"), [(1, 1), (2, 3), (3, 2)])
def test_deform_conv(groups, bands):
    m = Model(22)
    x, weights = m.input(normal(2, 6, 5, 4)), normal(6, 6 // groups, 2, 3)
    offsets, mask = m.input(normal(2, bands * 12, 2, 5)), m.input(normal(2, bands * 6, 2, 5))
    window = {"strides": [2, 1], "dilations": [2, 1], "pads": [1, 1, 0, 2]}
    m.check(
        m.DeformConv(
            x, weights, offsets, normal(6), mask, group=groups, offset_group=bands, **window
        )
    )


def with_boxes(opset):
    m = Model(opset)
    corners = np.random.default_rng(0).uniform(-6, 14, (12, 2))
    boxes = np.float32(np.c_[corners, corners + abs(normal(12, 2)) * 9])
    return m, m.input(normal(2, 3, 6, 7), "x"), boxes, np.arange(12) % 2


def test_roi_align():
    m, x, boxes, images = with_boxes(16)
    args = x, m.input(boxes, "boxes", ["r", 4]), m.input(images, "images", ["r"])
    shared = {"output_height": 2, "output_width": 3, "spatial_scale": 0.5}
    old = {"coordinate_transformation_mode": "output_half_pixel", "sampling_ratio": 2}
    model = m.build(m.RoiAlign(*args, **shared), m.RoiAlign(*args, mode="max", **old, **shared))
    program = compiled(model)
    assert_close(list(program.run(m.feeds).values()), ReferenceEvaluator(model).run(None, m.feeds))

    vast = np.float32([[-1e9, -1e9, 1e9, 1e9], [0, 0, np.inf, np.nan], [5, 5, 1, 1]])
    means, _ = program.run(m.feeds | {"boxes": vast, "images": images[:3]}).values()
    np.testing.assert_allclose(means[[0, 2]], 0, atol=1e-6)
    with pytest.raises(tunewell.Error, match="out of range"):
        program.run(m.feeds | {"images": images + 1})


def test_max_roi_pool_and_the_first_roi_align():
    m, x, boxes, images = with_boxes(10)
    rois = m.input(np.float32(np.c_[images, np.round(boxes)]))
    model = m.build(
        m.MaxRoiPool(x, rois, pooled_shape=[2, 3], spatial_scale=0.5),
        m.RoiAlign(x, m.input(boxes), images, output_width=2, sampling_ratio=2),
    )
    assert_close(list(compiled(model).run(m.feeds).values()), run_onnxruntime(model, m.feeds))
