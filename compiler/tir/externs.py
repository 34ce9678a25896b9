"""The built-in externs, which workloads name. Their code is in `codegen/externs.py`."""

from collections.abc import Callable, Mapping, Sequence

from tunewell.compiler.dtypes import HALVES
from tunewell.compiler.errors import Error
from tunewell.compiler.tir.expr import Buffer
from tunewell.compiler.tir.routine import Extern


def _sorts(inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> bool:
    if len(inputs) != 1 or not inputs[0].shape:
        return False
    return [(each.shape, each.dtype) for each in outputs] == [(inputs[0].shape, "int64")] * 2


def _draws(inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> bool:
    return not inputs and [(each.shape, each.dtype) for each in outputs] == [((), "uint64")]


DRAWS = ("count", "entropy")  # Each call gives another number.
_ORDER = "one tensor, and two of int64 in its shape: each row's order, and room to work in"
# Each with a test of its buffers, and what that asks for.
EXTERNS: Mapping[str, tuple[Callable[[Sequence[Buffer], Sequence[Buffer]], bool], str]] = {
    "argsort": (_sorts, _ORDER),
    "argsort_descending": (_sorts, _ORDER),
    **dict.fromkeys(DRAWS, (_draws, "nothing, and gives one uint64 scalar")),
}


def check_extern(call: Extern) -> None:
    if call.function:
        return
    if call.name not in EXTERNS:
        raise Error(f"there is no built-in extern {call.name!r}; use one of {', '.join(EXTERNS)}")
    fits, wanted = EXTERNS[call.name]
    if not fits(call.inputs, call.outputs):
        raise Error(f"the extern {call.name} takes {wanted}")
    if call.inputs and (dtype := call.inputs[0].dtype) in HALVES:
        raise Error(f"the extern {call.name} does not take {dtype}; convert with .astype first")
