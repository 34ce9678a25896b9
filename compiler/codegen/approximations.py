"""The commonest functions of float32, as straight-line code that works on whole vectors.

Coefficients are minimax fits of the relative error or series, lowest power first. Each function is
within 4e-7 of the true value, relatively, and exact at its limits.
"""

import math
from collections.abc import Sequence

from tunewell.compiler.codegen.builder import Builder, Value, literal

_EXP = (1.0, 1.0, 0.499999934, 0.166665205, 0.0416683899, 0.00836873578, 0.00138145599)
_ERF = (
    (1.12837915, 0.189667858, 0.0526682219, 0.00373839126, 0.000285063364, 2.0664672e-06),
    (1.0, 0.501421544, 0.113819388, 0.0149143672, 0.00115738742, 3.82700191e-05),
)
_TANH = (
    (1.0, 0.134004673, 0.00351874484, 2.09938483e-05, 1.38976556e-08),
    (1.0, 0.467337875, 0.0259648969, 0.000332364942, 7.99653681e-07),
)
_EXPM1 = tuple(1 / math.factorial(n) for n in range(1, 12))
_ATANH = tuple(2 / n for n in (3, 5, 7, 9))
_SINE = tuple((-1) ** n / math.factorial(2 * n + 1) for n in range(7))
_ROOT_HALF_BITS = 0x3F3504F3
SINE_REACH = 2.0**25
_PI_HIGH = round(math.pi * 2**24) / 2**24  # Its product with a count within that reach is exact.
_PI_LOW = math.pi - _PI_HIGH + math.sin(math.pi)  # The sine is what math.pi lacks.
_ROUNDER = 1.5 * 2**23  # Adding this leaves the nearest integer in a float's low bits.
_ROUNDER_BITS = 0x4B400000
_LN2_HIGH = 0.693359375  # Short enough that its product with the exponent is exact.


def exp(b: Builder, x: Value) -> Value:
    """exp(x) = 2^n * exp(r), with r = x - n * ln 2 within half of ln 2."""
    # At the lower end both powers below are 0, so a masked score costs no slow underflow.
    x = _clamp(b, x, -176.0, 89.0)
    shifted = _multiply_add(b, x, _float(1 / math.log(2)), _float(_ROUNDER))
    n = b.binary("fsub", shifted, _float(_ROUNDER))
    r = _multiply_add(b, n, _float(-_LN2_HIGH), x)
    r = _multiply_add(b, n, _float(_LN2_HIGH - math.log(2)), r)
    result = _polynomial(b, r, _EXP)
    # 2^n is applied in two halves, since n may lie just outside a float's exponents.
    biased = b.binary("sub", b.convert("bitcast", shifted, "int32"), _int(_ROUNDER_BITS - 2 * 127))
    half = b.binary("lshr", biased, _int(1))
    for exponent in (half, b.binary("sub", biased, half)):
        power = b.convert("bitcast", b.binary("shl", exponent, _int(23)), "float32")
        result = b.binary("fmul", result, power)
    return result


def expm1(b: Builder, x: Value) -> Value:
    """Within 1 of zero, where exp(x) - 1 would cancel, it is the series."""
    series = b.binary("fmul", x, _polynomial(b, x, _EXPM1))
    is_near = b.binary("fcmp olt", b.binary("fmul", x, x), _float(1))
    return b.select(is_near, series, b.binary("fsub", exp(b, x), _float(1)))


def log(b: Builder, x: Value) -> Value:
    """x = 2^n * (1 + f), and log(1 + f) = 2 atanh(s), with s = f / (2 + f) and 2s = f - s * f."""
    is_subnormal = b.binary("fcmp olt", x, _float(2.0**-126))
    bits = b.convert("bitcast", x, "int32")
    # A subnormal number is its bits times 2^-149, so those take its place.
    counted = b.convert("bitcast", b.convert("sitofp", bits, "float32"), "int32")
    bits = b.select(is_subnormal, counted, bits)
    exponent = b.binary("ashr", b.binary("sub", bits, _int(_ROOT_HALF_BITS)), _int(23))
    mantissa = b.binary("sub", bits, b.binary("shl", exponent, _int(23)))
    exponent = b.binary("sub", exponent, b.select(is_subnormal, _int(149), _int(0)))
    f = b.binary("fsub", b.convert("bitcast", mantissa, "float32"), _float(1))
    s = b.binary("fdiv", f, b.binary("fadd", f, _float(2)))
    square, n = b.binary("fmul", s, s), b.convert("sitofp", exponent, "float32")
    rest = b.binary("fsub", b.binary("fmul", square, _polynomial(b, square, _ATANH)), f)
    small = _multiply_add(b, s, rest, b.binary("fmul", n, _float(math.log(2) - _LN2_HIGH)))
    result = _multiply_add(b, n, _float(_LN2_HIGH), b.binary("fadd", f, small))
    limits = ("oeq", math.inf, math.inf), ("oeq", 0, -math.inf), ("ult", 0, math.nan)
    for test, bound, value in limits:
        result = b.select(b.binary(f"fcmp {test}", x, _float(bound)), _float(value), result)
    return result


def log1p(b: Builder, x: Value) -> Value:
    """log(1 + x), and the slope there times what that sum lost."""
    total = b.binary("fadd", x, _float(1))
    lost = b.binary("fdiv", b.binary("fsub", x, b.binary("fsub", total, _float(1))), total)
    lost = b.select(b.binary("fcmp ord", lost, lost), lost, _float(0))
    return b.select(
        b.binary("fcmp oeq", total, _float(1)), x, b.binary("fadd", log(b, total), lost)
    )


def sine(b: Builder, x: Value, *, cosine: bool) -> Value:
    """Only within `SINE_REACH`. In float64, less the nearest multiple of pi, by Taylor's series."""

    def double(number: float) -> Value:
        return literal(number, "float64")

    r, rounder, phase = b.convert("fpext", x, "float64"), double(1.5 * 2**52), double(cosine / 2)
    shifted = b.binary("fadd", _multiply_add(b, r, double(1 / math.pi), phase), rounder)
    turns = b.binary("fsub", b.binary("fsub", shifted, rounder), phase)
    for part in (_PI_HIGH, _PI_LOW):
        r = b.binary("fsub contract", r, b.binary("fmul contract", turns, double(part)))
    result = b.binary("fmul", r, _polynomial(b, b.binary("fmul", r, r), _SINE))
    odd = b.binary("shl", b.convert("bitcast", shifted, "int64"), literal(63, "int64"))
    signed = b.binary("xor", b.convert("bitcast", result, "int64"), odd)
    return b.convert("fptrunc", b.convert("bitcast", signed, "float64"), "float32")


def erf(b: Builder, x: Value) -> Value:
    return _saturating(b, x, 3.9, *_ERF)


def tanh(b: Builder, x: Value) -> Value:
    return _saturating(b, x, 8.7, *_TANH)


def _saturating(
    b: Builder, x: Value, reach: float, above: Sequence[float], below: Sequence[float]
) -> Value:
    """x * P(x^2) / Q(x^2). Past `reach` the ratio stays put, so the result runs into its clamp."""
    square, limit = b.binary("fmul", x, x), _float(reach * reach)
    square = b.select(b.binary("fcmp olt", limit, square), limit, square)
    numerator = b.binary("fmul", x, _polynomial(b, square, above))
    return _clamp(b, b.binary("fdiv", numerator, _polynomial(b, square, below)), -1.0, 1.0)


def _polynomial(b: Builder, x: Value, coefficients: Sequence[float]) -> Value:
    result = literal(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        result = _multiply_add(b, result, x, literal(coefficient, x.dtype))
    return result


def _multiply_add(b: Builder, x: Value, y: Value, z: Value) -> Value:
    return b.binary("fadd contract", b.binary("fmul contract", x, y), z)


def _clamp(b: Builder, x: Value, low: float, high: float) -> Value:
    for test, limit in (("fcmp ogt", _float(low)), ("fcmp olt", _float(high))):
        x = b.select(b.binary(test, limit, x), limit, x)
    return x


def _float(number: float) -> Value:
    return literal(number, "float32")


def _int(number: int) -> Value:
    return literal(number, "int32")
