"""A workspace's traces, for reading. Every read sees all that has been recorded so far."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import duckdb
from duckdb import DuckDBPyConnection as Connection
lazy import pandas as pd

from agentreach.process.progress import waiting
from agentreach.protocol.documents import suggest
from agentreach.protocol.errors import BadInput, StoreError, require_name
from agentreach.tracing import access, connections, inbox, loader, schema

Parameters = Sequence[Any] | Mapping[str, Any] | None
Row = dict[str, Any]

LOAD_PATIENCE_SECONDS = 0.2
CHANGE_PATIENCE_SECONDS = 10.0
_DISK_FAULTS = (duckdb.IOException, duckdb.TransactionException, duckdb.FatalException)
_CANNOT_WRITE = (OSError, *_DISK_FAULTS)


class _NotLoaded(StoreError):
    pass


def rows(db: Connection, sql: str, parameters: Parameters = None) -> list[Row]:
    return fetch_rows(db.execute(sql, parameters))


def fetch_rows(result: Connection) -> list[Row]:
    names: list[str] = []
    for name, *_ in result.description:
        # A join can repeat a name, and both columns must survive.
        while name in names:
            name += "_1"
        names.append(name)
    return [dict(zip(names, row, strict=True)) for row in result.fetchall()]


class TraceStore:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.path = folder / "traces.duckdb"
        self.inbox = folder / "inbox"
        self._open: Connection | None = None
        self._altered = False
        """A user's own statement may have changed DuckDB's settings."""

    @contextmanager
    def connect(self) -> Iterator[Connection]:
        """A read-only connection for one call. Nested calls share it, and see the same traces."""
        with self._turn("Reading the traces"):
            if self._open is not None:
                yield self._open
                return
            with closing(self._connect_up_to_date()) as db:
                self._open, self._altered = db, False
                try:
                    yield db
                finally:
                    self._open = None
                if not self._altered:
                    connections.release(db)

    @contextmanager
    def _turn(self, title: str) -> Iterator[None]:
        with waiting(title), access.turn(self.path), connections.plain_errors():
            yield

    def _connect_up_to_date(self) -> Connection:
        db = self._open_as_it_is()
        try:
            outdated = access.stored_version(db, self.path) < schema.STORE_VERSION
            if access.can_write(self.path) and (outdated or loader.has_work(db, self.inbox)):
                connections.release(db)
                loaded = self.load(CHANGE_PATIENCE_SECONDS) if outdated else self._try_to_load()
                db = self._open_as_it_is()
                if loaded:
                    return db
            if outdated:
                raise StoreError(f"{self.path} needs an upgrade, but cannot be written just now")
            if inbox.list_files(self.inbox):
                loader.overlay(db, self.inbox)
        except BaseException:
            db.close()
            raise
        return db

    def _open_as_it_is(self) -> Connection:
        if access.can_write(self.path):
            with suppress(*_CANNOT_WRITE):
                access.create_if_missing(self.path)
        return access.open_to_read(self.path) if self.path.exists() else access.open_in_memory()

    def _try_to_load(self) -> bool:
        """A full disk is no reason not to read."""
        try:
            return self.load()
        except _NotLoaded as error:
            warnings.warn(str(error), stacklevel=1)
            return False

    def load(self, patience: float = LOAD_PATIENCE_SECONDS) -> bool:
        """Move the inbox into the tables. False if others hold the file: the events then wait."""
        with self._loaded(patience, sum(inbox.list_files(self.inbox).values())) as db:
            return db is not None

    @contextmanager
    def changing(self) -> Iterator[Connection]:
        """A connection that can write, with the inbox loaded. For erasing and repricing."""
        with self._loaded(CHANGE_PATIENCE_SECONDS) as db:
            if db is None:
                raise StoreError(f"another connection holds {self.path}; close it and try again")
            try:
                yield db
            except _DISK_FAULTS as error:
                raise StoreError(f"cannot change {self.path}: {error}") from error

    @contextmanager
    def _loaded(self, patience: float, adding: int | None = None) -> Iterator[Connection | None]:
        with self._turn("Storing the traces"), ExitStack() as stack:
            try:
                access.create_if_missing(self.path)
                db = stack.enter_context(access.writing(self.path, patience, adding))
                if db is not None:
                    loader.load(db, self.inbox)
            except _CANNOT_WRITE as error:
                raise _NotLoaded(f"cannot load the inbox, which is kept: {error}") from error
            yield db

    def rows(self, sql: str, parameters: Parameters = None) -> list[Row]:
        with self.connect() as db:
            return rows(db, sql, parameters)

    def frame(self, sql: str, parameters: Parameters = None) -> pd.DataFrame:
        with self.connect() as db:
            return db.execute(sql, parameters).df()

    @contextmanager
    def asking(self, sql: str, parameters: Parameters = None) -> Iterator[Connection]:
        """The result of a user's own SQL, whose mistakes are bad input."""
        with self.connect() as db:
            try:
                statements = db.extract_statements(sql)
                if not statements:
                    raise BadInput("the query is empty")
                self._altered |= any(s.type != duckdb.StatementType.SELECT for s in statements)
                # A transaction that cannot write, even on a user's own read-write connection.
                db.execute("BEGIN TRANSACTION READ ONLY")
                yield db.execute(sql, parameters)
            except duckdb.OutOfMemoryException:
                raise
            except duckdb.Error as error:
                raise BadInput(f"the query failed: {error}") from None

    def require_batch(self, batch: str) -> None:
        require_name("a batch's name", batch)
        if not self.rows("SELECT 1 FROM tasks WHERE batch = ? LIMIT 1", [batch]):
            known = [
                row["batch"] for row in self.rows("SELECT DISTINCT batch FROM tasks ORDER BY 1")
            ]
            raise BadInput(f"no batch {batch!r} in {self.folder}; {suggest(batch, known)}")
