"""The figures of tasks, without their text: what summaries, verdicts and health are made of."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import asdict, dataclass, fields
from datetime import datetime
from typing import Any, NamedTuple

from agentreach.analysis.scope import AMONG_IDS as AMONG_IDS
from agentreach.analysis.scope import Scope, Span
from agentreach.tracing.store import Row

LABEL = "label"
"""The scorer under which a reviewer's word is stored."""

STANDING_SCORES = f"""(
    FROM scores WINDOW task AS (PARTITION BY task_id)
    QUALIFY round = max(round) OVER task OR (
        max(round) OVER task = max(round) FILTER (scorer = '{LABEL}' AND NOT passed) OVER task
        AND round = max(round) FILTER (scorer <> '{LABEL}') OVER task
    )
)"""
"""The latest round. A label of "fail" confirms the checks before it, so they stand too."""


class TaskRow(NamedTuple):
    task_id: str
    case_id: str
    batch: str
    status: str
    passed: bool | None
    error_code: str | None
    mode: str
    parent_task_id: str | None
    synthetic: bool
    started_at: datetime | None
    latency_ms: float | None
    steps: int
    cost_usd: float | None
    first_load: int
    last_load: int

    @property
    def finished(self) -> bool:
        return self.status in ("done", "failed")

    @property
    def span(self) -> Span:
        return self.first_load, self.last_load


def read_rows(scope: Scope) -> list[TaskRow]:
    query = f"SELECT {', '.join(TaskRow._fields)} FROM tasks ORDER BY case_id, started_at, task_id"
    return list(map(TaskRow._make, scope.read(query)))


def by_case(tasks: Iterable[TaskRow]) -> dict[str, list[TaskRow]]:
    cases = defaultdict(list)
    for task in tasks:
        cases[task.case_id].append(task)
    return dict(cases)


def total(figure: str, among: str = "true") -> str:
    """SQL for the sum of a figure of model calls. It is unknown if any call lacks it."""
    own = f"FILTER (model_calls > 0 AND {among})"
    add = "fsum" if figure == "cost_usd" else "sum"
    return f"CASE WHEN bool_and({figure} IS NOT NULL) {own} THEN {add}({figure}) {own} END"


def ratio(part: float | None, whole: float | None) -> float | None:
    return part / whole if part is not None and whole else None


def failed_checks(scope: Scope) -> dict[str, list[tuple[str, str]]]:
    """By task, the scorer and the evidence of each standing check that did not pass."""
    checks = defaultdict(list)
    for task, scorer, detail in scope.read(
        f"""SELECT task_id, scorer, coalesce(left(detail, 400), '') FROM {STANDING_SCORES}
        WHERE passed IS NOT true ORDER BY round DESC, scorer"""
    ):
        checks[task].append((scorer, detail))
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

    @staticmethod
    def columns(among: str = "true") -> str:
        """SQL for the fields, over the rows of `tasks` that meet a condition."""
        tasks, passed = f"count(*) FILTER ({among})", f"count(*) FILTER (passed AND {among})"
        times = f"FILTER (finished AND {among})"
        return f"""
            sum(steps) FILTER ({among}) / {tasks} AS steps_per_task,
            {total("input_tokens", among)} / {tasks} AS input_tokens_per_task,
            {total("cost_usd", among)} / {tasks} AS cost_per_task_usd,
            {total("cost_usd", f"passed IS NOT NULL AND {among}")} / nullif({passed}, 0)
                AS cost_per_passed_task_usd,
            quantile_cont(latency_ms, 0.5) {times} AS median_latency_ms,
            quantile_cont(latency_ms, 0.95) {times} AS p95_latency_ms"""

    @classmethod
    def of(cls, row: Row) -> Effort:
        return cls(*(row.get(field.name) for field in fields(cls)))

    def to_json(self) -> dict[str, Any]:
        return asdict(self)
