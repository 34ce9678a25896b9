"""One graph, its inputs for each run, and how it is compiled."""

from dataclasses import dataclass, replace

import numpy as np
import onnx
from onnx import helper, numpy_helper


class Unfit(Exception):
    """A node is not valid for its arguments, or nothing can be said of its result."""


@dataclass(frozen=True, slots=True)
class Leaf:
    """An "input" has an array for each run. An "initializer" or a Constant "node" has one."""

    role: str
    arrays: tuple

    def at(self, run):
        return self.arrays[run if self.role == "input" else 0]


@dataclass(frozen=True, slots=True)
class Case:
    """`schedules` seeds random schedules and partitions. None asks for the defaults."""

    opset: int
    leaves: dict
    nodes: tuple
    outputs: tuple
    runs: int = 1
    schedules: int | None = None
    threads: int = 1
    target: str = "host"

    def feeds(self, run):
        return {name: leaf.at(run) for name, leaf in self.leaves.items() if leaf.role == "input"}

    def pruned(self):
        """Without what no output needs."""
        needed, nodes = set(self.outputs), []
        for node in reversed(self.nodes):
            if needed.intersection(node.output):
                nodes.insert(0, node)
                needed.update(name for each in walk([node]) for name in each.input)
        leaves = {name: leaf for name, leaf in self.leaves.items() if name in needed}
        return replace(self, nodes=tuple(nodes), leaves=leaves)

    def model(self, dtypes):
        """With these outputs, by name."""
        inputs, weights, nodes = [], [], []
        for name, leaf in self.leaves.items():
            if leaf.role == "input":
                shapes = zip(*(array.shape for array in leaf.arrays), strict=True)
                inputs.append(declared(name, leaf.at(0).dtype, [*map(_dimension, shapes)]))
            elif leaf.role == "initializer":
                weights.append(numpy_helper.from_array(leaf.at(0), name))
            else:
                value = numpy_helper.from_array(leaf.at(0))
                nodes.append(helper.make_node("Constant", [], [name], value=value))
        outputs = [declared(name, dtype) for name, dtype in dtypes.items()]
        graph = helper.make_graph([*nodes, *self.nodes], "fuzz", inputs, outputs, weights)
        opsets = [helper.make_opsetid("", self.opset)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def __str__(self):
        lines = [
            f"opset {self.opset}, target {self.target}, {self.threads} thread(s), "
            + ("default schedules" if self.schedules is None else f"schedules {self.schedules}")
        ]
        for name, leaf in self.leaves.items():
            for array in leaf.arrays:
                values = np.array2string(array.ravel(), 10**6, separator=", ", threshold=24)
                lines.append(f"{name}: {leaf.role} {array.dtype}{list(array.shape)} = {values}")
        lines += (onnx.printer.to_text(node).strip() for node in self.nodes)
        return "\n".join([*lines, f"return {', '.join(self.outputs)}"])


def _dimension(sizes):
    """Sizes that differ between runs get a name, which like ones share."""
    return sizes[0] if len(set(sizes)) == 1 else "n" + "_".join(map(str, sizes))


def declared(name, dtype, shape=None):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), shape)


def attributes(node):
    values = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    return {name: v.decode() if isinstance(v, bytes) else v for name, v in values.items()}


def walk(nodes):
    """These nodes, and those of their sub-graphs."""
    for node in nodes:
        yield node
        for attribute in node.attribute:
            yield from walk(attribute.g.node)
