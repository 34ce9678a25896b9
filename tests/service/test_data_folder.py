"""A server deletes the files that its database does not know, so a folder has one owner."""

import os
import shutil

import pytest

from tests.service.bodies import upload
from tests.service.live import running
from tests.services import SCRIPT, Processes
from tunewell import Error
from tunewell.database import upgrade
from tunewell.service.settings import load_settings
from tunewell.service.storage.folder_mark import MARK

pytestmark = pytest.mark.slow


def with_an_old_model(folder, db=None):
    """Gives its files, which are old enough to be swept."""
    with running(folder, db) as live:
        upload(live)
        for path in live.settings.data.glob("*/*"):
            os.utime(path, (0, 0))
        return live.files()


@pytest.mark.parametrize("exists", [False, True])
def test_another_databases_folder_is_refused(tmp_path, sql_db, exists):
    files, typo = with_an_old_model(tmp_path, sql_db), tmp_path / "taem.db"
    if exists:
        upgrade(typo)
    with Processes(tmp_path) as processes:
        server = processes.start(SCRIPT, "serve", "--db", typo, "--data", "data", "--port", 0)
        assert server.wait() == 2 and "belongs to another database" in server.log
    assert typo.exists() == exists
    with running(tmp_path, sql_db) as live:
        assert live.files() == files


def test_a_folder_without_a_mark_is_adopted_and_loses_nothing_to_a_stranger(tmp_path):
    files = with_an_old_model(tmp_path)
    (tmp_path / "data" / MARK).unlink()
    with running(tmp_path, str(tmp_path / "taem.db")) as live:
        live.http.delete(f"/v1/models/{upload(live, 24)}")
        assert live.files() == files
    with running(tmp_path) as live:
        upload(live, 8)
        assert set(files) < set(live.files())
    with pytest.raises(Error, match="another database"), running(tmp_path, str(tmp_path / "c.db")):
        pass


def test_a_copy_of_a_database_does_not_sweep_the_originals_files(tmp_path):
    upgrade(tmp_path / "service.db")
    shutil.copy(tmp_path / "service.db", tmp_path / "copy.db")
    files = with_an_old_model(tmp_path)
    with running(tmp_path, str(tmp_path / "copy.db")) as live:
        upload(live, 24)
        assert set(files) < set(live.files())


def test_servers_that_only_the_environment_tells_apart_get_two_folders(monkeypatch):
    def folder(port):
        monkeypatch.setenv("PGPORT", port)
        return load_settings("postgresql://127.0.0.1/team").data

    usual = load_settings("postgresql://127.0.0.1/team").data
    assert folder("5432") == usual != folder("5433") != folder("5434")
