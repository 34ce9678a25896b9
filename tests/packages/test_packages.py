"""Real packages, with only `install()` added, give ONNX Runtime's answers. `make packages`."""

import json
import subprocess
import sys

import numpy as np
import pytest

from tests.tunewell.manual import ROOT, blocks


@pytest.fixture(autouse=True)
def _no_telemetry(monkeypatch):
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")


def results(*arguments):
    command = [sys.executable, "-m", "tests.packages.users", *map(str, arguments)]
    return json.loads(subprocess.check_output(command, cwd=ROOT).splitlines()[-1])


def assert_alike(ours, theirs):
    if isinstance(theirs, list):
        for pair in zip(ours, theirs, strict=True):
            assert_alike(*pair)
    elif isinstance(theirs, float):
        assert abs(ours - theirs) <= 2e-4  # All lie within 1, but for whole pixels.
    else:
        assert ours == theirs


def compared(package, *arguments):
    ours, theirs = (results(package, each, *arguments) for each in ("tunewell", "onnxruntime"))
    assert_alike(ours, theirs)
    return ours


def test_rapidocr():
    assert "segmentation" in compared("rapidocr")[0][0][0]


def test_magika():
    assert [label for label, _ in compared("magika")][-2:] == ["python", "png"]


def test_fastembed():
    assert np.shape(compared("fastembed")) == (3, 384)


def test_piper_speaks_and_silero_hears_it(tmp_path):
    sounds, repeats, is_audible = compared("piper")
    assert is_audible and not repeats
    speech = np.concatenate([np.pad(each, 22050) for each in sounds[:2]])
    places = np.arange(0, len(speech), 22050 / 16000)
    np.save(path := tmp_path / "s.npy", np.interp(places, range(len(speech)), speech).astype("f"))
    assert len(compared("silero", path)[0]) >= 2


def test_the_readmes_example():
    [example] = (each for each in blocks("README.md", "python") if "install()" in each)
    command = [sys.executable, "-W", "error::UserWarning", "-c", example]
    assert subprocess.check_output(command, cwd=ROOT) == b"markdown\n"
