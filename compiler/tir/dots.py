"""The dot products that processors have instructions for. Their code is in `codegen/dots.py`."""

from dataclasses import dataclass

from tunewell.compiler.tir import expr as ex
from tunewell.compiler.tir.nodes import Block


@dataclass(frozen=True, slots=True)
class Dot:
    """In each lane, `sum += left[k] * right[k]` for `depth` neighbouring values of k."""

    name: str
    left: str
    right: str
    result: str
    depth: int


DOTS = {
    dot.name: dot
    for dot in (
        Dot("dot_u8s8", "uint8", "int8", "int32", 4),
        Dot("dot_s8", "int8", "int8", "int32", 4),
        Dot("dot_u8", "uint8", "uint8", "int32", 4),
        Dot("dot_s16", "int16", "int16", "int32", 2),
        Dot("dot_bf16", "bfloat16", "bfloat16", "float32", 2),
    )
}


def find_dot(block: Block) -> tuple[Dot, ex.Load, ex.Load] | None:
    """The dot product that a block sums, with its left and its right operand."""
    match block.values:
        case [ex.Apply("mul", [ex.Cast(ex.Load() as a), ex.Cast(ex.Load() as b)], result)]:
            if block.reducer and block.reducer.op == "add" and not ex.children(a) + ex.children(b):
                for dot in DOTS.values():
                    for left, right in (a, b), (b, a):
                        if (left.dtype, right.dtype, result) == (dot.left, dot.right, dot.result):
                            return dot, left, right
    return None


def float_flops(block: Block) -> float:
    """The float32 operations that take as long as a block's, at best."""
    found = find_dot(block)
    return block.flops / found[0].depth if found else block.flops
