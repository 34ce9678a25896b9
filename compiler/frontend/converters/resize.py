"""Resize and Upsample."""

from dataclasses import dataclass
from fractions import Fraction
from math import gcd, lcm, prod
from typing import Any, TypeAlias

import numpy as np

from tunewell.compiler.dtypes import FLOATS
from tunewell.compiler.errors import Error
from tunewell.compiler.frontend.building import constant, integer
from tunewell.compiler.frontend.onnx_node import OnnxNode, converts, distinct
from tunewell.compiler.graph.matching import is_call, shape_of, tensor_type
from tunewell.compiler.graph.nodes import Constant, Node
from tunewell.compiler.limits import MAX_RANK
from tunewell.compiler.ops import call
from tunewell.compiler.ops.checks import check_choice, check_shape, least, most
from tunewell.compiler.ops.dynamic import INVALID
from tunewell.compiler.ops.resize import RADII, SHIFTS, Line
from tunewell.compiler.passes.fold import fold
from tunewell.compiler.tir.facts import Facts
from tunewell.compiler.tir.index import MAX_DIMENSION, Dim, dim, index, size_of, symbols

_CROP = "tf_crop_and_resize"
_MAX_FOUND = 3  # Sizes from data. Each costs a pass, even if it leaves a batch as it is.
_PRECISION = 24  # The bits of a float32.
_MAX_ROI = 2**10  # Further out, the arithmetic on positions could overflow.
_MAX_NUMERATOR = 16
_LEAST_SCALE, _MOST_SCALE = 2.0**-16, 255.0  # Of those that a run computes
_MAX_COMPARED = 2**16  # The longest axis on which two ways of finding places are compared.
_NOISE = 2.0**-20  # More than float64 is off by, in a mean of equal 32-bit integers.

_Target: TypeAlias = tuple[Dim, tuple[Dim, Dim]]  # An axis's new size, and its scale.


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
    sources: list[Node] = []
    axes = _axes(op, sources, policy, transform == _CROP)
    lines = {axis: _line(each, transform) for axis, each in axes.items()}

    widened = mode != "nearest" and op.dtype not in FLOATS
    x = call("cast", op[0], dtype="float64") if widened else op[0]
    # The last axis goes first: its reads are the dearest, and there are fewer before the rest grow.
    for axis, each in sorted(axes.items(), reverse=True):
        line, shrinks = lines[axis], not Facts().holds(each.scale[0] - each.scale[1])
        if mode == "nearest":
            # Before opset 11 nothing is specified, and this is what ONNX Runtime does.
            if op.version == 10 and shrinks and not Facts().holds(each.scale[1] - each.scale[0]):
                raise Error("in opset 10 its scales must be constant; export it with a later opset")
            way = rounding or ("ceil" if shrinks and not symbols(each.scale) else "floor")
            name, how = _nearest(each, transform, way)
        else:
            name, extra = (
                ("antialias", {"scale": each.scale})
                if antialias and shrinks
                else ("interpolate", {})
            )
            how = {"line": line, "mode": mode, "cubic": cubic, "exclude_outside": exclude, **extra}
        x = call(name, x, *sources, axis=axis, size=each.new, **how)
    if widened:
        if mode == "linear" and not antialias:  # ONNX Runtime cuts these towards zero.
            x = call("add", x, call("multiply", call("sign", x), constant(_NOISE, "float64")))
        else:
            x = call("round", x)
        x = call("cast", x, dtype=op.dtype)
    if transform == _CROP:
        for axis, each in axes.items():
            x = call(
                "extrapolate", x, axis=axis, line=lines[axis], last=each.old - 1, value=outside
            )
    return x


def _nearest(axis: _Axis, transform: str, rounding: str) -> tuple[str, dict[str, Any]]:
    """The operator and its attributes. Whole numbers are faster, and serve if they read the same
    elements as float32 does."""
    line = _rounded(_line(axis, transform), rounding)
    exact = "resize_nearest", {"line": line}
    floats = "resize_rounded", {"scale": axis.scale, "transform": transform, "rounding": rounding}
    down, _, up = _reduced(axis.scale[1], 0, axis.scale[0])
    if transform not in SHIFTS or _is_short(up, down) or 0 in (axis.old, axis.new):
        return exact
    if not all(isinstance(n, int) and 0 < n <= _MAX_COMPARED for n in (axis.old, axis.new)):
        return floats
    numbers = Constant(np.arange(size_of(axis.old), dtype="int32"))
    a, b = (
        fold(call(name, numbers, axis=0, size=axis.new, **how)) for name, how in (exact, floats)
    )
    same = isinstance(a, Constant) and isinstance(b, Constant) and np.array_equal(a.data, b.data)
    return exact if same else floats


def _is_short(up: Dim, down: Dim) -> bool:
    """Whether a scale has so few bits that float32 does not round its product with a size."""
    if not (isinstance(up, int) and isinstance(down, int)):
        return False
    return down == 1 or (down.bit_count() == 1 and up < _MAX_NUMERATOR)


def _found(op: OnnxNode, size: Node, sources: list[Node]) -> Dim:
    """A size that only a run can tell. An empty tensor that has it joins `sources`."""
    sources.append(op.with_shape("dynamic_expand", [0, None], op.like(np.zeros((0, 1))), size))
    return shape_of(sources[-1])[1]


def _sizes(op: OnnxNode, policy: str, sources: list[Node]) -> list[Dim]:
    entries = op.sizes(3, "sizes") or []
    if policy != "stretch" or entries.count(None) > _MAX_FOUND:
        return op.known_sizes(3, "sizes")
    return [
        _found(op, call("slice", op.vector(3), axis=0, start=n, stop=n + 1), sources)
        if entry is None
        else entry
        for n, entry in enumerate(entries)
    ]


def _axes(op: OnnxNode, sources: list[Node], policy: str, crops: bool) -> dict[int, _Axis]:
    """The axes that change."""
    sizes = _sizes(op, policy, sources) if _is_given(op, 3) else []
    rank = len(op.shape)
    named = distinct(op.attr("axes") or range(rank), rank)
    olds, count = [op.shape[axis] for axis in named], len(named)
    position = 2 if op.version >= 11 else 1
    scales: list[Any] = (
        _scales(op, op[position]) if _is_given(op, position) else op.attr("scales", [])
    )
    if sorted((len(scales), len(sizes))) != [0, count]:
        raise Error(f"it needs either {count} scales or {count} sizes; export the model again")
    roi = (_floats(op, 1, "roi") if crops else []) or [0] * count + [1] * count
    if len(roi) != 2 * count or not all(abs(end) <= _MAX_ROI for end in roi):
        raise Error(f"its roi must be {2 * count} numbers within {_MAX_ROI} of 0, not {roi}")
    regions = list(zip(map(_fraction, roi[:count]), map(_fraction, roi[count:]), strict=True))
    if scales and any(end - start != 1 for start, end in regions):
        raise Error("runtimes differ on the size that scales give a roi; export it with sizes")
    if None in scales:
        targets = _scaled_at_run_time(op, olds, op[position], scales, sources)
    elif scales:
        targets = [_scaled(op, *pair, sources) for pair in zip(named, scales, strict=True)]
        targets = _unless_same(olds, targets)
    else:
        targets = _fitted(olds, sizes, policy)
        targets = targets if policy == "stretch" else _unless_same(olds, targets)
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


def _scaled(op: OnnxNode, axis: int, scale: float, sources: list[Node]) -> _Target:
    """The size is a product in float32, which no formula follows unless the scale is short."""
    if not 2**-_PRECISION <= scale <= MAX_DIMENSION:
        raise Error(f"its scale {scale} must be positive and of a moderate size")
    up, down = _fraction(scale).as_integer_ratio()
    if _is_short(up, down):
        return dim(op.shape[axis] * up // down), (up, down)
    if isinstance(fixed := op.shape[axis], int):
        return int(np.float32(fixed) * np.float32(scale)), (up, down)
    old = call("slice", call("shape_of", op[0]), axis=0, start=axis, stop=axis + 1)
    old = call("cast", op.knowledge.settled(old), dtype="float32")
    new = call("cast", call("multiply", old, constant(scale, "float32")), dtype="int64")
    return _found(op, new, sources), (up, down)


def _scales(op: OnnxNode, node: Node) -> list[float | None]:
    """None for each that only a run can tell. Exporters join those to constant ones."""
    if (data := op.knowledge.value(node)) is not None:
        return list(map(float, data.flat))
    kind = tensor_type(node)
    if kind.dtype != "float32" or not kind.is_fixed or sum(kind.fixed_shape) > MAX_RANK:
        raise Error(f"its scales must be a fixed number of float32 values, not {kind}")
    if is_call(node, "concat") and len(kind.shape) == 1:
        return [scale for part in node.args for scale in _scales(op, part)]
    if is_call(node, "cast") and node.args[0].type == kind:
        return _scales(op, node.args[0])
    return [None] * prod(kind.fixed_shape)


def _scaled_at_run_time(
    op: OnnxNode, olds: list[Dim], scales: Node, known: list[float | None], sources: list[Node]
) -> list[_Target]:
    """A float32 is a whole number over a power of two, and both become sizes that a run finds."""

    def like(value: float) -> Node:
        return constant(value, "float32")

    before = call("sizes", values=olds, shape=(len(olds),))
    scales = call("reshape", scales, shape=(len(olds),))
    after = call("multiply", call("cast", before, dtype="float32"), scales)
    after = call("cast", after, dtype="int64")
    is_moderate = call("equal", call("clip", scales, low=_LEAST_SCALE, high=_MOST_SCALE), scales)
    after = call("where", is_moderate, after, integer(INVALID))
    # ONNX Runtime copies the input if no size changes.
    scales = call("where", call("min", call("equal", before, after), axes=(0,)), like(1), scales)
    down = call("where", call("less", scales, like(1)), like(2**30), like(2**23))
    ratio = [call("cast", part, dtype="int64") for part in (call("multiply", scales, down), down)]

    def found(vector: Node, n: int) -> Dim:
        return _found(op, call("slice", vector, axis=0, start=n, stop=n + 1), sources)

    return [
        (old, (1, 1)) if scale == 1 else (found(after, n), (found(ratio[0], n), found(ratio[1], n)))
        for n, (old, scale) in enumerate(zip(olds, known, strict=True))
    ]


def _unless_same(olds: list[Dim], targets: list[_Target]) -> list[_Target]:
    """With every scale at 1 if no size changes, since ONNX Runtime then copies the input."""
    pairs = [(old, new, *scale) for old, (new, scale) in zip(olds, targets, strict=True)]
    changes = [most(new - old, old - new) for old, new, up, down in pairs if up != down]
    if any(isinstance(change, int) and change for change in changes):
        return targets
    if not all(isinstance(change, int) for change in changes):
        # Other scales keep only sizes of 0 and 1, which leave no element to choose.
        growth = [size_of(up) / size_of(down) for *_, up, down in pairs if up != down]
        if not (1 < min(growth) < 1.5 and max(growth) < 2):
            return targets
    changed = least(sum(changes), 1)
    return [(new, (dim(down + (up - down) * changed), down)) for _, new, up, down in pairs]


def _fitted(olds: list[Dim], sizes: list[Dim], policy: str) -> list[_Target]:
    check_choice("keep_aspect_ratio_policy", policy, ("stretch", "not_larger", "not_smaller"))
    check_shape(tuple(sizes), 0)
    pairs = list(zip(sizes, olds, strict=True))
    if policy == "stretch":
        return [(new, (new, old)) for new, old in pairs]
    ratios = [Fraction(a, b) for a, b in pairs if isinstance(a, int) and isinstance(b, int) and b]
    if len(ratios) < len(pairs):
        raise Error(f"{policy} needs fixed sizes that are not empty; set them with dims or shapes")
    up, down = (min if policy == "not_larger" else max)(ratios).as_integer_ratio()
    scale = np.float32(up) / np.float32(down)
    return [(int(float(scale * np.float32(size_of(old))) + 0.5), (up, down)) for old in olds]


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
