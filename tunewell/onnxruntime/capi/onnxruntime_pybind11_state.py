"""ONNX Runtime's errors, each of which is also a `tunewell.Error`."""

import sys
from functools import cache
from typing import Any, Self

from tunewell.compiler.errors import Error


class _Status(Error):
    """Where the program has imported the real error of this name, it is one of those too."""

    def __new__(cls, *args: object) -> Self:
        module = sys.modules.get(__name__.removeprefix("tunewell."))
        own: Any = cls
        real = getattr(module, cls.__name__, own)
        return Exception.__new__(cls if issubclass(cls, real) else _both(own, real), *args)

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return globals()[type(self).__name__], self.args


@cache
def _both(own: type, real: type) -> type:
    return type(own.__name__, (own, real), {"__module__": __name__})


class Fail(_Status): ...


class InvalidArgument(_Status): ...


class MissingInput(InvalidArgument, ValueError):
    """ONNX Runtime raises a ValueError for it."""


class NoSuchFile(_Status): ...


# Programs catch these too, though only the real ONNX Runtime raises them.
class EPFail(_Status): ...


class InvalidGraph(_Status): ...


class InvalidProtobuf(_Status): ...


class NotImplemented(_Status): ...


class RuntimeException(_Status): ...
