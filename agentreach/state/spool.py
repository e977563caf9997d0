"""Received spans, kept by trace in the private folder, since they hold real values.

A trace is `ready_at` some time, then claimed by an importer, then a task. Its spans are kept a
while longer, so that one which comes late can be imported again with the rest.
"""

import json
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from filelock import FileLock

from agentreach.protocol.errors import StoreError
from agentreach.state.store import require_version

SPOOL_VERSION = 1
QUIET_SECONDS = 0.25
"""A root span ends last, but a sender's parallel requests can overtake each other."""
SPANS_KEPT = 600.0
"""After a trace's import. The OpenTelemetry Collector retries a request for half as long."""
ROOTLESS_SPANS_KEPT = 3600.0
"""A trace without its root is still under way."""
IDS_KEPT = 86400.0
LONGEST_WAIT = 90.0
"""How long an erasure waits for traces to become ready."""
IMPORT_SECONDS = 20.0
"""And then for their import."""

_SCHEMA = f"""
PRAGMA auto_vacuum = INCREMENTAL;
PRAGMA journal_mode = WAL;
BEGIN;
CREATE TABLE traces (
    id INTEGER PRIMARY KEY, batch TEXT, trace_id TEXT, span_ids TEXT, has_root INTEGER,
    bytes INTEGER, ready_at REAL, importer INTEGER, tries INTEGER DEFAULT 0,
    imported_at REAL, UNIQUE (batch, trace_id)
);
CREATE INDEX waiting ON traces (ready_at, bytes) WHERE ready_at IS NOT NULL;
CREATE INDEX claimed ON traces (importer) WHERE importer IS NOT NULL;
CREATE INDEX imported ON traces (bytes > 0, imported_at, bytes, has_root) WHERE ready_at IS NULL;
CREATE TABLE pieces (id INTEGER PRIMARY KEY AUTOINCREMENT, trace INTEGER, body BLOB);
CREATE INDEX pieces_of ON pieces (trace);
CREATE TABLE totals AS SELECT 0 AS unreadable;
PRAGMA user_version = {SPOOL_VERSION};
COMMIT;
"""


@dataclass(eq=False)
class Piece:
    """What one request holds of one trace."""

    trace_id: str
    span_ids: set[str] = field(default_factory=set)
    has_root: bool = False
    body: bytes = b""
    """Compressed."""
    size: int = 0
    """Before compression, as all sizes here are."""


@dataclass(frozen=True)
class Claimed:
    id: int
    batch: str
    trace_id: str
    spans: int
    tries: int
    """How often it has been claimed, this time included."""
    size: int
    bodies: list[bytes]


class Spool:
    def __init__(self, private: Path) -> None:
        self.path, self._lock = private / "spans.sqlite", threading.Lock()
        self._db: sqlite3.Connection | None = None

    def _connect(self) -> sqlite3.Connection:
        with FileLock(self.path.with_suffix(".lock")):
            if not self.path.exists():
                self.path.touch(mode=0o600)
            db = sqlite3.connect(
                self.path, timeout=20, isolation_level=None, check_same_thread=False
            )
            (version,) = db.execute("PRAGMA user_version").fetchone()
            require_version(self.path, version, SPOOL_VERSION)
            db.executescript(
                ("" if version else _SCHEMA) + "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;"
                "PRAGMA secure_delete = ON; PRAGMA journal_size_limit = 0;"
                "PRAGMA wal_autocheckpoint = 64;"
            )
        return db

    @contextmanager
    def _using(self, *, to_write: bool = True) -> Iterator[sqlite3.Connection]:
        try:
            with self._lock:
                db = self._db = self._db or self._connect()
                with db:
                    db.execute("BEGIN IMMEDIATE" if to_write else "BEGIN")
                    yield db
        except (sqlite3.Error, OSError) as error:
            raise StoreError(f"cannot use {self.path}: {error}") from error

    def add(self, batch: str, pieces: list[Piece], settle_seconds: float) -> int:
        """Flush a request's spans to disk. Returns how many came too late to be used."""
        with self._using() as db:
            return sum(_add(db, batch, piece, settle_seconds) for piece in pieces)

    def backlog(self) -> tuple[int, int]:
        """How many traces have yet to be imported, and their bytes."""
        if not self.path.exists():
            return 0, 0
        with self._using(to_write=False) as db:
            sql = "SELECT count(*), total(bytes) FROM traces WHERE ready_at IS NOT NULL"
            traces, size = db.execute(sql).fetchone()
        return traces, int(size)

    def is_ready(self) -> bool:
        """Whether any trace is being imported, or could be."""
        return self._has("ready_at <= ?", time.time())

    def has_more_soon(self) -> bool:
        return self._has("ready_at <= ? AND importer IS NULL", time.time() + QUIET_SECONDS)

    def _has(self, condition: str, time: float) -> bool:
        if not self.path.exists():
            return False
        with self._using(to_write=False) as db:
            sql = f"SELECT 1 FROM traces WHERE {condition} LIMIT 1"
            return bool(db.execute(sql, [time]).fetchall())

    def unreadable(self) -> int:
        if not self.path.exists():
            return 0
        with self._using(to_write=False) as db:
            return int(db.execute("SELECT unreadable FROM totals").fetchone()[0])

    def importers(self) -> list[int]:
        with self._using(to_write=False) as db:
            sql = "SELECT DISTINCT importer FROM traces WHERE importer IS NOT NULL"
            return [number for (number,) in db.execute(sql)]

    def release(self, importer: int) -> None:
        with self._using() as db:
            db.execute("UPDATE traces SET importer = NULL WHERE importer = ?", [importer])

    def claim(self, importer: int, most_bytes: int) -> list[Claimed]:
        """The oldest traces that are ready and unclaimed: at least one, if there is any."""
        ready = """SELECT id, batch, trace_id, json_array_length(span_ids), tries + 1, bytes
            FROM traces WHERE ready_at <= ? AND importer IS NULL ORDER BY ready_at"""
        pieces = "SELECT body FROM pieces WHERE trace = ? ORDER BY id"
        claimed = []
        with self._using() as db:
            for id, batch, trace_id, spans, tries, size in db.execute(ready, [time.time()]):
                bodies = [body for (body,) in db.execute(pieces, [id])]
                claimed.append(Claimed(id, batch, trace_id, spans, tries, size, bodies))
                if (most_bytes := most_bytes - size) <= 0:
                    break
            db.executemany(
                "UPDATE traces SET importer = ?, tries = ? WHERE id = ?",
                [(importer, trace.tries, trace.id) for trace in claimed],
            )
        return claimed

    def finish(self, traces: list[Claimed], unreadable: int) -> None:
        """A trace that has grown in the meantime stays ready."""
        with self._using() as db:
            db.executemany(
                """UPDATE traces SET importer = NULL, imported_at = ?2,
                    ready_at = iif(json_array_length(span_ids) > ?3, ready_at, NULL)
                WHERE id = ?1""",
                [(t.id, time.time(), t.spans) for t in traces],
            )
            db.execute("UPDATE totals SET unreadable = unreadable + ?", [unreadable])

    def expire(self, now: float, most_bytes: float) -> None:
        """Forget imported spans after a while, or sooner if they take too much room."""
        if not self.path.exists():
            return
        with self._using() as db:
            imported = "FROM traces WHERE ready_at IS NULL AND (bytes > 0) = ?"
            db.execute(f"DELETE {imported} AND imported_at < ?", [False, now - IDS_KEPT])
            old = db.execute(
                f"""SELECT id FROM (
                    SELECT id, imported_at, has_root,
                        sum(bytes) OVER (ORDER BY imported_at DESC, id) AS newer
                    {imported}
                ) WHERE imported_at < iif(has_root, ?, ?) OR newer > ?""",
                [True, now - SPANS_KEPT, now - ROOTLESS_SPANS_KEPT, most_bytes],
            ).fetchall()
            _drop_spans(db, old)
        if old:
            with self._using(to_write=False) as db:
                db.executescript("PRAGMA incremental_vacuum; PRAGMA wal_checkpoint(TRUNCATE)")

    def erase(self, trace_ids: list[str] | None = None) -> None:
        """Drop the spans of these traces, or of all that are here now, once each is imported.

        Their ids stay, so that no span of theirs is taken again.
        """
        if trace_ids == [] or not self.path.exists():
            return
        started = time.time()
        while waiting := self._drop_imported(trace_ids):
            trace_ids, ready_at = list(waiting), max(started, *waiting.values())
            if ready_at > started + LONGEST_WAIT or time.time() > ready_at + IMPORT_SECONDS:
                raise StoreError(
                    f"{len(waiting):,} received trace(s) in {self.path} are not imported yet, so "
                    "whose they are is unknown. No task was erased: let `agentreach serve` import "
                    "them, and try again"
                )
            time.sleep(QUIET_SECONDS)

    def _drop_imported(self, trace_ids: list[str] | None) -> dict[str, float]:
        """Returns the others, with when each is ready."""
        with self._using() as db:
            held = db.execute(
                """SELECT id, trace_id, ready_at FROM traces WHERE bytes > 0
                AND (?1 = 'null' OR trace_id IN (SELECT value FROM json_each(?1)))""",
                [json.dumps(trace_ids)],
            ).fetchall()
            _drop_spans(db, [(id,) for id, _, ready_at in held if ready_at is None])
        return {trace_id: ready_at for _, trace_id, ready_at in held if ready_at is not None}

    def scrub(self) -> None:
        """Leave no byte of dropped spans in the file or its log."""
        if not self.path.exists():
            return
        with self._using(to_write=False) as db:
            db.executescript("VACUUM")
            ((busy, _, _),) = db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        if busy:
            raise StoreError(f"erased spans remain in {self.path}, which is in use; try again")

    def close(self) -> None:
        with self._lock:
            if self._db:
                self._db.close()
            self._db = None


def _drop_spans(db: sqlite3.Connection, traces: list[tuple[int]]) -> None:
    db.executemany("DELETE FROM pieces WHERE trace = ?", traces)
    db.executemany("UPDATE traces SET bytes = 0 WHERE id = ?", traces)


def _add(db: sqlite3.Connection, batch: str, piece: Piece, settle_seconds: float) -> int:
    sql = "SELECT span_ids, has_root, bytes FROM traces WHERE batch = ? AND trace_id = ?"
    row = db.execute(sql, [batch, piece.trace_id]).fetchone()
    listed, has_root, size = row or ("[]", False, 0)
    known = set(json.loads(listed))
    new = piece.span_ids - known
    if not new or (row and not size):
        return len(new)
    has_root = has_root or piece.has_root
    ready_at = time.time() + (min(QUIET_SECONDS, settle_seconds) if has_root else settle_seconds)
    (trace,) = db.execute(
        """INSERT INTO traces (batch, trace_id, span_ids, has_root, bytes, ready_at)
        VALUES (?1, ?2, ?3, ?4, ?5, ?6)
        ON CONFLICT DO UPDATE SET span_ids = ?3, has_root = ?4, bytes = ?5, ready_at = ?6
        RETURNING id""",
        [batch, piece.trace_id, json.dumps([*known, *new]), has_root, size + piece.size, ready_at],
    ).fetchone()
    db.execute("INSERT INTO pieces (trace, body) VALUES (?, ?)", [trace, piece.body])
    return 0
