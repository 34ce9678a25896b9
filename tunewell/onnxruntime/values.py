"""Tensors in ONNX Runtime's wrapping, and their binding to a session's inputs and outputs."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import numpy.typing as npt

from tunewell.compiler.dtypes import Array
from tunewell.compiler.runtime.memory import array_at
from tunewell.onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument

_ELEMENT_NAMES = {"float32": "float", "float64": "double", "object": "string"}


def type_name(dtype: str) -> str:
    return f"tensor({_ELEMENT_NAMES.get(dtype, dtype)})"


def _dtype(element_type: npt.DTypeLike | int) -> np.dtype[Any]:
    """From NumPy's type, or from ONNX's number for it."""
    if not isinstance(element_type, int):
        return np.dtype(element_type)
    from onnx.helper import tensor_dtype_to_np_dtype

    return tensor_dtype_to_np_dtype(element_type)


def _check_device(device_type: str) -> None:
    if device_type.lower() != "cpu":
        raise InvalidArgument(f"the device {device_type!r} is not supported; use 'cpu'")


class OrtValue:
    """A tensor. It shares its memory with the array that it is made from."""

    def __init__(self, value: Any) -> None:
        self._value = value

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Array, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> Self:
        _check_device(device_type)
        return cls(np.asarray(numpy_obj))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: Array, onnx_element_type: int) -> Self:
        return cls(data.view(_dtype(onnx_element_type)))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: npt.DTypeLike | int,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> Self:
        _check_device(device_type)
        return cls(np.zeros(shape, _dtype(element_type)))

    @classmethod
    def from_dlpack(cls, data: Any) -> Self:
        return cls(np.from_dlpack(data))

    def numpy(self) -> Array:
        if not self.is_tensor():
            raise Fail("the value is not a tensor; take it from `run` instead")
        return np.asarray(self._value)

    def __array__(self, dtype: npt.DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(), dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self.numpy().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.numpy().__dlpack_device__()

    def update_inplace(self, data: "Array | OrtValue") -> None:
        own, new = self.numpy(), np.asarray(data)
        if (new.shape, new.dtype) != (own.shape, own.dtype):
            raise InvalidArgument(
                f"the value is {own.dtype}{list(own.shape)}, and cannot take "
                f"{new.dtype}{list(new.shape)}; give it the same shape and type"
            )
        own[...] = new

    def shape(self) -> list[int]:
        return list(self.numpy().shape)

    def data_type(self) -> str:
        return type_name(self.numpy().dtype.name)

    def element_type(self) -> int:
        from onnx.helper import np_dtype_to_tensor_dtype

        return int(np_dtype_to_tensor_dtype(self.numpy().dtype))

    def data_ptr(self) -> int:
        return self.numpy().ctypes.data

    def tensor_size_in_bytes(self) -> int:
        return self.numpy().nbytes

    def device_name(self) -> str:
        return "cpu"

    def has_value(self) -> bool:
        return self._value is not None

    def is_tensor(self) -> bool:
        return isinstance(self._value, np.ndarray)

    def is_tensor_sequence(self) -> bool:
        return isinstance(self._value, list) and all(type(x) is np.ndarray for x in self._value)

    def is_sparse_tensor(self) -> bool:
        return False


class IOBinding:
    """Inputs are read where they lie. An output that has memory bound to it is copied there."""

    def __init__(self, session: Any) -> None:
        self._session = session
        self._inputs: dict[str, OrtValue] = {}
        self._bound: dict[str, OrtValue | None] = {}
        self._results: dict[str, OrtValue] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        self.bind_ortvalue_input(name, OrtValue(np.asarray(arr_on_cpu)))

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: npt.DTypeLike | int,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        _check_device(device_type)
        self.bind_cpu_input(name, array_at(buffer_ptr, tuple(shape), _dtype(element_type)))

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._inputs[name] = ortvalue

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: npt.DTypeLike | int | None = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        _check_device(device_type)
        if buffer_ptr is None:
            self._bound[name] = None
        elif element_type is None or shape is None:
            raise ValueError("with a buffer_ptr, give an element_type and a shape too")
        else:
            self._bound[name] = OrtValue(array_at(buffer_ptr, tuple(shape), _dtype(element_type)))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._bound[name] = ortvalue

    def get_outputs(self) -> list[OrtValue]:
        if missing := [n for n, own in self._bound.items() if not own and n not in self._results]:
            raise Fail(f"the output {missing[0]!r} has no value yet; call run_with_iobinding first")
        return [own or self._results[name] for name, own in self._bound.items()]

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [each._value.copy() for each in self.get_outputs()]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._bound.clear()
        self._results.clear()

    def synchronize_inputs(self) -> None:
        """A CPU's memory is always up to date."""

    synchronize_outputs = synchronize_inputs

    def _run(self, run_options: object) -> None:
        if not self._bound:
            raise InvalidArgument("no output is bound; call bind_output first")
        results = self._session.run(list(self._bound), self._inputs, run_options)
        self._results = dict(zip(self._bound, map(OrtValue, results), strict=True))
        for name, own in self._bound.items():
            if own:
                own.update_inplace(self._results[name])
