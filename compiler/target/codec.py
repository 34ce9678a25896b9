"""A target as JSON data, for files, requests and child processes alike.

It does without pydantic, since loading a program reads a target and must stay quick.
"""

import json
import re
from functools import lru_cache
from typing import Any

from tunewell.compiler.errors import Error
from tunewell.compiler.target.target import MAX_THREADS, Target

_MAX_FEATURES = 512
_LLVM_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.+-]{0,63}")  # These are written into LLVM's IR.
_TEXT = re.compile("[^\0\ud800-\udfff]{0,2000}")


def target_fields(target: Target) -> dict[str, Any]:
    names = "arch", "cpu", "features", "cpu_model", "threads"
    return {name: getattr(target, name) for name in names} | {"features": list(target.features)}


def target_to_json(target: Target) -> dict[str, Any]:
    return {"id": target.id, **target_fields(target)}


@lru_cache(maxsize=1024)
def target_to_text(target: Target) -> str:
    return json.dumps(target_to_json(target), separators=(",", ":"))


def target_from_json(data: object) -> Target:
    """The id may be left out."""
    match data:
        case {
            "arch": str(arch),
            "cpu": str(cpu),
            "features": list(features),
            "cpu_model": str(model),
            "threads": int(threads),
            **rest,
        } if len(features) <= _MAX_FEATURES and _TEXT.fullmatch(model):
            target = Target(arch, cpu, tuple(map(_llvm_name, features)), model, threads)
        case _:
            raise Error("a target has an arch, a cpu, features, a cpu_model as text, and threads")
    _llvm_name(arch), _llvm_name(cpu)
    if isinstance(threads, bool) or not 1 <= threads <= MAX_THREADS:
        raise Error(f"a target's threads run from 1 to {MAX_THREADS}")
    if rest.get("id") not in (None, target.id):
        raise Error(f"the target's other fields give the id {target.id}; mend it, or leave it out")
    return target


def target_from_text(text: str) -> Target:
    return target_from_json(json.loads(text))


def _llvm_name(name: object) -> str:
    if not (isinstance(name, str) and _LLVM_NAME.fullmatch(name)):
        raise Error(f"a target's arch, cpu and features are LLVM's names, unlike {name!r:.80}")
    return name
