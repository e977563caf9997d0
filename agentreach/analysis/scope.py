"""Some of the store's tasks, and queries that see only them."""

import gc
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, groupby
from typing import Any, Protocol

from agentreach.process.progress import waiting
from agentreach.tracing.reading import COUNTED_STATUS, in_loads
from agentreach.tracing.store import Row, TraceStore

STEPS_AT_A_TIME = 50_000
MOST_SPANS = 16
FEW_LOADS = 8
_ROWS_AT_A_TIME = 2048

AMONG_IDS = "task_id IN (SELECT unnest($ids::JSON::VARCHAR[]))"
"""One JSON text binds far faster than a list does."""

_TASKS = f"""tasks AS NOT MATERIALIZED (
    FROM (
        SELECT
            -- A task that diverged or has not ended has no outcome, whatever a scorer said.
            * REPLACE (CASE WHEN status IN ('done', 'failed') THEN passed END AS passed),
            status IN ('done', 'failed') AS finished,
            status = 'done' AND passed IS NOT false AS completed,
            model_calls + tool_calls AS steps,
            coalesce((attributes ->> 'synthetic') = 'true', false) AS synthetic,
            concat_ws(
                ', ', model, 'prompt ' || left(prompt_version, 7),
                'tools ' || left(tools_version, 7), 'code ' || left(code_version, 20)
            ) AS version
        FROM (SELECT * REPLACE ({COUNTED_STATUS} AS status) FROM tasks)
    ) WHERE {{}}
)"""
_EVENTS = ("steps", "decisions", "tool_calls", "scores", "notes")
_SPANS = "SELECT min(first_load), max(last_load), count(*), sum(steps) FROM tasks GROUP BY batch"
_PARTS = """
    WITH places AS (
        SELECT {key}, sum(sum(steps + 1)) OVER (ORDER BY min(first_load), {key}) // $most AS part
        FROM tasks GROUP BY {key}
    )
    SELECT part, min(first_load), max(last_load), count(*), sum(steps), to_json(list(task_id))
    FROM tasks JOIN places USING ({key}) GROUP BY part, batch ORDER BY part"""

Span = tuple[int, int]
"""The first and the last load that hold some events."""


class Located(Protocol):
    @property
    def task_id(self) -> str: ...
    @property
    def steps(self) -> int: ...
    @property
    def span(self) -> Span: ...


@dataclass(frozen=True)
class Scope:
    """Rows are stored in the order of their loads, so knowing these skips the rest of the store.

    In its queries `tasks` also has `finished`, `completed`, `steps`, `synthetic` and `version`.
    """

    store: TraceStore
    condition: str
    parameters: Mapping[str, Any]
    spans: Sequence[Span] | None = None
    tasks: int = 0
    steps: int = 0
    whole_batches: bool = False

    @classmethod
    def of_batches(cls, store: TraceStore, *batches: str) -> Scope:
        names = {f"batch{number}": batch for number, batch in enumerate(batches)}
        condition = f"batch IN ({', '.join(f'${name}' for name in names)})"
        with store.connect():
            scope = cls(store, condition, names)._located(whole_batches=True)
            if len(scope.spans or ()) < len(set(batches)):
                for batch in batches:
                    store.require_batch(batch)
        return scope

    @classmethod
    def of_all(cls, store: TraceStore) -> Scope:
        """To be narrowed by `where`."""
        return cls(store, "true", {})

    @classmethod
    def of_tasks(cls, store: TraceStore, tasks: Sequence[Located]) -> Scope:
        ids, steps = json.dumps([task.task_id for task in tasks]), sum(t.steps for t in tasks)
        return cls(store, AMONG_IDS, {"ids": ids}, [t.span for t in tasks], len(tasks), steps)

    @classmethod
    def of_task(cls, store: TraceStore, task: Row) -> Scope:
        span = task["first_load"], task["last_load"]
        return cls(store, "task_id = $task", {"task": task["task_id"]}, [span], 1)

    def where(self, condition: str, **parameters: Any) -> Scope:
        both = f"{self.condition} AND ({condition})"
        return Scope(self.store, both, {**self.parameters, **parameters}, self.spans)._located()

    def _located(self, whole_batches: bool = False) -> Scope:
        found = self.read(_SPANS)
        return Scope(self.store, self.condition, self.parameters, *_extent(found), whole_batches)

    def in_parts(self, title: str, work: Callable[[Scope], object], key: str = "task_id") -> None:
        """Hand `work` as many tasks at a time as are light to hold. Those of one `key` together."""
        if self.steps + self.tasks <= STEPS_AT_A_TIME:
            work(self)
            return
        with waiting(title, self.tasks) as advance, _collector_paused():
            found = self.read(_PARTS.format(key=key), most=STEPS_AT_A_TIME)
            for _, group in groupby(found, lambda row: row[0]):
                rows = [row[1:] for row in group]
                ids = json.dumps([id for row in rows for id in json.loads(row[-1])])
                work(part := Scope(self.store, AMONG_IDS, {"ids": ids}, *_extent(rows)))
                gc.collect(0)
                advance(part.tasks)

    def read(self, sql: str, **parameters: Any) -> list[tuple[Any, ...]]:
        with self.store.connect() as db:
            return db.execute(self._confined(sql), {**self.parameters, **parameters}).fetchall()

    def stream(self, sql: str, **parameters: Any) -> Iterator[tuple[Any, ...]]:
        """The rows as they come. The caller holds the connection, and asks nothing meanwhile."""
        with self.store.connect() as db:
            result = db.execute(self._confined(sql), {**self.parameters, **parameters})
        return chain.from_iterable(iter(lambda: result.fetchmany(_ROWS_AT_A_TIME), []))

    def rows(self, sql: str, **parameters: Any) -> list[Row]:
        return self.store.rows(self._confined(sql), {**self.parameters, **parameters})

    def _confined(self, sql: str) -> str:
        own = self.condition if self.whole_batches else "task_id IN (SELECT task_id FROM tasks)"
        tables = [_TASKS.format(f"{self._within('first_load')} AND {self.condition}")]
        for name in (name for name in _EVENTS if re.search(rf"(FROM|JOIN)\s+{name}\b", sql)):
            tables.append(f"{name} AS NOT MATERIALIZED (FROM {name} WHERE {self._loads} AND {own})")
        rest = sql.strip()
        return f"WITH {', '.join(tables)} " + (f", {rest[4:]}" if rest[:4] == "WITH" else rest)

    def _within(self, column: str) -> str:
        if self.spans is None:
            return "true"
        spans = (f"{column} BETWEEN {first:d} AND {last:d}" for first, last in _merged(self.spans))
        return f"({' OR '.join(spans) or 'false'})"

    @cached_property
    def _loads(self) -> str:
        """Worth asking for when a few tasks span many loads."""
        width = sum(last - first for first, last in _merged(self.spans or ()))
        if width <= FEW_LOADS or self.steps > 2 * STEPS_AT_A_TIME:
            return self._within("load")
        return in_loads([load for (load,) in self.read("SELECT DISTINCT unnest(loads) FROM tasks")])


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Else a fifth of the time goes on searching what earlier parts left for cycles."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def _extent(rows: Sequence[Sequence[Any]]) -> tuple[list[Span], int, int]:
    return [(r[0], r[1]) for r in rows], sum(r[2] for r in rows), sum(r[3] for r in rows)


def _merged(spans: Iterable[Span]) -> list[Span]:
    merged: list[Span] = []
    for first, last in sorted(set(spans)):
        if merged and first <= merged[-1][1] + 1:
            first, before = merged.pop()
            last = max(last, before)
        merged.append((first, last))
    return merged if len(merged) <= MOST_SPANS else [(merged[0][0], merged[-1][1])]
