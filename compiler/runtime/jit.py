"""Loads object files into this process."""

import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import llvmlite.binding as llvm

from tunewell.compiler.codegen.abi import KernelCode, extern_symbol
from tunewell.compiler.runtime.externs import UserExtern
from tunewell.compiler.runtime.outside import OutsideKernel


class Image:
    """Machine code that stays loaded for as long as this object lives.

    Each image has a JIT of its own, because a JIT never forgets a library that it has linked.
    """

    def __init__(self, externs: Mapping[str, Callable[..., object] | None] | None = None) -> None:
        self._externs = {
            extern_symbol(n): UserExtern(n, f) for n, f in (externs or {}).items() if f
        }
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        self._jit = llvm.create_lljit_compiler(suppress_errors=True)
        self._libraries: list[Any] = []
        self._outside: list[OutsideKernel] = []
        self._unload = weakref.finalize(self, _unload, self._jit, self._libraries)
        self._unload.atexit = False  # Other threads may still be in the code at exit.

    @property
    def failures(self) -> str:
        """Why the outside back end's kernels, and the users' externs, last failed."""
        callees: list[OutsideKernel | UserExtern] = [*self._outside, *self._externs.values()]
        return "; ".join(callee.failure for callee in callees if callee.failure)

    def add_kernel(self, code: KernelCode, threads: int) -> int:
        """A kernel's address, whoever computes it."""
        if code.backend is None:
            imports = {symbol: extern.address for symbol, extern in self._externs.items()}
            return self.add(code.object_code, [code.symbol], imports)[0]
        self._outside.append(OutsideKernel(code.object_code, threads))
        return self._outside[-1].address

    def add(
        self, object_code: bytes, exports: Iterable[str], imports: Mapping[str, int] | None = None
    ) -> list[int]:
        """Link an object against `imports`, libc and libm, and give the addresses of `exports`.

        Objects do not see each other's symbols, so several may define the same one.
        """
        names = list(exports)
        builder = llvm.JITLibraryBuilder().add_object_img(object_code).add_current_process()
        for name, address in (imports or {}).items():
            builder.import_symbol(name, address)
        for name in names:
            builder.export_symbol(name)
        library = builder.link(self._jit, f"library{len(self._libraries)}")
        self._libraries.append(library)
        return [library[name] for name in names]


def _unload(jit: Any, libraries: list[Any]) -> None:
    # A library that is closed after its JIT touches freed memory.
    for library in libraries:
        library.close()
    jit.close()
