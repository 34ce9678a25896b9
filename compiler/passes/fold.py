"""Constant folding."""

from collections.abc import Sequence
from math import prod

from tunewell.compiler import te
from tunewell.compiler.dtypes import Array
from tunewell.compiler.errors import Error
from tunewell.compiler.graph.matching import is_call
from tunewell.compiler.graph.nodes import (
    Call,
    Constant,
    Function,
    Node,
    rewrite,
    symbolic_attributes,
)
from tunewell.compiler.graph.registry import Operator
from tunewell.compiler.graph.types import TensorType
from tunewell.compiler.te.lower import lower
from tunewell.compiler.tir import nodes as tir
from tunewell.compiler.tir.evaluate import evaluate

# A result may be this large even if its arguments are smaller. Past that, a broadcast is cheaper
# to redo inside a kernel than to store and read.
_FREE_ELEMENTS = 2**18
# Compiled code is some hundred times as fast as the interpreter, so heavy work is left to it.
_FREE_FLOPS = 2**25
_FLOPS_PER_ELEMENT = 16


def fold_constants(function: Function) -> Function:
    """Work out the calls whose arguments are all constant."""
    return rewrite(function, fold)


def fold(node: Node) -> Node:
    """The constant that a call on constants gives, if it is neither too large nor too slow."""
    if not (
        isinstance(node, Call)
        and isinstance(node.callee, Operator)
        and isinstance(node.type, TensorType)
        and node.type.is_fixed
        and all(isinstance(arg, Constant) for arg in node.args)
        and not (node.callee.shape_needs or any(symbolic_attributes(node)))
    ):
        return node
    arrays = [arg.data for arg in node.args if isinstance(arg, Constant)]
    shape, given = node.type.fixed_shape, sum({id(a): a.size for a in arrays}.values())
    if prod(shape) > max(given, _FREE_ELEMENTS):
        return node
    workload = None
    if not (node.callee.view or is_call(node, "transpose")):
        workload = _workload(node.callee, node, arrays)
        heavy = workload.flops > max(given * _FLOPS_PER_ELEMENT, _FREE_FLOPS)
        # A padded copy may be far larger than the result.
        largest = max(buffer.size for buffer in workload.buffers)
        if largest > max(given, _FREE_ELEMENTS) * _FLOPS_PER_ELEMENT:
            return node
        if heavy or any(block.routine for block in workload.blocks):
            return node
    try:
        return Constant(evaluate(workload, arrays)[0]) if workload else evaluated(node)
    except Error:  # An index is out of range, which fails only the runs that get this far.
        return node


def evaluated(node: Call) -> Constant:
    """The value of an operator's call on constants, whatever it costs."""
    assert isinstance(node.callee, Operator) and isinstance(node.type, TensorType)
    arrays = [arg.data for arg in node.args if isinstance(arg, Constant)]
    if node.callee.view:
        return Constant(arrays[0].reshape(node.type.fixed_shape))
    if is_call(node, "transpose"):  # Weights are copied when they are packed, if not before.
        return Constant(arrays[0].transpose(node.attrs["order"]))
    [value] = evaluate(_workload(node.callee, node, arrays), arrays)
    return Constant(value)


def _workload(operator: Operator, node: Call, arrays: Sequence[Array]) -> tir.Function:
    inputs = [te.placeholder(array.shape, array.dtype) for array in arrays]
    return lower(te.function(inputs, operator.lower(inputs, node.attrs)))
