"""The .tw file format, which docs/reference/formats.md describes."""

import hashlib
import json
import os
import struct
import sys
import zlib
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, BinaryIO, cast

from tunewell.compiler.dtypes import Array, canonical
from tunewell.compiler.errors import Error
from tunewell.compiler.runtime.executable import Executable, FrameLayout, TensorSpec
from tunewell.compiler.runtime.mapping import MappedFile
from tunewell.compiler.runtime.memory import aligned_empty, check_fits, round_up
from tunewell.compiler.system.saving import checked_path, replacing
from tunewell.compiler.target.abi import KernelCode
from tunewell.compiler.target.codec import target_fields, target_from_json

FORMAT_VERSION = 2

# Like PNG's, it does not survive a transfer that strips the high bit or converts line ends.
_MAGIC = b"\x89TWL\r\n\x1a\n"
# Magic, the SHA-256 of all that follows it, the file's size, the version and the header's size.
# This much is the same in every version, so that a newer file is not mistaken for a damaged one.
_PREAMBLE = struct.Struct("<8s32sQQQ")
_ZIP_MAGIC = b"PK\x03\x04"
_HASHED_FROM = 40
_PAGE = 4096


def write_executable(
    executable: Executable, path: str | os.PathLike[str], durable: bool = True
) -> None:
    """The same executable always gives the same bytes."""
    if executable.source:
        executable.source.check()
    numbers, pieces = _encode(executable)
    target = checked_path(path, ".tw file")
    with replacing(target, durable=durable) as file, ThreadPoolExecutor(1) as thread:
        checksum = thread.submit(_checksum, numbers, pieces)  # It takes no time beside the writing.
        file.seek(_PREAMBLE.size)
        file.writelines(pieces)
        file.seek(0)
        file.write(_PREAMBLE.pack(_MAGIC, checksum.result(), *numbers))


def read_executable(path: str | os.PathLike[str], mapped: bool = False) -> Executable:
    with _opened(path) as (file, stream):
        if _is_archive(stream):
            raise Error(f"{file} is a zip archive; unpack it, and give one of its .tw files")
        return _read(file, stream, os.fstat(stream.fileno()).st_size, mapped)


def read_executables(
    path: str | os.PathLike[str], mapped: bool
) -> Iterator[tuple[Path, Executable]]:
    """That of a .tw file, or those in a zip archive of such files, each with its name."""
    with _opened(path) as (file, stream):
        if not _is_archive(stream):
            yield file, _read(file, stream, os.fstat(stream.fileno()).st_size, mapped)
            return
        if mapped:
            raise Error(f"{file} is a zip archive, which cannot be mapped; unpack it first")
        import zipfile  # It is slow to load.

        try:
            with zipfile.ZipFile(stream) as archive:
                if not (members := [m for m in archive.infolist() if m.filename.endswith(".tw")]):
                    raise Error(f"{file} is not a Tunewell program, nor an archive of .tw files")
                for member in members:
                    with archive.open(member) as part:
                        name = Path(f"{file}/{member.filename}")
                        yield name, _read(name, cast(BinaryIO, part), member.file_size, False)
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError) as error:
            raise Error(f"{file} is a damaged archive ({error}); download it again") from None


@contextmanager
def _opened(path: str | os.PathLike[str]) -> Iterator[tuple[Path, BinaryIO]]:
    file = checked_path(path, ".tw file")
    try:
        with file.open("rb") as stream:
            yield file, stream
    except FileNotFoundError:
        raise Error(f"{file} does not exist; make it with `tunewell compile -o`") from None
    except OSError as error:
        raise Error(f"cannot read {file}: {error.strerror}; give a readable .tw file") from error


def _is_archive(stream: BinaryIO) -> bool:
    start = stream.read(len(_ZIP_MAGIC))
    stream.seek(0)
    return start == _ZIP_MAGIC


def _read(file: Path, stream: BinaryIO, size: int, mapped: bool) -> Executable:
    content, header_size, source = _verified(file, stream, size, mapped)
    header_end = _PREAMBLE.size + header_size
    try:
        header = json.loads(content[_PREAMBLE.size : header_end].tobytes())
        executable = _decode(header, content[round_up(header_end, _PAGE) :])
        system = header["system"]
    except (Error, LookupError, TypeError, ValueError, RecursionError) as error:
        raise Error(f"{file} has a malformed header ({error!r}); compile it again") from error
    if system != sys.platform:
        raise Error(f"{file} was compiled for {system}; compile the model on {sys.platform}")
    return replace(executable, source=source)


def _encode(executable: Executable) -> tuple[tuple[int, ...], list[bytes | memoryview]]:
    """The preamble's numbers, and all that follows it."""
    objects = bytearray()

    def stored(code: KernelCode) -> dict[str, object]:
        section = {"offset": len(objects), "size": len(code.object_code)}
        objects.extend(code.object_code)
        return {
            "symbol": code.symbol,
            "object": section,
            "shared_scratch": code.shared_scratch,
            "thread_scratch": code.thread_scratch,
            **({"backend": code.backend} if code.backend else {}),
        }

    entry, *kernels = map(stored, (executable.entry, *executable.kernels))
    weights_offset = round_up(len(objects), _PAGE)
    fields = {
        "system": sys.platform,
        "target": target_fields(executable.target),
        "inputs": [asdict(spec) for spec in executable.inputs],
        "outputs": [asdict(spec) for spec in executable.outputs],
        "entry": entry,
        "kernels": kernels,
        "steps": executable.steps,
        "arena_bytes": executable.arena_bytes,
        "weights": {"offset": weights_offset, "size": executable.weights.size},
        "report": executable.report,
        "slots": executable.slots,
        "words": executable.words,
        "checks": executable.checks,
        "externs": list(executable.externs),
        **({"model": executable.model} if executable.model else {}),
    }
    header = json.dumps(fields, separators=(",", ":")).encode()
    pieces: list[bytes | memoryview] = [
        header + bytes(-(_PREAMBLE.size + len(header)) % _PAGE),
        bytes(objects).ljust(weights_offset, b"\0"),
        executable.weights.data,
    ]
    return (_PREAMBLE.size + sum(map(len, pieces)), FORMAT_VERSION, len(header)), pieces


def _checksum(numbers: Sequence[int], pieces: Sequence[bytes | memoryview]) -> bytes:
    checksum = hashlib.sha256(_PREAMBLE.pack(_MAGIC, b"", *numbers)[_HASHED_FROM:])
    for piece in pieces:
        checksum.update(piece)
    return checksum.digest()


def _decode(header: dict[str, Any], body: Array) -> Executable:
    def section(place: dict[str, int]) -> Array:
        offset, size = _count(place["offset"]), _count(place["size"])
        if not 0 <= offset <= offset + size <= body.size:
            raise ValueError("a section lies outside the file")
        return body[offset : offset + size]

    def code(kernel: dict[str, Any]) -> KernelCode:
        scratch = _count(kernel["shared_scratch"]), _count(kernel["thread_scratch"])
        symbol, content = _text(kernel["symbol"]), section(kernel["object"]).tobytes()
        backend = _text(kernel["backend"]) if "backend" in kernel else None
        if not symbol.isidentifier():  # LLVM aborts on an empty one.
            raise ValueError(f"{symbol!r:.80} is not a symbol")
        return KernelCode(symbol, content, *scratch, backend)

    def spec(tensor: dict[str, Any]) -> TensorSpec:
        shape = tuple(size if isinstance(size, str) else _count(size) for size in tensor["shape"])
        return TensorSpec(_text(tensor["name"]), canonical(_text(tensor["dtype"])), shape)

    executable = Executable(
        target=target_from_json(header["target"]),
        inputs=tuple(map(spec, header["inputs"])),
        outputs=tuple(map(spec, header["outputs"])),
        entry=code(header["entry"]),
        kernels=tuple(map(code, header["kernels"])),
        steps=_count(header["steps"]),
        arena_bytes=_count(header["arena_bytes"]),
        weights=section(header["weights"]),
        report=dict(header["report"]),
        slots=_count(header["slots"]),
        words=_count(header["words"]),
        checks=tuple((_text(place), _text(complaint)) for place, complaint in header["checks"]),
        externs=dict.fromkeys(map(_text, header["externs"])),
        model=dict(header.get("model", {})),
    )
    if executable.words < FrameLayout(executable.inputs, executable.outputs, executable.slots).own:
        raise ValueError("its frame is too small")
    return executable


def _count(data: object) -> int:
    if type(data) is not int or not 0 <= data < 2**63:
        raise ValueError(f"{data!r:.80} is not a count")
    return data


def _text(data: object) -> str:
    if not isinstance(data, str):
        raise ValueError(f"{data!r:.80} is not text")
    return data


def _verified(
    file: Path, stream: BinaryIO, actual: int, mapped: bool
) -> tuple[Array, int, MappedFile | None]:
    """The whole file, in memory that the weights can stay in, and the size of its header."""
    again = "copy it again, or compile the model again"
    preamble = stream.read(_PREAMBLE.size)
    if not _MAGIC.startswith(preamble[: len(_MAGIC)]):
        raise Error(f"{file} is not a Tunewell program; make one with `tunewell compile -o`")
    if len(preamble) < _PREAMBLE.size:
        raise Error(f"{file} is cut short: it has only {len(preamble)} bytes; {again}")
    _, checksum, size, version, header_size = _PREAMBLE.unpack(preamble)
    if actual < size:
        raise Error(f"{file} is cut short: it has {actual:,} of {size:,} bytes; {again}")
    check_fits(actual, str(file))
    if source := MappedFile(file, stream.fileno()) if mapped else None:
        content = source.content
    else:
        content = aligned_empty((actual,), "uint8")
        stream.seek(0)
        stream.readinto(content.data)  # type: ignore[attr-defined]
    # A file that was overwritten since its preamble was read fails here.
    if hashlib.sha256(content[_HASHED_FROM:].data).digest() != checksum:
        raise Error(f"{file} is damaged: its checksum does not match; {again}")
    if version > FORMAT_VERSION:
        raise Error(
            f"{file} comes from a newer release: it has format {version}, and this one reads "
            f"{FORMAT_VERSION}; upgrade Tunewell, or compile the model again"
        )
    if version < FORMAT_VERSION:
        raise Error(f"{file} comes from an older release, in format {version}; compile it again")
    return content, header_size, source
