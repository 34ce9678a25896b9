"""Which workloads are the same computation at other sizes, so that one's tuning guides another's.

Unlike the structural hashes, this promises nothing: a family only says where to look for hints.
"""

from tunewell.compiler.tir.expr import Buffer
from tunewell.compiler.tir.hashing import digest
from tunewell.compiler.tir.nodes import Block, Function


def family_hash(workload: Function) -> str:
    """Ignores sizes, arithmetic and the blocks around the reductions."""
    outlines = [
        [len(block.axes), len(block.reduce_axes), list(map(_kind, block.reads))]
        for block in _telling(workload)
    ]
    return digest([outlines, workload.backend])


def family_extents(workload: Function) -> tuple[int, ...]:
    """What differs within a family. All its members have as many. A symbolic one is 0."""
    axes = (axis for block in _telling(workload) for axis in block.all_axes)
    return tuple(axis.extent if isinstance(axis.extent, int) else 0 for axis in axes)


def _kind(buffer: Buffer) -> tuple[object, ...]:
    own = buffer.weight_class
    return buffer.dtype, buffer.constant, *([own.size] if own and own.kind == "pairs" else [])


def _telling(workload: Function) -> list[Block]:
    blocks = workload.blocks
    return [block for block in blocks if block.reduce_axes] or list(blocks[-1:])
