"""What every DuckDB connection gets: bounded memory, a private place to spill, and Ctrl-C."""

import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import duckdb
from duckdb import DuckDBPyConnection as Connection

from agentreach.process.files import private_folder
from agentreach.protocol.errors import BadInput, StoreError

MEMORY_VARIABLE = "AGENTREACH_MEMORY_LIMIT"
MEMORY_LIMIT = "1GB"
MOST_THREADS = 4
"""Each needs its share of the memory."""
SPILL = ".spill"


def connect(path: Path | None = None, *, read_only: bool = False) -> Connection:
    """With no path, to a database in memory."""
    db = duckdb.connect(path or ":memory:", read_only=read_only)
    # Set afterwards and not through `config=`, so that a user's own connection can coexist.
    db.execute("SET autoinstall_known_extensions = false; SET enable_progress_bar = false")
    if is_alone(db):
        _bound_memory(db, _spill_folder(path))
        if path and not read_only:
            # Nobody else has the file now, so these are from a process that was killed.
            for left in path.with_name(SPILL).glob("*/"):
                shutil.rmtree(left, ignore_errors=True)
    return db


def is_alone(db: Connection) -> bool:
    """Connections to one file share their settings, and a user's own keeps those that it has."""
    return db.execute("FROM duckdb_connection_count()").fetchall() == [(1,)]


def _bound_memory(db: Connection, spill: Path) -> None:
    # DuckDB makes this folder when it needs it, and removes it on closing.
    db.execute(f"SET temp_directory = {literal(spill / secrets.token_hex(8))}")
    limit = os.environ.get(MEMORY_VARIABLE)
    if not limit and (os.cpu_count() or 1) > MOST_THREADS:
        db.execute(f"SET threads = least({MOST_THREADS}, current_setting('threads'))")
    try:
        db.execute(f"SET memory_limit = {literal(limit or MEMORY_LIMIT)}")
    except duckdb.Error:
        db.close()
        raise BadInput(f"{MEMORY_VARIABLE} must be a size such as 4GB, not {limit!r}") from None


def _spill_folder(path: Path | None) -> Path:
    if path and os.access(path.parent, os.W_OK):
        with suppress(OSError):
            return private_folder(path.with_name(SPILL))
    return Path(_own_folder(os.getpid()).name)


@cache
def _own_folder(process: int) -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="agentreach-", ignore_cleanup_errors=True)


def literal(text: str | Path) -> str:
    """For the statements that take no parameters."""
    return "'" + str(text).replace("'", "''") + "'"


@contextmanager
def plain_errors() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        # How DuckDB reports Ctrl-C.
        if error.args == ("Query interrupted",):
            raise KeyboardInterrupt from None
        raise
    except duckdb.OutOfMemoryException as error:
        raise StoreError(
            f"{str(error).splitlines()[0]}. To allow more memory than {MEMORY_LIMIT}, "
            f"set {MEMORY_VARIABLE}, such as to 4GB"
        ) from None
