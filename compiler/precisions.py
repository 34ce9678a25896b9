"""The names of the arithmetic that a user may ask for."""

from numbers import Real

from tunewell.compiler.errors import Error

EXACT, BF16, STRICT = PRECISIONS = ("fp32", "bf16", "strict")
HELD_BACK = 4  # One in so many samples takes no part in the choice within an error budget.


def check_precision(precision: object) -> None:
    if precision not in PRECISIONS:
        raise Error(f"precision={precision!r} is not known; use {EXACT!r}, {STRICT!r} or {BF16!r}")


def check_budget(budget: object, samples: int, precision: object) -> None:
    """Of a `max_error`, which may be None."""
    if budget is None:
        return
    if isinstance(budget, bool) or not (isinstance(budget, Real) and 0 < budget < 1e9):  # type: ignore[operator]
        raise Error(f"max_error is {budget!r}; give a positive number, such as 0.05")
    if samples < HELD_BACK:
        raise Error(
            f"max_error is measured on samples. It needs at least {HELD_BACK} samples as inputs, "
            f"one of them to check its choice, and has {samples}; give more, such as 16"
        )
    if precision != EXACT:
        raise Error(f"max_error picks each layer's precision; leave out precision={precision!r}")
