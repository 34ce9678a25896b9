"""Writing a function that deals in C's pointers, calls and error codes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from hashlib import sha256

from tunewell.compiler.codegen.builder import Builder, Value, integer, literal, llvm_type

NULL = Value("null", "ptr")


def c_int(number: int) -> Value:
    return literal(number, "int32")


def c_string(text: str, constants: dict[str, None]) -> Value:
    """A pointer to the text in UTF-8, whose definition goes into `constants`."""
    data = text.encode(errors="replace") + b"\0"
    name, escaped = f"@text.{sha256(data).hexdigest()}", "".join(f"\\{byte:02X}" for byte in data)
    constants[f'{name} = private constant [{len(data)} x i8] c"{escaped}"'] = None
    return Value(name, "ptr")


class CFunction(Builder):
    """Its structures are arrays of 8-byte words. No call or load is ever shared."""

    def __init__(self, declarations: dict[str, None]) -> None:
        super().__init__(declarations)
        self._undo: list[Callable[[], object]] = []

    def returning(self, result: Value, name: str, *parameters: Value) -> str:
        header = f"{result.type} @{name}({', '.join(map(str, parameters))})"
        return f"define {header} #0 {{\n{self.text}\nret {result}\n}}"

    def call(self, name: str, dtype: str | None, *args: Value) -> Value:
        """A function of another object file. A `dtype` of None is void."""
        self.callee(name, llvm_type(dtype) if dtype else "void", args)
        return self.call_own(name, dtype, *args)

    def call_own(self, name: str, dtype: str | None, *args: Value) -> Value:
        text = f"call {llvm_type(dtype) if dtype else 'void'} @{name}({', '.join(map(str, args))})"
        if dtype:
            return self.read(text, dtype, 1, self.step())
        self.effect(text)
        return NULL

    def word(self, base: Value, number: int) -> Value:
        return self.offset(base, "int64", integer(number))

    def get(self, base: Value, number: int, dtype: str = "int64") -> Value:
        return self.read(
            f"load {llvm_type(dtype)}, {self.word(base, number)}", dtype, 1, self.step()
        )

    def put(self, base: Value, number: int, value: Value) -> None:
        self.effect(f"store {value}, {self.word(base, number)}")

    def is_null(self, pointer: Value) -> Value:
        return self.binary("icmp eq", pointer, NULL)

    def fail_if(self, condition: Value, status: int, holds: bool = True) -> None:
        with self.branch(condition, holds):
            for undo in reversed(self._undo):
                undo()
            self.effect(f"ret {c_int(status)}")

    def fail_unless(self, condition: Value, status: int) -> None:
        self.fail_if(condition, status, False)

    @contextmanager
    def undoing(self, undo: Callable[[], object]) -> Iterator[None]:
        """A failure inside does this before it returns."""
        self._undo.append(undo)
        yield
        self._undo.pop()
