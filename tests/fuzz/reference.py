"""ONNX's reference evaluator, one node at a time, mended where it departs from the spec."""

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from tests.fuzz.case import Unfit, attributes, declared
from tests.fuzz.faults import MENDED, OLD_DEFAULTS


def result_types(node, opset, arrays):
    """Each output's element type, and its sizes as far as ONNX's strict inference knows them."""
    given = {name: array for name, array in zip(node.input, arrays, strict=True) if name}
    types = {name: declared(name, a.dtype, a.shape).type for name, a in given.items()}
    small = {name: numpy_helper.from_array(a) for name, a in given.items() if a.size <= 16}
    try:
        schema = onnx.defs.get_schema(node.op_type, opset)
        found = onnx.shape_inference.infer_node_outputs(
            schema, node, types, small, [helper.make_opsetid("", opset)]
        )
        tensors = [found[name].tensor_type for name in node.output]
        return [(helper.tensor_dtype_to_np_dtype(t.elem_type), _sizes(t)) for t in tensors]
    except Exception as error:
        raise Unfit(f"{node.op_type}: {error}") from None


def _sizes(tensor):
    if not tensor.HasField("shape"):
        return None
    return [size.dim_value if size.HasField("dim_value") else None for size in tensor.shape.dim]


def evaluator(node, opset, arrays):
    """A function from arguments like these to the list of the node's results."""
    names = [f"x{n}" if name else "" for n, name in enumerate(node.input)]
    attrs, made, count = attributes(node), [], len(node.output)

    def plain(*args):
        if not made:
            since, old = OLD_DEFAULTS.get(node.op_type, (0, {}))
            own = helper.make_node(node.op_type, names, node.output, **old if opset < since else {})
            own.attribute.extend(node.attribute)
            inputs = [
                declared(n, a.dtype, a.shape) for n, a in zip(names, arrays, strict=True) if n
            ]
            outputs = [helper.make_empty_tensor_value_info(name) for name in node.output]
            graph = helper.make_graph([own], "node", inputs, outputs)
            made.append(ReferenceEvaluator(graph, opsets={"": opset}))
        return made[0].run(None, {n: a for n, a in zip(names, args, strict=True) if n})

    def run(*args):
        mended = MENDED.get(node.op_type)
        try:
            results = mended and mended(node.op_type, opset, *args, **attrs)
            results = plain(*args) if results is None else results
        except Exception as error:
            raise Unfit(f"{node.op_type}: {error!r}") from None
        return [*map(np.asarray, results if isinstance(results, list) else [results])][:count]

    return run
