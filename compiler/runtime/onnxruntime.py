"""Kernels that are ONNX models, run by ONNX Runtime behind a kernel's calling convention."""

from __future__ import annotations

import ctypes
import json
import os
import threading
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from tunewell.compiler.dtypes import Array
from tunewell.compiler.errors import Error
from tunewell.compiler.runtime.callbacks import CallbackFailure
from tunewell.compiler.runtime.memory import array_at

if TYPE_CHECKING:
    from collections.abc import Callable

    from onnx import ModelProto

    _Addresses: TypeAlias = Callable[[int], int]

BACKEND = "onnxruntime"
WEIGHT_PREFIX = "weight"
# The names of the graphs of the two kernels that `external/foreign.py` makes of a dynamic node.
KEEP, FETCH = "keep", "fetch"
# A model's list of its arguments: each one's position among the kernel's, or else its bytes in hex.
SOURCES = "sources"
_kept = threading.local()  # Results between those kernels, by the address of their shapes


def backend_version() -> str:
    try:
        return version(BACKEND)
    except PackageNotFoundError:
        raise Error(
            "ONNX Runtime is needed, and is not installed; install the `onnxruntime` extra"
        ) from None


def real_classes() -> tuple[Any, Any]:
    """`InferenceSession` and `SessionOptions`, from where `tunewell.onnxruntime` does not reach."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # Tunewell reports to nobody.
    from onnxruntime.capi._pybind_state import SessionOptions
    from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession

    return InferenceSession, SessionOptions


def open_session(model: ModelProto | Path, threads: int) -> Any:
    session_class, options_class = real_classes()
    options = options_class()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    # Each session has threads of its own, which must not spin while other kernels run.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    try:
        source = model if isinstance(model, Path) else model.SerializeToString()
        return session_class(source, options, ["CPUExecutionProvider"])
    except Exception as error:  # Its errors share no other base class.
        raise Error(f"ONNX Runtime cannot run it either: {error}") from None


class OutsideKernel:
    """It is called with the address of a kernel's arguments."""

    def __init__(self, model: bytes, threads: int) -> None:
        backend_version()
        import onnx

        self._model, self._threads = onnx.load_from_string(model), threads
        graph = self._model.graph
        self._params = [
            (
                info.name,
                onnx.helper.tensor_dtype_to_np_dtype(info.type.tensor_type.elem_type),
                [size.dim_value for size in info.type.tensor_type.shape.dim],
            )
            for info in (*graph.input, *graph.output)
        ]
        self._weights = [n for n, i in enumerate(graph.input) if i.name.startswith(WEIGHT_PREFIX)]
        self._sessions: dict[tuple[int, ...], Any] = {}
        listed = {each.key: each.value for each in self._model.metadata_props}.get(SOURCES, "[]")
        self._sources: list[int | Array] = [
            each if isinstance(each, int) else np.frombuffer(bytes.fromhex(each), "uint8")
            for each in json.loads(listed)
        ]
        self._inputs = len({each for each in self._sources if isinstance(each, int)})

    def __call__(self, args: int) -> None:
        step = {KEEP: self._keep, FETCH: self._fetch}.get(self._model.graph.name, self._run)
        table, sources = ctypes.cast(args, ctypes.POINTER(ctypes.c_int64)), self._sources

        def address(n: int) -> int:
            source = sources[n] if n < len(sources) else n - len(sources) + self._inputs
            return int(table[source] if isinstance(source, int) else source.ctypes.data)

        try:
            step(address)
        except Exception as error:
            raise CallbackFailure(str(error) or repr(error)) from error

    def _keep(self, addresses: _Addresses) -> None:
        """It takes the inputs and then their shapes, and gives all the results' shapes."""
        count, feeds = len(self._model.graph.input), {}
        for n, (name, dtype, declared) in enumerate(self._params[:count]):
            shape = array_at(addresses(count + n), [len(declared)], "int64").tolist()
            feeds[name] = array_at(addresses(n), shape, dtype)
        results = self._session(addresses).run(None, feeds)
        if [x.ndim for x in results] != [len(shape) for *_, shape in self._params[count:]]:
            raise ValueError("the rank of its result has changed")
        sizes = [0, *(size for result in results for size in result.shape)]
        array_at(addresses(2 * count), [len(sizes)], "int64")[:] = sizes
        # One may be a view of an input, whose memory is free from here on.
        vars(_kept)[hex(addresses(2 * count))] = [np.require(x, requirements="O") for x in results]

    def _fetch(self, addresses: _Addresses) -> None:
        """It takes what `_keep` gave, the shapes that it must fill, and as many empty tensors."""
        count = len(self._params)
        for n, result in enumerate(vars(_kept).pop(hex(addresses(0)))):
            _, *shape = array_at(addresses(1 + n), [1 + result.ndim], "int64").tolist()
            if tuple(shape) != result.shape:
                raise ValueError(f"its result has the shape {result.shape}, and not {shape}")
            array_at(addresses(1 + 2 * count + n), shape, self._params[n][1])[...] = result

    def _session(self, addresses: _Addresses) -> Any:
        # Layers that differ only in their weights share this kernel, but each needs a session.
        key = tuple(addresses(n) for n in self._weights)
        if key not in self._sessions:
            self._sessions[key] = open_session(self._with_weights(addresses), self._threads)
        return self._sessions[key]

    def _run(self, addresses: _Addresses) -> None:
        session = self._session(addresses)
        binding = session.io_binding()
        for n, (name, dtype, shape) in enumerate(self._params):
            if n not in self._weights:
                bind = (
                    binding.bind_input if n < len(self._model.graph.input) else binding.bind_output
                )
                bind(name, "cpu", 0, dtype, shape, addresses(n))
        session.run_with_iobinding(binding)

    def _with_weights(self, addresses: _Addresses) -> ModelProto:
        """The model with its weights as initializers, which ONNX Runtime then packs once."""
        import onnx

        model = onnx.ModelProto()
        model.CopyFrom(self._model)
        for n in reversed(self._weights):
            name, dtype, shape = self._params[n]
            data = array_at(addresses(n), shape, dtype)
            model.graph.initializer.append(onnx.numpy_helper.from_array(data, name))
            del model.graph.input[n]
        return model
