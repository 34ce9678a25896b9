"""Tunewell: an auto-tuning tensor compiler for CPUs. See docs/reference/python.md."""

import importlib as _importlib
import typing as _typing

__all__ = [
    "Decoder",
    "Error",
    "Program",
    "TuneResult",
    "__version__",
    "backend",
    "compile",
    "graph",
    "load",
    "onnxruntime",
    "te",
    "tune",
    "union",
]

if _typing.TYPE_CHECKING:
    from tunewell import backend, graph, onnxruntime, te
    from tunewell.api import compile, tune
    from tunewell.compiler.decoder import Decoder
    from tunewell.compiler.errors import Error
    from tunewell.compiler.program import Program, load
    from tunewell.database import union
    from tunewell.tuner.progress import TuneResult

    __version__: str
else:
    from tunewell.compiler.system.forks import no_fork as _no_fork

    # Names load on first use, so that running a program pays for no ONNX or SQL library.
    _HOMES = {
        "Decoder": "tunewell.compiler.decoder",
        "Error": "tunewell.compiler.errors",
        "Program": "tunewell.compiler.program",
        "TuneResult": "tunewell.tuner.progress",
        "compile": "tunewell.api",
        "load": "tunewell.compiler.program",
        "tune": "tunewell.api",
        "union": "tunewell.database",
    }

    def _import(module):
        with _no_fork:  # Python locks a module while it imports it.
            return _importlib.import_module(module)

    def __getattr__(name):
        if name in _HOMES:
            return getattr(_import(_HOMES[name]), name)
        if name in ("backend", "graph", "onnxruntime", "te"):
            return _import(f"tunewell.{name}")
        if name == "__version__":
            return _import("importlib.metadata").version("tunewell")
        raise AttributeError(f"module 'tunewell' has no attribute {name!r}")

    def __dir__():
        return __all__
