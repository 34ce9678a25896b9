"""ONNX's operators in terms of the graph's. Importing this package fills `CONVERTERS`."""

from tunewell.compiler.frontend.converters import (  # noqa: F401
    arithmetic,
    constants,
    control,
    layers,
    movement,
    quantised,
    recurrent,
    reductions,
    selection,
    windows,
)
from tunewell.compiler.frontend.onnx_node import CONVERTERS

__all__ = ["CONVERTERS"]
