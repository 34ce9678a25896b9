"""Long chains and wide graphs of any size."""

from collections.abc import Callable

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import tunewell

WIDTH = 8


class Builder:
    """`b("Add", x, b.weight(8))` adds a node, and gives its output's name."""

    def __init__(self) -> None:
        self.graph = onnx.GraphProto(name="scale")
        self.feeds: dict[str, np.ndarray] = {}
        self._random = np.random.default_rng(0)

    def __call__(self, op_type: str, *args: str, **attrs: object) -> str:
        name = f"v{len(self.graph.node)}"
        self.graph.node.append(helper.make_node(op_type, args, [name], **attrs))
        return name

    def input(self, *shape: int | str) -> str:
        name = f"x{len(self.feeds)}"
        sizes = [3 if isinstance(size, str) else size for size in shape]
        self.feeds[name] = self._random.normal(size=sizes).astype("float32")
        self.graph.input.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape))
        return name

    def weight(self, *shape: int, around: float | np.ndarray = 0, spread: float = 0.3) -> str:
        name = f"w{len(self.graph.initializer)}"
        data = np.asarray(around + spread * self._random.normal(size=shape), "float32")
        self.graph.initializer.append(numpy_helper.from_array(data, name))
        return name

    def layer(self, x: str) -> str:
        """Close to the identity, so that thousands in a row neither vanish nor overflow."""
        return self("MatMul", x, self.weight(WIDTH, WIDTH, around=np.eye(WIDTH), spread=1e-3))

    def model(self, outputs: list[str]) -> onnx.ModelProto:
        self.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
        return helper.make_model(self.graph, opset_imports=[helper.make_opsetid("", 20)])


def _chain(step: Callable[[Builder, str], str], *shape: int | str) -> "Kind":
    def build(b: Builder, nodes: int) -> list[str]:
        x = b.input(*shape or (4, WIDTH))
        while len(b.graph.node) < nodes:
            x = step(b, x)
        return [x]

    return build


def _residual(b: Builder, x: str) -> str:
    return b("Tanh", b("Add", x, b("Relu", b.layer(x))))


def _separable(b: Builder, x: str) -> str:
    """Each convolution may share a kernel with either neighbour."""
    wide = b("Conv", x, b.weight(WIDTH, 1, 3, 3, spread=0.1), group=WIDTH, pads=[1] * 4)
    return b("Conv", wide, b.weight(WIDTH, WIDTH, 1, 1), b.weight(WIDTH))


def _scaled(b: Builder, count: int, rows: int | str = 4, *shape: int) -> list[str]:
    x = b.input(rows, WIDTH)
    return [b("Relu", b("Mul", x, b.weight(*shape))) for _ in range(count)]


def _layers(b: Builder, count: int, rows: int | str = 4) -> list[str]:
    x = b.input(rows, WIDTH)
    return [b("Relu", b("MatMul", x, b.weight(WIDTH, WIDTH))) for _ in range(count)]


Kind = Callable[[Builder, int], list[str]]
KINDS: dict[str, Kind] = {
    "sines": _chain(lambda b, x: b("Sin", x)),
    "residual": _chain(_residual),
    "separable": _chain(_separable, 1, WIDTH, "rows", 6),
    "concat": lambda b, n: [b("Concat", *_scaled(b, n, 4, WIDTH), axis=1)],
    "dynamic-outputs": lambda b, n: _layers(b, n, "rows"),
}


def make(kind: str, size: int) -> tuple[onnx.ModelProto, dict[str, np.ndarray]]:
    """A model of `size` nodes or branches, and inputs for it."""
    b = Builder()
    return b.model(KINDS[kind](b, size)), b.feeds


def error(program: tunewell.Program, model: onnx.ModelProto, feeds: dict[str, np.ndarray]) -> float:
    """The largest difference from ONNX's reference evaluator, over the largest output."""
    got = np.concatenate(list(program.run(feeds).values()), axis=None)
    want = np.concatenate(ReferenceEvaluator(model).run(None, feeds), axis=None)
    return float(np.abs(got - want).max() / np.abs(want).max())
