"""The commands that manage a service's tokens, directly in its database."""

import sys
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Annotated, Literal

from typer import Argument, Option

from tunewell.cli.options import Json, SqlDb
from tunewell.cli.output import answer, print_json, print_table


def create(
    name: Annotated[str, Argument(metavar="NAME", help="The author of its jobs and records")],
    role: Annotated[
        Literal["records", "read", "write", "admin"], Option(help="Jobs and workers need write")
    ] = "write",
    db: SqlDb = None,
    as_json: Json = False,
) -> None:
    """Make a token, and print its secret once."""
    from tunewell.database import open_sql
    from tunewell.service.storage.tokens import create_token

    with open_sql(db) as store:
        token, secret = create_token(store, name, role)
    if as_json:
        print_json(asdict(token) | {"token": secret})
        return
    # The secret is alone on standard output, so that a shell can take it.
    print(
        f"Made the {role} token {token.id} in {store.connector.location}. "
        f"Give {name} this secret for $TUNEWELL_TOKEN; it cannot be shown again.",
        file=sys.stderr,
    )
    print(secret)


def show(db: SqlDb = None, as_json: Json = False) -> None:
    """List the tokens, revoked ones too."""
    from tunewell.database import open_sql
    from tunewell.service.storage.tokens import list_tokens

    with open_sql(db, create=False) as store:
        tokens = list_tokens(store)
    if as_json:
        print_json({"tokens": list(map(asdict, tokens))})
    elif not tokens:
        print(f"{store.connector.location} has no tokens; `tunewell token create` makes one")
    else:
        print_table(
            [asdict(t) | {"created": _date(t.created), "revoked": _date(t.revoked)} for t in tokens]
        )


def revoke(
    key: Annotated[str, Argument(metavar="TOKEN", help="Its id, its name or its secret")],
    db: SqlDb = None,
    as_json: Json = False,
) -> None:
    """Revoke a token. A running service refuses it from its next request."""
    from tunewell.database import open_sql
    from tunewell.service.storage.tokens import revoke_token

    with open_sql(db, create=False) as store:
        token = revoke_token(store, key)
    answer(as_json, asdict(token), f"Revoked the {token.role} token {token.id} of {token.name}")


def _date(time: float | None) -> str:
    return "-" if time is None else f"{datetime.fromtimestamp(time, UTC):%Y-%m-%d %H:%M} UTC"
