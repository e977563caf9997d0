"""Throwaway PostgreSQL, Redis and Temporal servers on loopback, for benchmarks and tests."""

import itertools
import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

PASSWORD = "s3cret-horse"


class NotInstalled(Exception):
    pass


def program(name: str) -> str:
    debian = sorted(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"))
    if found := shutil.which(name) or (debian and str(debian[-1])):
        return found
    raise NotInstalled(f"needs the program {name}; .ci/servers.sh installs it")


def free_port() -> int:
    """Below those that the system hands out, one of which could go to another while it is idle."""
    while True:
        with suppress(OSError):
            port = 20_000 + secrets.randbelow(12_000)
            socket.create_server(("127.0.0.1", port)).close()
            return port


class Server:
    """Keeps its port and files across `kill` and `start`."""

    process_options: dict[str, Any] = {}

    def __enter__(self) -> Self:
        self.folder = Path(tempfile.mkdtemp(prefix="agentreach-server-"))
        self.port = free_port()
        try:
            self.prepare()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *error: object) -> None:
        if hasattr(self, "_process"):
            self.kill()
        shutil.rmtree(self.folder, ignore_errors=True)

    def prepare(self) -> None:
        pass

    def command(self) -> list[Any]:
        raise NotImplementedError

    def ping(self) -> None:
        raise NotImplementedError

    def start(self) -> None:
        log_path = self.folder / "log"
        with log_path.open("ab") as log:
            self._process = subprocess.Popen(
                [str(word) for word in self.command()],
                cwd=self.folder,
                stdout=log,
                stderr=log,
                **self.process_options,
            )
        deadline = time.monotonic() + 120
        while self._process.poll() is None and time.monotonic() < deadline:
            with suppress(Exception):
                return self.ping()
            time.sleep(0.05)
        raise RuntimeError(f"the server did not start:\n{log_path.read_text()}")

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()


class Postgres(Server):
    def prepare(self) -> None:
        initdb, self._databases = program("initdb"), itertools.count()
        # PostgreSQL refuses to run as root.
        if os.name == "posix" and os.getuid() == 0:
            self.process_options = {"user": "nobody"}
            shutil.chown(self.folder, "nobody")
        (self.folder / "password").write_text(PASSWORD)
        options = ["-U", "agent", "--pwfile=password", "-A", "password", "--no-sync", "--no-locale"]
        subprocess.run(
            [initdb, "data", "-E", "UTF8", *options],
            cwd=self.folder,
            check=True,
            capture_output=True,
            **self.process_options,
        )

    def command(self) -> list[Any]:
        place = ["-D", "data", "-h", "127.0.0.1", "-p", self.port, "-k", ""]
        # Stores keep their connections until they are collected as garbage.
        return [program("postgres"), *place, "--max-connections=400"]

    def url(self, database: str = "postgres") -> str:
        return f"postgresql://agent:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def execute(self, sql: str) -> None:
        import psycopg

        with psycopg.connect(self.url(), autocommit=True) as db:
            db.execute(sql)

    def ping(self) -> None:
        self.execute("SELECT 1")

    def new_url(self) -> str:
        """An empty store. A schema, since a database takes much longer to make."""
        self.execute(f"CREATE SCHEMA {(name := f'store{next(self._databases)}')}")
        return f"{self.url()}?options=-csearch_path%3D{name}"

    def kill(self) -> None:
        """Its own way to crash: no checkpoint, and recovery from the log at the next start."""
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait()


class Redis(Server):
    def __init__(self, *options: str) -> None:
        self._options = options
        self._databases = itertools.count()

    def command(self) -> list[Any]:
        place = ["--bind", "127.0.0.1", "--port", self.port, "--requirepass", PASSWORD]
        durable = ["--appendonly", "yes", "--appendfsync", "always", "--save", ""]
        return [program("redis-server"), *place, *durable, "--databases", 1000, *self._options]

    def url(self, database: int = 0) -> str:
        return f"redis://:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def ping(self) -> None:
        import redis

        with redis.Redis.from_url(self.url(), retry=None) as client:
            client.dbsize()

    def new_url(self) -> str:
        return self.url(next(self._databases))


class Temporal(Server):
    """It keeps nothing on disk, so a restart loses every workflow."""

    process_options = {"env": os.environ | {"TEMPORAL_VERSION_CHECK_DISABLED": "1"}}

    @property
    def address(self) -> str:
        return f"127.0.0.1:{self.port}"

    def command(self) -> list[Any]:
        place = ["--ip", "127.0.0.1", "--port", self.port]
        # Priority orders each partition of a queue, so the order is strict only with one.
        for side in ("Read", "Write"):
            place += ["--dynamic-config-value", f"matching.numTaskqueue{side}Partitions=1"]
        return [program("temporal"), "server", "start-dev", "--headless", *place]

    def ask(self, *words: str) -> str:
        command = [program("temporal"), *words, "--address", self.address]
        options = {"check": True, "capture_output": True, "text": True, **self.process_options}
        return subprocess.run(command, **options).stdout

    def ping(self) -> None:
        socket.create_connection(("127.0.0.1", self.port)).close()
        self.ask("workflow", "count")
