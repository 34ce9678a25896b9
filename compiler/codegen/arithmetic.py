"""The IR's operations and casts, on scalars and vectors, as `tir.expr` defines them."""

from collections.abc import Sequence

from tunewell.compiler.codegen import approximations, halves
from tunewell.compiler.codegen.builder import Builder, Value, literal, llvm_type
from tunewell.compiler.dtypes import FLOATS, HALVES, ITEMSIZE, SIGNED
from tunewell.compiler.target.target import Target
from tunewell.compiler.tir.expr import REINTERPRETATIONS

_FLOAT_OPCODES = {
    "add": "fadd contract",
    "sub": "fsub contract",
    "mul": "fmul contract",
    "div": "fdiv",
    "eq": "fcmp oeq",
    "ne": "fcmp une",
    "lt": "fcmp olt",
    "le": "fcmp ole",
}
_FLOAT_INTRINSICS = {
    "abs": "fabs",
    "sqrt": "sqrt",
    "floor": "floor",
    "ceil": "ceil",
    "round": "rint",
}
APPROXIMATED = {
    f.__name__: f
    for f in (
        approximations.exp,
        approximations.expm1,
        approximations.log,
        approximations.log1p,
        approximations.erf,
        approximations.tanh,
    )
}


def operate(b: Builder, op: str, args: Sequence[Value]) -> Value:
    if op in REINTERPRETATIONS:
        return b.convert("bitcast", args[0], REINTERPRETATIONS[op][args[0].dtype])
    return (_on_floats if args[0].dtype in FLOATS else _on_integers)(b, op, args)


def cast(b: Builder, value: Value, dtype: str, target: Target) -> Value:
    source = value.dtype
    if source in HALVES:
        return cast(b, halves.widen(b, value, target), dtype, target)
    if dtype in HALVES:
        return halves.narrow(b, cast(b, value, "float32", target), dtype, target)
    if (source, dtype) == ("float32", "uint8"):
        return b.convert("trunc", b.convert("fptosi", within_byte(b, value), "int32"), dtype)
    if dtype == "bool":
        return operate(b, "ne", [value, literal(0, source)])
    if llvm_type(source) == llvm_type(dtype):
        return value._replace(dtype=dtype)
    wider = source == "bool" or ITEMSIZE[dtype] > ITEMSIZE[source]
    if source in FLOATS and dtype in FLOATS:
        return b.convert("fpext" if wider else "fptrunc", value, dtype)
    if source in FLOATS:
        kind = "fptosi" if dtype in SIGNED else "fptoui"
        name = f"llvm.{kind}.sat.{suffix(dtype, value.lanes)}.{suffix(source, value.lanes)}"
        text = b.callee(name, llvm_type(dtype, value.lanes), [value])
        return b.pure(text, dtype, value.lanes, value)
    if dtype in FLOATS:
        return b.convert("sitofp" if source in SIGNED else "uitofp", value, dtype)
    return b.convert("trunc" if not wider else "sext" if source in SIGNED else "zext", value, dtype)


def round_to_byte(b: Builder, value: Value) -> Value:
    """`uint8(round(value))`. Beside 2**23, a float32's last place is 1."""
    aligned = b.binary("fadd", within_byte(b, value), literal(2**23, "float32"))
    return b.convert("trunc", b.convert("bitcast", aligned, "int32"), "uint8")


def within_byte(b: Builder, value: Value) -> Value:
    """Two instructions, of which the first also turns NaN into 0."""
    for test, end in ("fcmp ogt", literal(0, "float32")), ("fcmp olt", literal(255, "float32")):
        value = b.select(b.binary(test, value, end), value, end)
    return value


def suffix(dtype: str, lanes: int) -> str:
    """A type as it appears in an intrinsic's name."""
    element = "p0" if dtype == "ptr" else f"{'f' if dtype in FLOATS else 'i'}{8 * ITEMSIZE[dtype]}"
    return element if lanes == 1 else f"v{lanes}{element}"


def _on_floats(b: Builder, op: str, args: Sequence[Value]) -> Value:
    first = args[0]
    if op in _FLOAT_OPCODES:
        return b.binary(_FLOAT_OPCODES[op], *args)
    if op == "neg":
        return b.pure(f"fneg {first}", first.dtype, first.lanes, first)
    if op in ("min", "max"):
        # `a > b ? a : b` is one instruction, and passes on a NaN in b. So a literal goes first.
        left, right = args if args[1].name.startswith("%") else args[::-1]
        picked = b.select(
            b.binary("fcmp ogt" if op == "max" else "fcmp olt", left, right), left, right
        )
        is_nan = b.binary("fcmp uno", left, left)
        if not left.name.startswith("%"):
            return b.select(is_nan, left, picked)
        # All ones are a NaN. Of two selects, LLVM would make two comparisons and a slow blend.
        bits = operate(b, "to_bits", [picked])
        ones = b.convert("sext", is_nan, bits.dtype)
        return operate(b, "to_float", [b.binary("or", bits, ones)])
    if op in _FLOAT_INTRINSICS:
        name = f"llvm.{_FLOAT_INTRINSICS[op]}.{suffix(first.dtype, first.lanes)}"
        return b.pure(b.callee(name, first.type, args), first.dtype, first.lanes, first)
    if op in APPROXIMATED and first.dtype == "float32":
        return APPROXIMATED[op](b, first)
    if op in ("sin", "cos") and first.dtype == "float32":
        return _periodic(b, op, first)
    return _from_libm(b, "fmod" if op == "rem" else op, args)


def _periodic(b: Builder, op: str, value: Value) -> Value:
    """A call of a function of the module's own, which leaves a huge argument to libm."""
    name, x = f"@{op}.{suffix(value.dtype, value.lanes)}", Value("%x", value.dtype, value.lanes)
    own = Builder(b.declarations)
    reach = literal(approximations.SINE_REACH, x.dtype)
    huge = own.binary("fcmp oge", operate(own, "abs", [x]), reach)
    result = approximations.sine(own, x, cosine=op == "cos")
    with own.branch(own.any(huge)):
        own.effect(f"ret {own.select(huge, _from_libm(own, op, [x]), result)}\nreturned:")
    b.declarations[f"define private {x.type} {name}({x}) #0 {{\n{own.text}\nret {result}\n}}"] = (
        None
    )
    return b.pure(f"call {x.type} {name}({value})", value.dtype, value.lanes, value)


def _from_libm(b: Builder, name: str, args: Sequence[Value]) -> Value:
    dtype, lanes = args[0].dtype, max(arg.lanes for arg in args)
    results = []
    for lane in range(lanes):
        scalars = [b.extract(arg, lane) for arg in args]
        text = b.callee(name + "f" * (dtype == "float32"), llvm_type(dtype), scalars)
        results.append(b.pure(text, dtype, 1, *scalars))
    return results[0] if lanes == 1 else b.gather(results, lanes)


def _on_integers(b: Builder, op: str, args: Sequence[Value]) -> Value:
    first, dtype = args[0], args[0].dtype
    sign, zero = "s" if dtype in SIGNED else "u", literal(0, dtype)
    match op:
        case "eq" | "ne":
            return b.binary(f"icmp {op}", *args)
        case "lt" | "le":
            return b.binary(f"icmp {sign}{op}", *args)
        case "min" | "max":
            return b.select(b.binary(f"icmp {sign}{'lt' if op == 'min' else 'gt'}", *args), *args)
        case "neg":
            return b.binary("sub", zero, first)
        case "abs":
            return b.select(b.binary(f"icmp {sign}lt", first, zero), operate(b, "neg", args), first)
        case "not":
            return b.binary("xor", first, literal(-1, dtype))
        case "shl" | "shr":
            # LLVM leaves a shift by the width or more undefined.
            last = literal(8 * ITEMSIZE[dtype] - 1, dtype)
            within = b.binary("icmp ule", args[1], last)
            count = b.select(within, args[1], last)
            if op == "shr" and dtype in SIGNED:
                return b.binary("ashr", first, count)
            return b.select(within, b.binary("lshr" if op == "shr" else op, first, count), zero)
        case "div" | "rem":
            # The processor traps on a zero divisor, and on the lowest number divided by -1.
            divisor, one = args[1], literal(1, dtype)
            by_zero = b.binary("icmp eq", divisor, zero)
            safe = b.select(by_zero, one, divisor)
            if dtype in SIGNED:
                negating = b.binary("icmp eq", divisor, literal(-1, dtype))
                first = b.select(negating, operate(b, "neg", [first]), first)
                safe = b.select(negating, one, safe)
            return b.select(by_zero, zero, b.binary(f"{sign}{op}", first, safe))
    return b.binary(op, *args)
