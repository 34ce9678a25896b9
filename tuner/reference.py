"""What a candidate must compute, and whether it did."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tunewell.compiler.building.wire import decode_code, encode_code
from tunewell.compiler.codegen.kernel import build_kernel
from tunewell.compiler.dtypes import FLOATS, HALVES, Array, computed_as
from tunewell.compiler.errors import Error
from tunewell.compiler.runtime.kernel import LoadedKernel, size_arguments
from tunewell.compiler.schedule.generate import unscheduled
from tunewell.compiler.target.target import Target
from tunewell.compiler.tir.expr import Cast, walk
from tunewell.compiler.tir.hashing import exact_hash
from tunewell.compiler.tir.nodes import Function
from tunewell.tuner.inputs import draws

TOLERANCE = 1e-4
# A float that lies near a half may round either way. This share of integers may be a step off.
_NEAR_HALVES = 0.01
_HALF_TOLERANCE = 2**-7
_HEAVY_FLOPS = 10**8  # From here on, LLVM's vectoriser saves more time than it takes.
_code: dict[tuple[str, Target, bool], bytes] = {}


@dataclass(frozen=True, slots=True)
class Reference:
    """The unscheduled workload's outputs, which took it `seconds`, and how far each may be off."""

    inputs: Sequence[Array]
    outputs: Sequence[Array]
    tolerances: Sequence[float]
    seconds: float

    def poison(self, outputs: Sequence[Array]) -> None:
        """Make every element wrong, so that one which a kernel leaves out shows."""
        for output, expected in zip(outputs, self.outputs, strict=True):
            floats = expected.dtype.name in FLOATS + HALVES
            output[...] = np.where(np.isnan(expected), 0, np.nan) if floats else ~expected

    def mismatch(self, outputs: Sequence[Array]) -> str | None:
        """How these differ from the reference, if they do."""
        for number, (output, expected) in enumerate(zip(outputs, self.outputs, strict=True)):
            tolerance, is_float = self.tolerances[number], expected.dtype.name in FLOATS + HALVES
            if expected.dtype.name in HALVES:
                output, expected = output.astype("float32"), expected.astype("float32")
            right = output == expected
            if is_float:
                with np.errstate(invalid="ignore", over="ignore"):
                    right |= np.abs(output - expected) <= tolerance
                right |= np.isnan(output) & np.isnan(expected)
            elif tolerance and (~right).sum() <= 1 + _NEAR_HALVES * right.size:
                right |= np.abs(output.astype("int64") - expected.astype("int64")) <= tolerance
            if not right.all():
                at = tuple(map(int, np.unravel_index(right.argmin(), right.shape)))
                return (
                    f"output {number} has {output[at]} at {list(at)}, not {expected[at]}; "
                    f"{right.size - right.sum()} of {right.size} values are wrong"
                )
        return None


def compute_reference(workload: Function, target: Target) -> Reference:
    """On the first draw of inputs that gives finite outputs, else the one that comes nearest."""
    kernel = _load(workload, target)
    best, fewest = None, 0
    for inputs in draws(workload):
        outputs = _empty_outputs(workload)
        try:
            seconds = kernel.time([[*inputs, *outputs, *size_arguments(workload)]], 1)
        except Error:  # an index out of range
            continue
        undefined = sum(int((~np.isfinite(output)).sum()) for output in outputs)
        if best is None or undefined < fewest:
            best, fewest = Reference(inputs, outputs, (), seconds), undefined
        if not undefined:
            break
    if best is None:
        raise Error("no random inputs keep its indices in range")
    exprs = walk(expr for block in workload.blocks for expr in block.exprs)
    casts = {e.dtype for e in exprs if isinstance(e, Cast) and e.value.dtype in FLOATS}
    share = TOLERANCE if casts.isdisjoint(HALVES) else _HALF_TOLERANCE
    tolerances = [
        share * _largest(output)
        if output.dtype.name in FLOATS + HALVES
        else float(
            output.dtype.name in casts and output.dtype.kind in "iu" and output.itemsize <= 2
        )
        for output in best.outputs
    ]
    return replace(best, tolerances=tolerances)


def _load(workload: Function, target: Target) -> LoadedKernel:
    """A dynamic workload's sizes share their code."""
    key = exact_hash(workload), target, workload.flops > _HEAVY_FLOPS
    if key not in _code:
        scalar = build_kernel(unscheduled(workload).function, target, vectorise=key[-1])
        _code[key] = encode_code(scalar, workload.symbols)
    return LoadedKernel(decode_code(_code[key], workload.symbols), 1)


def _empty_outputs(workload: Function) -> list[Array]:
    return [np.empty(buffer.sized_shape, buffer.dtype) for buffer in workload.outputs]


def _largest(values: Array) -> float:
    values = values.astype(computed_as(values.dtype.name), copy=False)
    return float(np.abs(values).max(initial=0, where=np.isfinite(values)))
