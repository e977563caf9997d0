"""Make DuckDB connections, with bounded memory, a private place to spill, and Ctrl-C.

Starting DuckDB takes several times longer than most queries. So one engine outlives the call, with
no file, lock or thread, and the store is attached to it for as long as a connection lasts.
"""

import atexit
import os
import secrets
import shutil
import tempfile
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import cache
from pathlib import Path

import duckdb
from duckdb import DuckDBPyConnection as Connection

from agentreach.process.files import private_folder
from agentreach.process.threads import after_fork
from agentreach.protocol.canonical import digest
from agentreach.protocol.errors import BadInput, StoreError
from agentreach.tracing import interrupting

MEMORY_VARIABLE = "AGENTREACH_MEMORY_LIMIT"
MEMORY_LIMIT = "800MB"
MOST_THREADS = 4
"""Each needs its share of the memory."""
SPILL = ".spill"
SMALL_STORE_BYTES = 24 * 2**20
BULK_BYTES = 2**20


_idle: list[Connection] = []
"""At most one, which keeps its engine alive."""
_lock = threading.Lock()


def connect(path: Path, *, read_only: bool, adding: int | None = None) -> Connection:
    """Raises ConnectionException if this process has the file open in the other mode.

    `adding` is the size of the events to be loaded, if the connection is for nothing else.
    """
    engine = f":memory:agentreach-{os.getpid()}-{digest(str(path))}"
    db = _connect(engine)
    _keep(None)
    try:
        db.execute(f"SET VARIABLE engine = '{engine}'")
        if not is_alone(db):
            if not read_only:
                raise duckdb.ConnectionException(f"{path} is being read")
        elif _is_open_here(db, path):
            # The user's own connection, whose lock a second opening of the file would drop.
            db.close()
            return _connect(path, read_only)
        else:
            _bound_memory(db, _spill_folder(path))
            _attach(db, path, read_only, adding)
        return db.execute("USE traces")
    except BaseException:
        db.close()
        raise


def _attach(db: Connection, path: Path, read_only: bool, adding: int | None) -> None:
    """A checkpoint rewrites row groups until they are full, which leaves a small store half empty.

    So that has small ones. A large store is read faster in few, and gets them by that rewriting.
    """
    is_small = adding is not None and path.stat().st_size + adding // 4 < SMALL_STORE_BYTES
    options = "ROW_GROUP_SIZE 4096" if is_small else f"READ_ONLY {read_only}"
    db.execute(f"ATTACH {literal(path)} AS traces ({options})")
    if not read_only:
        in_bulk = is_small and (adding or 0) > BULK_BYTES
        db.execute("SET max_vacuum_tasks = 0" if in_bulk else "RESET max_vacuum_tasks")
        _clear_spill(path)


def in_memory() -> Connection:
    db = _connect(":memory:")
    _bound_memory(db, _spill_folder(None))
    return db


def _connect(database: str | Path, read_only: bool = False) -> Connection:
    db = duckdb.connect(database, read_only=read_only)
    interrupting.watch(db)
    # Set afterwards and not through `config=`, so that a user's own connection can coexist.
    return db.execute("SET autoinstall_known_extensions = false; SET enable_progress_bar = false")


def release(db: Connection) -> None:
    """Close a connection and keep its engine. After a plain `close` the next call starts one."""
    with closing(db), suppress(duckdb.Error):
        engine, spill = db.execute(
            "SELECT getvariable('engine'), current_setting('temp_directory')"
        ).fetchall()[0]
        # An engine holds on to the folder that it has spilled into.
        if engine and is_alone(db) and not Path(spill).exists():
            idle = duckdb.connect(engine)
            db.close()
            # With no threads, the process can still fork.
            _keep(idle.execute("DETACH traces; SET threads = 1; SET async_threads = 0"))


def _keep(idle: Connection | None) -> None:
    with _lock:
        while _idle:
            _idle.pop().close()
        _idle.extend([idle] if idle else [])


def is_alone(db: Connection) -> bool:
    """Whether no other connection of this process shares the file."""
    return db.execute("FROM duckdb_connection_count()").fetchall() == [(1,)]


def _is_open_here(db: Connection, path: Path) -> bool:
    """DuckDB looks for a conflict, then at the options, and only then would it open the file."""
    try:
        db.execute(f"ATTACH {literal(path)} AS traces (only_asking true)")
    except duckdb.BinderException:
        return False
    except duckdb.ResourceInUseException:
        pass
    return True


def _bound_memory(db: Connection, spill: Path) -> None:
    # DuckDB makes this folder when it needs it, and removes it when the engine ends.
    db.execute(f"SET temp_directory = {literal(spill / secrets.token_hex(8))}; RESET threads")
    limit = os.environ.get(MEMORY_VARIABLE)
    if not limit and (os.cpu_count() or 1) > MOST_THREADS:
        db.execute(f"SET threads = least({MOST_THREADS}, current_setting('threads'))")
    try:
        db.execute(f"SET memory_limit = {literal(limit or MEMORY_LIMIT)}")
    except duckdb.Error:
        raise BadInput(f"{MEMORY_VARIABLE} must be a size such as 4GB, not {limit!r}") from None


def _clear_spill(path: Path) -> None:
    """Nobody else has the file now, so what is there was left by a process that was killed."""
    for left in path.with_name(SPILL).glob("*/"):
        shutil.rmtree(left, ignore_errors=True)


def _spill_folder(path: Path | None) -> Path:
    if path and os.access(path.parent, os.W_OK):
        with suppress(OSError):
            return private_folder(path.with_name(SPILL))
    return Path(_own_folder(os.getpid()).name)


@cache
def _own_folder(process: int) -> tempfile.TemporaryDirectory[str]:
    folder = tempfile.TemporaryDirectory(prefix="agentreach-", ignore_cleanup_errors=True)
    atexit.register(folder.cleanup)
    return folder


def literal(text: str | Path) -> str:
    """For the statements that take no parameters."""
    return "'" + str(text).replace("'", "''") + "'"


@contextmanager
def plain_errors() -> Iterator[None]:
    try:
        with interrupting.on_ctrl_c():
            yield
    except duckdb.OutOfMemoryException as error:
        raise StoreError(
            f"{str(error).splitlines()[0]}. To allow more memory, set {MEMORY_VARIABLE}, "
            "such as to 4GB"
        ) from None


def _forget_parent() -> None:
    global _lock
    _lock = threading.Lock()


after_fork(_forget_parent)
