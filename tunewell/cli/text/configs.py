"""The settings that come with a language model, in Hugging Face's and GenAI's files."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tunewell.compiler.errors import Error

TOKENIZER, TEMPLATE, GENAI = "tokenizer.json", "chat_template.jinja", "genai_config.json"
_MODEL, _GENERATION = "config.json", "generation_config.json"
_TOKENS = "special_tokens_map.json", "tokenizer_config.json"
FILES = TOKENIZER, TEMPLATE, GENAI, _MODEL, _GENERATION, *_TOKENS


@dataclass(frozen=True, slots=True)
class Config:
    """`tokens` has the text of `bos_token` and its like. `context` is the most tokens that the
    model was made for."""

    template: str | None
    tokens: dict[str, str]
    stop: frozenset[int]
    context: int | None


def read_config(folders: Sequence[Path]) -> Config:
    """Each file comes from the first folder that has it."""
    special, own = (_read_json(find(name, folders)) for name in _TOKENS)
    model, generation = (_read_json(find(name, folders)) for name in (_MODEL, _GENERATION))
    genai = _field(_read_json(find(GENAI, folders)), "model")

    texts = {name: _field(value, "content") or value for name, value in (special | own).items()}
    tokens = {n: text for n, text in texts.items() if n.endswith("_token") and type(text) is str}
    ends = (_field(config, "eos_token_id") for config in (generation or model, genai))
    stop = _ids([id for end in ends for id in (end if isinstance(end, list) else [end])])
    lengths = [_field(model, name) for name in ("max_position_embeddings", "n_positions")]
    context = min(filter(None, _ids([_field(genai, "context_length"), *lengths])), default=None)
    template = next(filter(None, map(_template, folders)), None)
    return Config(template, tokens, frozenset(stop), context)


def genai_model(folder: Path) -> object:
    """The name of the ONNX file that GenAI's builder wrote there, if it did."""
    return _field(_read_json(find(GENAI, [folder])), "model", "decoder", "filename")


def find(name: str, folders: Sequence[Path]) -> Path | None:
    return next((file for folder in folders for file in folder.glob(name) if file.is_file()), None)


def read_text(file: Path) -> str:
    try:
        return file.read_text("utf-8")
    except (OSError, UnicodeError) as error:
        raise Error(f"cannot read {file} ({error}); get it again from the model's source") from None


def _read_json(file: Path | None) -> dict[str, Any]:
    try:
        data = json.loads(read_text(file)) if file else {}
    except (ValueError, RecursionError):
        data = None
    if not isinstance(data, dict):
        raise Error(f"{file} does not hold a JSON object; get it again from the model's source")
    return data


def _field(data: object, *path: str) -> object:
    for name in path:
        data = data.get(name) if isinstance(data, dict) else None
    return data


def _ids(values: Sequence[object]) -> list[int]:
    return [value for value in values if type(value) is int and value >= 0]


def _template(folder: Path) -> str | None:
    """A model may have several, by name."""
    if file := find(TEMPLATE, [folder]):
        return read_text(file)
    given = _read_json(find(_TOKENS[1], [folder])).get("chat_template")
    if isinstance(given, list):
        named = (_field(each, "template") for each in given if _field(each, "name") == "default")
        given = next(named, None)
    return given if isinstance(given, str) else None
