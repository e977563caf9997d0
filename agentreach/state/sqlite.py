"""The default state store: one SQLite file in the workspace's private folder."""

import json
import os
import sqlite3
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from filelock import FileLock

from agentreach.protocol.canonical import dump_json
from agentreach.protocol.errors import StoreError
from agentreach.protocol.events import TaskStatus
from agentreach.state.store import STATE_VERSION, TaskRecord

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
PRAGMA user_version = {STATE_VERSION};
COMMIT;
"""

# Closing a connection in a forked child would release the parent's locks.
_inherited: list[sqlite3.Connection] = []


class SqliteStore:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._open()

    def _open(self) -> None:
        self._pid, self._lock = os.getpid(), threading.Lock()
        try:
            with FileLock(self._path.with_suffix(".lock")):
                if not self._path.exists():
                    self._path.touch(mode=0o600)
                self._db = sqlite3.connect(
                    self._path, timeout=60, isolation_level=None, check_same_thread=False
                )
                (version,) = self._db.execute("PRAGMA user_version").fetchone()
                if version > STATE_VERSION:
                    raise StoreError(f"{self._path} was written by a newer agentreach; upgrade")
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
            _inherited.append(self._db)
            self._open()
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

    def create(self, task: TaskRecord) -> bool:
        sql = "INSERT OR IGNORE INTO tasks VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)"
        return bool(self._run(sql, _row(task)))

    def get(self, task_id: str) -> TaskRecord | None:
        found = self._run("SELECT * FROM tasks WHERE id = ?", [task_id])
        return _record(found[0]) if found else None

    def fence(self, task_id: str) -> int | None:
        found = self._run("SELECT fence FROM tasks WHERE id = ?", [task_id])
        return found[0][0] if found else None

    def swap(self, task: TaskRecord, fence: int) -> bool:
        sql = """UPDATE tasks SET (context, status, state, data, holder, fence, updated_at, due_at)
            = (?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9) WHERE id = ?1 AND fence = ?10"""
        return bool(self._run(sql, [*_row(task), fence]))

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
        return [_record(row) for row in self._run(sql, [*given.values(), limit or -1])]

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
        return dict(self._run("SELECT key, value FROM entries WHERE task_id = ?", [task_id]))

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

    def renew(self, holder: str, until: float) -> None:
        self._run("INSERT OR REPLACE INTO holders VALUES (?, ?)", [holder, until])
        self._run("DELETE FROM holders WHERE until < ?", [time.time() - 3600])

    def leased_until(self, holder: str) -> float:
        found = self._run("SELECT until FROM holders WHERE holder = ?", [holder])
        return found[0][0] if found else 0.0


def _row(task: TaskRecord) -> tuple[Any, ...]:
    return (
        task.id,
        dump_json(task.context),
        task.status,
        task.state,
        dump_json(task.data),
        task.holder,
        task.fence,
        task.updated_at,
        task.due_at,
    )


def _record(row: Sequence[Any]) -> TaskRecord:
    id, context, status, state, data, *rest = row
    return TaskRecord(id, json.loads(context), status, state, json.loads(data), *rest)
