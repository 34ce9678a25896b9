"""Reading an ONNX model and its tensors from files."""

import os
from pathlib import Path, PurePosixPath

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from tunewell.compiler.dtypes import Array, canonical, computed_as
from tunewell.compiler.errors import Error

_LFS_POINTER = b"version https://git-lfs"
_MAX_FILE_BYTES = 2**31  # Protocol buffers hold no more.


def read_model(path: Path) -> onnx.ModelProto:
    """The model in a file, without its external data."""
    try:
        if path.stat().st_size > _MAX_FILE_BYTES:
            raise Error("an ONNX file holds at most 2 GiB; save the model with external data")
        content = path.read_bytes()
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise Error(f"cannot read the model ({cause}); give the path of an ONNX file") from None
    if not content:
        raise Error("the file is empty; export or download the model again")
    _refuse_pointer(content, "the file")
    try:
        model = onnx.ModelProto.FromString(content)
    except DecodeError:
        model = onnx.ModelProto()
    if not model.HasField("graph") or not model.opset_import:
        raise Error("the file is cut short, or is not an ONNX model; export or download it again")
    return model


def external_location(tensor: onnx.TensorProto) -> PurePosixPath | None:
    """The file that holds a tensor's data, relative to the model's folder."""
    if tensor.data_location != onnx.TensorProto.EXTERNAL:
        return None
    name = next((entry.value for entry in tensor.external_data if entry.key == "location"), "")
    location = PurePosixPath(name)
    if not location.parts or location.is_absolute() or ".." in location.parts or "\0" in name:
        raise _outside(name)
    return location


def element_type(code: int) -> str:
    """The dtype for one of ONNX's type codes."""
    if code not in onnx.helper.get_all_tensor_dtypes():
        raise Error(f"{code} is not the code of an element type; export the model again")
    if code == onnx.TensorProto.STRING:
        return canonical("string")
    return canonical(onnx.helper.tensor_dtype_to_np_dtype(code))


def read_tensor(tensor: onnx.TensorProto, model_path: Path | None) -> Array:
    """A model computes its 16-bit floats as float32, so they are read as that."""
    data = _stored(tensor, model_path)
    return data.astype(computed_as(data.dtype.name), copy=False)


def _stored(tensor: onnx.TensorProto, model_path: Path | None) -> Array:
    dtype = element_type(tensor.data_type)
    try:
        if min(tensor.dims, default=0) < 0:
            raise ValueError("a size is negative")
        if (location := external_location(tensor)) is None:
            return onnx.numpy_helper.to_array(tensor)
        if model_path is None:
            raise Error(f"its data is in '{location}'; pass the model's path, or load that data")
        return _read_external(tensor, dtype, location, model_path)
    except (ValueError, OverflowError) as error:
        raise Error(f"its data is damaged ({error}); export or download the model again") from None


def _read_external(
    tensor: onnx.TensorProto, dtype: str, location: PurePosixPath, model_path: Path
) -> Array:
    path = Path(os.path.realpath(model_path.parent / location))
    # In a download cache, the model and its data are both links into one other folder.
    folders = model_path.parent.resolve(), model_path.resolve().parent
    if not any(path.is_relative_to(folder) for folder in folders):
        raise _outside(str(location))
    if not path.is_file():
        raise Error(f"its data file '{location}' is missing; put it beside the model")
    entries = {entry.key: entry.value for entry in tensor.external_data}
    offset = int(entries.get("offset", 0))
    length = int(np.prod(tensor.dims, dtype=object)) * np.dtype(dtype).itemsize
    if offset < 0 or int(entries.get("length", length)) != length:
        raise ValueError(f"its place in '{location}' does not fit its shape")
    try:
        with path.open("rb") as file:
            _refuse_pointer(file.read(len(_LFS_POINTER)), f"its data file '{location}'")
            if offset + length > path.stat().st_size:
                raise ValueError(f"'{location}' is cut short")
            file.seek(offset)
            return np.frombuffer(file.read(length), dtype).reshape(tuple(tensor.dims))
    except OSError as error:
        raise Error(f"cannot read '{location}' ({error.strerror}); check its permissions") from None


def _refuse_pointer(content: bytes, what: str) -> None:
    if content.startswith(_LFS_POINTER):
        raise Error(f"{what} is a Git LFS pointer; run `git lfs pull` to fetch its content")


def _outside(location: str) -> Error:
    return Error(
        f"the external data {location!r} is outside the model's folder; save the model again "
        "with its data beside it"
    )
