"""From whatever a user gives as a model to a graph."""

import os

import onnx

from tunewell.compiler.errors import Error, naming
from tunewell.compiler.frontend import hub
from tunewell.compiler.frontend.files import check_names, parse_model, reading
from tunewell.compiler.frontend.importer import import_model
from tunewell.compiler.frontend.sizes import input_shapes
from tunewell.compiler.frontend.survey import check_size
from tunewell.compiler.graph.matching import tensor_type
from tunewell.compiler.graph.nodes import Call, Function, all_nodes
from tunewell.compiler.limits import check_node_count
from tunewell.compiler.passes.infer_types import infer_types
from tunewell.compiler.system.passwords import redacted
from tunewell.compiler.tir.index import Symbol, lone_atom


def load_graph(
    model: object,
    dims: object = None,
    shapes: object = None,
    external: bool = False,
    generate: bool = False,
) -> Function:
    """The graph of a path, an `hf://` address, bytes, an `onnx.ModelProto` or a graph function.

    Its parameters are named as the model's inputs, its body is a tuple, and its attribute
    `outputs` names that tuple's fields. With `external`, a node that Tunewell cannot convert
    is left to the external back end. With `generate`, the graph is that of `frontend/decoders.py`.
    """
    if isinstance(model, Function):
        if generate:
            raise Error("generate=True takes an ONNX model; leave it out for a function")
        check_node_count(sum(isinstance(node, Call) for node in all_nodes(model)))
        return _with_sizes(model, dims, shapes)
    if isinstance(model, bytes):
        model = parse_model(model)
    if isinstance(model, onnx.ModelProto):
        return import_model(_checked(model), None, dims, shapes, external, generate=generate)
    if not isinstance(model, str | os.PathLike):
        raise Error(
            f"a {type(model).__name__} is not a model; give a path, an hf:// address, a "
            "file's bytes, an onnx.ModelProto, or a function from tunewell.graph or tunewell.te"
        )
    path = hub.local_path(model)
    with naming(redacted(os.fsdecode(model))), reading(path) as proto:
        return import_model(_checked(proto), path, dims, shapes, external, generate=generate)


def _checked(model: onnx.ModelProto) -> onnx.ModelProto:
    check_size(model)
    check_names(model)
    return model


def _with_sizes(function: Function, dims: object, shapes: object) -> Function:
    declared = {
        param.name: [d if isinstance(d, int) else str(d) for d in tensor_type(param).shape]
        for param in function.params
    }
    for param in function.params:
        for size in tensor_type(param).shape:
            if not isinstance(size, int) and not isinstance(lone_atom(size), Symbol):
                raise Error(f"the input {param.name!r} has the size {size}; give that a name")
    sizes: dict[str, int] = {}
    for name, shape in input_shapes(declared, dims, shapes).items():
        for dimension, size in zip(declared[name], shape, strict=True):
            if not (isinstance(dimension, str) and isinstance(size, int)):
                continue
            if sizes.setdefault(dimension, size) != size:
                raise Error(f"shapes gives the dimension {dimension!r} two sizes; give it one")
    return infer_types(function, sizes)
