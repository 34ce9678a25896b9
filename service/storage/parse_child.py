"""The process that parses uploaded models, so that no file can take the server down."""

from pathlib import Path
from typing import Any

import onnx

from tunewell.compiler.errors import Error
from tunewell.compiler.frontend.files import external_tensors, read_model
from tunewell.compiler.records.record import storable
from tunewell.compiler.system.confinement import limit_memory
from tunewell.compiler.system.process import Message, serve

MAX_TENSORS_SHOWN = 1000
_MAX_RANK_SHOWN = 32


def _parse(source: str, external_data: dict[str, str], rewritten: str, memory: int) -> Message:
    """If the model has external data, write a copy whose locations are the files' digests."""
    limit_memory(memory)
    model = read_model(Path(source))
    locations = set()
    for location, tensor in external_tensors(model):
        if location not in external_data:
            raise Error(
                f"its external data {location[:200]!r} was not given; PUT each file to /v1/blobs, "
                'then post the JSON {"model": digest, "external_data": {location: digest}}'
            )
        locations.add(location)
        for entry in tensor.external_data:
            if entry.key == "location":
                entry.value = external_data[location]
    if unused := sorted(external_data.keys() - locations):
        raise Error(f"it has no external data at {unused[0][:200]!r}; leave that location out")
    if locations:
        Path(rewritten).write_bytes(model.SerializeToString())

    weights = {tensor.name for tensor in model.graph.initializer}
    inputs = [each for each in model.graph.input if each.name not in weights]
    return {
        "inputs": [_describe(each) for each in inputs[:MAX_TENSORS_SHOWN]],
        "outputs": [_describe(each) for each in model.graph.output[:MAX_TENSORS_SHOWN]],
    }


def _describe(value: onnx.ValueInfoProto) -> dict[str, Any]:
    tensor = value.type.tensor_type
    known = tensor.elem_type in onnx.helper.get_all_tensor_dtypes()
    sizes = [
        d.dim_value if d.HasField("dim_value") else storable(d.dim_param) or None
        for d in tensor.shape.dim[:_MAX_RANK_SHOWN]
    ]
    return {
        "name": storable(value.name),
        "dtype": onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type).name if known else None,
        "shape": sizes if tensor.HasField("shape") else None,
    }


if __name__ == "__main__":
    serve({"parse": _parse})
