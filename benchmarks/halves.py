"""Programs with 16-bit weights, beside the same ones in float32: their size and their speed."""

from collections.abc import Iterator, Mapping
from functools import partial
from itertools import product
from statistics import median

import numpy as np
import onnx
from onnx import helper, numpy_helper, parser

import tunewell
from benchmarks import models
from benchmarks.results import Options, Row, significant
from benchmarks.timing import check, relative_error, speedup, time_in_turns
from tunewell.compiler.dtypes import HALVES, Array, canonical

# Rows, depth and columns.
_PRODUCTS = ((1, 4096, 4096), (1, 4096, 16384), (256, 4096, 4096))
_MODELS = ("minilm", "mobilenet-v2", "resnet-50")


def measure(name: str, options: Options) -> Iterator[Row]:
    for label, model, dims, inputs in _cases():
        for dtype, threads in product(HALVES, options.threads):
            figures = _compared(narrowed(model, dtype), dims, inputs, threads, options)
            yield {"table": name, "name": f"{label}, {dtype}", "threads": threads, **figures}


def narrowed(model: onnx.ModelProto, dtype: str) -> dict[str, onnx.ModelProto]:
    """The model with its weights rounded: held as `dtype` behind a Cast, and as float32."""
    narrow, wide = onnx.ModelProto(), onnx.ModelProto()
    narrow.CopyFrom(model)
    wide.CopyFrom(model)
    for stored, widened in zip(narrow.graph.initializer, wide.graph.initializer, strict=True):
        if stored.data_type == onnx.TensorProto.FLOAT and len(stored.dims) > 1:
            name, data = stored.name, numpy_helper.to_array(stored).astype(canonical(dtype))
            stored.CopyFrom(numpy_helper.from_array(data, f"{name}.{dtype}"))
            widened.CopyFrom(numpy_helper.from_array(data.astype("float32"), name))
            cast = helper.make_node("Cast", [stored.name], [name], to=onnx.TensorProto.FLOAT)
            narrow.graph.node.insert(0, cast)
    return {"narrow": narrow, "float32": wide}


def _cases() -> Iterator[tuple[str, onnx.ModelProto, dict[str, int], dict[str, Array]]]:
    rng = np.random.default_rng(0)
    for rows, depth, columns in _PRODUCTS:
        model = parser.parse_model(
            '<ir_version: 10, opset_import: ["": 20]>'
            f"product (float[{rows}, {depth}] x) => (float[{rows}, {columns}] y)"
            "{ y = MatMul(x, w) }"
        )
        weights, x = (rng.standard_normal(s, "float32") for s in ((depth, columns), (rows, depth)))
        model.graph.initializer.append(numpy_helper.from_array(weights, "w"))
        yield f"matmul {rows}x{depth}x{columns}", model, {}, {"x": x}
    for name in _MODELS:
        yield name, onnx.load(models.fetch(name)), models.dims(name), models.inputs(name)


def _compared(
    pair: Mapping[str, onnx.ModelProto],
    dims: Mapping[str, int],
    inputs: Mapping[str, Array],
    threads: int,
    options: Options,
) -> Row:
    calls, sizes, saved = {}, {}, options.folder / "halves.tw"
    for key, model in pair.items():
        program = tunewell.compile(model, db=":memory:", dims=dims, threads=threads)
        program.save(saved)
        calls[key], sizes[key] = partial(program.run, inputs), saved.stat().st_size
    check("16-bit weights", relative_error(*(list(call().values()) for call in calls.values())))
    times = time_in_turns(calls, options.rounds)
    return {
        "rounds": options.rounds,
        "speedup": significant(speedup(times["narrow"], times["float32"]), 3),
        "ms": {key: significant(median(turns) * 1e3) for key, turns in times.items()},
        "mb": {key: significant(size / 1e6) for key, size in sizes.items()},
    }
