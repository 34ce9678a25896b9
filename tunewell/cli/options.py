"""The options that several commands share, and how their text is read."""

import os
import re
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from tunewell.compiler.errors import Error
from tunewell.compiler.system.passwords import holds_password, unwrapped


def user_path(path: Path | None) -> Path | None:
    """A shell leaves the ~ of `--output=~/a` or of a quoted path."""
    return path and Path(os.path.expanduser(path))


def _server_address(text: str) -> str:
    if holds_password(text):
        raise Error("a service's address has no password; put the token in TUNEWELL_TOKEN")
    return unwrapped(text)


_DEFAULT_DB = "Default: $TUNEWELL_DB, else ~/.local/share/tunewell/tunewell.db"

Model = Annotated[str, Argument(metavar="MODEL", help="An ONNX file, or hf://owner/repo/file.onnx")]
ProgramFile = Annotated[
    Path, Argument(callback=user_path, metavar="FILE", help="A compiled .tw program")
]
Db = Annotated[
    str | None,
    Option(
        "--db",
        metavar="DB",
        help=f"A SQLite file, or a PostgreSQL or service URL. {_DEFAULT_DB}",
    ),
]
SqlDb = Annotated[
    str | None,
    Option("--db", metavar="DB", help=f"A SQLite file or a PostgreSQL URL. {_DEFAULT_DB}"),
]
Server = Annotated[
    str,
    Option(
        metavar="URL",
        envvar="TUNEWELL_SERVER",
        callback=_server_address,
        help="The service's address. Its token comes from $TUNEWELL_TOKEN",
    ),
]
Dims = Annotated[
    list[str] | None,
    Option(
        "--dim",
        metavar="NAME=N[,N...]",
        help="One size fixes a dimension. A list (16,128 or just 16,) keeps it dynamic; repeatable",
    ),
]
Shapes = Annotated[
    list[str] | None,
    Option("--shape", metavar="INPUT=1x3x224x224", help="An input's whole shape; repeatable"),
]
Threads = Annotated[
    int | None, Option(metavar="N", help="Default: the physical cores that this process may use")
]
TargetName = Annotated[
    str, Option(metavar="T", help="host, an id from `tunewell targets`, or an LLVM CPU name")
]
External = Annotated[
    list[str] | None, Option(metavar="NAME", help="An external back end that may help: onnxruntime")
]
Precision = Annotated[
    Literal["fp32", "bf16", "strict"],
    Option(
        help="bf16 trades accuracy for speed, where the CPU has it. strict allows no fast "
        "algorithm that rounds"
    ),
]
Generate = Annotated[
    bool, Option("--generate", help="Compile a language model for generating text, with its cache")
]
Inputs = Annotated[
    list[Path] | None,
    Option(
        metavar="FILE.npz",
        help="A sample, with an array for each input. It gives the sizes to tune at; repeatable",
    ),
]
MaxError = Annotated[
    float | None,
    Option(metavar="E", help="Let layers use 8 or 16 bits, within this error on the samples"),
]
Json = Annotated[bool, Option("--json", help="Print one JSON object on standard output")]


def parse_dims(texts: list[str] | None) -> dict[str, int | list[int]]:
    """A comma makes a list, so "n=16," keeps n dynamic and tunes it at one size."""
    given = texts or []
    lists = [text.removesuffix(",") for text in given]
    parsed = _assignments("--dim", lists, ",", "batch_size=1 or --dim sequence_length=16,128")
    return {
        name: sizes if len(sizes) > 1 or text.endswith(",") else sizes[0]
        for text, (name, sizes) in zip(given, parsed.items(), strict=True)
    }


def parse_shapes(texts: list[str] | None) -> dict[str, list[int]]:
    return _assignments("--shape", texts, "x", "pixel_values=1x3x224x224")


def _assignments(
    option: str, texts: list[str] | None, separator: str, example: str
) -> dict[str, list[int]]:
    parsed: dict[str, list[int]] = {}
    for text in texts or ():
        # A name may itself hold "=", and the sizes never do.
        name, _, value = text.rpartition("=")
        sizes = value.split(separator)
        if not name or not all(re.fullmatch("[0-9]{1,19}", size) for size in sizes):
            raise Error(
                f"{option} {text!r} is not a name with whole numbers; write it like "
                f"{option} {example}"
            )
        if name in parsed:
            raise Error(f"{option} sets {name!r} twice; give it once")
        parsed[name] = [int(size) for size in sizes]
    return parsed
