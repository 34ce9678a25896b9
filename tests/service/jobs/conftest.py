from contextlib import nullcontext

import pytest

from tests.service.jobs.team import Team
from tunewell.service.jobs import store as job_store


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def _shared_team(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("team")
    if request.param == "sqlite":
        database = nullcontext(str(folder / "team.db"))
    else:
        database = request.getfixturevalue("postgres").database()
    with database as db, Team(folder, db) as team:
        yield team


@pytest.fixture
def team(_shared_team):
    """Starting processes is slow, so tests share them, and each uses a network of its own."""
    yield _shared_team.restore()
    for job in job_store.list_jobs(_shared_team.store, 100).items:
        if not job.state.ended:
            job_store.cancel(_shared_team.store, job.id)
