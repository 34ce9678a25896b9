"""The language models' files, which are made on first use in the user's cache folder."""

import json
import subprocess
import sys
from math import prod
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from benchmarks import models
from benchmarks.language import seeded

_PRECISIONS = {"smollm": "fp32", "smollm-int4": "int4"}


def genai_folder(name: str) -> Path:
    """It has `model.onnx`, its data, and `genai_config.json`."""
    folder = models.cached(name).with_suffix("")
    if not folder.exists():
        print(f"Making {name}", file=sys.stderr)
        with TemporaryDirectory(dir=folder.parent) as scratch:
            (partial := Path(scratch, name)).mkdir()
            if name in _PRECISIONS:
                _build(_PRECISIONS[name], partial)
            else:
                seeded.write(seeded.LLAMA_1B, partial)
            partial.rename(folder)
    return folder


def config(folder: Path) -> dict[str, Any]:
    return json.loads((folder / "genai_config.json").read_text())["model"]


def structure(folder: Path) -> onnx.ModelProto:
    """The model, with its weights left in their file."""
    return onnx.load(folder / "model.onnx", load_external_data=False)


def with_last_logits(folder: Path) -> Path:
    """The model as the builder's `prune_lm_head` writes it, over the same weights."""
    model = structure(folder)
    graph, path = model.graph, folder / "last-logits.onnx"
    (place,) = (n for n, node in enumerate(graph.node) if "logits" in node.output)
    head = graph.node[place]
    gather = helper.make_node("Gather", [head.input[0], "last_place"], ["last_state"], axis=1)
    head.input[0] = "last_state"
    graph.node.insert(place, gather)
    graph.initializer.append(numpy_helper.from_array(np.array([-1]), "last_place"))
    (logits,) = (output for output in graph.output if output.name == "logits")
    logits.type.tensor_type.shape.dim[1].dim_value = 1
    path.write_bytes(model.SerializeToString())
    return path


def weight_bytes(folder: Path) -> int:
    """What each token reads: all but the rotary tables, since the embeddings are tied."""
    return sum(
        prod(tensor.dims) * helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
        for tensor in structure(folder).graph.initializer
        if tensor.name not in ("cos_cache", "sin_cache")
    )


def cache_bytes(folder: Path, tokens: int) -> int:
    """Of the keys and values, in float32."""
    sizes = config(folder)["decoder"]
    row = sizes["num_hidden_layers"] * sizes["num_key_value_heads"] * sizes["head_size"]
    return 2 * 4 * row * tokens


def _build(precision: str, folder: Path) -> None:
    command = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-m", models.SMOLLM]
    command += ["-o", str(folder), "-p", precision, "-e", "cpu", "--extra_options"]
    subprocess.run([*command, "hf_token=false"], check=True, stdout=sys.stderr, cwd=folder.parent)
