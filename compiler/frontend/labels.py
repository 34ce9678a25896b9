"""Results that are not tensors of numbers. A program computes numbers, and then names them."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

import onnx

from tunewell.compiler.errors import Error
from tunewell.compiler.frontend.signatures import ML, full_name

_MOVING = (
    *("Reshape", "Squeeze", "Unsqueeze", "Flatten", "Transpose", "Slice", "Gather"),
    ML + "ArrayFeatureExtractor",
)


class Labels(NamedTuple):
    """With "strings", each element is a position in `values`. With "maps", each row stands for a
    map from `values` to its elements."""

    kind: Literal["strings", "maps"]
    values: Sequence[str | int]


def strings(texts: Sequence[bytes | str]) -> Labels:
    return Labels(
        "strings", [t if isinstance(t, str) else t.decode(errors="replace") for t in texts]
    )


def is_string_cast(node: onnx.NodeProto) -> bool:
    wanted = (each.i for each in node.attribute if each.name == "to")
    return full_name(node) == "Cast" and onnx.TensorProto.STRING in wanted


def passed_on(node: onnx.NodeProto, known: Mapping[str, Labels]) -> Labels | None:
    """Those of the node's first input, which its result has too."""
    if not (given := [name for name in node.input if name in known]):
        return None
    labels, name = known[given[0]], full_name(node)
    moves = labels.kind == "strings" and (name in _MOVING or is_string_cast(node))
    if given != node.input[:1] or not (moves or name == "Identity"):
        raise unsupported(given[-1], labels)
    return labels


def unsupported(name: str, labels: Labels) -> Error:
    return Error(
        f"{name!r} holds {labels.kind}, which are supported only on their way to an output; "
        "export the model with numbers"
    )
