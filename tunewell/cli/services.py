"""The commands that run a service. They log JSON on standard error until they are stopped."""

from pathlib import Path
from typing import Annotated

from typer import Option

from tunewell.cli.options import Json, Server, SqlDb
from tunewell.cli.output import print_json


def serve(
    db: SqlDb = None,
    host: Annotated[
        str, Option(metavar="H", help="Any but loopback needs `tunewell token create` first")
    ] = "127.0.0.1",
    port: Annotated[int, Option(metavar="P", min=0, max=65535, help="0 takes a free one")] = 8765,
    workers: Annotated[
        int, Option(metavar="N", min=0, max=64, help="Workers to run on this machine")
    ] = 1,
    data: Annotated[
        Path | None,
        Option(
            metavar="DIR", help="Keeps models and programs. Default: $TUNEWELL_DATA, else DB.files"
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """Run the service: jobs over HTTP, and one database for a team."""
    from tunewell.service.lifetime import stopped_by_signals, wait_for_signal
    from tunewell.service.logs import log_as_json

    log_as_json()
    with stopped_by_signals():
        from tunewell.service.serve import running_server
        from tunewell.service.settings import load_settings

        with running_server(load_settings(db, data), host, port, workers) as url:
            if as_json:
                print_json({"url": url})
            else:
                print(f"Serving at {url}; Ctrl-C stops it", flush=True)
            wait_for_signal()


def worker(
    server: Server,
    db: SqlDb = None,
    child: Annotated[bool, Option("--child", hidden=True)] = False,
    as_json: Json = False,
) -> None:
    """Tune and compile a service's jobs on this machine."""
    from tunewell.service.lifetime import stop_with_parent, stopped_by_signals, wait_for_signal
    from tunewell.service.logs import log_as_json

    log_as_json()
    with stopped_by_signals():
        if child:
            stop_with_parent()
        from tunewell.compiler.host import host_target
        from tunewell.database import open_sql
        from tunewell.service.jobs.worker import worker as working
        from tunewell.service.settings import load_settings

        settings, target = load_settings(db), host_target().id
        with open_sql(settings.db, create=False) as store, working(settings, store, server) as me:
            if as_json:
                print_json({"id": me.id, "name": me.name, "target": target})
            elif not child:
                print(f"Working as {me.name} for {target}; Ctrl-C stops it", flush=True)
            wait_for_signal()
