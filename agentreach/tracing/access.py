"""Take turns at the DuckDB file, which allows one writing process or several readers."""

import os
import re
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import duckdb
from duckdb import DuckDBPyConnection as Connection
from filelock import FileLock, Timeout

from agentreach.process.files import replacing
from agentreach.process.presence import is_present
from agentreach.process.threads import after_fork
from agentreach.protocol.errors import StoreError
from agentreach.tracing import connections, schema

BLOCK_SIZE = 16384
GATE_SECONDS = 2.0
STRANGER_SECONDS = 2.0
POLL_SECONDS = 0.005

# Within a process a file is open once, in one mode at a time.
_turns: defaultdict[Path, threading.RLock] = defaultdict(threading.RLock)
after_fork(_turns.clear)


def turn(path: Path) -> threading.RLock:
    return _turns[path]


def attach_new(db: Connection, path: Path, name: str) -> None:
    db.execute(f"ATTACH {connections.literal(path)} AS {name} (BLOCK_SIZE {BLOCK_SIZE})")


def create_if_missing(path: Path) -> None:
    if path.exists():
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_name(".create.lock")):
        if not path.exists():
            with replacing(path) as partial, closing(connections.in_memory()) as db:
                attach_new(db, partial, "traces")
                db.execute(";\n".join(["USE traces", "BEGIN", *schema.creation(), "COMMIT"]))


def open_in_memory() -> Connection:
    """An empty store, for a folder that has none and cannot be written."""
    db = connections.in_memory()
    db.execute(";\n".join(schema.creation()))
    return db


def can_write(path: Path) -> bool:
    return os.access(path.parent, os.W_OK) and (not path.exists() or os.access(path, os.W_OK))


@contextmanager
def writing(path: Path, patience: float, adding: int | None) -> Iterator[Connection | None]:
    """A connection that can write, or None if others stay in the way for `patience` seconds."""
    if "?" in str(path).removeprefix("\\\\?\\"):
        # It takes the rest for a URL's query, and puts its log in the wrong place.
        raise OSError(f"DuckDB cannot write in a folder with ? in its path; rename {path.parent}")
    deadline = time.monotonic() + patience
    mark = FileLock(_writer_mark(path))
    db = None
    try:
        with _gate(path), suppress(Timeout):
            mark.acquire(timeout=patience, poll_interval=POLL_SECONDS)
            db = _connect_until(path, deadline, adding)
        if db is None:
            mark.release()
        else:
            _migrate(db, path)
        yield db
        if db is not None:
            connections.release(db)
    finally:
        if db is not None:
            db.close()
        mark.release()


def _connect_until(path: Path, deadline: float, adding: int | None) -> Connection | None:
    while True:
        try:
            return connections.connect(path, read_only=False, adding=adding)
        except duckdb.ConnectionException:
            # The user's own read-only connection, in this process.
            return None
        except duckdb.Error as error:
            _raise_unless_locked(error, path)
            if time.monotonic() > deadline:
                return None
            time.sleep(POLL_SECONDS)


def open_to_read(path: Path) -> Connection:
    """Wait for any loader, but not for another program that holds the file for writing."""
    deadline = time.monotonic() + STRANGER_SECONDS
    with _gate(path):
        while True:
            try:
                return connections.connect(path, read_only=True)
            except duckdb.ConnectionException:
                # The user's own read-write connection, in this process.
                return connections.connect(path, read_only=False)
            except duckdb.Error as error:
                _raise_unless_locked(error, path)
                if is_present(_writer_mark(path)):
                    deadline = time.monotonic() + STRANGER_SECONDS
                elif time.monotonic() > deadline:
                    raise StoreError(_name_holder(error, path)) from None
                time.sleep(POLL_SECONDS)


def stored_version(db: Connection, path: Path) -> int:
    try:
        version: int = db.execute("SELECT version FROM store").fetchall()[0][0]
    except duckdb.CatalogException:
        raise StoreError(f"{path} is not an agentreach trace store; move it away") from None
    if version > schema.STORE_VERSION:
        raise StoreError(f"{path} was written by a newer agentreach; upgrade to read it")
    return version


def _migrate(db: Connection, path: Path) -> None:
    if steps := schema.MIGRATIONS[stored_version(db, path) - 1 :]:
        stamp = f"UPDATE store SET version = {schema.STORE_VERSION}"
        db.execute(";\n".join(["BEGIN", *steps, *schema.derived_creation(), stamp, "COMMIT"]))


def _writer_mark(path: Path) -> Path:
    return path.with_name(".write.lock")


@contextmanager
def _gate(path: Path) -> Iterator[None]:
    """Queue while connecting, or a stream of readers would starve a loader, and the reverse."""
    lock = FileLock(path.with_name(".gate.lock"))
    with suppress(Timeout, OSError):
        lock.acquire(timeout=GATE_SECONDS, poll_interval=POLL_SECONDS)
    try:
        yield
    finally:
        lock.release()


def _raise_unless_locked(error: duckdb.Error, path: Path) -> None:
    if not re.search("Could not set lock|used by another process|already open in", str(error)):
        raise StoreError(f"cannot open {path}: {error}") from None


def _name_holder(error: duckdb.Error, path: Path) -> str:
    holder = re.search(r"(?:held|open) in\s+(.+?\(PID \d+\))", str(error))
    return (
        f"{path} is held for writing by {holder[1] if holder else 'another program'}. Close it "
        "there, or open it with read_only=True. New events wait in the inbox; nothing is lost."
    )
