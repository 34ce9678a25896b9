"""Names that are not UTF-8, which protocol buffers hand over as bytes."""

from collections.abc import Iterator
from typing import Any

import onnx
from google.protobuf.message import Message

from tunewell.compiler.frontend.files import messages


def with_text_names(model: onnx.ModelProto) -> onnx.ModelProto:
    """The model, or a copy in which each such byte is spelled out, as in `caf\\xe9`."""
    names = {name for _, _, own in _strings(model) for name in own}
    if not (raw := sorted(name for name in names if isinstance(name, bytes))):
        return model
    spelled = {}
    for name in raw:
        text = name.decode(errors="backslashreplace")
        while text in names:
            text += "_"
        names.add(text)
        spelled[name] = text
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    for message, field, own in _strings(copy):
        new = [spelled.get(name, name) for name in own]
        if isinstance(getattr(message, field), str | bytes):
            setattr(message, field, *new)
        else:
            getattr(message, field)[:] = new
    return copy


def _strings(model: onnx.ModelProto) -> Iterator[tuple[Message, str, list[Any]]]:
    for message in messages(model):
        if isinstance(message, onnx.TensorProto):  # Listing its fields would copy its data.
            yield message, "name", [message.name]
            continue
        for field, value in message.ListFields():
            if field.type == field.TYPE_STRING:
                yield message, field.name, [value] if isinstance(value, str | bytes) else [*value]
