"""Code that reads and writes a run's frame and its context."""

from tunewell.compiler.codegen.builder import Builder, Value, integer, llvm_type
from tunewell.compiler.codegen.indexing import index_value
from tunewell.compiler.runtime.context import FIELDS
from tunewell.compiler.runtime.executable import FrameLayout
from tunewell.compiler.tir.index import Dim, Leaf, Symbol, symbols
from tunewell.compiler.vm.placement import Place

ARGS, CONTEXT = Value("%args", "ptr"), Value("%context", "ptr")


class FrameAccess:
    """`b` is the function that is being written. A symbol gets a word when it is first bound."""

    def __init__(self, layout: FrameLayout, b: Builder) -> None:
        self.b, self.words = b, layout.own
        self._symbols = {Symbol(name): layout.sizes + n for n, name in enumerate(layout.dimensions)}
        self._version = 0

    def size(self, size: Dim) -> Value:
        reads: dict[Leaf, Value] = {}
        for symbol in symbols([size]):
            text = f"load i64, {self.address(self._symbols[symbol])}"
            reads[symbol] = self.b.read(text, "int64", 1, self._version)
        return index_value(self.b, size, reads)

    def bind(self, symbol: Symbol, size: Value) -> None:
        if symbol not in self._symbols:
            self._symbols[symbol] = self.words
            self.words += 1
        self.store(self._symbols[symbol], size)
        self.forget_sizes()

    def forget_sizes(self) -> None:
        """Symbols may have changed, so each is read again."""
        self._version += 1

    def address(self, word: int) -> Value:
        return self.b.offset(ARGS, "int64", integer(word))

    def store(self, word: int, value: Value) -> None:
        self.b.effect(f"store {value}, {self.address(word)}")

    def pointer(self, place: Place, dtype: str = "uint8", position: int = 0) -> Value:
        """To an element of the tensor at a place."""
        base = self._load(self.address(place.word), "ptr")
        start = self.b.offset(base, "uint8", integer(place.offset))
        return self.b.offset(start, dtype, integer(position)) if position else start

    def element(self, place: Place, dtype: str, position: int = 0) -> Value:
        return self._load(self.pointer(place, dtype, position), dtype)

    def context(self, name: str) -> Value:
        return self._load(self._field(name), "int64")

    def set_context(self, name: str, value: Value) -> None:
        self.b.effect(f"store {value}, {self._field(name)}")

    def healthy(self) -> Value:
        return self.b.binary("icmp eq", self.context("status"), integer(0))

    def _field(self, name: str) -> Value:
        return self.b.offset(CONTEXT, "int64", integer(FIELDS.index(name)))

    def _load(self, pointer: Value, dtype: str) -> Value:
        """Calls change memory, so this is never shared."""
        return self.b.read(f"load {llvm_type(dtype)}, {pointer}", dtype, 1, -self.b.step())
