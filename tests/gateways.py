"""A real nginx with TLS, and a real PgBouncer, each on a free loopback port."""

import os
import pwd
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import sqlalchemy as sa

from tests.programs import lacking
from tests.services import free_port, wait_for

# What docs/guide/service.md has goes in the place of LOCATION.
_NGINX = """
daemon off; master_process off; pid nginx.pid; error_log stderr;
events {}
http {
    access_log off;
    client_body_temp_path body; proxy_temp_path proxy;
    fastcgi_temp_path unused; uwsgi_temp_path unused; scgi_temp_path unused;
    server {
        listen 127.0.0.1:PORT ssl;
        ssl_certificate cert.pem; ssl_certificate_key key.pem;
        LOCATION
    }
}
"""
_PGBOUNCER = """
[databases]
* = host={url.host} port={url.port}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = scram-sha-256
auth_file = users
pool_mode = transaction
default_pool_size = {size}
"""


@contextmanager
def nginx(location):
    """Its address, and the file of its certificate."""
    with tempfile.TemporaryDirectory() as name:
        folder, port = Path(name), free_port()
        request = "req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj /CN=test"
        request += " -addext subjectAltName=IP:127.0.0.1"
        subprocess.run(["openssl", *request.split()], cwd=folder, check=True, capture_output=True)
        config = _NGINX.replace("PORT", str(port)).replace("LOCATION", location)
        (folder / "nginx.conf").write_text(config)
        with _running(
            "nginx", "nginx-light", ["-p", folder, "-c", "nginx.conf", "-e", "stderr"], folder, port
        ):
            yield f"https://127.0.0.1:{port}", folder / "cert.pem"


@contextmanager
def pgbouncer(db, size):
    """The URL of `db` through a pool of so many sessions, which clients share by transaction."""
    url, port = sa.make_url(db), free_port()
    with tempfile.TemporaryDirectory() as name:
        (folder := Path(name)).chmod(0o755)
        (folder / "users").write_text(f'"{url.username}" "{url.password}"\n')
        (folder / "pgbouncer.ini").write_text(_PGBOUNCER.format(url=url, port=port, size=size))
        user = {"user": pwd.getpwnam("nobody").pw_uid} if os.getuid() == 0 else {}
        with _running("pgbouncer", "pgbouncer", ["-q", "pgbouncer.ini"], folder, port, **user):
            yield url.set(port=port).render_as_string(hide_password=False)


@contextmanager
def _running(program, package, arguments, folder, port, **options):
    if not (path := shutil.which(program) or shutil.which(program, path="/usr/sbin")):
        lacking(f"{program} is not installed (on Debian: apt-get install {package})")

    def answers():
        assert process.poll() is None, f"{program} ended"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen([path, *arguments], cwd=folder, **options) as process:
        try:
            wait_for(answers, program)
            yield
        finally:
            process.kill()
