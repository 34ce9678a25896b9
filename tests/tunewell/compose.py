"""docker-compose.yml without a Docker engine: its services as plain processes on loopback."""

import os
import re
import shlex
import shutil
import subprocess
from contextlib import ExitStack

import psycopg
import yaml
from psycopg import sql

from tests import postgres
from tests.programs import lacking
from tests.services import PATIENCE, Processes, free_port, wait_for
from tests.tunewell.manual import PATH, ROOT


def config(folder):
    """Compose's `config` of a copy of the file in `folder`, which reads that folder's .env."""
    shutil.copy(ROOT / "docker-compose.yml", folder)
    # It needs no engine, and must not find the user's.
    env = {"PATH": PATH, "HOME": os.environ["HOME"], "DOCKER_HOST": f"unix://{folder}/none"}
    options = {"cwd": folder, "env": env, "capture_output": True, "text": True}
    for client in (["docker", "compose"], ["docker-compose"]):
        if (
            shutil.which(client[0])
            and not subprocess.run([*client, "version"], **options).returncode
        ):
            return subprocess.run([*client, "config"], **options)
    lacking("Docker Compose is not installed (on Debian: apt-get install docker-compose)")


class Project(ExitStack):
    """What `docker compose` would run in a folder."""

    def __init__(self, folder):
        super().__init__()
        self.folder, self.started = folder, []
        self._port, self._postgres = free_port(), None
        self.url = f"http://127.0.0.1:{self._port}"
        (folder / "files").mkdir(parents=True)

    def shell(self, script):
        """Run the manual's commands, and give their standard output."""
        output = ""
        for line in script.splitlines():
            match shlex.split(line):
                case ["docker", "compose", "build"]:
                    pass
                case ["docker", "compose", "up", "-d", "--wait", "postgres"]:
                    self._start_postgres()
                case ["docker", "compose", "up", "-d", "--scale", scale]:
                    self._up(workers=int(scale.removeprefix("worker=")))
                case _:
                    line = re.sub(r"docker compose (?:run --rm|exec) -T (\w+)", self._inside, line)
                    output += self._run(["bash", "-ec", self._here(line)], check=True).stdout
        return output

    def healthy(self, name):
        kind, *command = self._services[name]["healthcheck"]["test"]
        assert kind == "CMD"
        return not self._run(map(self._here, command), self._environment(name)).returncode

    def _start_postgres(self):
        """What the image does on its first start."""
        self._services = yaml.safe_load(config(self.folder).stdout)["services"]
        if self._postgres:
            return
        service = self._services["postgres"]
        given = service["environment"]
        settings = dict(each.split("=") for each in service["command"][2::2])
        self._postgres = self.enter_context(postgres.running_server(fsync="off", **settings))
        self._processes = self.enter_context(Processes(self.folder))
        user, name = (sql.Identifier(given[f"POSTGRES_{key}"]) for key in ("USER", "DB"))
        with psycopg.connect(self._postgres.url("postgres"), autocommit=True) as connection:
            connection.execute(sql.SQL("CREATE DATABASE {}").format(name))
            password = given["POSTGRES_PASSWORD"]
            connection.execute(sql.SQL("ALTER ROLE {} PASSWORD {}").format(user, password))
        assert self.healthy("postgres")

    def _up(self, workers):
        self._start_postgres()
        for name, count in (("server", 1), ("worker", workers)):
            # A restored backup may hold a fresh heartbeat of an earlier worker on this host.
            wait_for(lambda name=name: not self.healthy(name), f"no {name}")
            command = list(map(self._here, self._services[name]["command"]))
            new = [self._processes.start(*command, **self._environment(name)) for _ in range(count)]
            self.started += new
            wait_for(lambda new=new: all(p.output or not p.running for p in new), f"the {name}")
            assert all(process.running for process in new)
            assert self.healthy(name)

    def _inside(self, found):
        self._start_postgres()
        return shlex.join(["env", *map("=".join, self._environment(found[1]).items())])

    def _environment(self, name):
        given = self._services[name]["environment"]
        env = {key: self._here(value) for key, value in given.items()}
        if name == "postgres":  # In its container, tools reach it through a trusted socket.
            env |= {"PGHOST": "127.0.0.1", "PGPORT": str(self._postgres.port)}
            env |= {"PGPASSWORD": given["POSTGRES_PASSWORD"]}
        return env | {"PATH": os.pathsep.join([PATH, str(postgres.binaries())])}

    def _here(self, text):
        """Addresses and volumes, as they are on this machine."""
        places = {"0.0.0.0": "127.0.0.1", "//server:": "//127.0.0.1:"}
        if self._postgres:
            places["@postgres:5432"] = f"@127.0.0.1:{self._postgres.port}"
        for there, here in places.items():
            text = text.replace(there, here)
        text = re.sub(r"(?<![\w-])8765\b", str(self._port), text)
        return re.sub(r"(?<!\S)/data\b", str(self.folder / "files"), text)

    def _run(self, command, env=None, check=False):
        done = subprocess.run(
            list(command),
            cwd=self.folder,
            env=os.environ | (env or {}),
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )
        assert not (check and done.returncode), done.stderr
        return done
