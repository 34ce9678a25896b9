"""A Llama with random 4-bit weights, in the form and with the names of GenAI's model builder."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
import onnx
from onnx import helper, parser

from tunewell.compiler.dtypes import Array

BLOCK = 32
_CONTEXT, _THETA, _EPSILON = 8192, 500_000.0, 1e-5
_DATA = "model.onnx.data"


@dataclass(frozen=True, slots=True)
class Shape:
    layers: int
    hidden: int
    inner: int
    heads: int
    kv_heads: int
    vocabulary: int

    @property
    def head_size(self) -> int:
        return self.hidden // self.heads


LLAMA_1B = Shape(layers=16, hidden=2048, inner=8192, heads=32, kv_heads=8, vocabulary=128_256)

_FRAME = """
<ir_version: 10, opset_import: ["": 22, "com.microsoft": 1]>
llama (int64[batch_size, sequence_length] input_ids,
       int64[batch_size, total_sequence_length] attention_mask)
    => (float[batch_size, sequence_length, {vocabulary}] logits)
<int64[1] ones = {{1}}, int64 one = {{1}}, int64[2] rows = {{{vocabulary}, {row_bytes}}}> {{
    counts = ReduceSum<keepdims = 0>(attention_mask, ones)
    lasts = Sub(counts, ones)
    seqlens = Cast<to = 6>(lasts)
    mask_shape = Shape(attention_mask)
    length = Gather(mask_shape, one)
    total = Cast<to = 6>(length)
}}
"""


def write(shape: Shape, folder: Path) -> None:
    model = parser.parse_model(
        _FRAME.format(vocabulary=shape.vocabulary, row_bytes=shape.hidden // 2)
    )
    with (folder / _DATA).open("wb") as data:
        _Writer(shape, model.graph, data).network()
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    (folder / "genai_config.json").write_text(json.dumps(_config(shape), indent=4))


class _Writer:
    """Each weight goes to the file as it is drawn, so that few are in memory."""

    def __init__(self, shape: Shape, graph: onnx.GraphProto, data: BinaryIO) -> None:
        self._shape, self._graph, self._data = shape, graph, data
        self._rng = np.random.default_rng(0)

    def network(self) -> None:
        shape = self._shape
        speeds = _THETA ** -(np.arange(0, shape.head_size, 2) / shape.head_size)
        for name, wave in ("cos_cache", np.cos), ("sin_cache", np.sin):
            self._store(name, wave(np.outer(np.arange(_CONTEXT), speeds)).astype("float32"))
        table = self._node("Reshape", "lm_head.MatMul.weight_Q4", "rows")
        lookup = "com.microsoft.GatherBlockQuantized", table, "input_ids"
        residual = self._node(
            *lookup, "lm_head.MatMul.weight_scales", bits=4, block_size=BLOCK, quantize_axis=1
        )
        change = None
        for n in range(shape.layers):
            x, residual = self._norm(f"{n}.input", residual, change)
            x, residual = self._norm(f"{n}.post_attention", residual, self._attention(n, x))
            change = self._mlp(n, x)
        x, _ = self._norm(f"{shape.layers}.final_norm", residual, change)
        self._product("lm_head", x, shape.hidden, shape.vocabulary)
        self._graph.node[-1].output[0] = "logits"

    def _attention(self, n: int, x: str) -> str:
        shape, name = self._shape, f"model.layers.{n}.attn"
        columns = (shape.heads + 2 * shape.kv_heads) * shape.head_size
        packed = self._product(f"{name}.qkv_proj", x, shape.hidden, columns)
        past, present = (
            [f"{kind}.{n}.{part}" for part in ("key", "value")]
            for kind in ("past_key_values", "present")
        )
        sides = (self._graph.input, past, "past"), (self._graph.output, present, "total")
        for values, names, length in sides:
            dims = "batch_size", shape.kv_heads, f"{length}_sequence_length", shape.head_size
            values.extend(
                helper.make_tensor_value_info(x, onnx.TensorProto.FLOAT, dims) for x in names
            )
        mixed = self._node(
            "com.microsoft.GroupQueryAttention",
            *(packed, "", "", *past, "seqlens", "total", "cos_cache", "sin_cache"),
            num_heads=shape.heads,
            kv_num_heads=shape.kv_heads,
            do_rotary=1,
        )
        self._graph.node[-1].output.extend(present)
        return self._product(f"{name}.o_proj", mixed, shape.hidden, shape.hidden)

    def _mlp(self, n: int, x: str) -> str:
        name, hidden, inner = f"model.layers.{n}.mlp", self._shape.hidden, self._shape.inner
        gate, up = (self._product(f"{name}.{p}_proj", x, hidden, inner) for p in ("gate", "up"))
        gated = self._node("Mul", self._node("Mul", gate, self._node("Sigmoid", gate)), up)
        return self._product(f"{name}.down_proj", gated, inner, hidden)

    def _norm(self, name: str, residual: str, change: str | None) -> tuple[str, str]:
        """Gives the sum of the two, normalised and as it is."""
        values = self._rng.uniform(0.8, 1.2, self._shape.hidden).astype("float32")
        scale = self._store(f"model.layers.{name}_layernorm.weight", values)
        if change is None:
            operator = "SimplifiedLayerNormalization"
            return self._node(operator, residual, scale, epsilon=_EPSILON), residual
        operator = "com.microsoft.SkipSimplifiedLayerNormalization"
        result = self._node(operator, residual, change, scale, epsilon=_EPSILON)
        self._graph.node[-1].output.extend(["", "", f"{result}.sum"])
        return result, f"{result}.sum"

    def _product(self, name: str, x: str, depth: int, columns: int) -> str:
        blocks = columns, depth // BLOCK
        codes = np.frombuffer(self._rng.bytes(columns * depth // 2), "uint8")
        # The codes' mean is not their zero point, so scales take both signs, as real ones do.
        scales = self._rng.standard_normal(blocks, "float32") / (8 * depth**0.5)
        return self._node(
            "com.microsoft.MatMulNBits",
            x,
            self._store(f"{name}.MatMul.weight_Q4", codes.reshape(*blocks, -1)),
            self._store(f"{name}.MatMul.weight_scales", scales),
            K=depth,
            N=columns,
            accuracy_level=4,
            bits=4,
            block_size=BLOCK,
        )

    def _node(self, operator: str, *inputs: str, **attributes: float) -> str:
        domain, _, kind = operator.rpartition(".")
        result = f"{kind}{len(self._graph.node)}"
        self._graph.node.append(
            helper.make_node(kind, inputs, [result], domain=domain, **attributes)
        )
        return result

    def _store(self, name: str, array: Array) -> str:
        tensor = self._graph.initializer.add(name=name, dims=array.shape)
        tensor.data_type = helper.np_dtype_to_tensor_dtype(array.dtype)
        tensor.data_location = onnx.TensorProto.EXTERNAL
        place = {"location": _DATA, "offset": self._data.tell(), "length": array.nbytes}
        for key, value in place.items():
            tensor.external_data.add(key=key, value=str(value))
        self._data.write(array.data)
        return name


def _config(shape: Shape) -> dict[str, object]:
    decoder = {
        "filename": "model.onnx",
        "head_size": shape.head_size,
        "hidden_size": shape.hidden,
        "num_attention_heads": shape.heads,
        "num_hidden_layers": shape.layers,
        "num_key_value_heads": shape.kv_heads,
    }
    model = {
        "type": "llama",
        "context_length": _CONTEXT,
        "vocab_size": shape.vocabulary,
        "decoder": decoder,
        **dict.fromkeys(("bos_token_id", "eos_token_id", "pad_token_id"), 0),
    }
    return {"model": model, "search": {"past_present_share_buffer": True}}
