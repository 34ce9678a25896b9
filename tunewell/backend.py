"""ONNX's backend interface, as `onnx.backend.test.BackendTest` takes it."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np
import onnx
from onnx.backend.base import BackendRep, namedtupledict

from tunewell import api
from tunewell.compiler.dtypes import Array, canonical
from tunewell.compiler.errors import Error
from tunewell.compiler.frontend.files import element_type, type_proto
from tunewell.compiler.frontend.importer import import_model
from tunewell.compiler.frontend.parameters import InputsNeeded
from tunewell.compiler.frontend.signatures import NEWEST_OPSET
from tunewell.compiler.program import Program
from tunewell.compiler.runtime.executable import TensorSpec
from tunewell.compiler.runtime.inputs import as_array, input_arrays
from tunewell.database import DatabaseSpec

__all__ = ["Prepared", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]

_MAX_PROGRAMS = 32

_Shapes: TypeAlias = tuple[tuple[int, ...], ...]
_Values: TypeAlias = tuple[tuple[str, bytes], ...]


class Prepared(BackendRep):
    """A model that is compiled at once or, if it takes parameters such as axes as inputs, when a
    run first brings their values."""

    def __init__(self, model: onnx.ModelProto, db: DatabaseSpec, threads: int | None) -> None:
        self._model, self._db, self._threads = model, db, threads
        weights = {tensor.name for tensor in model.graph.initializer}
        self._inputs = [each for each in model.graph.input if each.name not in weights]
        self._outputs = [each.name for each in model.graph.output]
        self._results = namedtupledict("Outputs", self._outputs)
        self._parameters: frozenset[str] = frozenset()
        self._specialised = lru_cache(_MAX_PROGRAMS)(self._specialise)
        self._general: Program | None = None
        if all(map(_has_rank, self._inputs)):
            with suppress(InputsNeeded):
                self._general = self._compile(None, {})

    def run(self, inputs: Any, **_: Any) -> tuple[Array, ...]:
        """The outputs in the model's order, which can also be indexed by name.

        `inputs` is a list in the model's order, a dict by name, or the model's only input.
        """
        feeds = _named([each.name for each in self._inputs], inputs)
        results = (self._general or self._program_for(feeds)).run(feeds)
        return self._results(*(results[name] for name in self._outputs))

    def _program_for(self, feeds: Mapping[str, object]) -> Program:
        specs = [_spec(each, feeds.get(each.name)) for each in self._inputs]
        arrays = dict(zip((s.name for s in specs), input_arrays(specs, feeds), strict=True))
        shapes = tuple(array.shape for array in arrays.values())
        while True:
            names = self._parameters
            try:
                return self._specialised(
                    shapes, tuple((name, arrays[name].tobytes()) for name in sorted(names))
                )
            except InputsNeeded as error:
                if error.inputs <= names:
                    raise
                self._parameters = names | error.inputs

    def _specialise(self, shapes: _Shapes, values: _Values) -> Program:
        sizes = {each.name: shape for each, shape in zip(self._inputs, shapes, strict=True)}
        dtypes = {each.name: _dtype(each) for each in self._inputs}
        known = {n: np.frombuffer(data, dtypes[n]).reshape(sizes[n]) for n, data in values}
        return self._compile({name: shape for name, shape in sizes.items() if all(shape)}, known)

    def _compile(self, shapes: object, known: Mapping[str, Array]) -> Program:
        graph = import_model(self._model, None, None, shapes, False, known)
        return api.compile(graph, db=self._db, threads=self._threads)


def supports_device(device: str) -> bool:
    return device.partition(":")[0] == "CPU"


def is_compatible(model: onnx.ModelProto, device: str = "CPU", **_: Any) -> bool:
    """False if the model is certain to be refused, whatever its inputs are."""
    try:
        if all(map(_has_rank, model.graph.input)):
            with suppress(InputsNeeded):
                import_model(model, None, None, None, False)
    except Error:
        return False
    return supports_device(device)


def prepare(
    model: onnx.ModelProto,
    device: str = "CPU",
    *,
    db: DatabaseSpec = ":memory:",
    threads: int | None = None,
    **_: Any,
) -> Prepared:
    """`db` and `threads` are as for `tunewell.compile`, but by default no database is read."""
    if not isinstance(model, onnx.ModelProto):
        raise Error(f"a {type(model).__name__} is not an onnx.ModelProto; read it with onnx.load")
    if not supports_device(device):
        raise Error(f'the device {device!r} is not supported; use "CPU"')
    return Prepared(model, db, threads)


def run_model(
    model: onnx.ModelProto, inputs: Any, device: str = "CPU", **options: Any
) -> tuple[Array, ...]:
    return prepare(model, device, **options).run(inputs)


def run_node(
    node: onnx.NodeProto,
    inputs: Any,
    device: str = "CPU",
    outputs_info: object = None,
    *,
    opset_version: int = NEWEST_OPSET,
    **options: Any,
) -> tuple[Array, ...]:
    """Run one node. The outputs' types follow from the inputs', so `outputs_info` is not read."""
    helper = onnx.helper
    feeds = _named(list(filter(None, node.input)), inputs)
    arrays = {name: as_array(name, value) for name, value in feeds.items()}
    typed = [
        helper.make_value_info(name, type_proto(canonical(array.dtype.name), array.shape))
        for name, array in arrays.items()
    ]
    outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
    versions = {node.domain: 1, "": opset_version}
    model = helper.make_model(
        helper.make_graph([node], node.op_type, typed, outputs),
        opset_imports=[helper.make_opsetid(*pair) for pair in versions.items()],
    )
    return run_model(model, arrays, device, **options)


def _named(names: Sequence[str], inputs: Any) -> Mapping[str, object]:
    if isinstance(inputs, Mapping):
        return inputs
    values = inputs if isinstance(inputs, list | tuple) else [inputs]
    if len(values) != len(names):
        raise Error(f"{len(values)} inputs are given; give {len(names)}, for {list(names)}")
    return dict(zip(names, values, strict=True))


def _has_rank(declared: onnx.ValueInfoProto) -> bool:
    """An input that is no tensor has none to wait for, and is refused at once."""
    return not declared.type.HasField("tensor_type") or declared.type.tensor_type.HasField("shape")


def _dtype(declared: onnx.ValueInfoProto) -> str:
    return element_type(declared.type.tensor_type.elem_type)


def _spec(declared: onnx.ValueInfoProto, value: Any) -> TensorSpec:
    """Any shape passes here. Compiling checks it against the model's."""
    shape = as_array(declared.name, value).shape
    return TensorSpec(name=declared.name, dtype=_dtype(declared), shape=shape)
