"""The tables of a service of release 0.1, after one tune job of a dynamic model."""

from tests.database.test_schema import load_file, load_server
from tests.service.bodies import walk
from tests.service.live import bearer, running
from tunewell.database.service_tables import tokens
from tunewell.service.storage.tokens import hash_secret

DUMP = "0002-service"


def test_its_jobs_models_and_tokens_open_whole(sql_db, tmp_path):
    if sql_db.startswith("postgresql"):
        load_server(DUMP, sql_db, tmp_path)
    else:
        load_file(DUMP, sql_db)
    with running(tmp_path, sql_db) as live:
        with live.store.connector.transaction(write=True) as connection:
            connection.execute(tokens.update(), {"hash": hash_secret("tw_ada")})
        live.http.headers.update(bearer("tw_ada"))
        assert live.http.get("/v1/me").json() == {"name": "ada", "role": "admin"}
        [model], [job] = walk(live, "/v1/models", 9), walk(live, "/v1/jobs", 9)
        assert (model["name"], job["model"]) == ("dense.onnx", model["id"])
        assert (job["state"], job["trials"], job["measured"]) == ("succeeded", 4, [])
        events = live.http.get(f"/v1/jobs/{job['id']}/events").text
        assert events.count("event: ") == 15

        page = live.http.get(f"/jobs/{job['id']}").text
        assert "exact record" in page and "data-chart" in page and "largest size" in page
        assert "batch = 2,8" in live.http.get(f"/models/{model['id']}").text
