"""Reading an ONNX model and its tensors from files."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import prod
from pathlib import Path, PurePosixPath

import numpy as np
import onnx
from google.protobuf.message import DecodeError, Message

from tunewell.compiler.dtypes import ITEMSIZE, Array, canonical
from tunewell.compiler.errors import Error
from tunewell.compiler.frontend.folders import belongs_to
from tunewell.compiler.frontend.nibbles import Nibbles
from tunewell.compiler.graph.limits import check_tensor
from tunewell.compiler.limits import MAX_SPARSE_BYTES
from tunewell.compiler.system.saving import file_state

_LFS_POINTER = b"version https://git-lfs"
_NAMING_FIELDS = {
    *("name", "input", "output", "dim_param", "op_type", "domain", "overload"),
    *("attribute", "ref_attr_name"),
}
_MAX_FILE_BYTES = 2**31  # Protocol buffers hold no more.


def read_model(path: Path) -> onnx.ModelProto:
    """The model in a file, without its external data."""
    try:
        if path.is_char_device():
            raise ValueError("it is a device")
        if path.stat().st_size > _MAX_FILE_BYTES:
            raise Error("an ONNX file holds at most 2 GiB; save the model with external data")
        content = path.read_bytes()
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise Error(f"cannot read the model ({cause}); give the path of an ONNX file") from None
    return parse_model(content)


def parse_model(content: bytes) -> onnx.ModelProto:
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


@contextmanager
def reading(path: Path) -> Iterator[onnx.ModelProto]:
    """The model, for a block that reads its tensors. They all come from one state of its files."""
    own = file_state(path)
    model = read_model(path)
    states = {name: file_state(path.parent / name) for name in dict(external_tensors(model))}
    if path.is_file() and file_state(path) != own:
        raise _changed("the file")
    try:
        yield model
    finally:  # A change also explains any damage that the block met.
        for name, state in states.items():
            if file_state(path.parent / name) != state:
                raise _changed(f"its data file '{name}'")


def data_file(model_path: Path, location: PurePosixPath) -> Path:
    """The real path of a model's external data, which must be the model's own."""
    path = model_path.parent / location
    if not belongs_to(path, model_path):
        raise _outside(str(location))
    if not os.path.isfile(path):
        raise Error(f"its data file '{location}' is missing; put it beside the model")
    return Path(os.path.realpath(path))


def messages(model: onnx.ModelProto) -> Iterator[Message]:
    """The model and all of its parts, down to tensors."""
    stack: list[Message] = [model]
    while stack:
        yield (message := stack.pop())
        if not isinstance(message, onnx.TensorProto):
            for field, value in message.ListFields():
                if field.message_type:
                    stack += [value] if isinstance(value, Message) else value


def check_names(model: onnx.ModelProto) -> None:
    """Protocol buffers hand over a string that is not UTF-8 as bytes."""
    for part in messages(model):
        for field in _NAMING_FIELDS.intersection(part.DESCRIPTOR.fields_by_name):
            value = getattr(part, field)
            for name in [value] if isinstance(value, str | bytes) else value:
                if isinstance(name, bytes):
                    raise Error(
                        f"the name {name!r:.80} is not UTF-8; export the model with another"
                    )


def external_tensors(model: onnx.ModelProto) -> Iterator[tuple[str, onnx.TensorProto]]:
    """Each tensor whose data is in another file, wherever in the model it is, with that file."""
    for part in messages(model):
        if isinstance(part, onnx.TensorProto) and part.data_location == onnx.TensorProto.EXTERNAL:
            yield _location(part), part


def data_files(model: onnx.ModelProto) -> set[PurePosixPath]:
    """The files of its external data, relative to its folder."""
    return {own for _, tensor in external_tensors(model) if (own := external_location(tensor))}


def external_location(tensor: onnx.TensorProto) -> PurePosixPath | None:
    """The file that holds a tensor's data, relative to the model's folder."""
    if tensor.data_location != onnx.TensorProto.EXTERNAL:
        return None
    name = _location(tensor)
    location = PurePosixPath(name)
    if not location.parts or location.is_absolute() or ".." in location.parts or "\0" in name:
        raise _outside(name)
    return location


def _location(tensor: onnx.TensorProto) -> str:
    return os.fsdecode(next((e.value for e in tensor.external_data if e.key == "location"), ""))


def element_type(code: int) -> str:
    """The dtype for one of ONNX's type codes."""
    if code not in onnx.helper.get_all_tensor_dtypes():
        raise Error(f"{code} is not the code of an element type; export the model again")
    if code == onnx.TensorProto.STRING:
        return canonical("string")
    return canonical(onnx.helper.tensor_dtype_to_np_dtype(code))


def type_proto(dtype: str, shape: Sequence[int | str] | None = None) -> onnx.TypeProto:
    code = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return onnx.helper.make_tensor_type_proto(code, shape)


def read_tensor(
    tensor: onnx.TensorProto | onnx.SparseTensorProto, model_path: Path | None
) -> Array:
    if isinstance(tensor, onnx.SparseTensorProto):
        return _dense(tensor, model_path)
    return _stored(tensor, model_path)


def read_nibbles(
    tensor: onnx.TensorProto | onnx.SparseTensorProto, model_path: Path | None
) -> Nibbles | None:
    """None for a tensor of any other type than int4 and uint4."""
    codes = onnx.TensorProto.INT4, onnx.TensorProto.UINT4
    if not isinstance(tensor, onnx.TensorProto) or tensor.data_type not in codes:
        return None
    check_tensor(shape := tuple(tensor.dims), "uint8")
    if min(shape, default=0) < 0:
        raise _damaged(ValueError("a size is negative"))
    stored = onnx.TensorProto()
    stored.CopyFrom(tensor)
    stored.data_type, stored.dims[:] = onnx.TensorProto.UINT8, [(prod(shape) + 1) // 2]
    return Nibbles(_stored(stored, model_path), shape, tensor.data_type == codes[0])


def _dense(tensor: onnx.SparseTensorProto, model_path: Path | None) -> Array:
    values, shape = read_tensor(tensor.values, model_path), tuple(tensor.dims)
    check_tensor(shape, values.dtype.name)
    if prod(shape) * ITEMSIZE[values.dtype.name] > MAX_SPARSE_BYTES:
        raise Error(
            f"a sparse tensor of shape {list(shape)} is past the limit of {MAX_SPARSE_BYTES >> 30} "
            "GiB once dense; export it as a dense one, with external data"
        )
    try:
        dense = np.zeros(shape, values.dtype)
        if values.size:
            at = _stored(tensor.indices, model_path)
            if at.shape not in (values.shape, (*values.shape, len(shape))) or values.ndim != 1:
                raise ValueError("its indices do not go with its values")
            flat = at.ndim == 1
            places = np.ravel_multi_index(*(([at], dense.size) if flat else (list(at.T), shape)))
            dense.reshape(-1)[places] = values
    except (ValueError, TypeError) as error:
        raise _damaged(error) from None
    return dense


def _stored(tensor: onnx.TensorProto, model_path: Path | None) -> Array:
    dtype = element_type(tensor.data_type)
    check_tensor(tensor.dims, dtype)
    try:
        if min(tensor.dims, default=0) < 0:
            raise ValueError("a size is negative")
        if (location := external_location(tensor)) is None:
            return onnx.numpy_helper.to_array(tensor)
        if model_path is None:
            raise Error(f"its data is in '{location}'; pass the model's path, or load that data")
        return _read_external(tensor, dtype, location, model_path)
    except (ValueError, OverflowError) as error:
        raise _damaged(error) from None


def _read_external(
    tensor: onnx.TensorProto, dtype: str, location: PurePosixPath, model_path: Path
) -> Array:
    path = data_file(model_path, location)
    entries = {entry.key: entry.value for entry in tensor.external_data}
    offset = int(entries.get("offset", 0))
    length = prod(tensor.dims) * np.dtype(dtype).itemsize
    if offset < 0 or int(entries.get("length", length)) != length:
        raise ValueError(f"its place in '{location}' does not fit its shape")
    try:
        with path.open("rb") as file:
            _refuse_pointer(file.read(len(_LFS_POINTER)), f"its data file '{location}'")
            if offset + length > path.stat().st_size:
                raise ValueError(f"'{location}' is cut short")
            # Read, and not mapped, so that nothing later depends on the file.
            file.seek(offset)
            return np.frombuffer(file.read(length), dtype).reshape(tuple(tensor.dims))
    except OSError as error:
        raise Error(f"cannot read '{location}' ({error.strerror}); check its permissions") from None


def _damaged(cause: Exception) -> Error:
    return Error(f"its data is damaged ({cause}); export or download the model again")


def _changed(what: str) -> Error:
    return Error(f"{what} changed while it was being read; try again once it is written")


def _refuse_pointer(content: bytes, what: str) -> None:
    if content.startswith(_LFS_POINTER):
        raise Error(f"{what} is a Git LFS pointer; run `git lfs pull` to fetch its content")


def _outside(location: str) -> Error:
    return Error(
        f"the external data {location!r} leads outside the model's folder, or through '..'; save "
        "the model again with its data beside it"
    )
