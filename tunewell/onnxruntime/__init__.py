"""ONNX Runtime's Python interface for CPUs, on Tunewell. See docs/guide/standing-in.md."""

import importlib.util as _importing
import sys as _sys

from tunewell.onnxruntime import capi as capi
from tunewell.onnxruntime.options import (
    CPU as _CPU,
)
from tunewell.onnxruntime.options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)
from tunewell.onnxruntime.session import InferenceSession, ModelMetadata, NodeArg
from tunewell.onnxruntime.values import IOBinding, OrtValue

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "get_available_providers",
    "get_device",
    "install",
]
__version__ = "1.32.0"  # The release of ONNX Runtime whose interface this follows


def install() -> None:
    """From here on, `import onnxruntime` gives this module, in any package of this process.

    The real one's sub-packages, such as `onnxruntime.quantization`, still import.
    """
    module = _sys.modules[__name__]
    if _sys.modules.get("onnxruntime") is module:
        return
    if (real := _importing.find_spec("onnxruntime")) and real.submodule_search_locations:
        module.__path__ = list(real.submodule_search_locations)
    else:
        for part in capi, capi.onnxruntime_pybind11_state:
            _sys.modules[part.__name__.removeprefix("tunewell.")] = part
    _sys.modules["onnxruntime"] = module


def get_available_providers() -> list[str]:
    """Only "CPUExecutionProvider"."""
    return [_CPU]


def get_device() -> str:
    """Always "CPU"."""
    return "CPU"


def get_version_string() -> str:
    return __version__


def _accepted(*args: object, **keywords: object) -> None:
    """Tunewell has no telemetry, no log, no libraries to load and no seed of its own."""


get_all_providers = get_available_providers
disable_telemetry_events = set_seed = enable_telemetry_events = preload_dlls = _accepted
set_default_logger_severity = set_default_logger_verbosity = _accepted
