"""A command that fails leaves nothing behind, and shows no secret."""

import json
import os
import resource
import subprocess

import pytest
from psycopg.conninfo import make_conninfo

import tunewell
from tests.compiling import TARGET, record_all
from tests.services import SCRIPT
from tests.tunewell import models
from tunewell.compiler.pipeline import prepare
from tunewell.database import open_store

MODEL = ["model.onnx", *models.DIM_OPTIONS]


@pytest.mark.parametrize(
    "words",
    [
        ["compile", *MODEL, "--db", "taem.db", "-o", "new.tw"],
        ["compile", *MODEL, "--missing", "error", "--write-lock", "new.lock", "-o", "new.tw"],
        ["tune", *MODEL, "--db", "new.db", "--target", "neoverse-n1", "-o", "new.tw"],
        ["db", "import", "model.onnx", "--db", "new.db"],
        ["db", "stats", "--db", "taem.db"],
        ["token", "create", " ", "--db", "new.db"],
        ["run", "model.tw", "--inputs", "model.onnx", "--outputs", "new.npz"],
    ],
    ids=" ".join,
)
def test_a_mistake_leaves_nothing(folder, command, words):
    assert command(*words).returncode == 2
    assert sorted(os.listdir()) == ["model.onnx", "model.tw"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "words",
    [
        ["compile", *MODEL, "--write-lock", "new.lock", "-o", "new.tw"],
        ["export", "model.tw", "-o", "new/folder"],
        ["db", "upgrade", "--db", "new.db"],
    ],
    ids=" ".join,
)
def test_a_full_disk_leaves_nothing(folder, words):
    def fill():
        resource.setrlimit(resource.RLIMIT_FSIZE, (8000, 8000))

    done = subprocess.run([SCRIPT, *words], preexec_fn=fill, capture_output=True, text=True)
    assert done.returncode == 2 and "Traceback" not in done.stderr
    assert sorted(os.listdir()) == ["model.onnx", "model.tw"]


@pytest.mark.parametrize(
    "address",
    [
        " postgresql://u:hunter2@127.0.0.1:1/d",
        "'postgresql://u:hunter2@127.0.0.1:1/d'",
        "jdbc:postgresql://127.0.0.1:1/d?user=u&password=hunter2",
        "jdbc:postgresql://u:hunter2@127.0.0.1:1/d",
        "postgresql//u:hunter2@127.0.0.1:1/d",
        "postgresql:/u:hunter2@127.0.0.1:1/d",
        "postgresql://u:a@hunter2@127.0.0.1:1/d",
        "mysql://u:hunter2@127.0.0.1:1/d",
        "u:hunter2@127.0.0.1:1/d",
        "host=127.0.0.1 port=1 password=hunter2",
        "http://u:hunter2@127.0.0.1:1",
    ],
)
def test_no_password_is_shown_or_becomes_a_files_name(folder, command, address):
    for words in ["db", "upgrade", "--db", address], ["targets", address]:
        done = command(*words)
        assert done.returncode == 2 and "hunter2" not in done.stdout + done.stderr
    with pytest.raises(tunewell.Error) as caught:
        tunewell.compile("model.onnx", db=address)
    assert "hunter2" not in str(caught.value)
    assert sorted(os.listdir()) == ["model.onnx", "model.tw"]


def test_libpqs_settings_name_a_database(command, postgres_url):
    assert (
        command("db", "upgrade", "--db", make_conninfo(postgres_url, sslmode="disable")).returncode
        == 0
    )


def test_revoking_never_repeats_a_secret(folder, command):
    secret = command("token", "create", "ana").stdout.strip()
    for words in [secret[:-1]], [secret[3:]], ["ana", secret], [secret]:
        done = command("token", "revoke", *words)
        assert secret[5:-5] not in done.stdout + done.stderr
    assert json.loads(command("token", "list", "--json").stdout)["tokens"][0]["revoked"]


@pytest.mark.parametrize(
    ("tuned", "compiled"),
    [
        ({"batch": 1, "length": 9}, {"length": 9}),
        ({"batch": 1, "length": 9}, {"batch": 4, "length": 9}),
        ({"batch": [1], "length": 9}, {"batch": 4, "length": 9}),
        ({"batch": [1], "length": 9}, {"batch": [4], "length": 9}),
    ],
)
def test_records_at_other_sizes_are_pointed_out(folder, tuned, compiled, recwarn):
    with open_store("team.db") as store:
        record_all(prepare("model.onnx", tuned), store, TARGET)
    tunewell.compile("model.onnx", db="team.db", threads=1, dims=tuned)
    tunewell.compile(models.convnet(), db="team.db", threads=1)
    assert not recwarn
    with pytest.warns(UserWarning, match="1 kernel exist only for other sizes"):
        tunewell.compile("model.onnx", db="team.db", threads=1, dims=compiled)
