"""The names of the arithmetic that a user may ask for."""

from tunewell.compiler.errors import Error

EXACT, BF16, STRICT = PRECISIONS = ("fp32", "bf16", "strict")


def check_precision(precision: object) -> None:
    if precision not in PRECISIONS:
        raise Error(f"precision={precision!r} is not known; use {EXACT!r}, {STRICT!r} or {BF16!r}")
