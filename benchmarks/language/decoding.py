"""Tune one language model, check it, and time it beside the peers."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import tunewell
from benchmarks import models
from benchmarks.language import files, fresh, quality, speed
from benchmarks.language.q4_0 import gguf_file
from benchmarks.language.runtimes import GenAI, LlamaCpp, Tunewell, has_llama_cpp
from benchmarks.results import Options, Row, significant, versions
from tunewell.compiler.dtypes import Array

_SHORT, _LONG = 128, 1024


@dataclass(frozen=True, slots=True)
class Case:
    """`genai` names the peers' form of the model. `rounds` has the most for each prompt."""

    genai: str
    rounds: dict[int, int]
    quantised: bool = False
    seeded: bool = False


CASES = {
    "smollm-int4": Case("smollm-int4", {_SHORT: 12, _LONG: 3}, quantised=True),
    "smollm": Case("smollm", {_SHORT: 8, _LONG: 3}),
    models.EXPORTED_SMOLLM: Case("smollm", {_SHORT: 8, _LONG: 3}),
    "llama-1b": Case("llama-1b", {_SHORT: 3}, quantised=True, seeded=True),
}


def measure(name: str, options: Options) -> Iterator[Row]:
    case = CASES[name]
    folder = files.genai_folder(case.genai)
    path = folder / "model.onnx" if name == case.genai else models.fetch(name)
    for threads in options.threads:
        db, common = options.folder / f"{name}.t{threads}.db", {"name": name, "threads": threads}
        print(f"\n{name}, threads: {threads}{', database reused' * db.exists()}", flush=True)
        if options.seconds:
            budget = {"threads": threads, "seconds": options.seconds}
            tunewell.tune(path, db=db, generate=True, **budget, progress=True)
        store, saved = str(db) if db.exists() else ":memory:", db.with_suffix(".tw")
        if case.seeded:
            yield {"table": "language-costs", **common, **_costs(path, store, threads, saved)}
        else:
            tunewell.compile(path, db=store, threads=threads, generate=True).save(saved)
        for figures in _speeds(name, saved, threads, options.rounds):
            yield {"table": "language", **common, "seconds": options.seconds, **figures}
        if case.quantised and not case.seeded and threads == options.threads[-1]:
            stream = Tunewell(tunewell.load(saved, threads=threads), quality.WINDOW)
            figures = quality.perplexities(name, stream, folder, threads)
            yield {"table": "perplexity", "name": name, **figures}
        saved.unlink()


def _speeds(name: str, saved: Path, threads: int, rounds: int) -> Iterator[Row]:
    case, program = CASES[name], tunewell.load(saved, threads=threads)
    folder = files.genai_folder(case.genai)
    peers: dict[str, GenAI | LlamaCpp] = {"genai": GenAI(folder, threads)}
    if case.quantised and has_llama_cpp():
        peers["llama.cpp"] = LlamaCpp(gguf_file(folder), threads)
    # A program that stores its weights in fewer bytes than the file also reads fewer.
    weights = min(files.weight_bytes(folder), saved.stat().st_size)
    for prompt, most in case.rounds.items():
        tokens, capacity = _tokens(case, folder, prompt), prompt + quality.GREEDY_TOKENS
        ours = Tunewell(program, capacity)
        theirs = {key: peer.streams(prompt, capacity) for key, peer in peers.items()}
        reference = next(iter(theirs["genai"].values()))
        if not case.quantised and prompt == _SHORT:
            quality.check_greedy(name, ours, reference, tokens[:prompt])
        read = weights + files.cache_bytes(folder, prompt + speed.DECODED // 2)
        figures = speed.compare(ours, theirs, tokens, min(rounds, most), threads, read)
        for key, streams in ({"tunewell": {"": ours}} | theirs).items():
            for stream in streams.values():
                quality.check_logits(f"{name} in {key}", stream, reference)
        yield {
            "sizes": prompt,
            **figures,
            "absent": ["llama.cpp"] * (case.quantised and not has_llama_cpp()),
            "versions": versions(*(peer.package for peer in peers.values())),
        }


def _tokens(case: Case, folder: Path, prompt: int) -> Array:
    count = prompt + speed.DECODED
    if case.seeded:
        vocabulary = files.config(folder)["vocab_size"]
        return np.random.default_rng(0).integers(1, vocabulary, count, "int32")
    return quality.english(folder).reshape(-1)[:count]


def _costs(path: Path, store: str, threads: int, saved: Path) -> Row:
    seconds, compiling = fresh.cost("compile", path, store, threads, saved)
    _, generating = fresh.cost("generate", saved, threads, _SHORT, speed.DECODED)
    sizes = {
        "file": sum(file.stat().st_size for file in path.parent.glob(f"{path.name}*")),
        "compiling": compiling,
        "generating": generating,
        "cache": files.cache_bytes(path.parent, _SHORT + speed.DECODED),
    }
    mb = {key: significant(size / 1e6) for key, size in sizes.items()}
    return {"compile": significant(seconds, 3), "mb": mb}
