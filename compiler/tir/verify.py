"""The proof that a workload is well formed and stays inside its buffers."""

from collections.abc import Iterable, Sequence, Set
from itertools import groupby
from math import prod

from tunewell.compiler.dtypes import ITEMSIZE
from tunewell.compiler.errors import Error
from tunewell.compiler.limits import MAX_RANK, MAX_TENSOR_BYTES
from tunewell.compiler.tir import expr as ex
from tunewell.compiler.tir import routine as rt
from tunewell.compiler.tir.bounds import unproved
from tunewell.compiler.tir.expr import Buffer, Expr, Load
from tunewell.compiler.tir.externs import check_extern
from tunewell.compiler.tir.facts import Facts
from tunewell.compiler.tir.index import (
    MAX_DIMENSION,
    Dim,
    Div,
    Index,
    Leaf,
    Mod,
    Symbol,
    factors,
    index,
    operands,
    size_of,
)
from tunewell.compiler.tir.nodes import Block, Function

MAX_EXPRESSION_DEPTH = 160  # Code generation recurses on expressions.
MAX_ROUTINE_DEPTH = 32
_MAX_INDEX = 2**48  # Indices are exact, so they must stay well inside 64 bits.
_MAX_FACTORS = 8  # Splitting a loop multiplies a product out.


def verify(workload: Function) -> None:
    """Raise an `Error` unless a plain function is safe to compile, and to run at any sizes that
    leave no extent negative."""
    if len(set(workload.params)) != len(workload.params):
        raise Error(f"{workload.name!r} has one buffer as two parameters")
    sizes, ready = frozenset(workload.symbols), set(workload.inputs)
    rewritable: set[Buffer] = set()
    for shape in workload.shapes:
        _verify_shape(shape, sizes)
    times, lengths = [], Facts()
    for time in dict.fromkeys(block.time for block in workload.blocks):
        if time and isinstance(time.extent, Index):  # So a scan has room for its first rows.
            lengths = lengths.assume(time.extent)
    for time, group in groupby(workload.blocks, lambda block: block.time):
        before = set(ready)
        for block in group:
            try:
                _verify_block(block, ready, rewritable, sizes)
                for step in rt.steps(block.routine):
                    if isinstance(step, rt.Splice) and not (time and time.extent == 0):
                        _verify_splice(step, lengths)
            except Error as error:
                raise Error(f"in {block.name!r}: {error}") from None
            ready.update(block.writes)
            rewritable.update(block.writes if block.routine else ())
        if time:  # What a step makes lasts only for that step.
            ready, rewritable = before, rewritable & before
            times.append(time)
    if len(set(times)) != len(times):
        raise Error(f"{workload.name!r} has a scan whose blocks do not stand together")
    if not ready.issuperset(workload.outputs):
        raise Error(f"{workload.name!r} has an output that nothing computes")
    for buffer in workload.buffers:
        fixed = prod(size for size in buffer.shape if isinstance(size, int))
        if len(buffer.shape) > MAX_RANK or fixed * ITEMSIZE[buffer.dtype] > MAX_TENSOR_BYTES:
            raise Error(
                f"{buffer.name!r} of shape {buffer.shape} is past the limit of {MAX_RANK} "
                f"dimensions and {MAX_TENSOR_BYTES >> 30} GiB; use smaller tensors"
            )


def runs_at_its_sizes(workload: Function) -> bool:
    """Whether a verified workload may be called with each symbol at its own size."""
    sizes = [size_of(size) for shape in workload.shapes for size in shape]
    nbytes = [prod(b.sized_shape) * ITEMSIZE[b.dtype] for b in workload.buffers]
    return (
        all(0 <= n <= MAX_DIMENSION for n in sizes) and max(nbytes, default=0) <= MAX_TENSOR_BYTES
    )


def depth(roots: Iterable[Expr]) -> int:
    depths: dict[Expr, int] = {}
    for expr in ex.walk(roots):
        depths[expr] = 1 + max(map(depths.__getitem__, ex.children(expr)), default=0)
    return max(depths.values(), default=0)


def _verify_shape(shape: Sequence[Dim], sizes: Set[Leaf]) -> None:
    for size in shape:
        if isinstance(size, Index):
            _verify_index(size, sizes)


def _verify_block(
    block: Block, ready: Set[Buffer], rewritable: Set[Buffer], sizes: Set[Leaf]
) -> None:
    fresh = [b for b in block.writes if not (block.routine and b in rewritable)]
    own = block.writes + block.locals
    if not ready.isdisjoint((*fresh, *block.locals)) or len(set(own)) != len(own):
        raise Error("it writes a buffer that is already written")
    if len(set(block.variables)) != len(block.variables) or len(block.reduce_axes) > MAX_RANK:
        raise Error(f"its axes must differ, with at most {MAX_RANK} of them reduced")
    for buffer in block.reads:
        if buffer not in ready:
            raise Error(f"{buffer.name!r} is read before it is written")
    scope = {*sizes, *block.variables}
    if block.routine:
        if block.values or block.reduce_axes or block.reducer or not block.writes:
            raise Error("a routine has no values and no reduction, and writes a buffer")
        _verify_routine(block.routine, block, scope, 0)
    else:
        _verify_values(block, scope)
    for load, dimension in unproved(block):
        raise Error(
            f"the index {load.indices[dimension]} may fall outside dimension {dimension} of "
            f"{load.buffer.name!r}, whose size is {load.buffer.shape[dimension]}; mend the "
            "index, or guard it with te.select"
        )


def _verify_values(block: Block, scope: Set[Leaf]) -> None:
    shape = tuple(axis.extent for axis in block.axes)
    stored = [(buffer.shape, buffer.dtype) for buffer in block.writes]
    if not stored or stored != [(shape, value.dtype) for value in block.values] or block.locals:
        raise Error("its values do not match the buffers that it writes")
    if block.reduce_axes and not block.reducer:
        raise Error("it has reduction axes but no reducer")
    if any(load.buffer in block.writes for load in block.loads):
        raise Error("it reads a buffer before it is written")
    spatial, reduced = block.intrinsic or (0, 0)
    inner = block.axes[len(shape) - spatial :] + block.all_axes[len(block.all_axes) - reduced :]
    if not (0 <= spatial <= len(shape) and 0 <= reduced <= len(block.reduce_axes)) or not all(
        isinstance(axis.extent, int) for axis in inner
    ):
        raise Error("its intrinsic needs axes of fixed sizes")
    _verify_exprs(block.values, scope)
    if block.reducer:
        _verify_reducer(block.reducer, [value.dtype for value in block.values])


def _verify_routine(
    routine: Sequence[rt.Step], block: Block, scope: Set[Leaf], nesting: int
) -> None:
    if nesting > MAX_ROUTINE_DEPTH:
        raise Error(f"it nests more than {MAX_ROUTINE_DEPTH} loops and conditions")
    for step in routine:
        _verify_exprs(rt.own_exprs(step), scope)
        if not set(rt.written(step)) <= {*block.writes, *block.locals}:
            raise Error("it stores into a buffer that is not its own")
        if not set(rt.written(step)).isdisjoint(rt.read_whole(step)):
            raise Error("it copies a buffer onto itself")
        match step:
            case rt.Store(place, value) if place.dtype != value.dtype:
                raise Error(f"it stores {value.dtype} into {place.buffer.name!r}")
            case rt.Splice():
                _verify_index(step.row, scope)
            case rt.Extern():
                check_extern(step)
                if block.axes or len(set(step.outputs)) != len(step.outputs):
                    raise Error("an extern runs once, on outputs that differ")
            case rt.Each(var, body):
                _verify_shape([var.extent], {leaf for leaf in scope if isinstance(leaf, Symbol)})
                if var in scope:
                    raise Error(f"its loop {var.name!r} is inside itself")
                _verify_routine(body, block, {*scope, var}, nesting + 1)
            case rt.While(condition, body) | rt.When(condition, body):
                if condition.dtype != "bool":
                    raise Error(f"a condition must be a bool, not {condition.dtype}")
                rest = step.otherwise if isinstance(step, rt.When) else ()
                _verify_routine(body + rest, block, scope, nesting + 1)


def _verify_splice(step: rt.Splice, facts: Facts) -> None:
    into, source = step.buffer, step.source
    rows, *rest = source.shape if len(source.shape) == len(into.shape) > 0 else (1, *source.shape)
    fits = into.shape and (source.dtype, tuple(rest)) == (into.dtype, into.shape[1:])
    if not (fits and facts.holds(step.row) and facts.holds(into.shape[0] - step.row - rows)):
        raise Error(f"{source.name!r} may not fit into {into.name!r} at row {step.row}")


def _verify_exprs(roots: Sequence[Expr], scope: Set[Leaf]) -> None:
    if depth(roots) > MAX_EXPRESSION_DEPTH:
        raise Error(f"it nests more than {MAX_EXPRESSION_DEPTH} operations; split it in two")
    for expr in ex.walk(roots):
        _verify_types(expr)
        if isinstance(expr, ex.Operand):
            raise Error("a reducer's operand is used outside the reducer")
        for position in ex.indices(expr):
            _verify_index(position, scope)


def _verify_types(expr: Expr) -> None:
    match expr:
        case ex.Apply(op, args, dtype):
            count, allowed = ex.OPERATIONS.get(op, (-1, ()))
            valid = (
                len(args) == count
                and all(arg.dtype == args[0].dtype and arg.dtype in allowed for arg in args)
                and dtype == ex.apply(op, *args).dtype
            )
        case ex.Select(condition, then, otherwise, dtype):
            valid = condition.dtype == "bool" and then.dtype == otherwise.dtype == dtype
        case Load(buffer, indices):
            from_data = ex.children(expr)
            valid = len(indices) == len(buffer.shape) and all(i.dtype == "int64" for i in from_data)
        case _:
            valid = expr.dtype in ITEMSIZE
    if not valid:
        raise Error(f"the operands of a {type(expr).__name__} do not fit it")


def _verify_reducer(reducer: ex.Reducer, dtypes: list[str]) -> None:
    sides = {*reducer.left, *reducer.right}
    parts = (reducer.left, reducer.right, reducer.combine, reducer.identity)
    if len(sides) != 2 * len(dtypes) or any([e.dtype for e in part] != dtypes for part in parts):
        raise Error("its reducer does not match its values")
    if depth(reducer.combine) > MAX_EXPRESSION_DEPTH:
        raise Error(f"it nests more than {MAX_EXPRESSION_DEPTH} operations; split it in two")
    for expr in ex.walk(reducer.combine):
        _verify_types(expr)
        if isinstance(expr, Load | ex.IndexValue | ex.NonNegative | ex.Operand) and (
            expr not in sides
        ):
            raise Error("a reducer may use only its two operands and numbers")


def _verify_index(position: Index, scope: Set[Leaf]) -> None:
    for leaf in position.leaves.difference(scope):
        if isinstance(leaf, Symbol):
            raise Error(f"the dimension {leaf.name!r} is not that of any input")
        raise Error(f"the axis {leaf.name!r} is not its own; reduce over it, or leave it out")
    # What a symbolic index can reach is bounded at run time, by the limit on a tensor's size.
    bounds = () if position.is_dynamic else position.bounds
    if max(map(abs, (*bounds, position.const, *position.terms.values()))) > _MAX_INDEX:
        raise Error(f"the index {position} is too large; convert it with .astype('int64') first")
    for atom in position.terms:
        if len(factors(atom)) > _MAX_FACTORS:
            raise Error(f"an index has over {_MAX_FACTORS} factors; use .astype('int64') first")
        if isinstance(atom, Div | Mod):
            divisor = index(atom.divisor)
            by_size = divisor.terms and all(isinstance(x, Symbol) for x in divisor.leaves)
            if not (by_size or (not divisor.terms and 0 < divisor.const <= _MAX_INDEX)):
                raise Error(f"an index is divided by {divisor}")
        for part in operands(atom):
            _verify_index(part, scope)
