"""Where tasks went in a workflow or a task graph, and how long they stayed, from the trace."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

from agentreach.analysis import wording as say
from agentreach.analysis.result import Result
from agentreach.analysis.statistics import quantile
from agentreach.protocol.documents import suggest
from agentreach.protocol.errors import BadInput
from agentreach.tracing.store import Row, TraceStore

MOST_MOVES_SHOWN = 200

_OWN = """task_id IN (
    SELECT task_id FROM tasks
    WHERE batch = $batch AND coalesce(task_id = $task, true) AND task_id IN (
        SELECT task_id FROM notes
        WHERE batch = $batch AND topic = 'outline' AND (facts ->> 'name') = $name
    )
) AND batch = $batch"""
_OUTLINES = """
    SELECT facts ->> 'name' AS name, count(DISTINCT task_id) AS tasks,
        arg_max(facts, time) AS facts, count(DISTINCT facts) AS versions
    FROM notes WHERE batch = $batch AND topic = 'outline' AND coalesce(task_id = $task, true)
    GROUP BY 1 ORDER BY tasks DESC, name"""
_TASKS = f"""
    SELECT status, state, count(*) AS tasks,
        bool_or((attributes ->> 'synthetic') = 'true') AS synthetic,
        bool_or(json_exists(attributes, '$.workflow_version')) AS is_workflow
    FROM tasks WHERE {_OWN} GROUP BY ALL"""
# A retry or a resume stays in its state, so a stay ends only at the next move to another.
_STAYS = f"""
    SELECT from_state, to_state, count(*) AS times, list(DISTINCT task_id) AS tasks,
        list(milliseconds) FILTER (milliseconds IS NOT NULL) AS dwells
    FROM (
        SELECT *, 1000 * epoch(lead(time) OVER (PARTITION BY task_id ORDER BY number) - time)
            AS milliseconds
        FROM transitions WHERE {_OWN} AND (from_state != to_state OR (
            -- A state that leads to itself.
            status = 'running' AND error_code IS NULL AND reason != 'resumed'
        ))
    )
    GROUP BY ALL"""
_ATTEMPTS = f"""
    SELECT facts ->> 'state' AS state, count(*) AS failures FROM notes
    WHERE {_OWN} AND topic = 'handoff' AND (facts ->> 'outcome') != 'ok' GROUP BY ALL"""
_NODES = f"""
    SELECT task_id, facts ->> 'node' AS node, facts ->> 'outcome' AS outcome,
        (facts ->> 'latency_ms')::DOUBLE AS milliseconds,
        regexp_replace(thread, '/[^/]*$', '') AS scope
    FROM notes WHERE {_OWN} AND topic = 'node' AND (facts ->> 'graph') = $name ORDER BY time"""
_MOVES = f"""
    SELECT from_state, to_state, reason, error_code FROM transitions
    WHERE {_OWN} AND NOT (from_state = to_state AND (status != 'running' OR reason = 'resumed'))
    ORDER BY number"""


@dataclass
class Visits:
    """Of one state or node."""

    tasks: set[str] = field(default_factory=set)
    times: int = 0
    failures: int = 0
    """Attempts that failed."""
    here_now: int = 0
    """Unfinished tasks. Their stay has not ended, so it is not among the dwell times."""
    dwells_ms: list[float] = field(default_factory=list)

    def dwell_ms(self, share: float) -> float | None:
        return quantile(self.dwells_ms, share)


@dataclass(frozen=True, repr=False)
class Traffic(Result):
    html_view = "pictures.traffic_html"

    subject: str
    """A batch's name or a task's id."""
    outline: dict[str, Any] | None
    """None if no workflow or task graph ran there."""
    tasks: int = 0
    nodes: dict[str, Visits] = field(default_factory=dict)
    edges: Counter[tuple[str, str]] = field(default_factory=Counter)
    moves: list[Row] | None = None
    """Of one task, in order."""
    remarks: list[str] = field(default_factory=list)
    is_workflow: bool = True
    """A graph's task is in several nodes at once, so nothing says where it is now."""

    def _records(self) -> list[Row]:
        drawn = [node["id"] for node in self.outline["nodes"]] if self.outline else []
        return [
            {
                "node": name,
                "tasks": len((visits := self.nodes.get(name, Visits())).tasks),
                "visits": visits.times,
                "failed_attempts": visits.failures,
                "here_now": visits.here_now if self.is_workflow else None,
                "median_dwell_ms": visits.dwell_ms(0.5),
                "p95_dwell_ms": visits.dwell_ms(0.95),
            }
            for name in dict.fromkeys([*drawn, *self.nodes])
        ]

    def to_json(self) -> dict[str, Any]:
        edges = [{"from": a, "to": b, "times": n} for (a, b), n in sorted(self.edges.items())]
        name = self.outline and self.outline["name"]
        figures = {"tasks": self.tasks, "nodes": self._records(), "edges": edges}
        return {"subject": self.subject, "name": name, **figures, "moves": self.moves}

    def to_svg(self) -> str:
        return str(self._draw("pictures.traffic_svg"))

    def to_mermaid(self) -> str:
        return str(self._draw("pictures.traffic_mermaid"))

    @property
    def title(self) -> str:
        if self.outline is None:
            return f"No workflow or task graph ran in {self.subject}."
        if self.moves is not None:
            return f"The path of task {self.subject} through {self.outline['name']}"
        return f"{say.counted(self.tasks, 'task')} of {self.subject} in {self.outline['name']}"

    def table(self) -> tuple[list[str], list[list[str]]]:
        if self.moves is not None:
            moves = self.moves[:MOST_MOVES_SHOWN]
            if not self.is_workflow:
                rows = [[m["node"], m["outcome"], dwell(m["milliseconds"])] for m in moves]
                return ["Node", "Outcome", "Took"], rows
            return ["From", "To", "Why"], [[m["from"], m["to"], m["reason"]] for m in moves]
        header = ["Where", "Tasks", "Visits", "Failed attempts", "Here now", "Median dwell", "p95"]
        return header, [
            [name, *map(_count, counts), dwell(a), dwell(b)]
            for name, *counts, a, b in (row.values() for row in self._records())
        ]

    def __str__(self) -> str:
        header, rows = self.table()
        table = [say.aligned([header, *rows])] if rows else []
        return "\n".join([self.title, *table, *self.remarks])


def _count(number: int | None) -> str:
    return "-" if number is None else f"{number:,}"


def dwell(milliseconds: float | None) -> str:
    """A wait for a person can last days."""
    for unit, size in (("d", 86_400_000), ("h", 3_600_000), ("min", 60_000)):
        if milliseconds and milliseconds >= 2 * size:
            return f"{say.number(milliseconds / size)} {unit}"
    return "-" if milliseconds is None else say.duration(milliseconds)


def batch_traffic(store: TraceStore, batch: str, name: str | None = None) -> Traffic:
    """`name` picks one of several workflows or graphs; by default, the busiest."""
    with store.connect():
        store.require_batch(batch)
        return _traffic(store, batch, None, name)


def task_path(store: TraceStore, task_id: str) -> Traffic:
    with store.connect():
        found = store.rows("SELECT batch FROM tasks WHERE task_id = ?", [task_id])
        if not found:
            raise BadInput(f"no task {task_id!r} in {store.folder}")
        return _traffic(store, found[0]["batch"], task_id, None)


def telling_path(store: TraceStore, batch: str) -> Traffic:
    """That of the task with the most failed attempts, or else the longest."""
    store.require_batch(batch)
    found = store.rows(
        """SELECT task_id FROM notes WHERE batch = ? AND topic IN ('handoff', 'node')
        GROUP BY task_id
        ORDER BY count(*) FILTER ((facts ->> 'outcome') NOT IN ('ok', 'skipped')) DESC,
            count(*) DESC, task_id
        LIMIT 1""",
        [batch],
    )
    return task_path(store, found[0]["task_id"]) if found else Traffic(batch, None)


def _traffic(store: TraceStore, batch: str, task: str | None, name: str | None) -> Traffic:
    outlines = {row["name"]: row for row in store.rows(_OUTLINES, {"batch": batch, "task": task})}
    if name is not None and name not in outlines:
        raise BadInput(f"nothing named {name!r} ran in {batch!r}; {suggest(name, list(outlines))}")
    if not outlines:
        return Traffic(task or batch, None)
    chosen = outlines[name or next(iter(outlines))]
    outline, scope = (
        json.loads(chosen["facts"]),
        {"batch": batch, "task": task, "name": chosen["name"]},
    )
    ends = store.rows(_TASKS, scope)
    nodes: defaultdict[str, Visits] = defaultdict(Visits)
    if is_workflow := any(end["is_workflow"] for end in ends):
        edges, moves = _through_states(store, scope, ends, nodes)
    else:
        edges, moves = _through_nodes(store, scope, outline, nodes)
    remarks = list(_remarks(chosen, list(outlines), ends, moves))
    total = sum(end["tasks"] for end in ends)
    path = moves if task else None
    return Traffic(task or batch, outline, total, dict(nodes), edges, path, remarks, is_workflow)


def _through_states(
    store: TraceStore, scope: Row, ends: list[Row], nodes: defaultdict[str, Visits]
) -> tuple[Counter[tuple[str, str]], list[Row]]:
    edges: Counter[tuple[str, str]] = Counter()
    for stay in store.rows(_STAYS, scope):
        visits = nodes[stay["to_state"]]
        visits.tasks.update(stay["tasks"])
        visits.times += stay["times"]
        visits.dwells_ms += stay["dwells"] or ()
        if stay["from_state"] != "new":
            edges[stay["from_state"], stay["to_state"]] = stay["times"]
    for row in store.rows(_ATTEMPTS, scope):
        nodes[row["state"]].failures = row["failures"]
    for end in ends:
        if end["status"] in ("running", "waiting") and end["state"]:
            nodes[end["state"]].here_now += end["tasks"]
    moves = store.rows(_MOVES, scope) if scope["task"] else []
    return edges, [{"from": m.pop("from_state"), "to": m.pop("to_state"), **m} for m in moves]


def _through_nodes(
    store: TraceStore, scope: Row, outline: Row, nodes: defaultdict[str, Visits]
) -> tuple[Counter[tuple[str, str]], list[Row]]:
    runs = store.rows(_NODES, scope)
    outcomes = {(run["task_id"], run["scope"], run["node"]): run["outcome"] for run in runs}
    leading_to = defaultdict(list)
    for edge in outline["edges"]:
        leading_to[edge["to"]].append(edge)
    edges: Counter[tuple[str, str]] = Counter()
    for run in (run for run in runs if run["outcome"] != "skipped"):
        visits = nodes[run["node"]]
        visits.tasks.add(run["task_id"])
        visits.times += 1
        visits.failures += run["outcome"] != "ok"
        visits.dwells_ms += [] if run["milliseconds"] is None else [run["milliseconds"]]
        # Within a fan-out, a node follows those of its own item and those around the fan-out.
        around = list(accumulate(run["scope"].split("/"), "{}/{}".format))
        for edge in leading_to[run["node"]]:
            before = {outcomes.get((run["task_id"], place, edge["from"])) for place in around}
            taken = edge["label"].startswith("each") or before - {None, "skipped"}
            edges[edge["from"], edge["to"]] += bool(taken)
    shown = runs if scope["task"] else []
    return +edges, [
        {name: run[name] for name in ("node", "outcome", "milliseconds")} for run in shown
    ]


def _remarks(chosen: Row, names: list[str], ends: list[Row], moves: list[Row]) -> Iterator[str]:
    if chosen["versions"] > 1:
        yield f"It ran in {chosen['versions']} versions. The latest is drawn, and all are counted."
    if others := [name for name in names if name != chosen["name"]]:
        yield f"Also there: {say.listed(others)}. Name one to see it."
    if len(moves) > MOST_MOVES_SHOWN:
        yield f"The first {MOST_MOVES_SHOWN} of {len(moves):,} moves are listed."
    if any(end["synthetic"] for end in ends):
        yield say.SYNTHETIC
