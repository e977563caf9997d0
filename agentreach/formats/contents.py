"""What a batch already holds, so that importing twice adds nothing."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from agentreach.formats.runs import Run
from agentreach.protocol.canonical import dump_json
from agentreach.tracing import inbox
from agentreach.tracing.store import TraceStore

_TASKS = """
    SELECT task_id, (SELECT coalesce(max(round), 0) FROM scores WHERE task_id = tasks.task_id),
        passed, coalesce(TRY_CAST(attributes ->> 'spans' AS BIGINT), 0), case_id, tags
    FROM tasks WHERE batch = ?"""
_IDS = "SELECT task_id FROM tasks WHERE batch = ?"
_AMONG = " AND task_id IN (SELECT unnest(?::JSON::VARCHAR[]))"
_SUITES = """
    SELECT attributes ->> 'suite' AS suite, bool_or(starts_with(case_id, suite || '/'))
    FROM tasks WHERE batch = ? AND suite IS NOT NULL GROUP BY suite"""


@dataclass(slots=True)
class Stored:
    """A task that the batch holds."""

    task_id: str
    last_round: int
    passed: bool | None
    spans: int
    case_id: str | None = None
    """None for a task that this import added."""
    tags: Sequence[str] = ()


def possible_ids(task_id: str, run: Run) -> list[str]:
    """An export may come back to the batch that it came from."""
    exported = run.attributes.get("exported_task_id")
    return [exported, task_id] if isinstance(exported, str) else [task_id]


class Contents:
    """The whole batch is read only for a task that `look_up` was not told of."""

    def __init__(self, store: TraceStore, batch: str) -> None:
        self._store, self._batch = store, batch
        self._known: dict[str, Stored | None] = {}
        self._is_whole = False

    def look_up(self, task_ids: Iterable[str]) -> None:
        if not self._is_whole and (wanted := [id for id in task_ids if id not in self._known]):
            # Ids alone are far quicker to search, and most often none is there.
            if found := [id for (id,) in self._rows(_IDS + _AMONG, dump_json(wanted))]:
                self._read(_TASKS + _AMONG, dump_json(found))
            self._known = dict.fromkeys(wanted) | self._known

    def find(self, task_ids: list[str]) -> Stored | None:
        """The first of these tasks that the batch holds."""
        if not (self._is_whole or all(id in self._known for id in task_ids)):
            self._read(_TASKS)
            self._is_whole = True
        return next(filter(None, map(self._known.get, task_ids)), None)

    def add(self, task: Stored) -> None:
        self._known[task.task_id] = task

    def suites(self) -> dict[str, bool]:
        """The batch's suites, and whether their case ids name them."""
        return dict(self._rows(_SUITES))

    def _read(self, sql: str, *parameters: str) -> None:
        self._known = {row[0]: Stored(*row) for row in self._rows(sql, *parameters)} | self._known

    def _rows(self, sql: str, *parameters: str) -> list[Any]:
        if not (self._store.path.exists() or inbox.list_files(self._store.inbox)):
            return []
        with self._store.connect() as db:
            return db.execute(sql, [self._batch, *parameters]).fetchall()
