"""The dot products that processors have instructions for. Their code is in `codegen/dots.py`."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from tunewell.compiler.dtypes import ITEMSIZE
from tunewell.compiler.tir import expr as ex
from tunewell.compiler.tir.index import index
from tunewell.compiler.tir.nodes import Block, per_block
from tunewell.compiler.tir.weight_class import WINDOW, WORD, WeightClass


@dataclass(frozen=True, slots=True)
class Dot:
    """In each lane, `sum += left[k] * right[k]` for `depth` neighbouring values of k.

    With `pairs`, the right operand is a weight whose products sum in 16 bits over so many words.
    """

    name: str
    left: str
    right: str
    result: str
    depth: int
    pairs: int = 0

    @property
    def word(self) -> int:
        """The steps whose operands fill a lane."""
        return WORD // ITEMSIZE[self.right]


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
# Products a second over those of float32, where a dot product takes several instructions. Bytes go
# by the words that they sum in 16 bits. With none, both sides are widened in registers.
_BYTE_RATES, _HALF_RATE = {0: 1.25, 1: 1.9, 2: 2.35, 4: 2.55}, 1.55


class Window(NamedTuple):
    """The left operand's last index is `start + pick`, where `pick` is below 16. A step counts
    only if `start` is at most `last`, and its window then lies inside the operand."""

    start: ex.Load
    pick: ex.Load
    last: int


class Product(NamedTuple):
    """With a `shift`, the left operand is `word >> shift & mask`, a field of a 32-bit word."""

    dot: Dot
    left: ex.Load
    right: ex.Load
    window: Window | None = None
    shift: ex.IndexValue | None = None
    mask: int = 0


@per_block
def find_dot(block: Block) -> Product | None:
    """The dot product that a block sums."""
    if not (block.reducer and block.reducer.op == "add"):
        return None
    match block.values:
        case [ex.Select(ex.Apply("le", [ex.Load() as start, ex.Const(last)]), term, ex.Const(0))]:
            return _picked(_product(term), start, int(last))
        case [
            ex.Apply("mul", [ex.Cast(ex.Apply() as field), ex.Cast(ex.Load() as right)], "int32")
        ]:
            return _of_fields(block, field, right)
        case [term] if (found := _product(term)) and not ex.children(found.left):
            # Where each lane has data of its own, as in a depthwise layer, no word is shared.
            by_lane = found.left.indices[-1:] == tuple(map(index, block.axes[-1:]))
            return None if by_lane else found
    return None


def _product(term: ex.Expr) -> Product | None:
    match term:
        case ex.Apply("mul", [ex.Cast(ex.Load() as a), ex.Cast(ex.Load() as b)], result):
            for dot in DOTS.values():
                for left, right in (a, b), (b, a):
                    types = left.dtype, right.dtype, result
                    if types == (dot.left, dot.right, dot.result) and not ex.children(right):
                        return Product(_for_class(dot, right.buffer.weight_class), left, right)
    return None


def _of_fields(block: Block, field: ex.Apply, right: ex.Load) -> Product | None:
    match field, [axis.extent for axis in block.reduce_axes]:
        case (
            ex.Apply("and", [ex.Apply("shr", [ex.Load() as word, ex.Cast(shift)]), ex.Const(mask)]),
            [int(length)],
        ) if (
            isinstance(shift, ex.IndexValue)
            and (word.dtype, right.dtype) == ("uint32", "int8")
            and mask in (3, 15, 255)
            and length % WINDOW == 0
            and not ex.children(right)
            and not _moves_with_sum(block, ex.children(word))
        ):
            # 16 products of at most 15 * 128 fit a half of a lane.
            depth = 2 * WINDOW if length % (2 * WINDOW) == 0 else WINDOW
            dot = Dot("dot_fields", "uint8", "int8", "int32", depth, depth // WORD * (mask <= 15))
            return Product(dot, word, right, None, shift, int(mask))
    return None


def _moves_with_sum(block: Block, exprs: tuple[ex.Expr, ...]) -> bool:
    """Data may pick the matrix that words come from, as for an expert, but only once for a sum."""
    leaves = (at.leaves for expr in ex.walk(exprs) for at in ex.indices(expr))
    return not all(own.isdisjoint(block.reduce_axes) for own in leaves)


def _for_class(dot: Dot, kind: WeightClass | None) -> Dot:
    if kind and kind.kind == "pairs" and dot.left == "uint8":
        return replace(dot, name="dot_pairs", depth=WORD * kind.size, pairs=kind.size)
    return dot


def _picked(found: Product | None, start: ex.Load, last: int) -> Product | None:
    if not (found and found.dot.pairs and ex.children(found.left) == found.left.indices[-1:]):
        return None
    match found.left.indices[-1:], found.left.buffer.shape[-1:]:
        case [ex.Apply("add", [ex.Cast(first), ex.Cast(ex.Load() as pick)])], [int(size)] if (
            first is start
            and start.dtype == "uint16"
            and 0 <= last <= size - WINDOW
            and pick.buffer.weight_class == WeightClass("picks", WINDOW)
            and not ex.children(start) + ex.children(pick)
        ):
            dot = replace(found.dot, name="dot_picked_pairs", depth=WINDOW)
            return found._replace(dot=dot, window=Window(start, pick, last))
    return None


def float_flops(block: Block, one_instruction: bool = True) -> float:
    """The float32 operations that take as long as a block's, at best."""
    if not (found := find_dot(block)):
        is_fused = one_instruction or not block.reduce_axes or block.writes[0].dtype != "int32"
        return block.flops * (1 if is_fused else 1.5)
    dot, used = found.dot, 1.0
    if window := found.window:  # Spare windows are nearly always skipped.
        used = min(
            (window.last + 2 * WINDOW - 1) // WINDOW / window.start.buffer.sized_shape[-1], 1
        )
    if one_instruction or dot.result != "int32":
        return block.flops * used / dot.word
    return block.flops * used / (_BYTE_RATES[min(dot.pairs, 4)] if dot.word == WORD else _HALF_RATE)


def added_products(block: Block) -> tuple[ex.Expr, ...]:
    """The two products that each step of a float32 sum adds to it, if it has that form."""
    match block.values:
        case [ex.Apply(op="add", args=(ex.Apply(op="mul"), ex.Apply(op="mul")), dtype="float32")]:
            is_sum = block.reducer and block.reducer.op == "add"
            return ex.children(block.values[0]) if is_sum else ()
    return ()
