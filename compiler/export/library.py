"""Writes a model's header, object file, shared library and weights."""

import os
import platform
import re
import shlex
import shutil
import subprocess
import warnings
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from tunewell.compiler.errors import Error
from tunewell.compiler.export import elf
from tunewell.compiler.export.header import header_text, symbols
from tunewell.compiler.export.interface import Interface
from tunewell.compiler.export.weights import fingerprint, padding
from tunewell.compiler.runtime.executable import Executable, kernel_symbol
from tunewell.compiler.runtime.native import runtime_text
from tunewell.compiler.system.saving import checked_path, making_folder, remove, replacing, together
from tunewell.compiler.target.isa import FEATURES
from tunewell.compiler.target.llvm import compile_module


def export_library(executable: Executable, folder: str | os.PathLike[str], name: str) -> list[Path]:
    """Gives the files that it wrote. Each replaces an earlier one whole, so a process that has
    that one mapped goes on unharmed."""
    _check(executable, name)
    home = checked_path(folder, "folder")
    code, library = _object_file(executable, name), f"lib{name}.so"
    contents: dict[str, list[bytes | memoryview]] = {
        f"{name}.h": [header_text(executable, name).encode()],
        f"{name}.o": [code],
        f"{name}.weights": [executable.weights.data, padding(executable.weights)],
    }
    if linked := _link(executable.target.arch, code, name):
        contents[library] = [linked]
    with making_folder(home), together():
        for file, pieces in contents.items():
            with replacing(home / file) as stream:
                stream.writelines(pieces)
        if not linked:  # An older one would not go with these weights.
            remove(home / library)
    return [home / file for file in contents]


def _check(executable: Executable, name: object) -> None:
    if not (isinstance(name, str) and re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,63}", name)):
        raise Error(
            f"the name {name!r} cannot begin a C symbol; give up to 64 letters, digits and "
            "underscores, starting with a letter"
        )
    if name.lower().startswith("tunewell"):
        raise Error(f"the name {name!r} is kept for the library's own symbols; choose another")
    arch, features = executable.target.arch, executable.target.features
    if not (arch in FEATURES and set(features) <= set(FEATURES[arch])):
        raise Error(f"this release has no {arch} with {', '.join(features)}; upgrade Tunewell")
    if executable.source:
        executable.source.check()
    if executable.externs:
        raise Error(
            f"the program calls the Python function {next(iter(executable.externs))!r}, which C "
            "cannot; write that operator with te.compute or te.hybrid"
        )
    if backends := [code.backend for code in executable.kernels if code.backend]:
        raise Error(f"some of the program's kernels run in {backends[0]}; compile it without that")


def _object_file(executable: Executable, name: str) -> bytes:
    # A CPU that lacks the target's instructions must get as far as saying so.
    baseline = replace(executable.target, features=())
    interface = Interface(executable, fingerprint(executable.weights)).text
    public = {f"public_{each}": f"{name}_{each}" for each in symbols(executable)}
    objects = [
        (compile_module(interface, baseline), public),
        (compile_module(runtime_text(baseline.arch), baseline), {}),
        (executable.entry.object_code, {}),
        *((c.object_code, {c.symbol: kernel_symbol(n)}) for n, c in enumerate(executable.kernels)),
    ]
    return elf.join(objects, set(public.values()))


def _link(arch: str, code: bytes, name: str) -> bytes | None:
    """The shared library. None, with a warning, if there is no linker."""
    usual = "cc" if arch == platform.machine() else f"{arch}-linux-gnu-gcc"
    linker = shlex.split(os.environ.get("CC", "")) or [usual]
    if not shutil.which(linker[0]):
        warnings.warn(
            f"lib{name}.so was not made, as {linker[0]} is not on the path; link {name}.o into "
            f"your program, or set CC to a C compiler for {arch}",
            stacklevel=4,
        )
        return None
    command = [*linker, "-shared", f"-Wl,-soname,lib{name}.so", "-Wl,--no-undefined"]
    try:
        with TemporaryDirectory() as folder:
            source, library = Path(folder, f"{name}.o"), Path(folder, f"lib{name}.so")
            source.write_bytes(code)
            command += ["-o", str(library), str(source), "-lm", "-lpthread"]
            subprocess.run(command, capture_output=True, text=True, check=True)
            return library.read_bytes()
    except subprocess.CalledProcessError as error:
        cause = f"{error.stderr.strip()[-500:]}; set CC to a C compiler for {arch}"
    except OSError as error:
        cause = f"{error.strerror}; set TMPDIR to a folder with free space"
    raise Error(f"{linker[0]} could not link lib{name}.so: {cause}")
