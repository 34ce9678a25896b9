"""A 4-bit Llama of GenAI's as a Q4_0 file for llama.cpp, with the same codes and scales."""

from collections.abc import Callable
from pathlib import Path

import gguf
import numpy as np
from onnx import helper, numpy_helper

from benchmarks.language import files
from benchmarks.language.seeded import BLOCK
from tunewell.compiler.dtypes import Array

_NORMS = {"attn_norm": "input", "ffn_norm": "post_attention"}
_PRODUCTS = {
    "attn_output": "attn.o",
    "ffn_gate": "mlp.gate",
    "ffn_up": "mlp.up",
    "ffn_down": "mlp.down",
}


def gguf_file(folder: Path) -> Path:
    """It is written on first use, and has no tokenizer."""
    path = folder / "q4_0.gguf"
    if not path.exists():
        writer = gguf.GGUFWriter(partial := path.with_suffix(".partial"), "llama")
        tensors = {tensor.name: tensor for tensor in files.structure(folder).graph.initializer}

        def read(name: str) -> Array:
            return numpy_helper.to_array(tensors[name], str(folder))

        _describe(writer, folder, read)
        _add_weights(writer, folder, read)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        partial.replace(path)
    return path


def _describe(writer: gguf.GGUFWriter, folder: Path, read: Callable[[str], Array]) -> None:
    config = files.config(folder)
    sizes = config["decoder"]
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["context_length"])
    writer.add_block_count(sizes["num_hidden_layers"])
    writer.add_embedding_length(sizes["hidden_size"])
    writer.add_feed_forward_length(len(read("model.layers.0.mlp.up_proj.MatMul.weight_Q4")))
    writer.add_head_count(sizes["num_attention_heads"])
    writer.add_head_count_kv(sizes["num_key_value_heads"])
    attributes = (each for node in files.structure(folder).graph.node for each in node.attribute)
    epsilon = next(each for each in attributes if each.name == "epsilon")
    writer.add_layer_norm_rms_eps(helper.get_attribute_value(epsilon))
    # At position 1, the middle pair turns by one over the base's square root.
    writer.add_rope_freq_base(float(np.arcsin(read("sin_cache")[1, sizes["head_size"] // 4])) ** -2)


def _add_weights(writer: gguf.GGUFWriter, folder: Path, read: Callable[[str], Array]) -> None:
    sizes = files.config(folder)["decoder"]
    layers, size = sizes["num_hidden_layers"], sizes["head_size"]

    def blocks(name: str) -> Array:
        return _blocks(read(f"{name}.MatMul.weight_Q4"), read(f"{name}.MatMul.weight_scales"))

    def add(name: str, rows: Array) -> None:
        writer.add_tensor(f"{name}.weight", rows, raw_dtype=gguf.GGMLQuantizationType.Q4_0)

    add("token_embd", blocks("lm_head"))
    last = read(f"model.layers.{layers}.final_norm_layernorm.weight")
    writer.add_tensor("output_norm.weight", last)
    for n in range(layers):
        layer = f"model.layers.{n}"
        for theirs, own in _NORMS.items():
            writer.add_tensor(f"blk.{n}.{theirs}.weight", read(f"{layer}.{own}_layernorm.weight"))
        ends = np.cumsum([sizes["num_attention_heads"], sizes["num_key_value_heads"]]) * size
        queries, keys, values = np.split(blocks(f"{layer}.attn.qkv_proj"), ends)
        add(f"blk.{n}.attn_q", _paired(queries, size))
        add(f"blk.{n}.attn_k", _paired(keys, size))
        add(f"blk.{n}.attn_v", values)
        for theirs, own in _PRODUCTS.items():
            add(f"blk.{n}.{theirs}", blocks(f"{layer}.{own}_proj"))


def _blocks(codes: Array, scales: Array) -> Array:
    """ONNX packs neighbours into a byte. Q4_0 packs a block's two halves, after a float16 scale."""
    first, second = codes[..., : BLOCK // 4], codes[..., BLOCK // 4 :]
    blocks = np.empty((*codes.shape[:2], 2 + BLOCK // 2), "uint8")
    blocks[..., :2] = scales.astype("float16").reshape(*codes.shape[:2], 1).view("uint8")
    blocks[..., 2::2] = first & 15 | second << 4
    blocks[..., 3::2] = first >> 4 | second & 240
    return blocks.reshape(len(codes), -1)


def _paired(rows: Array, head_size: int) -> Array:
    """llama.cpp rotates neighbours, where the ONNX file rotates a head's two halves."""
    return rows.reshape(-1, 2, head_size // 2, rows.shape[1]).swapaxes(1, 2).reshape(rows.shape)
