"""ONNX Runtime as an external back end, which takes sub-graphs only when it is asked to."""

from tunewell.compiler.errors import Error
from tunewell.compiler.runtime.onnxruntime import BACKEND, backend_version


def wants_backend(external: object) -> bool:
    """Check a user's `external`, and say whether it names the back end."""
    names = () if external is None else external
    if not isinstance(names, list | tuple) or not all(
        isinstance(name, str) and name == BACKEND for name in names
    ):
        raise Error(f"external is {external!r}; give [{BACKEND!r}], or leave it out")
    return bool(names and backend_version())
