"""The commands that run a service. They log JSON on standard error until they are stopped."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from tunewell.cli.options import Json, Server, SqlDb, user_path
from tunewell.cli.output import print_json

if TYPE_CHECKING:
    from tunewell.service.serve import Running


def serve(
    db: SqlDb = None,
    host: Annotated[str, Option(metavar="H", help="0.0.0.0 lets other machines in")] = "127.0.0.1",
    port: Annotated[int, Option(metavar="P", min=0, max=65535, help="0 takes a free one")] = 8765,
    workers: Annotated[
        int, Option(metavar="N", min=0, max=64, help="Workers to run on this machine")
    ] = 1,
    data: Annotated[
        Path | None,
        Option(
            callback=user_path,
            metavar="DIR",
            help="Keeps models and programs. Default: $TUNEWELL_DATA, else DB.files",
        ),
    ] = None,
    prefix: Annotated[
        str | None, Option(metavar="PATH", help="Serve under this path. Default: $TUNEWELL_PREFIX")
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

        with running_server(load_settings(db, data, prefix), host, port, workers) as running:
            _greet(running, as_json)
            wait_for_signal()


def _greet(running: "Running", as_json: bool) -> None:
    from tunewell.database.keyring import secret_file

    url, own = running.url, running.token
    file = str(secret_file(own.id)) if own else None
    # Output that goes to no terminal may be kept as a log, so only a first start shows it there.
    link = f"{url}/#token={own.secret}" if own and (own.new or sys.stdout.isatty()) else None
    if as_json:
        print_json({"url": url, "sign_in": link, "token_file": file})
        return
    lines = [f"Serving at {url}; Ctrl-C stops it"]
    lines += [f"Sign in at {link}"] if link else []
    lines += [f"Your admin token is in {file}, where your own commands find it"] if file else []
    print("\n".join(lines), flush=True)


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
        from tunewell.compiler.target.host import host_target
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
