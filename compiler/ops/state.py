"""Buffers that the caller owns, and that a run updates in place."""

from dataclasses import replace
from typing import Any

from tunewell.compiler.graph.registry import Kind, define
from tunewell.compiler.graph.requirements import require
from tunewell.compiler.graph.types import TensorType
from tunewell.compiler.ops.checks import Shape, common_dtype, same_size
from tunewell.compiler.te import Tensor
from tunewell.compiler.tir.index import Dim, dim


def _append_type(state: TensorType, rows: TensorType, *, start: Dim) -> TensorType:
    """`rows` are written into `state` from row `start` on. The result is a view of all rows up to
    the last of those."""
    for size, own in zip(state.shape[1:], rows.shape[1:], strict=True):
        same_size(size, own)
    end = dim(start + rows.shape[0])
    require("at least", state.shape[0], end, "the cache has room for {} tokens, and not for {}")
    return TensorType((end, *rows.shape[1:]), common_dtype([state, rows], ["float32"]))


def _no_kernel(result: Shape, *_: Tensor, start: Dim) -> Any:
    raise AssertionError("an append is an instruction of the VM, and never part of a kernel")


APPEND = replace(define("append", Kind.OPAQUE, _append_type, _no_kernel), view=True)
