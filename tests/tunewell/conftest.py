import subprocess
import sys

import onnx
import pytest

import tunewell
from tests.tunewell import models
from tunewell.cli import main


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The working folder, with model.onnx, its program model.tw and nothing else."""
    monkeypatch.chdir(tmp_path)
    onnx.save(models.dense(), "model.onnx")
    tunewell.compile("model.onnx", db=":memory:", dims=models.DIMS).save("model.tw")
    return tmp_path


@pytest.fixture
def command(monkeypatch, capsys):
    """Calls the command's entry point in this process, which saves a second of imports."""

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["tunewell", *arguments])
        with pytest.raises(SystemExit) as stop:
            main()
        return subprocess.CompletedProcess(arguments, stop.value.code, *capsys.readouterr())

    return call
