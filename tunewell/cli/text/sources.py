"""Finding a language model's files, on disk or on the Hugging Face Hub."""

import os
from collections.abc import Iterable
from pathlib import Path, PurePath, PurePosixPath

from tunewell.cli.text.configs import FILES, TOKENIZER, find, genai_model
from tunewell.compiler.errors import Error
from tunewell.compiler.frontend import hub


def locate(model: str, tokenizer: str | None) -> tuple[str, list[Path]]:
    """The path or address of the model's file, and the folders that hold its tokenizer and
    settings, the nearest first. No weights are downloaded yet."""
    file, folders = (
        _on_hub(model) if model.startswith(hub.SCHEME) else _on_disk(os.path.expanduser(model))
    )
    if tokenizer is None:
        if not find(TOKENIZER, folders):
            raise Error(
                f"there is no {TOKENIZER} beside {file} or in the folder above; "
                "name its folder with --tokenizer"
            )
        return file, folders
    if tokenizer.startswith(hub.SCHEME):
        repo, inside = hub.split(tokenizer)
        [own] = _downloaded(repo, [inside])
    else:
        own = hub.local_path(tokenizer)
    if not find(TOKENIZER, [own]):
        raise Error(f"there is no {TOKENIZER} in {tokenizer}; give --tokenizer a folder with one")
    return file, [own, folders[0]]


def _on_disk(model: str) -> tuple[str, list[Path]]:
    if os.path.isdir(model):
        folder = Path(model)
        found = (f.relative_to(folder) for f in (*folder.glob("*"), *folder.glob("onnx/*")))
        model = str(folder / _only_model(model, found, folder))
    elif not os.path.exists(model):
        raise Error(
            f"{model} does not exist; give an ONNX file, its folder, an hf:// address or a .tw file"
        )
    # Links stay as they are: in the Hub's cache they lead away from the other files.
    home = Path(os.path.abspath(model)).parent
    # Above a folder with its own tokenizer, any files are another model's.
    return model, [home] if find(TOKENIZER, [home]) else [home, home.parent]


def _on_hub(address: str) -> tuple[str, list[Path]]:
    repo, name = hub.split(address)
    if name.suffix != ".onnx":
        files = (f.relative_to(name) for f in hub.files(repo) if f.is_relative_to(name))
        name /= _only_model(address, files, *_downloaded(repo, [name]))
    return f"{repo.address}/{name}", _downloaded(repo, [name.parent, name.parent.parent])


def _downloaded(repo: hub.Repo, folders: list[PurePosixPath]) -> list[Path]:
    root = hub.download_present(repo, [folder / name for folder in folders for name in FILES])
    return [root / folder for folder in folders]


def _only_model(place: str, files: Iterable[PurePath], settings: Path) -> str:
    models = sorted(str(f) for f in files if f.suffix == ".onnx" and f.parent.name in ("", "onnx"))
    if (named := genai_model(settings)) in models:
        return str(named)
    if not models:
        raise Error(f"{place} holds no .onnx file; export the model to ONNX, or name its file")
    if len(models) > 1:
        raise Error(f"{place} holds several models; name one of {', '.join(map(repr, models))}")
    return models[0]
