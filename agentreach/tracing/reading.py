"""Read whole tasks back: their steps, and exactly what the model saw at each decision."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from duckdb import DuckDBPyConnection as Connection

from agentreach.protocol.errors import BadInput, require_name
from agentreach.protocol.messages import Message, ToolDefinition
from agentreach.tracing.store import Row, TraceStore, rows
from agentreach.tracing.transcript import message_of

TASKS_AT_A_TIME = 2000

# What an imported task can lack (its attribute `lacks`) that rules out each kind of replay.
STOPS_DECISION_REPLAY = frozenset({"decisions", "messages"})
STOPS_REPLAY = STOPS_DECISION_REPLAY | {"request", "tool_results", "tool_spans"}

COUNTED_STATUS = "CASE WHEN status = 'diverged' AND NOT passed THEN 'failed' ELSE status END"
"""A task that attempted a forbidden call has failed, even if the recording then ran out."""


@dataclass(frozen=True)
class Context:
    """What a model saw. A part that the trace lacks is None."""

    instructions: str | None
    tools: list[ToolDefinition] | None
    history: list[Message]


@dataclass
class TaskTrace:
    """One task's rows, with JSON columns parsed. Event rows leave out what is unknown."""

    task: Row
    """Its row of `tasks`."""
    steps: list[Row]
    """Its rows of `steps`, by thread and position."""
    transitions: list[Row]
    scores: list[Row]
    """The latest round."""
    notes: list[Row]
    definitions: dict[str, str]
    """Instructions and tool definitions, by hash."""

    @property
    def id(self) -> str:
        return str(self.task["task_id"])

    @property
    def decisions(self) -> list[Row]:
        """The agent's own decisions. A judge's or a summariser's are only in `steps`."""
        return [step for step in self.steps if step.get("purpose") == "agent"]

    @property
    def tool_calls(self) -> list[Row]:
        return [step for step in self.steps if step["kind"] == "tool_call"]

    def history(self, step: Row) -> list[Row]:
        """The steps whose messages came before `step` in the model's context, in order."""
        earlier = []
        while parent := self._by_place.get((step["thread"], step["parent"])):
            earlier.append(step := parent)
        return earlier[::-1]

    def tools_of(self, decision: Row) -> list[ToolDefinition] | None:
        tools = self.definitions.get(decision.get("tools_hash", ""))
        return None if tools is None else [ToolDefinition(**tool) for tool in json.loads(tools)]

    def context(self, decision: Row) -> Context:
        return Context(
            self.definitions.get(decision.get("instructions_hash", "")),
            self.tools_of(decision),
            [message_of(step) for step in self.history(decision)],
        )

    @cached_property
    def _by_place(self) -> dict[tuple[str, int], Row]:
        return {(step["thread"], step["position"]): step for step in self.steps}


def read_task(store: TraceStore, task_id: str) -> TaskTrace:
    require_name("a task's id", task_id)
    for trace in read_tasks(store, [task_id]):
        return trace
    raise BadInput(f"no task {task_id!r} in {store.folder}")


def read_batch(store: TraceStore, batch: str) -> Iterator[TaskTrace]:
    """A batch's tasks in the order that they started."""
    with store.connect():
        store.require_batch(batch)
        found = store.rows(
            "SELECT task_id FROM tasks WHERE batch = ? ORDER BY started_at, case_id, task_id",
            [batch],
        )
    return read_tasks(store, [row["task_id"] for row in found])


def read_tasks(store: TraceStore, task_ids: Sequence[str]) -> Iterator[TaskTrace]:
    """The tasks that exist, in the order given. No connection is held while the caller works."""
    for start in range(0, len(task_ids), TASKS_AT_A_TIME):
        with store.connect() as db:
            traces = _read_some(db, task_ids[start : start + TASKS_AT_A_TIME])
        yield from traces


def in_loads(loads: Collection[int]) -> str:
    """A condition that lets the store skip all other loads.

    A range would not do: a late label stretches a task's over the whole store.
    """
    listed = ", ".join(f"{load:d}" for load in sorted(loads))
    return (
        f"load BETWEEN {min(loads)} AND {max(loads)} AND load IN ({listed})" if loads else "false"
    )


def _read_some(db: Connection, task_ids: Sequence[str]) -> list[TaskTrace]:
    # One JSON parameter binds far faster than a Python list does.
    wanted = "task_id IN (SELECT unnest($ids::JSON::VARCHAR[]))"
    ids = json.dumps(list(task_ids))
    tasks = {row["task_id"]: row for row in rows(db, f"FROM tasks WHERE {wanted}", {"ids": ids})}
    if not tasks:
        return []
    loads = {load for task in tasks.values() for load in task["loads"]}
    scope, bounds = f"{in_loads(loads)} AND {wanted}", {"ids": ids}
    latest = "QUALIFY round = max(round) OVER (PARTITION BY task_id)"
    steps = _by_task(db, f"FROM steps WHERE {scope} ORDER BY thread, position", bounds)
    moves = _by_task(db, f"FROM transitions WHERE {scope} ORDER BY number", bounds)
    scores = _by_task(db, f"FROM scores WHERE {scope} {latest} ORDER BY scorer", bounds)
    notes = _by_task(db, f"FROM notes WHERE {scope} ORDER BY time, note_id", bounds)
    parts = ("instructions_hash", "tools_hash")
    hashes = {step.get(part) for task in steps.values() for step in task for part in parts}
    definitions = dict(
        db.execute(
            "SELECT hash, text FROM definitions WHERE hash IN (SELECT unnest(?::JSON::VARCHAR[]))",
            [json.dumps(list(hashes))],
        ).fetchall()
    )
    for task in tasks.values():
        task["attributes"] = json.loads(task["attributes"] or "{}")
    return [
        TaskTrace(tasks[id], steps[id], moves[id], scores[id], notes[id], definitions)
        for id in task_ids
        if id in tasks
    ]


def _by_task(db: Connection, sql: str, bounds: Row) -> defaultdict[str, list[Row]]:
    result = db.execute(sql, bounds)
    names = [column[0] for column in result.description]
    json_names = [column[0] for column in result.description if str(column[1]) == "JSON"]
    grouped = defaultdict(list)
    for values in result.fetchall():
        row = {name: value for name, value in zip(names, values, strict=True) if value is not None}
        for name in json_names:
            if name in row:
                row[name] = json.loads(row[name])
        grouped[row["task_id"]].append(row)
    return grouped
