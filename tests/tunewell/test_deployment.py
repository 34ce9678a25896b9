"""The Dockerfile, the Compose file, and the manual's steps to set up, back up and restore."""

import json
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import httpx2
import pytest
import yaml

from tests.services import Processes
from tests.tunewell import compose, models
from tests.tunewell.manual import ROOT, shell_blocks

pytestmark = pytest.mark.slow

SUBMIT = ["submit", "model.onnx", *models.DIM_OPTIONS, "--json", "--server"]
TUNE = ["--trials", "2", "--seconds", "600", "-o", "tuned.tw"]


def test_compose_has_no_default_secret_no_root_and_only_loopback(tmp_path):
    refused = compose.config(tmp_path)
    assert refused.returncode != 0
    assert "put POSTGRES_PASSWORD into .env" in refused.stderr

    (tmp_path / ".env").write_text("POSTGRES_PASSWORD=a/b@c\n")
    services = yaml.safe_load(compose.config(tmp_path).stdout)["services"]
    assert services["server"]["environment"]["PGPASSWORD"] == "a/b@c"
    assert services["worker"]["environment"]["TUNEWELL_TOKEN"] == ""

    (image_user,) = re.findall(r"(?m)^USER (\S+)", (ROOT / "Dockerfile").read_text())
    for name, service in services.items():
        assert service.get("user", image_user if "build" in service else "0") not in ("0", "root")
        assert service["healthcheck"] and service["volumes"]
        assert ("ports" in service) == (name == "server")
    assert all("turns" in str(services[name]["volumes"]) for name in ("server", "worker"))
    assert "127.0.0.1" in str(services["server"]["ports"])


def test_the_images_files_make_a_whole_wheel(tmp_path):
    source = tmp_path / "source"
    source.mkdir()
    for name in re.findall(r"(?m)^!(.*)", (ROOT / ".dockerignore").read_text()):
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, source / name)
    pip = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", tmp_path]
    subprocess.run([*pip, source], check=True)

    packages = ("compiler", "database", "migrations", "service", "tuner", "tunewell")
    files = (path.relative_to(ROOT) for name in packages for path in (ROOT / name).rglob("*.*"))
    wanted = {str(file).removeprefix("tunewell/") for file in files if file.suffix != ".pyc"}
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert {f"tunewell/{name}" for name in wanted} <= set(wheel.namelist())


@pytest.mark.usefixtures("postgres")
def test_compose_from_the_first_token_to_a_restored_backup(folder, command, monkeypatch):
    (set_up,) = shell_blocks("docs/guide/service.md", "With Docker Compose")
    back_up, restore, _ = shell_blocks("docs/guide/service.md", "Backing up")

    with compose.Project(folder / "first") as first:
        token = first.shell(set_up).strip()
        assert "TUNEWELL_TOKEN" in command(*SUBMIT, first.url).stderr
        monkeypatch.setenv("TUNEWELL_TOKEN", token)
        job = json.loads(command(*SUBMIT, first.url, *TUNE).stdout)
        first.shell(back_up)

        assert [process.stop() for process in reversed(first.started)] == [0, 0, 0]
        secrets = [token, *re.findall("=(.+)", (first.folder / ".env").read_text())]
        for process in first.started:
            assert process.family() == []
            assert all(json.loads(line)["message"] for line in process.log.splitlines())
            assert not any(secret in process.log for secret in secrets)

    with compose.Project(folder / "second") as second:
        for name in (".env", "tunewell.dump", "files.tar"):
            shutil.copy(first.folder / name, second.folder)
        second.shell(restore)
        assert_restored(second.url, job, folder, command, {"Authorization": f"Bearer {token}"})


def test_backing_up_sqlite(folder, command):
    back_up = shell_blocks("docs/guide/service.md", "Backing up")[-1]
    (elsewhere := folder / "elsewhere").mkdir()
    with Processes(folder) as processes:
        server = processes.serve("team.db", TUNEWELL_DATA="")
        job = json.loads(command(*SUBMIT, server.url, *TUNE).stdout)
        assert server.stop() == 0
    script = f"{back_up}rm -r team.db*\ntar -C elsewhere -xf backup.tar"
    subprocess.run(["bash", "-ec", script], check=True)
    with Processes(elsewhere) as processes:
        server = processes.serve("team.db", TUNEWELL_DATA="")
        secret = Path(server.ready()["token_file"]).read_text().strip()
        assert_restored(server.url, job, folder, command, {"Authorization": f"Bearer {secret}"})


def assert_restored(url, job, folder, command, headers):
    old = httpx2.get(f"{url}/v1/jobs/{job['id']}/artifact", headers=headers, trust_env=False)
    assert old.content == (folder / "tuned.tw").read_bytes()
    new = json.loads(command(*SUBMIT, url, "--kind", "compile").stdout)
    assert [kernel["schedule"] for kernel in new["report"]["kernels"]] == ["exact"]
