"""Bad input gets an Error, or status 2, that names its cause. No file appears or changes."""

import sqlite3
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest

import tunewell
from tests.tunewell import models
from tunewell.compiler.runtime.file import read_executable, write_executable
from tunewell.database import open_store

DIMS, DIM_OPTIONS = models.DIMS, models.DIM_OPTIONS
FEATURES = np.ones((2, 9, 40), "float32")
LFS_POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 9000\n"
UNSUPPORTED = """strange (float[2, 2] x) => (float[2, 2] y) {
    a = custom.Frobnicate(x)
    y = custom.Twiddle(a)
}"""


def contents():
    # SQLite's own companions of a database come and go with its readers.
    files = (path for path in Path().iterdir() if not path.name.endswith(("-wal", "-shm")))
    return {path.name: path.is_file() and path.read_bytes() for path in files}


@contextmanager
def refused(*words):
    before = contents()
    with pytest.raises(tunewell.Error) as caught:
        yield
    assert [word for word in words if word not in str(caught.value)] == [], caught.value
    assert contents() == before


@pytest.fixture
def refuses(folder, command):
    def check(arguments, *words):
        before = contents()
        done = command(*arguments)
        assert (done.returncode, done.stdout) == (2, "")
        assert [word for word in words if word not in done.stderr] == [], done.stderr
        assert contents() == before

    return check


@pytest.fixture
def refuses_model(refuses):
    """Checks `tune` and `compile`, in Python and as commands."""

    def check(model, *words, db="new.db", dims=DIMS):
        for function in (tunewell.tune, tunewell.compile):
            with refused(*words):
                function(model, db=db, dims=dims)
            options = [f"--dim={name}={size}" for name, size in dims.items()]
            refuses([function.__name__, model, "--db", db, *options, "-o", "new.tw"], *words)

    return check


@pytest.fixture
def refuses_program(refuses):
    def check(file, *words):
        np.savez("in.npz", features=FEATURES)
        with refused(file, *words):
            tunewell.load(file)
        refuses(["run", file, "--inputs", "in.npz", "--outputs", "out.npz"], file, *words)
        refuses(["bench", file], file, *words)

    return check


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda data: data[: len(data) // 2], "cut"),
        (lambda data: b"", "empty"),
        (lambda data: LFS_POINTER.encode(), "git lfs pull"),
    ],
)
def test_a_damaged_model(refuses_model, spoil, cause):
    Path("bad.onnx").write_bytes(spoil(Path("model.onnx").read_bytes()))
    refuses_model("bad.onnx", "bad.onnx", cause)


def test_a_model_that_is_not_there(refuses_model):
    refuses_model("[bold]gone.onnx", "[bold]gone.onnx")
    refuses_model("hf://owner", "hf://owner/repo")


def test_unsupported_operators_come_in_one_message(refuses_model):
    model = models.build(UNSUPPORTED)
    model.opset_import.append(onnx.helper.make_opsetid("custom", 1))
    onnx.save(model, "bad.onnx")
    refuses_model("bad.onnx", "bad.onnx", "Frobnicate", "Twiddle", dims={})


def test_an_unknown_dimension_lists_the_models_own(refuses_model):
    refuses_model("model.onnx", "model.onnx", "lenght", "length", dims={"batch": 1, "lenght": 2})


def test_a_file_that_is_no_database(refuses_model, refuses):
    Path("notes.txt").write_text("These are not records.\n" * 50)
    refuses_model("model.onnx", "notes.txt", db="notes.txt")
    for words in (["targets"], ["db", "stats"], ["db", "upgrade"]):
        refuses([*words, "--db", "notes.txt"], "notes.txt")


def test_a_database_from_a_newer_release(refuses_model, refuses):
    with open_store("future.db"):
        pass
    with closing(sqlite3.connect("future.db")) as connection, connection:
        connection.execute("UPDATE alembic_version SET version_num = '9999'")
    refuses_model("model.onnx", "future.db", "newer", db="future.db")
    for words in (["targets"], ["db", "stats"], ["db", "upgrade"]):
        refuses([*words, "--db", "future.db"], "future.db", "newer")


@pytest.mark.parametrize(
    ("inputs", "words"),
    [
        ({"feature": FEATURES}, ["'feature'", "features"]),
        ({}, ["features"]),
        ({"features": FEATURES[:1]}, ["features", "40"]),
        ({"features": FEATURES.astype("complex64")}, ["features", "complex64", "float32"]),
    ],
)
def test_a_wrong_input(refuses, inputs, words):
    with refused(*words):
        tunewell.load("model.tw").run(inputs)
    np.savez("in.npz", **inputs)
    refuses(["run", "model.tw", "--inputs", "in.npz", "--outputs", "out.npz"], "in.npz", *words)
    refuses(["bench", "model.tw", "--inputs", "in.npz"], "in.npz", *words)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda data: b"",
        lambda data: data[:-100],
        lambda data: data[:-100] + bytes([data[-100] ^ 1]) + data[-99:],
    ],
)
def test_a_damaged_program(refuses_program, spoil):
    Path("bad.tw").write_bytes(spoil(Path("model.tw").read_bytes()))
    refuses_program("bad.tw")


def test_a_program_for_instructions_that_this_cpu_lacks(refuses_program):
    executable = read_executable("model.tw")
    target = replace(executable.target, features=(*executable.target.features, "avx4096"))
    write_executable(replace(executable, target=target), "future.tw")
    refuses_program("future.tw", "avx4096")
    assert tunewell.load("future.tw", "model.tw").target == tunewell.load("model.tw").target


@pytest.mark.parametrize(
    ("name", "argument", "word"),
    [
        *(
            (name, argument, word)
            for name in ("tune", "compile")
            for argument, word in [
                ({"threads": 0}, "threads"),
                ({"threads": "2"}, "threads"),
                ({"target": "pentium9"}, "pentium9"),
                ({"external": ["tensorrt"]}, "external"),
                ({"dims": {"batch": -1, "length": 9}}, "batch"),
                ({"dims": {"batch": [1, -2], "length": 9}}, "batch"),
                ({"dims": {"batch": [], "length": 9}}, "empty list"),
                ({"dims": {"batch": range(1, 10), "length": range(9)}}, "81 combinations"),
                ({"dims": [2, 9]}, "dims"),
                ({"shapes": {"feature": (2, 9, 40)}}, "features"),
                ({"db": 3}, "db"),
                ({"model": 3}, "int"),
            ]
        ),
        ("tune", {"seconds": 0}, "seconds"),
        ("tune", {"seconds": float("nan")}, "seconds"),
        ("tune", {"trials": 0}, "trials"),
        ("tune", {"seed": "x"}, "seed"),
        ("compile", {"missing": "ignore"}, "ignore"),
    ],
)
def test_a_bad_argument(tmp_path, monkeypatch, name, argument, word):
    monkeypatch.chdir(tmp_path)
    db = "new.db" if name == "tune" else None
    with refused(word):
        getattr(tunewell, name)(**{"model": models.dense(), "db": db, "dims": DIMS} | argument)


@pytest.mark.parametrize("name", ["tune", "compile"])
def test_bad_options(refuses, name):
    for options, word in [
        (["--dim", "batch"], "batch_size=1"),
        (["--dim", "batch=two"], "batch=two"),
        (["--dim", "batch=1", "--dim", "batch=2"], "twice"),
        (["--shape", "features=2,9,40"], "1x3x224x224"),
        (["--threads", "many"], "--threads"),
        ([*DIM_OPTIONS, "-o", "nowhere/new.tw"], "nowhere/new.tw"),
        ([*DIM_OPTIONS, "-o", "."], "folder"),
        ([*DIM_OPTIONS, "-o", "model.onnx"], "also reads"),
        ([*DIM_OPTIONS, "-o", "new.db"], "also reads"),
    ]:
        refuses([name, "model.onnx", "--db", "new.db", "-o", "new.tw", *options], word)


@pytest.mark.parametrize("name", ["tune", "compile"])
def test_an_output_never_replaces_the_database(refuses, monkeypatch, name):
    with open_store("team.db"):
        pass
    words = [name, "model.onnx", *DIM_OPTIONS, "-o", "team.db"]
    refuses([*words, "--db", "sqlite:///team.db"], "also reads")
    monkeypatch.setenv("TUNEWELL_DB", "team.db")
    refuses(words, "also reads")


def test_a_bad_npz(refuses):
    np.savez("whole.npz", features=FEATURES)
    Path("cut.npz").write_bytes(Path("whole.npz").read_bytes()[:500])
    np.save("plain.npy", FEATURES)
    np.savez("pickled.npz", features=np.array([{}], dtype=object))
    for file in ("gone.npz", "cut.npz", "plain.npy", "pickled.npz"):
        refuses(["run", "model.tw", "--inputs", file, "--outputs", "out.npz"], file, "savez")
