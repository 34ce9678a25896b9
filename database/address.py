"""Reading a server's address as people paste it.

A password can be anywhere in text that does not parse, so no error here repeats the text.
"""

import os
import re
from dataclasses import dataclass, field

import sqlalchemy as sa

from tunewell.compiler.errors import Error
from tunewell.compiler.system.passwords import holds_password, redacted

_EXAMPLE = "postgresql://USER:PASSWORD@HOST:PORT/NAME"
_KEYWORDS = (
    "host|hostaddr|port|dbname|user|password|passfile|service|options|ssl[a-z]+|connect_timeout"
    "|application_name"
)
_SETTINGS = re.compile(rf"(?i)({_KEYWORDS})\s*=")
_URL = re.compile(r"(?s)([\w+]+)(:/.*)")
_LOGIN = re.compile(r"[\w+]+://([^:/]*(:[^@]*)?@)?")
_QUERY = re.compile(rf"(?i)\?(\w+=[^&@]*&)*({_KEYWORDS})=")
_LIBPQ_HOSTS = re.compile(r"(?i)%2F|[^/?]*,")  # a socket's folder, or a list of hosts
# A scheme without its slashes or its colon, a host with a port, and a login with no scheme.
_BROKEN_URL = re.compile(
    r"(?is).*://|(postgres\w*|https?|sqlite|jdbc)(\+\w+)?([:;]|//)"
    r"|[\w.-]+:\d+($|[/:])|[^/]*:.*@"
)


@dataclass(frozen=True, slots=True)
class Server:
    url: sa.URL = field(repr=False)
    shown: str


@dataclass(frozen=True, slots=True)
class Service:
    address: str = field(repr=False)
    shown: str


# libpq's settings that choose a database, and the variables that it takes them from.
_LIBPQ_VARIABLES = {
    "host": "PGHOST",
    "hostaddr": "PGHOSTADDR",
    "port": "PGPORT",
    "dbname": "PGDATABASE",
    "user": "PGUSER",
    "service": "PGSERVICE",
}


def further_address(url: sa.URL) -> dict[str, str]:
    """What chooses a PostgreSQL database besides the host, port and name in its URL."""
    in_url = {"host": url.host, "port": url.port, "dbname": url.database, "user": url.username}
    found = {
        key: os.environ.get(name) for key, name in _LIBPQ_VARIABLES.items() if not in_url.get(key)
    }
    if found.get("port") == "5432":  # the default
        del found["port"]
    found |= {
        k: ",".join(values) for k, values in url.normalized_query.items() if k in _LIBPQ_VARIABLES
    }
    user = found.pop("user", url.username)
    if not (url.database or found.get("dbname")):
        found["dbname"] = user
    if found.get("service"):
        found["servicefile"] = os.environ.get("PGSERVICEFILE")
    return {key: value for key, value in sorted(found.items()) if value}


def names_database(url: sa.URL) -> bool:
    """As opposed to leaving libpq to try the user's name."""
    given = (
        url.query.get(key) or os.environ.get(_LIBPQ_VARIABLES[key]) for key in ("dbname", "service")
    )
    return bool(url.database or any(given))


def is_address(text: str) -> bool:
    """Whether it is meant as a URL or as libpq's settings, even if it is no valid one."""
    return any(p.match(text) for p in (_URL, _SETTINGS, _BROKEN_URL)) or holds_password(text)


def parse_address(text: str) -> Server | Service | sa.URL:
    """A plain URL is SQLite's."""
    if _SETTINGS.match(text):
        return _server(_from_settings(text))
    if not (parts := _URL.fullmatch(re.sub("(?i)^jdbc:", "", text))):
        raise _malformed("it does not begin with a scheme and ://")
    scheme, rest = parts[1].lower(), parts[2]
    if scheme in ("http", "https"):
        return Service(scheme + rest, redacted(scheme + rest).partition("?")[0])
    scheme = re.sub(r"^postgres\b", "postgresql", scheme)  # libpq takes both.
    if (backend := scheme.partition("+")[0]) not in ("postgresql", "sqlite"):
        known = f" {scheme}://..." if rest.startswith("//") else ""
        raise Error(
            f"the database{known} is neither SQLite nor PostgreSQL; give the path of a SQLite "
            "file, a postgresql:// URL or the address of a service"
        )
    url = _from_url(scheme + rest)
    return _server(url) if backend == "postgresql" else url


def _from_url(text: str) -> sa.URL:
    if query := _QUERY.search(text):  # SQLAlchemy would take an @ in there for the login's end.
        text = text[: query.start()] + text[query.start() :].replace("@", "%40")
    if not (login := _LOGIN.match(text)):
        raise _malformed("its scheme has only one slash after it")
    if text.startswith("postgresql") and "@" in text[login.end() :]:
        raise Error("the database URL has a second @; write it as %40 in a password")
    if text.startswith("postgresql") and _LIBPQ_HOSTS.match(text, login.end()):
        driver, _, rest = text.partition("://")
        return _from_settings(f"postgresql://{rest}").set(drivername=driver)
    try:
        return sa.make_url(text)
    except (sa.exc.ArgumentError, ValueError):
        raise _malformed("its host or its port cannot be read") from None


def _from_settings(text: str) -> sa.URL:
    import psycopg  # Slow to load.

    try:
        given = {k: str(v) for k, v in psycopg.conninfo.conninfo_to_dict(text).items()}
    except (psycopg.Error, ValueError):
        if text.startswith("postgresql://"):
            raise _malformed("its hosts or its options cannot be read") from None
        raise Error(
            "the database's settings are not well formed; write libpq's keywords, as in "
            "host=HOST dbname=NAME user=USER password='IN QUOTES', with spaces between them"
        ) from None
    # A socket's folder, or a list of hosts, fits only in the query.
    host = given.pop("host") if re.fullmatch(r"[\w.-]+", given.get("host", "")) else None
    port = int(given.pop("port")) if host and given.get("port", "").isdecimal() else None
    user, name = given.pop("user", None), given.pop("dbname", None)
    return sa.URL.create("postgresql", user, None, host, port, name, given)


def _server(url: sa.URL) -> Server:
    """The driver and the server repeat all that they refuse, but for a password in its place."""
    hosts, port = url.query.get("host"), url.query.get("port")
    if isinstance(hosts, str) and isinstance(port, str) and "," not in port:
        # libpq takes one port for all hosts, and SQLAlchemy does not.
        url = url.update_query_dict({"port": ",".join([port] * len(hosts.split(",")))})
    options = list(url.normalized_query.items())
    secret = [name in ("password", "sslpassword") for name, _ in options]
    public = [url.username, url.host, url.database]
    public += [
        f"{name}={values}"
        for (name, values), hidden in zip(options, secret, strict=True)
        if not hidden
    ]
    if any(holds_password(part) for part in public if part):
        raise _malformed("its password is not set apart from the rest")
    if any(secret) and not _are_options([name for name, _ in options[secret.index(True) :]]):
        raise _malformed("an unknown option follows its password, in which & must be %26")
    if url.username and isinstance(password := url.query.get("password"), str):
        url = url.set(password=password).difference_update_query(["password"])
    place = sa.URL.create(url.drivername, host=url.host, port=url.port, database=url.database)
    shown = place.render_as_string()
    return Server(url, shown.replace("://", "://***@", 1) if url.username else shown)


def _are_options(names: list[str]) -> bool:
    from psycopg import pq

    return set(names) <= {option.keyword.decode() for option in pq.Conninfo.get_defaults()}


def _malformed(cause: str) -> Error:
    return Error(
        f"the database's address is not well formed, as {cause}; write it like {_EXAMPLE} or "
        "http://HOST:PORT, or begin a file's path with ./"
    )
