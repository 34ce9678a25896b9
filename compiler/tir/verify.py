"""The proof that a workload is well formed and stays inside its buffers."""

from collections.abc import Iterable

from tunewell.compiler.dtypes import ITEMSIZE
from tunewell.compiler.errors import Error
from tunewell.compiler.tir import expr as ex
from tunewell.compiler.tir.expr import Buffer, Expr, Load
from tunewell.compiler.tir.facts import Facts
from tunewell.compiler.tir.index import Div, Index, Min, Mod, Product
from tunewell.compiler.tir.nodes import Block, Function

MAX_RANK = 16
MAX_BUFFER_BYTES = 2**36
MAX_EXPRESSION_DEPTH = 160  # Code generation recurses on expressions.
_MAX_INDEX = 2**48  # Indices are exact, so they must stay well inside 64 bits.
_MAX_GUARDED_NODES = 200_000


def verify(workload: Function) -> None:
    """Raise an `Error` unless a plain function is safe to compile and run."""
    if len(set(workload.params)) != len(workload.params):
        raise Error(f"{workload.name!r} has one buffer as two parameters")
    ready = set(workload.inputs)
    for block in workload.blocks:
        try:
            _verify_block(block, ready)
        except Error as error:
            raise Error(f"in {block.name!r}: {error}") from None
        ready.update(block.writes)
    if not ready.issuperset(workload.outputs):
        raise Error(f"{workload.name!r} has an output that nothing computes")
    for buffer in ready:
        if len(buffer.shape) > MAX_RANK or buffer.nbytes > MAX_BUFFER_BYTES:
            raise Error(
                f"{buffer.name!r} of shape {buffer.shape} is past the limit of {MAX_RANK} "
                f"dimensions and {MAX_BUFFER_BYTES >> 30} GiB; use smaller tensors"
            )


def depth(roots: Iterable[Expr]) -> int:
    depths: dict[Expr, int] = {}
    for expr in ex.walk(roots):
        depths[expr] = 1 + max((depths[child] for child in ex.children(expr)), default=0)
    return max(depths.values(), default=0)


def out_of_bounds(load: Load, facts: Facts) -> int | None:
    """The first dimension in which a load may leave its buffer. Data indices check themselves."""
    for dimension, (position, size) in enumerate(zip(load.indices, load.buffer.shape, strict=True)):
        if isinstance(position, Index) and not (
            facts.lowest(position) >= 0 and facts.highest(position) < size
        ):
            return dimension
    return None


def conditional_nodes(roots: Iterable[Expr]) -> set[Expr]:
    """The nodes that hold a load which is not safe everywhere, so that a guard must choose it."""
    found: set[Expr] = set()
    for expr in ex.walk(roots):
        unsafe = isinstance(expr, Load) and (
            ex.children(expr) or out_of_bounds(expr, Facts()) is not None
        )
        if unsafe or not found.isdisjoint(ex.children(expr)):
            found.add(expr)
    return found


def _verify_block(block: Block, ready: set[Buffer]) -> None:
    shape = tuple(axis.extent for axis in block.axes)
    stored = [(buffer.shape, buffer.dtype) for buffer in block.writes]
    if not stored or stored != [(shape, value.dtype) for value in block.values]:
        raise Error("its values do not match the buffers that it writes")
    if not ready.isdisjoint(block.writes) or len(set(block.writes)) != len(block.writes):
        raise Error("it writes a buffer that is already written")
    if len(set(block.all_axes)) != len(block.all_axes) or len(block.reduce_axes) > MAX_RANK:
        raise Error(f"its axes must differ, with at most {MAX_RANK} of them reduced")
    if block.reduce_axes and not block.reducer:
        raise Error("it has reduction axes but no reducer")
    if (
        depth(block.values + (block.reducer.combine if block.reducer else ()))
        > MAX_EXPRESSION_DEPTH
    ):
        raise Error(f"it nests more than {MAX_EXPRESSION_DEPTH} operations; split it in two")
    for expr in ex.walk(block.values):
        _verify_types(expr)
        if isinstance(expr, ex.Operand):
            raise Error("a reducer's operand is used outside the reducer")
        if isinstance(expr, Load) and expr.buffer not in ready:
            raise Error(f"{expr.buffer.name!r} is read before it is written")
        for position in ex.indices(expr):
            _verify_index(position, block)
    if block.reducer:
        _verify_reducer(block.reducer, [value.dtype for value in block.values])
    if all(axis.extent for axis in block.all_axes):
        _verify_bounds(block)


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
    operands = {*reducer.left, *reducer.right}
    parts = (reducer.left, reducer.right, reducer.combine, reducer.identity)
    if len(operands) != 2 * len(dtypes) or any([e.dtype for e in part] != dtypes for part in parts):
        raise Error("its reducer does not match its values")
    for expr in ex.walk(reducer.combine):
        _verify_types(expr)
        if isinstance(expr, Load | ex.IndexValue | ex.NonNegative | ex.Operand) and (
            expr not in operands
        ):
            raise Error("a reducer may use only its two operands and numbers")


def _verify_index(position: Index, block: Block) -> None:
    for leaf in position.leaves.difference(block.all_axes):
        raise Error(f"the axis {leaf.name!r} is not its own; reduce over it, or leave it out")
    if max(map(abs, (*position.bounds, position.const, *position.terms.values()))) > _MAX_INDEX:
        raise Error(f"the index {position} is too large; convert it with .astype('int64') first")
    for atom in position.terms:
        if isinstance(atom, Div | Mod):
            if not 0 < atom.divisor <= _MAX_INDEX:
                raise Error(f"an index is divided by {atom.divisor}")
            _verify_index(atom.value, block)
        elif isinstance(atom, Min | Product):
            _verify_index(atom.left, block)
            _verify_index(atom.right, block)


def _verify_bounds(block: Block) -> None:
    stack = [(value, Facts()) for value in block.values]
    seen, doubtful = set(), conditional_nodes(block.values)
    while stack:
        expr, facts = item = stack.pop()
        if item in seen or expr not in doubtful:
            continue
        seen.add(item)
        if len(seen) > _MAX_GUARDED_NODES:
            raise Error("it has too many nested conditions; split it in two")
        if isinstance(expr, ex.Select):
            stack.append((expr.condition, facts))
            for branch, holds in ((expr.then, True), (expr.otherwise, False)):
                known = facts
                for condition in ex.implied(expr.condition, holds):
                    if known.decide(condition) is False:
                        break
                    known = known.assume(condition)
                else:
                    stack.append((branch, known))
            continue
        stack.extend((child, facts) for child in ex.children(expr))
        if isinstance(expr, Load) and (dimension := out_of_bounds(expr, facts)) is not None:
            raise Error(
                f"the index {expr.indices[dimension]} may fall outside dimension {dimension} of "
                f"{expr.buffer.name!r}, whose size is {expr.buffer.shape[dimension]}; mend the "
                "index, or guard it with te.select"
            )
