"""ONNX's operators in terms of the graph's. Importing this package fills `CONVERTERS`."""

from importlib import import_module
from pkgutil import iter_modules

from tunewell.compiler.frontend.onnx_node import CONVERTERS

for _module in iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")

__all__ = ["CONVERTERS"]
