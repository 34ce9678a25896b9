"""TE to TIR."""

from dataclasses import fields, replace

from tunewell.compiler.errors import Error
from tunewell.compiler.te.build import copy
from tunewell.compiler.te.tensor import Function, Operation, Tensor, operations
from tunewell.compiler.tir import expr as ex
from tunewell.compiler.tir import nodes as tir
from tunewell.compiler.tir import routine as rt
from tunewell.compiler.tir.bounds import with_checks
from tunewell.compiler.tir.expr import Buffer
from tunewell.compiler.tir.verify import verify


def lower(function: Function) -> tir.Function:
    """The workload of a TE function: each operation's blocks, with their bounds proved.

    In a routine, or with symbolic sizes, an index that cannot be proved is checked at run time.
    Parameters keep their order. An output that is an input, or is listed twice, is copied.
    """
    outputs: list[Tensor] = []
    for tensor in function.outputs:
        shared = tensor.is_placeholder or tensor in outputs
        outputs.append(copy(tensor, tensor.name) if shared else tensor)

    inputs = [
        Buffer(t.name, t.shape, t.dtype, t.constant, t.packing, t.data, t.weight_class)
        for t in function.inputs
    ]
    written: dict[Operation, tuple[Buffer, ...]] = {
        tensor.op: (buffer,) for tensor, buffer in zip(function.inputs, inputs, strict=True)
    }
    blocks: list[tir.Block] = []
    for op in operations(outputs):
        if op.blocks:
            own = op.replace_inputs({t: written[t.op][t.position] for t in op.inputs})
            written[op] = own.results
            blocks += (with_checks(b) if b.routine or function.symbols else b for b in own.blocks)
    results = [written[tensor.op][tensor.position] for tensor in outputs]
    blocks = list(map(_without_repeated_loads, blocks))
    workload = tir.plain_function(function.name, inputs, results, blocks, function.symbols)
    verify(workload)
    _check_extern_names(workload)
    return workload


def _without_repeated_loads(block: tir.Block) -> tir.Block:
    """A trace names a load by its number, and is replayed both on this block and on the one that
    `deserialize` gives, in which equal loads are one."""
    places = {(load.buffer, ex.indices(load)) for load in block.loads}
    if block.routine or len(places) == len(block.loads):
        return block
    known: dict[tuple[object, ...], ex.Expr] = {}

    def shared(expr: ex.Expr) -> ex.Expr:
        if isinstance(expr, ex.Const):  # Its text tells 0.0 from -0.0.
            return known.setdefault((repr(expr),), expr)
        parts = (getattr(expr, each.name) for each in fields(expr))
        return known.setdefault((type(expr), *parts), expr)

    merged = replace(block, values=ex.rewrite(block.values, shared))
    return merged if len(merged.loads) < len(block.loads) else block


def _check_extern_names(workload: tir.Function) -> None:
    """Code calls a user's function by its name."""
    functions = workload.externs
    for step in rt.steps([step for block in workload.blocks for step in block.routine]):
        if isinstance(step, rt.Extern) and step.function and step.function != functions[step.name]:
            raise Error(f"two externs are named {step.name!r}; give each a name of its own")
