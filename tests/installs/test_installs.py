"""Each way to install, into a new environment with no C compiler on its path.

They take the oldest Python that we declare with the oldest libraries, the newest with the newest,
and the image's lock file. `make installs` runs them.
"""

import json
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import httpx2
import numpy as np
import onnx
import pytest

from tests.programs import lacking
from tests.services import Processes
from tests.tunewell import models
from tests.tunewell.manual import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
OLDEST, *_, NEWEST = re.findall(r"Python :: (3\.\d+)", " ".join(PROJECT["classifiers"]))
USERS_PROGRAM = """
import numpy, tunewell
import database, service

assert database.OWNER == service.OWNER == "user"
assert tunewell.tune("model.onnx", db="team.db", dims={dims}, trials=12, seconds=600).failed == 0
program = tunewell.compile("model.onnx", db="team.db", dims={dims}, missing="error")
numpy.savez("own.npz", **program.run(dict(numpy.load("in.npz"))))
"""


def uv(*arguments):
    subprocess.run([sys.executable, "-m", "uv", "--quiet", *arguments], check=True)


def packaged(way, folder):
    """What to hand to an installer, made from the working tree as a commit would have it."""
    source, dist = folder / "source", folder / "dist"
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listing, cwd=ROOT, text=True).split("\0"):
        if (ROOT / name).is_file():
            (source / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, source / name)
    if way == "git":
        git = ["git", "-C", source, "-c", "user.name=Test", "-c", "user.email=test@example.com"]
        for command in ["init", "-q"], ["add", "."], ["commit", "-qm", "All"]:
            subprocess.run([*git, *command], check=True)
        return f"git+{source.as_uri()}"
    uv("build", f"--{way}", "--out-dir", dist, source)
    return next(dist.glob("tunewell*"))


@pytest.mark.parametrize(
    ("way", "python", "options"),
    [
        ("sdist", OLDEST, ["--resolution", "lowest-direct", "-r", ROOT / "pyproject.toml"]),
        ("wheel", NEWEST, []),
        ("git", OLDEST, ["-r", ROOT / "requirements/image.txt"]),
    ],
    ids=["sdist", "wheel", "git"],
)
def test_the_main_job_beside_a_users_own_modules(way, python, options, tmp_path):
    if not (interpreter := shutil.which(f"python{python}")):
        lacking(f"python{python} is not on the path")
    scripts, work = tmp_path / "venv/bin", tmp_path / "work"
    uv("venv", "--python", interpreter, scripts.parent)
    wheels_only = ["--only-binary", ":all:", "--no-binary", "tunewell"] * (way != "wheel")
    uv(
        "pip",
        "install",
        "--python",
        scripts / "python",
        *wheels_only,
        *options,
        packaged(way, tmp_path),
    )
    shutil.rmtree(tmp_path / "source")
    [site] = scripts.parent.glob("lib/*/site-packages")
    [record] = site.glob("tunewell-*.dist-info/top_level.txt")
    assert record.read_text().split() == ["tunewell"] and (site / "tunewell/py.typed").exists()

    work.mkdir()
    for name in "database", "service", "compiler", "tuner", "migrations":
        (work / f"{name}.py").write_text('OWNER = "user"\n')
    (work / "main.py").write_text(USERS_PROGRAM.format(dims=models.DIMS))
    onnx.save(models.dense(), work / "model.onnx")
    inputs = {"features": np.random.default_rng(0).standard_normal((2, 9, 40), "float32")}
    np.savez(work / "in.npz", **inputs)
    env = {"PATH": scripts, "PYTHONPATH": work, "TUNEWELL_DATA": work / "data"}

    with Processes(work) as processes:

        def run(program, *arguments):
            process = processes.start(scripts / program, *arguments, **env)
            assert process.wait() == 0
            return process.output

        run("python", "main.py")
        serving = ["serve", "--db", "served.db", "--port", "0", "--json"]
        server = processes.start(scripts / "tunewell", *serving, **env)
        job = ["model.onnx", *models.DIM_OPTIONS, "--trials", "2", "--seconds", "600"]
        run("tunewell", "submit", *job, "--server", server.url, "-o", "model.tw")
        run("tunewell", "run", "model.tw", "--inputs", "in.npz", "--outputs", "served.npz")
        run("tunewell", "export", "model.tw", "-o", "c")
        assert json.loads(run("tunewell", "db", "stats", "--db", server.url, "--json"))["records"]
        with httpx2.Client(base_url=server.url, trust_env=False) as http:
            assets = re.findall(r'"(/static/[^"]+)"', http.get("/").raise_for_status().text)
            assert assets and all(http.get(asset).is_success for asset in assets)
        assert server.stop() == 0

    assert Path(work, "c/model.o").exists()
    for name in "own.npz", "served.npz":
        models.assert_matches_onnxruntime(models.dense(), inputs, dict(np.load(work / name)))
