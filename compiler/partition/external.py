"""Candidates that the external back end computes."""

from dataclasses import replace
from hashlib import sha256

from tunewell.compiler.graph.nodes import Function
from tunewell.compiler.lowering.lower import kernel_name
from tunewell.compiler.records.workload import Workload
from tunewell.compiler.runtime.onnxruntime import BACKEND, backend_version
from tunewell.compiler.target.abi import KernelCode
from tunewell.compiler.tir import nodes as tir


def outside_workload(model: bytes, plain: tir.Function) -> Workload:
    """The plain function stays, as the reference for the back end's values. Its mark keeps these
    records apart from those of our own kernel, and of the back end's other versions."""
    marked = replace(
        plain, name=f"{BACKEND}_{plain.name}", backend=f"{BACKEND} {backend_version()}"
    )
    return Workload(marked, KernelCode("kernel", model, 0, 0, BACKEND))


def foreign_workload(model: bytes, kernel: Function) -> Workload:
    """No TIR says what a foreign operator does, so it has no blocks, and is never measured."""
    mark = f"{BACKEND} {sha256(model).hexdigest()}"
    function = tir.Function(kernel_name(kernel), (), (), (), mark)
    return Workload(function, KernelCode("kernel", model, 0, 0, BACKEND))
