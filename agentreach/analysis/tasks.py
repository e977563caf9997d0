"""The figures of tasks, without their text: what summaries, verdicts and health are made of."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from datetime import datetime
from typing import Any, NamedTuple

from agentreach.analysis.statistics import quantile
from agentreach.tracing.store import Parameters, TraceStore

AMONG_IDS = "task_id IN (SELECT unnest($ids::JSON::VARCHAR[]))"


class TaskRow(NamedTuple):
    task_id: str
    case_id: str
    status: str
    passed: bool | None
    error_code: str | None
    tags: list[str]
    mode: str
    parent_task_id: str | None
    model: str | None
    version: str
    synthetic: bool
    started_at: datetime | None
    latency_ms: float | None
    model_calls: int
    tool_calls: int
    input_tokens: int | None
    cached_input_tokens: int | None
    output_tokens: int | None
    cost_usd: float | None

    @property
    def steps(self) -> int:
        return self.model_calls + self.tool_calls

    @property
    def finished(self) -> bool:
        return self.status in ("done", "failed")

    @property
    def completed(self) -> bool:
        return self.status == "done" and self.passed is not False


def read_rows(store: TraceStore, condition: str, parameters: Parameters) -> list[TaskRow]:
    query = f"""
        SELECT
            task_id, case_id, status,
            -- A task that diverged or has not ended has no outcome, whatever a scorer said.
            CASE WHEN status IN ('done', 'failed') THEN passed END,
            error_code, tags, mode, parent_task_id, model,
            concat_ws(
                ', ', model, 'prompt ' || left(prompt_version, 7),
                'tools ' || left(tools_version, 7), 'code ' || left(code_version, 20)
            ),
            coalesce((attributes ->> 'synthetic') = 'true', false),
            started_at, latency_ms, model_calls, tool_calls,
            input_tokens, cached_input_tokens, output_tokens, cost_usd
        FROM tasks WHERE {condition} ORDER BY case_id, started_at, task_id"""
    with store.connect() as db:
        return list(map(TaskRow._make, db.execute(query, parameters).fetchall()))


def batch_rows(store: TraceStore, batch: str) -> list[TaskRow]:
    if not (tasks := read_rows(store, "batch = ?", [batch])):
        store.require_batch(batch)
    return tasks


def ids_of(tasks: Iterable[TaskRow]) -> dict[str, Any]:
    """The parameter of `AMONG_IDS`. One JSON text binds far faster than a list does."""
    return {"ids": json.dumps([task.task_id for task in tasks])}


def by_case(tasks: Iterable[TaskRow]) -> dict[str, list[TaskRow]]:
    cases = defaultdict(list)
    for task in tasks:
        cases[task.case_id].append(task)
    return dict(cases)


def tally(tasks: Iterable[TaskRow]) -> tuple[int, int]:
    """How many passed, and how many were scored."""
    outcomes = [task.passed for task in tasks if task.passed is not None]
    return sum(outcomes), len(outcomes)


def total(tasks: Iterable[TaskRow], figure: str) -> Any:
    """The sum of a figure of model calls. It is unknown if any call lacks it."""
    values = [getattr(task, figure) for task in tasks if task.model_calls]
    return None if None in values or not values else sum(values)


def ratio(part: float | None, whole: float | None) -> float | None:
    return part / whole if part is not None and whole else None


def failed_checks(store: TraceStore, tasks: Iterable[TaskRow]) -> dict[str, list[tuple[str, str]]]:
    """By task, the scorer and the evidence of each check that did not pass in the latest round."""
    checks = defaultdict(list)
    for row in store.rows(
        f"""SELECT task_id, scorer, coalesce(left(detail, 400), '') AS detail
        FROM (
            FROM scores WHERE {AMONG_IDS} QUALIFY round = max(round) OVER (PARTITION BY task_id)
        ) WHERE passed IS NOT true ORDER BY scorer""",
        ids_of(tasks),
    ):
        checks[row["task_id"]].append((row["scorer"], row["detail"]))
    return dict(checks)


@dataclass(frozen=True)
class Effort:
    """What some tasks took. A reused answer counts at the cost that it would have had."""

    steps_per_task: float | None
    input_tokens_per_task: float | None
    cost_per_task_usd: float | None
    cost_per_passed_task_usd: float | None
    median_latency_ms: float | None
    p95_latency_ms: float | None

    @classmethod
    def of(cls, tasks: Sequence[TaskRow]) -> "Effort":
        scored = [task for task in tasks if task.passed is not None]
        times = [task.latency_ms for task in tasks if task.finished and task.latency_ms is not None]
        return cls(
            ratio(sum(task.steps for task in tasks), len(tasks)),
            ratio(total(tasks, "input_tokens"), len(tasks)),
            ratio(total(tasks, "cost_usd"), len(tasks)),
            ratio(total(scored, "cost_usd"), tally(scored)[0]),
            quantile(times, 0.5),
            quantile(times, 0.95),
        )

    def to_json(self) -> dict[str, Any]:
        return asdict(self)
