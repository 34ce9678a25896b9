"""Prefill and decoding in turns with the peers, and the memory's bandwidth beside them."""

import time
from collections.abc import Mapping
from statistics import median

import numpy as np

from benchmarks.bandwidth import Reader
from benchmarks.language.runtimes import Stream
from benchmarks.results import Row, significant
from benchmarks.timing import speedup, turns
from tunewell.compiler.dtypes import Array

DECODED = 24
_PHASES = "prefill", "decoding"
_WARM_TOKENS = 8
_MEMORY = "memory"

# Seconds a token in each round, by phase.
Times = dict[str, list[float]]


def compare(
    ours: Stream,
    peers: Mapping[str, Mapping[str, Stream]],
    tokens: Array,
    rounds: int,
    threads: int,
    token_bytes: int,
) -> Row:
    """The last `DECODED` tokens go one at a time. `peers` has each one's streams, by setting."""
    _turn(ours, tokens)
    settings = {name: _fastest(own, tokens, max(rounds // 3, 1)) for name, own in peers.items()}
    streams = {"tunewell": ours} | {
        f"{name}: {setting}": peers[name][setting]
        for name, own in settings.items()
        for setting in own.values()
    }
    times = {key: {phase: list[float]() for phase in _PHASES} for key in streams}
    memory, bandwidths = Reader(threads), []
    for key in turns([*streams, _MEMORY], rounds):
        if key == _MEMORY:
            bandwidths.append(memory.bytes_per_second())
        else:
            for phase, seconds in _turn(streams[key], tokens).items():
                times[key][phase].append(seconds)

    mine = times.pop("tunewell")
    theirs = {name: [t for key, t in times.items() if key.startswith(name)] for name in peers}
    shares = (token_bytes / t / b for t, b in zip(mine["decoding"], bandwidths, strict=True))
    return {
        "rounds": rounds,
        "speedup": {
            phase: significant(min(speedup(mine[phase], t[phase]) for t in times.values()), 3)
            for phase in _PHASES
        },
        "rates": {name: _rates(own) for name, own in ({"tunewell": [mine]} | theirs).items()},
        "settings": settings,
        "share": significant(median(shares), 3),
        "bandwidth": significant(median(bandwidths) / 1e9, 3),
    }


def _rates(settings: list[Times]) -> dict[str, float]:
    return {phase: significant(1 / min(median(t[phase]) for t in settings)) for phase in _PHASES}


def _fastest(streams: Mapping[str, Stream], tokens: Array, rounds: int) -> dict[str, str]:
    """The best setting for each phase. This warms a peer up too."""
    for stream in streams.values():
        stream.reset()
        stream.feed(tokens[:_WARM_TOKENS])
    tried = [(key, _turn(streams[key], tokens)) for key in turns(list(streams), rounds)]
    return {phase: min((times[phase], key) for key, times in tried)[1] for phase in _PHASES}


def _turn(stream: Stream, tokens: Array) -> dict[str, float]:
    prompt = len(tokens) - DECODED
    pieces = np.split(tokens, range(prompt, len(tokens)))
    stream.reset()
    stamps = [time.perf_counter()]
    for piece in pieces:
        stream.feed(piece)
        stamps.append(time.perf_counter())
    first, *others = np.diff(stamps).tolist()
    return {"prefill": first / prompt, "decoding": median(others)}
