"""The default state store: one SQLite file in the workspace's private folder."""

import os
import sqlite3
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from filelock import FileLock

from agentreach.protocol.canonical import dump_json
from agentreach.protocol.errors import StoreError
from agentreach.protocol.events import TaskStatus
from agentreach.state.rows import record_of, row_of
from agentreach.state.store import SILENT_HOLDERS_KEPT, STATE_VERSION, TaskRecord, require_version

_SCHEMA = f"""
PRAGMA journal_mode = WAL;
BEGIN;
CREATE TABLE tasks (
    id TEXT PRIMARY KEY, context TEXT, status TEXT, state TEXT, data TEXT,
    holder TEXT, fence INTEGER, updated_at REAL, due_at REAL
);
CREATE INDEX tasks_by_status ON tasks (status, due_at);
CREATE TABLE entries (task_id TEXT, key TEXT, value TEXT, PRIMARY KEY (task_id, key));
CREATE TABLE holders (holder TEXT PRIMARY KEY, until REAL);
CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT);
CREATE TABLE letters (number INTEGER PRIMARY KEY AUTOINCREMENT, box TEXT, body TEXT);
PRAGMA user_version = {STATE_VERSION};
COMMIT;
"""

# Closing a connection in a forked child would release the parent's locks.
_inherited: list[sqlite3.Connection] = []


class SqliteStore:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._open()

    def __repr__(self) -> str:
        return str(self._path)

    def __del__(self, getpid: Callable[[], int] = os.getpid) -> None:
        # A connection that is merely dropped warns. A forked child must leave its parent's alone.
        if hasattr(self, "_db") and self._pid == getpid():
            self._db.close()

    def _open(self) -> None:
        self._pid, self._lock = os.getpid(), threading.RLock()
        try:
            with FileLock(self._path.with_suffix(".lock")):
                if not self._path.exists():
                    self._path.touch(mode=0o600)
                self._db = sqlite3.connect(
                    self._path, timeout=60, isolation_level=None, check_same_thread=False
                )
                (version,) = self._db.execute("PRAGMA user_version").fetchone()
                require_version(self, version)
                self._db.executescript(
                    "PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON;"
                    "PRAGMA wal_autocheckpoint = 4000; PRAGMA fullfsync = ON;"
                    + ("" if version else _SCHEMA)
                )
        except (sqlite3.Error, OSError) as error:
            raise StoreError(f"cannot open {self._path}: {error}") from error

    def _run(self, sql: str, values: Sequence[Any] = (), flush: bool = False) -> list[Any]:
        """The rows of a query, or `[count]` for a change that touched any."""
        if self._pid != os.getpid():
            self._reopen()
        with self._lock:
            try:
                if flush:
                    self._db.execute("PRAGMA synchronous = FULL")
                cursor = self._db.execute(sql, values)
                rows = [cursor.rowcount] if cursor.rowcount > 0 else cursor.fetchall()
                if flush:
                    self._db.execute("PRAGMA synchronous = NORMAL")
            except sqlite3.Error as error:
                raise StoreError(f"cannot use {self._path}: {error}") from error
        return rows

    def _reopen(self) -> None:
        _inherited.append(self._db)
        self._open()

    def create(self, task: TaskRecord, entries: Mapping[str, str] | None = None) -> bool:
        if entries:
            return self._create_with(task, entries)
        sql = "INSERT OR IGNORE INTO tasks VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)"
        return bool(self._run(sql, row_of(task)))

    def _create_with(self, task: TaskRecord, entries: Mapping[str, str]) -> bool:
        if self._pid != os.getpid():
            self._reopen()
        with self._lock, self._db:
            self._run("BEGIN IMMEDIATE")
            if created := self.create(task):
                for key, value in entries.items():
                    self.add(task.id, key, value, None)
            self._run("COMMIT")
        return created

    def get(self, task_id: str) -> TaskRecord | None:
        found = self._run("SELECT * FROM tasks WHERE id = ?", [task_id])
        return record_of(found[0]) if found else None

    def fence(self, task_id: str) -> int | None:
        found = self._run("SELECT fence FROM tasks WHERE id = ?", [task_id])
        return found[0][0] if found else None

    def swap(self, task: TaskRecord, fence: int) -> bool:
        sql = """UPDATE tasks SET (context, status, state, data, holder, fence, updated_at, due_at)
            = (?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9) WHERE id = ?1 AND fence = ?10"""
        return bool(self._run(sql, [*row_of(task), fence]))

    def find(
        self,
        status: TaskStatus | None = None,
        due_by: float | None = None,
        limit: int | None = None,
    ) -> list[TaskRecord]:
        tests = {"status = ?": status, "due_at <= ?": due_by}
        given = {test: value for test, value in tests.items() if value is not None}
        where = " AND ".join(given) or "true"
        sql = f"SELECT * FROM tasks WHERE {where} ORDER BY updated_at DESC LIMIT ?"
        return [record_of(row) for row in self._run(sql, [*given.values(), limit or -1])]

    def add(
        self, task_id: str, key: str, value: str, fence: int | None, flush: bool = False
    ) -> bool:
        sql = """INSERT OR IGNORE INTO entries
            SELECT id, ?, ? FROM tasks WHERE id = ? AND fence = coalesce(?, fence)"""
        return bool(self._run(sql, (key, value, task_id, fence), flush))

    def entry(self, task_id: str, key: str) -> str | None:
        found = self._run("SELECT value FROM entries WHERE task_id = ? AND key = ?", [task_id, key])
        return found[0][0] if found else None

    def entries(self, task_id: str) -> dict[str, str]:
        sql = "SELECT key, value FROM entries WHERE task_id = ? ORDER BY key"
        return dict(self._run(sql, [task_id]))

    def drop_entries(self, task_id: str, keep_prefix: str | None = None) -> None:
        sql = "DELETE FROM entries WHERE task_id = ? AND instr(key, ?) IS NOT 1"
        self._run(sql, [task_id, keep_prefix])

    def delete(self, task_ids: list[str]) -> None:
        ids = [dump_json(task_ids)]
        # Entries first: a kill in between must not leave values that no task leads to.
        self._run("DELETE FROM entries WHERE task_id IN (SELECT value FROM json_each(?))", ids)
        self._run("DELETE FROM tasks WHERE id IN (SELECT value FROM json_each(?))", ids)

    def scrub(self) -> None:
        self._run("VACUUM")
        ((busy, _, _),) = self._run("PRAGMA wal_checkpoint(TRUNCATE)")
        if busy:
            raise StoreError(f"another program is reading {self._path}; close it and try again")

    def renew(self, holder: str, seconds: float) -> None:
        self._run("INSERT OR REPLACE INTO holders VALUES (?, ?)", [holder, self.now() + seconds])
        self._run("DELETE FROM holders WHERE until < ?", [self.now() - SILENT_HOLDERS_KEPT])

    def end_lease(self, holder: str) -> None:
        self._run("DELETE FROM holders WHERE holder = ?", [holder])

    def lease_left(self, holder: str) -> float | None:
        found = self._run("SELECT until FROM holders WHERE holder = ?", [holder])
        return found[0][0] - self.now() if found else None

    def now(self) -> float:
        return time.time()

    def risk(self) -> str | None:
        return None

    def setting(self, name: str) -> str | None:
        found = self._run("SELECT value FROM settings WHERE name = ?", [name])
        return found[0][0] if found else None

    def agree(self, name: str, value: str, *, overrule: bool = False) -> str:
        sql = "INSERT INTO settings VALUES (?1, ?2) ON CONFLICT DO UPDATE SET value = ?2 WHERE ?3"
        self._run(sql, [name, value, overrule])
        return str(self.setting(name))

    def post(self, box: str, text: str) -> None:
        self._run("INSERT INTO letters (box, body) VALUES (?, ?)", [box, text])

    def letters(self, box: str, limit: int | None = None) -> dict[int, str]:
        sql = "SELECT number, body FROM letters WHERE box = ? ORDER BY number LIMIT ?"
        return dict(self._run(sql, [box, limit or -1]))

    def discard(self, box: str, numbers: list[int]) -> None:
        sql = "DELETE FROM letters WHERE box = ? AND number IN (SELECT value FROM json_each(?))"
        self._run(sql, [box, dump_json(numbers)])
