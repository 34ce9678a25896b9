"""A kernel's time before anyone has measured it."""

from math import inf

from tunewell.compiler.tir.dots import float_flops
from tunewell.compiler.tir.nodes import Function

# FLOPs in the time that one byte takes to come from memory. Processors span about this range.
BALANCES = (4, 14)
USUAL_BALANCE = 6
_FLOPS_PER_SECOND = 1e11
_NEAR_BYTES_PER_SECOND = 150e9
# How fast a tensor up to each size moves: from a core's own cache, the shared one, or memory.
_BYTES_PER_SECOND = {512 << 10: _NEAR_BYTES_PER_SECOND, 16 << 20: 40e9, inf: 10e9}
_CALL_SECONDS = 1e-6
_OVERLAP = 0.7  # of the shorter of arithmetic and waiting for weights


def estimate(workload: Function, balance: int, has_dots: bool = True) -> float:
    """Seconds on one core, with weights from memory and everything else from a cache.
    `has_dots` says whether a dot product of integers is one instruction."""
    stored = {buffer for block in workload.blocks if block.reduce_axes for buffer in block.reads}
    # Outside a sum of products, an operation has an instruction to itself, and a share of a store.
    flops = sum(
        float_flops(block, has_dots) * (1 if block.reduce_axes else 3) for block in workload.blocks
    )
    arithmetic = flops / _FLOPS_PER_SECOND
    weights = sum(b.nbytes for b in workload.inputs if b.constant) * balance / _FLOPS_PER_SECOND
    moved = sum(
        b.nbytes / next(rate for most, rate in _BYTES_PER_SECOND.items() if b.nbytes <= most)
        for b in workload.params
        if not b.constant
    )
    moved += 2 * sum(b.nbytes for b in stored.difference(workload.params)) / _NEAR_BYTES_PER_SECOND
    return arithmetic + weights - _OVERLAP * min(arithmetic, weights) + moved + _CALL_SECONDS
