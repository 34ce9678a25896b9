"""A kernel's time before anyone has measured it."""

from tunewell.compiler.tir.dots import float_flops
from tunewell.compiler.tir.nodes import Function

# FLOPs in the time that one byte takes to come from memory. Processors span about this range.
BALANCES = (4, 14)
USUAL_BALANCE = 6
_FLOPS_PER_SECOND = 1e11
_CACHED_BYTES = 512 << 10
_NEAR_BYTES_PER_SECOND, _FAR_BYTES_PER_SECOND = 150e9, 40e9
_CALL_SECONDS = 1e-6
_OVERLAP = 0.7  # of the shorter of arithmetic and waiting for weights


def estimate(workload: Function, balance: int) -> float:
    """Seconds on one core, with weights from memory and everything else from a cache."""
    stored = {buffer for block in workload.blocks if block.reduce_axes for buffer in block.reads}
    # Outside a sum of products, an operation has an instruction to itself, and a share of a store.
    flops = sum(float_flops(block) * (1 if block.reduce_axes else 3) for block in workload.blocks)
    arithmetic = flops / _FLOPS_PER_SECOND
    weights = sum(b.nbytes for b in workload.inputs if b.constant) * balance / _FLOPS_PER_SECOND
    moved = sum(
        b.nbytes / (_NEAR_BYTES_PER_SECOND if b.nbytes <= _CACHED_BYTES else _FAR_BYTES_PER_SECOND)
        for b in workload.params
        if not b.constant
    )
    moved += 2 * sum(b.nbytes for b in stored.difference(workload.params)) / _NEAR_BYTES_PER_SECOND
    return arithmetic + weights - _OVERLAP * min(arithmetic, weights) + moved + _CALL_SECONDS
