"""One sequence in each runtime, behind one interface, and the peers' settings that are tried."""

import ctypes
import json
import logging
import weakref
from importlib.util import find_spec
from pathlib import Path
from typing import Protocol

import numpy as np
import onnxruntime_genai

import tunewell
from benchmarks.language import files
from tunewell.compiler.dtypes import Array

_GENAI_BATCHES, _LLAMA_BATCHES = (128, 1024), (128, 512)


class Stream(Protocol):
    def reset(self) -> None:
        """Empty the cache, and keep everything else."""

    def feed(self, ids: Array) -> None:
        """Run the model on int32 tokens."""

    def logits(self) -> Array:
        """The last position's. It is apart from `feed` so that no peer is timed copying them."""


class Tunewell:
    def __init__(self, program: tunewell.Program, capacity: int) -> None:
        self._decoder = tunewell.Decoder(program, capacity)

    def reset(self) -> None:
        self._decoder.rewind(0)

    def feed(self, ids: Array) -> None:
        self._logits = self._decoder.feed(ids)

    def logits(self) -> Array:
        return self._logits


class GenAI:
    package = "onnxruntime-genai"

    def __init__(self, folder: Path, threads: int) -> None:
        config = onnxruntime_genai.Config(str(folder))
        options = {"intra_op_num_threads": threads, "inter_op_num_threads": 1}
        decoder = {"filename": files.with_last_logits(folder).name, "session_options": options}
        config.overlay(json.dumps({"model": {"decoder": decoder}}))
        self._model = onnxruntime_genai.Model(config)

    def streams(self, prompt: int, capacity: int) -> dict[str, Stream]:
        batches = sorted({min(batch, prompt) for batch in _GENAI_BATCHES})
        return {f"batch {n}": _GenAIStream(self._model, capacity, n) for n in batches}


class _GenAIStream:
    def __init__(self, model: onnxruntime_genai.Model, capacity: int, batch: int) -> None:
        parameters = onnxruntime_genai.GeneratorParams(model)
        parameters.set_search_options(max_length=capacity + 1)  # It ends on reaching that.
        self._generator, self._batch = onnxruntime_genai.Generator(model, parameters), batch

    def reset(self) -> None:
        self._generator.rewind_to(0)

    def feed(self, ids: Array) -> None:
        for first in range(0, len(ids), self._batch):
            self._generator.append_tokens(ids[first : first + self._batch])

    def logits(self) -> Array:
        return np.array(self._generator.get_logits()).reshape(-1)


def has_llama_cpp() -> bool:
    return find_spec("llama_cpp") is not None


class LlamaCpp:
    """Through its C interface, since the `Llama` class adds work of its own to each token."""

    package = "llama-cpp-python"

    def __init__(self, file: Path, threads: int) -> None:
        import llama_cpp  # It is optional.

        logging.getLogger("llama-cpp-python").setLevel(logging.CRITICAL)
        llama_cpp.llama_backend_init()
        parameters = llama_cpp.llama_model_default_params()
        self.model = llama_cpp.llama_model_load_from_file(bytes(file), parameters)
        if not self.model:
            raise RuntimeError(f"llama.cpp cannot load {file}; delete it to have it written again")
        weakref.finalize(self, llama_cpp.llama_model_free, self.model)
        self.library, self.threads = llama_cpp, threads

    def streams(self, prompt: int, capacity: int) -> dict[str, Stream]:
        return {
            f"batch {n}{', flash attention' * flash}": _LlamaStream(self, capacity, n, flash)
            for n in sorted({min(batch, prompt) for batch in _LLAMA_BATCHES})
            for flash in (False, True)
        }


class _LlamaStream:
    def __init__(self, peer: LlamaCpp, capacity: int, batch: int, flash: bool) -> None:
        self._peer, self._library = peer, peer.library
        parameters = self._library.llama_context_default_params()
        parameters.n_ctx, parameters.n_batch, parameters.n_ubatch = capacity, capacity, batch
        parameters.n_threads = parameters.n_threads_batch = peer.threads
        parameters.flash_attn_type, parameters.no_perf = int(flash), True
        self._context = self._library.llama_init_from_model(peer.model, parameters)
        if not self._context:
            raise RuntimeError(f"llama.cpp cannot make a context of {capacity} tokens")
        weakref.finalize(self, self._library.llama_free, self._context)

    def reset(self) -> None:
        self._library.llama_memory_clear(self._library.llama_get_memory(self._context), False)

    def feed(self, ids: Array) -> None:
        tokens = ids.ctypes.data_as(ctypes.POINTER(ctypes.c_int32))
        batch = self._library.llama_batch_get_one(tokens, len(ids))  # It asks for the last logits.
        if status := self._library.llama_decode(self._context, batch):
            raise RuntimeError(f"llama_decode failed with {status}")
        self._library.llama_synchronize(self._context)

    def logits(self) -> Array:
        library = self._library
        size = library.llama_vocab_n_tokens(library.llama_model_get_vocab(self._peer.model))
        logits = library.llama_get_logits_ith(self._context, -1)
        return np.ctypeslib.as_array(logits, (size,)).copy()
