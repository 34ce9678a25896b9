"""Tensor expressions: what a kernel computes, with no order of loops."""

from tunewell.compiler.te.build import compute, constant, function, placeholder, reduce_axis
from tunewell.compiler.te.extern import extern
from tunewell.compiler.te.functions import (
    ceil,
    cos,
    erf,
    exp,
    expm1,
    floor,
    log,
    log1p,
    maximum,
    minimum,
    sigmoid,
    sin,
    sqrt,
    tanh,
)
from tunewell.compiler.te.hybrid import hybrid
from tunewell.compiler.te.hybrid_expressions import zeros
from tunewell.compiler.te.intrinsic import intrinsic, tensor_compute
from tunewell.compiler.te.reduction import argmax, argmin, max, min, prod, reduce, sum
from tunewell.compiler.te.scan import scan
from tunewell.compiler.te.tensor import Function, Tensor
from tunewell.compiler.te.value import Value, const, select

__all__ = [
    "Function",
    "Tensor",
    "Value",
    "argmax",
    "argmin",
    "ceil",
    "compute",
    "const",
    "constant",
    "cos",
    "erf",
    "exp",
    "expm1",
    "extern",
    "floor",
    "function",
    "hybrid",
    "intrinsic",
    "log",
    "log1p",
    "max",
    "maximum",
    "min",
    "minimum",
    "placeholder",
    "prod",
    "reduce",
    "reduce_axis",
    "scan",
    "select",
    "sigmoid",
    "sin",
    "sqrt",
    "sum",
    "tanh",
    "tensor_compute",
    "zeros",
]
