"""TE to TIR."""

from tunewell.compiler.te.build import compute
from tunewell.compiler.te.tensor import Compute, Function, Placeholder, Tensor, operations
from tunewell.compiler.tir import nodes as tir
from tunewell.compiler.tir.expr import Buffer
from tunewell.compiler.tir.verify import verify


def lower(function: Function) -> tir.Function:
    """The workload of a TE function: one block for each compute, with its bounds proved.

    Parameters keep their order. An output that is an input, or is listed twice, is copied.
    """
    outputs: list[Tensor] = []
    for tensor in function.outputs:
        shared = isinstance(tensor.op, Placeholder) or tensor in outputs
        outputs.append(_copy(tensor) if shared else tensor)

    inputs = [
        Buffer(t.name, t.shape, t.dtype, t.constant, t.packing, t.data) for t in function.inputs
    ]
    written: dict[object, tuple[Buffer, ...]] = {
        tensor.op: (buffer,) for tensor, buffer in zip(function.inputs, inputs, strict=True)
    }
    blocks = []
    for op in operations(tuple(outputs)):
        if isinstance(op, Compute):
            shape = tuple(axis.extent for axis in op.axes)
            written[op] = tuple(
                Buffer(f"{op.name}_{n}" if len(op.values) > 1 else op.name, shape, value.dtype)
                for n, value in enumerate(op.values)
            )
            values = op.replace_inputs({t: written[t.op][t.position] for t in op.inputs}).values
            blocks.append(
                tir.Block(op.name, op.axes, op.reduce_axes, written[op], values, op.reducer)
            )
    results = [written[tensor.op][tensor.position] for tensor in outputs]
    workload = tir.plain_function(function.name, inputs, results, blocks)
    verify(workload)
    return workload


def _copy(tensor: Tensor) -> Tensor:
    copied: Tensor = compute(tensor.shape, lambda *element: tensor[element], tensor.name)
    return copied
