"""Graphs of calls to the kernels in `kernels.py`, linked by hand."""

import math

from tests.compiler.runtime.kernels import binary_kernel, sum_and_difference_kernel, take_kernel
from tunewell.compiler.graph.nodes import Call, Function, Tuple, Var, post_order
from tunewell.compiler.graph.registry import Kind, Operator
from tunewell.compiler.graph.types import TensorType
from tunewell.compiler.program import Program
from tunewell.compiler.stages.link import link
from tunewell.compiler.target.host import host_target
from tunewell.compiler.vm.entry import Compiled

_VIEW = Operator(
    "view",
    Kind.INJECTIVE,
    lambda types, attrs: TensorType(attrs["shape"], types[0].dtype),
    view=True,
)


def var(name, *shape, dtype="float32"):
    return Var(name, TensorType(shape, dtype))


def view(node, *shape):
    return Call(_VIEW, (node,), {"shape": shape})


def add(a, b, target=None):
    return _call("add", binary_kernel("fadd", _size(a.type), target), (a, b), a.type)


def multiply(a, b):
    return _call("multiply", binary_kernel("fmul", _size(a.type)), (a, b), a.type)


def take(table, indices):
    return _call("take", take_kernel(_size(table.type)), (table, indices), table.type)


def sum_and_difference(pair):
    """Takes a tuple and gives one."""
    code = sum_and_difference_kernel(_size(pair.type.fields[0]))
    return _call("sum_and_difference", code, (pair,), pair.type)


def executable(params, outputs, target=None):
    """`outputs` maps names to nodes."""
    graph = Function(tuple(params), Tuple(tuple(outputs.values())), {"outputs": tuple(outputs)})
    called = [
        node.callee
        for node in post_order([graph.body])
        if isinstance(node, Call) and isinstance(node.callee, Function)
    ]
    report = {"kernels": [{"name": function.attrs["name"]} for function in called]}
    kernels = {function: Compiled({(): function.attrs["code"]}) for function in called}
    return link(graph, kernels, target or host_target(2), report)


def program(params, outputs, threads=None, target=None):
    return Program(executable(params, outputs, target), threads)


def _size(tensor):
    return math.prod(tensor.shape)


def _call(name, code, args, result_type):
    # Linking never looks inside a kernel's function, so a body of the right type is enough.
    params = tuple(Var(f"p{n}", arg.type) for n, arg in enumerate(args))
    body = next(param for param in params if param.type == result_type)
    return Call(Function(params, body, {"name": name, "code": code}), args)
