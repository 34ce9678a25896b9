"""Builds C programs around exported models, and runs them here or under an emulator."""

import json
import platform
import re
import subprocess
from pathlib import Path

import numpy as np

from tests.programs import needed

EXAMPLE = Path(__file__).parents[3] / "examples/run_model.c"
STRICT = ["-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror", "-O1"]


def build(folder, source, *linked, arch=None):
    foreign = arch not in (None, platform.machine())
    compiler = needed(f"{arch}-linux-gnu-gcc", f"gcc-{arch}-linux-gnu") if foreign else "cc"
    command = [needed(compiler, "gcc"), *STRICT, f"-I{folder}", source, *linked, "-lm", "-lpthread"]
    subprocess.run([*command, *["-static"] * foreign, "-o", folder / "main"], check=True)
    return folder / "main"


def shared_library(folder, source):
    command = [needed("cc", "gcc"), "-shared", "-fPIC", "-xc", "-", "-o", folder / "preloaded.so"]
    subprocess.run(command, input=source, text=True, check=True)
    return folder / "preloaded.so"


def build_example(program, folder):
    program.export(folder)
    return build(folder, EXAMPLE, folder / "model.o", arch=program.target.arch)


def start_example(main, inputs, prefix=(), threads=2, runs=2):
    arguments = []
    for n, array in enumerate(inputs.values()):
        array.tofile(main.with_name(f"input{n}.bin"))
        arguments.append(f"input{n}.bin:{'x'.join(map(str, array.shape))}")
    command = [*prefix, main, "model.weights", str(threads), str(runs), *arguments]
    return subprocess.run(command, cwd=main.parent, capture_output=True, text=True)


def run_example(main, inputs, *options, **more):
    done = start_example(main, inputs, *options, **more)
    assert done.returncode == 0, done.stderr
    return {
        name: np.fromfile(main.with_name(file), dtype).reshape(json.loads(shape))
        for file, dtype, shape, name in re.findall(r"(\S+): (\w+) (\[.*?\]) (.*)", done.stdout)
    }


def emulator(arch, cpu):
    return [needed(f"qemu-{arch}", "qemu-user"), "-cpu", cpu]
