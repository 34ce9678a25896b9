"""Resize and Upsample."""

from dataclasses import dataclass
from fractions import Fraction
from math import gcd, lcm

import numpy as np

from tunewell.compiler.dtypes import FLOATS
from tunewell.compiler.errors import Error
from tunewell.compiler.frontend.onnx_node import OnnxNode, converts, distinct
from tunewell.compiler.graph.nodes import Node
from tunewell.compiler.graph.passes.matching import shape_of
from tunewell.compiler.ops import call
from tunewell.compiler.ops.checks import check_choice, check_shape, least, most
from tunewell.compiler.ops.resize import RADII, Line
from tunewell.compiler.tir.facts import Facts
from tunewell.compiler.tir.index import MAX_DIMENSION, Dim, dim, index

_CROP = "tf_crop_and_resize"
_MAX_FOUND = 3  # Sizes from data. Each costs a pass, even if it leaves a batch as it is.
_PRECISION = 24  # The bits of a float32.
_MAX_ROI = 2**10  # Further out, the arithmetic on positions could overflow.


@dataclass(frozen=True, slots=True)
class _Axis:
    """One axis's sizes, its scale as a numerator and a denominator, and its region of interest."""

    old: Dim
    new: Dim
    scale: tuple[Dim, Dim]
    roi: tuple[Fraction, Fraction]


@converts("Resize", "Upsample")
def _resize(op: OnnxNode) -> Node:
    mode, antialias = op.attr("mode"), op.attr("antialias")
    check_choice("mode", mode, ("nearest", *RADII))
    transform = op.attr("coordinate_transformation_mode", "asymmetric")
    rounding, outside = op.attr("nearest_mode"), op.attr("extrapolation_value")
    cubic, exclude = op.attr("cubic_coeff_a", 0.0), bool(op.attr("exclude_outside"))
    policy = op.attr("keep_aspect_ratio_policy", "stretch")
    sizes, sources = _sizes(op, policy) if _is_given(op, 3) else ([], [])
    axes = _axes(op, sizes, policy, transform == _CROP)
    lines = {axis: _line(each, transform) for axis, each in axes.items()}

    widened = mode != "nearest" and op.dtype not in FLOATS
    x = call("cast", op[0], dtype="float64") if widened else op[0]
    # The last axis goes first: its reads are the dearest, and there are fewer before the rest grow.
    for axis, each in sorted(axes.items(), reverse=True):
        line, shrinks = lines[axis], not Facts().holds(each.scale[0] - each.scale[1])
        if mode == "nearest":
            # Before opset 11 nothing is specified, and this is what ONNX Runtime does.
            line = _rounded(line, rounding or ("ceil" if shrinks else "floor"))
            x = call("resize_nearest", x, *sources, axis=axis, size=each.new, line=line)
        else:
            name, extra = (
                ("antialias", {"scale": each.scale})
                if antialias and shrinks
                else ("interpolate", {})
            )
            how = {"mode": mode, "cubic": cubic, "exclude_outside": exclude, **extra}
            x = call(name, x, *sources, axis=axis, size=each.new, line=line, **how)
    if widened:
        x = call("cast", call("round", x), dtype=op.dtype)
    if transform == _CROP:
        for axis, each in axes.items():
            x = call(
                "extrapolate", x, axis=axis, line=lines[axis], last=each.old - 1, value=outside
            )
    return x


def _sizes(op: OnnxNode, policy: str) -> tuple[list[Dim], list[Node]]:
    """The sizes that are asked for, and an empty tensor for each that only a run can tell."""
    entries = op.sizes(3, "sizes") or []
    if policy != "stretch" or entries.count(None) > _MAX_FOUND:
        return op.known_sizes(3, "sizes"), []
    sizes, sources = [], []
    for n, entry in enumerate(entries):
        if entry is None:
            size = call("slice", op.vector(3), axis=0, start=n, stop=n + 1)
            empty = op.like(np.zeros((0, 1)))
            sources.append(op.with_shape("dynamic_expand", [0, None], empty, size))
        sizes.append(shape_of(sources[-1])[1] if entry is None else entry)
    return sizes, sources


def _axes(op: OnnxNode, sizes: list[Dim], policy: str, crops: bool) -> dict[int, _Axis]:
    """The axes that change."""
    rank = len(op.shape)
    named = distinct(op.attr("axes") or range(rank), rank)
    olds, count = [op.shape[axis] for axis in named], len(named)
    scales = _floats(op, 2 if op.version >= 11 else 1, "scales") or op.attr("scales", [])
    if sorted((len(scales), len(sizes))) != [0, count]:
        raise Error(f"it needs either {count} scales or {count} sizes; export the model again")
    roi = (_floats(op, 1, "roi") if crops else []) or [0] * count + [1] * count
    if len(roi) != 2 * count or not all(abs(end) <= _MAX_ROI for end in roi):
        raise Error(f"its roi must be {2 * count} numbers within {_MAX_ROI} of 0, not {roi}")
    regions = list(zip(map(_fraction, roi[:count]), map(_fraction, roi[count:]), strict=True))
    if scales and any(end - start != 1 for start, end in regions):
        raise Error("runtimes differ on the size that scales give a roi; export it with sizes")
    targets = list(map(_scaled, olds, scales)) if scales else _fitted(olds, sizes, policy)
    return {
        axis: _Axis(old, new, scale, region)
        for axis, old, (new, scale), region in zip(named, olds, targets, regions, strict=True)
        if scale[0] != scale[1] or region != (Fraction(0), Fraction(1))
    }


def _is_given(op: OnnxNode, position: int) -> bool:
    """An empty tensor stands for an input that is left out."""
    return (node := op.optional(position)) is not None and 0 not in shape_of(node)


def _floats(op: OnnxNode, position: int, name: str) -> list[float]:
    data = op.value(position, name) if _is_given(op, position) else None
    return [] if data is None else list(map(float, data.flat))


def _fraction(number: float) -> Fraction:
    """The simple fraction that a float32 stands for: 7/10 for 0.699999988."""
    near = (Fraction(number).limit_denominator(2**bits) for bits in range(_PRECISION))
    same = (each for each in near if np.float32(float(each)) == np.float32(number))
    return next(same, Fraction(number).limit_denominator(2**_PRECISION))


def _scaled(old: Dim, scale: float) -> tuple[Dim, tuple[Dim, Dim]]:
    if not 2**-_PRECISION <= scale <= MAX_DIMENSION:
        raise Error(f"its scale {scale} must be positive and of a moderate size")
    up, down = _fraction(scale).as_integer_ratio()
    if isinstance(old, int) and down > 1:
        return int(np.float32(old) * np.float32(scale)), (up, down)
    return dim(old * up // down), (up, down)


def _fitted(olds: list[Dim], sizes: list[Dim], policy: str) -> list[tuple[Dim, tuple[Dim, Dim]]]:
    check_choice("keep_aspect_ratio_policy", policy, ("stretch", "not_larger", "not_smaller"))
    check_shape(tuple(sizes), 0)
    pairs = list(zip(sizes, olds, strict=True))
    if policy == "stretch":
        return [(new, (new, old)) for new, old in pairs]
    ratios = [Fraction(a, b) for a, b in pairs if isinstance(a, int) and isinstance(b, int) and b]
    if len(ratios) < len(pairs):
        raise Error(f"{policy} needs fixed sizes that are not empty; set them with dims or shapes")
    up, down = (min if policy == "not_larger" else max)(ratios).as_integer_ratio()
    return [((2 * old * up + down) // (2 * down), (up, down)) for old in olds]


def _line(axis: _Axis, transform: str) -> Line:
    (up, down), last = axis.scale, axis.old - 1
    steps, several = most(axis.new - 1, 1), least(axis.new - 1, 1)
    match transform:
        case "asymmetric":
            return _reduced(down, 0, up)
        case "half_pixel":
            return _reduced(2 * down, down - up, 2 * up)
        case "pytorch_half_pixel":
            return _reduced(2 * down, (down - up) * several, 2 * up)
        case "half_pixel_symmetric":
            return _reduced(2 * down, last * up - (axis.new - 1) * down, 2 * up)
        case "tf_half_pixel_for_nn":
            return _reduced(2 * down, down, 2 * up)
        case "align_corners":
            return _reduced(last, 0, steps)
        case "tf_crop_and_resize":
            unit = min(lcm(*(end.denominator for end in axis.roi)), 2**_PRECISION)
            start, end = (round(each * unit) for each in axis.roi)
            offset = (2 * start * steps + (end - start) * (1 - several)) * last
            return _reduced(2 * (end - start) * last, offset, 2 * unit * steps)
    raise Error(f"there is no coordinate_transformation_mode {transform!r}; export the model again")


def _rounded(line: Line, rounding: str) -> Line:
    """The line that rounding down turns into this way of rounding."""
    slope, offset, divisor = line
    shifts = {
        "floor": 0,
        "ceil": 2 * divisor - 1,
        "round_prefer_ceil": divisor,
        "round_prefer_floor": divisor - 1,
    }
    check_choice("nearest_mode", rounding, tuple(shifts))
    slope, offset, divisor = 2 * slope, dim(2 * offset + shifts[rounding]), 2 * divisor
    if isinstance(slope, int) and isinstance(offset, int) and isinstance(divisor, int):
        offset -= offset % gcd(slope, divisor)  # Too little to reach the next element.
    return _reduced(slope, offset, divisor)


def _reduced(slope: Dim, offset: Dim, divisor: Dim) -> Line:
    """In lowest terms, so that a size that doubles gives the same line as a scale of 2."""
    parts = [index(part) for part in (slope, offset, divisor)]
    # The divisor is 0 only where the result is empty.
    if len({frozenset(part.terms) for part in parts if dim(part) != 0}) == 1:
        atom = next(iter(parts[2].terms), None)
        numbers = [part.terms.get(atom, 0) if atom else part.const for part in parts]
        if all(
            dim(p * numbers[2] - parts[2] * n) == 0 for p, n in zip(parts, numbers, strict=True)
        ):
            common = gcd(*numbers) or 1
            if numbers[2] > 0:
                return Line(*(number // common for number in numbers))
    return Line(dim(slope), dim(offset), most(dim(divisor), 1))
