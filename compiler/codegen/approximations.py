"""exp, erf and tanh in float32, as straight-line code that works on whole vectors.

The coefficients are minimax fits of the relative error, lowest power first. Each function is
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
_ROUNDER = 1.5 * 2**23  # Adding this leaves the nearest integer in a float's low bits.
_ROUNDER_BITS = 0x4B400000
_LN2_HIGH = 0.693359375  # Short enough that its product with the exponent is exact.


def exp(b: Builder, x: Value) -> Value:
    """exp(x) = 2^n * exp(r), with r = x - n * ln 2 within half of ln 2."""
    x = _clamp(b, x, -104.0, 89.0)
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
    result = _float(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = _multiply_add(b, result, x, _float(coefficient))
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
