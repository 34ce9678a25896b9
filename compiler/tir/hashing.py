"""The two structural hashes of a workload. They are the same in every process."""

import hashlib
import json
from math import prod

from tunewell.compiler.tir.index import Var
from tunewell.compiler.tir.nodes import Function, plain_function
from tunewell.compiler.tir.serialize import FORMAT_VERSION, structure


def digest(data: object) -> str:
    """The SHA-256 of JSON data, in hexadecimal."""
    text = json.dumps(data, sort_keys=True, separators=(",", ":"), allow_nan=False)
    return hashlib.sha256(text.encode()).hexdigest()


def exact_hash(workload: Function) -> str:
    """Ignores names and the weights' data."""
    return digest([FORMAT_VERSION, structure(workload)])


def anchor_hash(workload: Function) -> str:
    """Also ignores the epilogue: all that the heaviest reduction does not need.

    With a routine, with no reduction, or with another in that epilogue, it is the exact hash.
    """
    blocks = workload.blocks
    reductions = [block for block in blocks if block.reduce_axes]
    if not reductions or workload.backend or any(block.routine for block in blocks):
        return exact_hash(workload)
    # Of equals take the last, since it may need the others.
    anchor = max(reversed(reductions), key=lambda block: prod(map(_nominal, block.all_axes)))
    wanted = set(anchor.writes)
    for block in reversed(blocks):
        if not wanted.isdisjoint(block.writes):
            wanted.update(block.reads, block.writes)
    if not all(block.writes[0] in wanted for block in reductions):
        return exact_hash(workload)

    needed = [block for block in blocks if block.writes[0] in wanted]
    # An epilogue may change the parameters' order, so take them in the order that they are read.
    params = set(workload.inputs)
    inputs = dict.fromkeys(b for block in needed for b in block.reads if b in params)
    core = plain_function(workload.name, list(inputs), anchor.writes, needed, workload.symbols)
    return exact_hash(core)


def _nominal(axis: Var) -> int:
    """No hash may depend on the sizes that a workload is tuned at."""
    return axis.extent if isinstance(axis.extent, int) else 64
