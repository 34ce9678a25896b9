"""Loads object files into this process."""

import weakref
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import llvmlite.binding as llvm

from tunewell.compiler.runtime.callbacks import PYTHON_IMPORTS, callback_code, handle_signals
from tunewell.compiler.runtime.externs import call_extern
from tunewell.compiler.runtime.onnxruntime import OutsideKernel
from tunewell.compiler.target.abi import KernelCode, extern_symbol


class Image:
    """Machine code that stays loaded for as long as this object lives.

    Each image has a JIT of its own, because a JIT never forgets a library that it has linked.
    """

    def __init__(self, externs: Mapping[str, Callable[..., object] | None] | None = None) -> None:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        # JITLink puts an object's sections in one block. The older linker maps each on its own,
        # and aborts where large arrays have left them too far apart for 32-bit offsets.
        self._jit = llvm.create_lljit_compiler(use_jit_link=True, suppress_errors=True)
        self._libraries: list[Any] = []
        self._callbacks: list[Callable[[int], None]] = []
        self._unload = weakref.finalize(self, _unload, self._jit, self._libraries)
        self._unload.atexit = False  # Other threads may still be in the code at exit.
        self._externs = {
            extern_symbol(name): self._add_callback(partial(call_extern, name, function))
            for name, function in (externs or {}).items()
            if function
        }

    def add_kernel(self, code: KernelCode, threads: int) -> int:
        """A kernel's address, whoever computes it."""
        if code.backend is None:
            return self.add(code.object_code, [code.symbol], self._externs)[0]
        return self._add_callback(OutsideKernel(code.object_code, threads))

    def add_poll(self) -> int:
        """The address of what a loop calls, so that Ctrl-C and other signals can end it."""
        return self._add_callback(handle_signals, "poll")

    def _add_callback(self, function: Callable[[int], None], symbol: str = "call") -> int:
        self._callbacks.append(function)
        imports = {**PYTHON_IMPORTS, "python_function": id(function)}
        return self.add(callback_code(), [symbol], imports)[0]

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
