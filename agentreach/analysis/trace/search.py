"""Find tasks by their outcome, tools and text, and read them a page at a time."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypedDict

lazy import pandas as pd

from agentreach.analysis import wording as say
from agentreach.analysis.result import Result
from agentreach.analysis.scope import AMONG_IDS
from agentreach.analysis.trace.task import OUTCOME
from agentreach.protocol.documents import suggest
from agentreach.protocol.errors import BadInput
from agentreach.tracing.store import Row, TraceStore

PAGE = 50
MOST_PAGED = 10_000
MOST_CHOICES = 300
OUTCOMES = ("failed", "passed", "unscored", "diverged", "waiting", "running")
ORDERS = {
    "failed first": f"{OUTCOME} <> 'failed', started_at DESC",
    "newest": "started_at DESC",
    "oldest": "started_at",
    "dearest": "cost_usd DESC",
    "slowest": "latency_ms DESC",
    "longest": "model_calls + tool_calls DESC",
}


class Filters(TypedDict, total=False):
    text: str | None
    """In an id, a message, a call's arguments, an error or a score, in any letter case."""
    outcome: str | None
    tool: str | None
    tag: str | None
    order: str | None


_IN_BATCH = "($batch IS NULL OR batch = $batch)"
_CONDITIONS = {
    "outcome": f"{OUTCOME} = $outcome",
    "tag": "list_contains(tags, $tag)",
    "tool": f"task_id IN (SELECT task_id FROM tool_calls WHERE {_IN_BATCH} AND tool = $tool)",
}
_COLUMNS = f"""
    task_id, batch, case_id, {OUTCOME} AS outcome, left(request, 300) AS request, started_at,
    model_calls + tool_calls AS steps, input_tokens, cost_usd, latency_ms"""
NO_MATCH = "No task matches."


@dataclass(frozen=True, repr=False)
class Found(Result):
    """The tasks that match. Their order is fixed at the search, so that pages do not shift."""

    html_view = "trace.found"

    store: TraceStore
    source: str
    parameters: Row
    total: int
    ids: list[str]
    """The first `MOST_PAGED` of them."""
    words: list[str]
    """The text that was searched for, in each form that a trace may hold."""

    def page(self, number: int = 0) -> list[Row]:
        ids = self.ids[number * PAGE : (number + 1) * PAGE]
        query = f"SELECT {_COLUMNS} FROM tasks WHERE {AMONG_IDS}"
        rows = {row["task_id"]: row for row in self.store.rows(query, {"ids": json.dumps(ids)})}
        return [rows[id] for id in ids if id in rows]

    def to_frame(self) -> pd.DataFrame:
        """Every match, however many."""
        return self.store.frame(f"SELECT {_COLUMNS} {self.source}", self.parameters)

    def to_json(self) -> list[Row]:
        return self.store.rows(f"SELECT {_COLUMNS} {self.source}", self.parameters)

    @property
    def overview(self) -> str:
        first = f"The first {PAGE} of " * (self.total > PAGE)
        return f"{first}{say.counted(self.total, 'task')}" if self.total else NO_MATCH

    def lines(self) -> list[tuple[str, ...]]:
        return [("Task", "Batch", "Case", "Outcome", "Request")] + [
            (
                *(row[name] for name in ("task_id", "batch", "case_id", "outcome")),
                say.shortened(" ".join((row["request"] or "").split()), 70),
            )
            for row in self.page()
        ]

    def __str__(self) -> str:
        return f"{self.overview}\n{say.aligned(self.lines())}" if self.total else NO_MATCH


def search(
    store: TraceStore, batch: str | None, filters: Filters, redact: Callable[[str], str]
) -> Found:
    """A phone number or an address in `text` also finds its pseudonym."""
    given: dict[str, Any] = {name: str(value) for name, value in filters.items() if value}
    order = given.pop("order", "failed first")
    _require("order", order, [*ORDERS])
    _require("outcome", given.get("outcome", OUTCOMES[0]), [*OUTCOMES])
    text = given.pop("text", "")
    for name in given:
        _require("filter", name, [*_CONDITIONS, "text", "order"])
    conditions = [_IN_BATCH, *(_CONDITIONS[name] for name in given)]
    # Many tools return JSON in which all but ASCII is escaped.
    words = list(dict.fromkeys([text, redact(text), json.dumps(text)[1:-1]])) if text else []
    conditions += [_holding(len(words))] if words else []
    source = (
        f"FROM tasks WHERE {' AND '.join(conditions)} ORDER BY {ORDERS[order]}, case_id, task_id"
    )
    given |= {"batch": batch} | {f"words{number}": form for number, form in enumerate(words)}
    with store.connect() as db:
        if batch is not None:
            store.require_batch(batch)
        query = f"SELECT task_id, count(*) OVER () {source} LIMIT {MOST_PAGED}"
        found = db.execute(query, given).fetchall()
    return Found(store, source, given, found[0][1] if found else 0, [id for id, _ in found], words)


def _holding(forms: int) -> str:
    """The condition that a task holds one of `$words0`, `$words1` and so on."""

    def within(*columns: str) -> str:
        return " OR ".join(
            f"contains(lower({column}), lower($words{number}))"
            for column in columns
            for number in range(forms)
        )

    return f"""({within("task_id", "case_id", "user_id", "error_code", "request")} OR task_id IN (
        SELECT task_id FROM steps WHERE {_IN_BATCH} AND ({within("text", "tool", "args", "error")})
        UNION ALL
        SELECT task_id FROM scores WHERE {_IN_BATCH} AND ({within("scorer", "detail")})
    ))"""


def _require(what: str, value: str, known: list[str]) -> None:
    if value not in known:
        raise BadInput(f"no {what} {value!r}; {suggest(value, known)}")


def choices(store: TraceStore) -> dict[str, list[str]]:
    """The batches, tools and tags that are worth offering as filters."""
    commonest = "WHERE name IS NOT NULL GROUP BY name ORDER BY count(*) DESC, name"
    queries = {
        "batch": "SELECT batch FROM tasks GROUP BY batch ORDER BY max(last_load) DESC, batch",
        "tool": f"SELECT name FROM (SELECT tool AS name FROM tool_calls) {commonest}",
        "tag": f"SELECT name FROM (SELECT unnest(tags) AS name FROM tasks) {commonest}",
    }
    with store.connect() as db:
        return {
            name: sorted(value for (value,) in db.execute(query).fetchmany(MOST_CHOICES))
            for name, query in queries.items()
        }
