"""Kernels that are ONNX models, run by ONNX Runtime behind a kernel's calling convention."""

import ctypes
from collections.abc import Sequence
from importlib.metadata import PackageNotFoundError, version
from typing import TYPE_CHECKING, Any

import numpy as np

from tunewell.compiler.errors import Error
from tunewell.compiler.runtime.callbacks import CallbackFailure

if TYPE_CHECKING:
    from onnx import ModelProto

BACKEND = "onnxruntime"
WEIGHT_PREFIX = "weight"


def backend_version() -> str:
    try:
        return version(BACKEND)
    except PackageNotFoundError:
        raise Error(
            "ONNX Runtime is needed, and is not installed; install the `onnxruntime` extra"
        ) from None


def open_session(model: "ModelProto", threads: int) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    # Each session has threads of its own, which must not spin while other kernels run.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    try:
        return onnxruntime.InferenceSession(
            model.SerializeToString(), options, ["CPUExecutionProvider"]
        )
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

    def __call__(self, args: int) -> None:
        try:
            self._run(list((ctypes.c_int64 * len(self._params)).from_address(args)))
        except Exception as error:
            raise CallbackFailure(str(error) or repr(error)) from error

    def _run(self, addresses: Sequence[int]) -> None:
        # Layers that differ only in their weights share this kernel, but each needs a session.
        key = tuple(addresses[n] for n in self._weights)
        if key not in self._sessions:
            self._sessions[key] = open_session(self._with_weights(addresses), self._threads)
        session = self._sessions[key]
        binding = session.io_binding()
        for n, (name, dtype, shape) in enumerate(self._params):
            if n not in self._weights:
                bind = (
                    binding.bind_input if n < len(self._model.graph.input) else binding.bind_output
                )
                bind(name, "cpu", 0, dtype, shape, addresses[n])
        session.run_with_iobinding(binding)

    def _with_weights(self, addresses: Sequence[int]) -> "ModelProto":
        """The model with its weights as initializers, which ONNX Runtime then packs once."""
        import onnx

        model = onnx.ModelProto()
        model.CopyFrom(self._model)
        for n in reversed(self._weights):
            name, dtype, shape = self._params[n]
            content = ctypes.string_at(addresses[n], int(np.prod(shape)) * dtype.itemsize)
            data = np.frombuffer(content, dtype).reshape(shape)
            model.graph.initializer.append(onnx.numpy_helper.from_array(data, name))
            del model.graph.input[n]
        return model
