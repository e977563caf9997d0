"""The paths that free planning took when no template fitted, and which deserve a template."""

from collections import Counter, defaultdict
from dataclasses import asdict, dataclass
from typing import Any

from agentreach.analysis import wording as say
from agentreach.analysis.result import Result
from agentreach.tracing.store import Row, TraceStore

FEWEST_REQUESTS = 3
EXAMPLES = 3
MOST_SHOWN = 15

# A free-planning thread serves every request of its task that fell back. Each request's work
# ends with an answer, so counting the answers before a step tells which request it belongs to.
_REQUESTS = """
WITH fallbacks AS (
    SELECT
        task_id, facts ->> 'to' AS thread, facts ->> 'reason' AS reason,
        facts ->> 'request' AS request, facts ->> 'template' AS nearest,
        row_number() OVER (PARTITION BY task_id, facts ->> 'to' ORDER BY time, note_id) AS number
    FROM notes WHERE batch = $batch AND topic = 'free_planning'
),
work AS (
    SELECT
        task_id, thread, position, kind, tool, status, answered_by, cost_usd,
        kind = 'decision' AND tool_calls IS NULL
            AND stop_reason IS DISTINCT FROM 'pause' AS answers,
        1 + count(*) FILTER (answers) OVER (
            PARTITION BY task_id, thread ORDER BY position
            ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
        ) AS number
    FROM steps SEMI JOIN fallbacks USING (task_id, thread)
    WHERE batch = $batch AND kind != 'message'
)
SELECT
    task_id, reason, request, nearest,
    list(tool ORDER BY position) FILTER (status = 'ok' AND answered_by != 'gateway') AS tools,
    count(kind) AS steps,
    coalesce(bool_or(answers), false) AS answered,
    CASE WHEN count(cost_usd) = count(*) FILTER (kind = 'decision') THEN sum(cost_usd) END AS cost
FROM fallbacks LEFT JOIN work USING (task_id, thread, number)
GROUP BY task_id, thread, number, reason, request, nearest
ORDER BY task_id, number"""

_MATCHED = "SELECT count(*) AS n FROM notes WHERE batch = ? AND topic = 'matched'"


@dataclass(frozen=True)
class Path:
    tools: list[str]
    """In the order of their first success, so that loops of any length are one path."""
    requests: int
    answered: int
    fewest_steps: int
    most_steps: int
    cost_usd: float | None
    reasons: dict[str, int]
    nearest_template: str | None
    """The one most often picked with too little confidence."""
    examples: list[str]
    task_ids: list[str]
    deserves_template: bool

    @property
    def name(self) -> str:
        return " > ".join(self.tools) or "(no tools)"


@dataclass(frozen=True, repr=False)
class Fallbacks(Result):
    html_view = "fallbacks.fallbacks"

    batch: str
    matched: int
    paths: list[Path]

    @property
    def fell_back(self) -> int:
        return sum(path.requests for path in self.paths)

    @property
    def overview(self) -> str:
        if not (total := self.matched + self.fell_back):
            return f"No task of {self.batch} was matched against templates."
        worthy = sum(path.deserves_template for path in self.paths)
        return (
            f"{self.fell_back:,} of {say.counted(total, 'request')} fell back to free planning. "
            f"{say.counted(worthy, 'path deserves', 'paths deserve')} a template."
        )

    def lines(self) -> list[tuple[str, ...]]:
        rows = [
            (
                say.shortened(path.name, 80),
                say.shortened(" ".join(path.examples[0].split()), 50),
                "yes" if path.deserves_template else "no",
                f"{path.requests:,}",
                " to ".join(map(str, sorted({path.fewest_steps, path.most_steps}))),
                say.dollars(path.cost_usd),
            )
            for path in self.paths[:MOST_SHOWN]
        ]
        return [("Path", "Example", "Template?", "Requests", "Steps", "Cost"), *rows]

    def to_json(self) -> dict[str, Any]:
        counts = {"matched": self.matched, "fell_back": self.fell_back}
        return {"batch": self.batch, **counts, "paths": self._records()}

    def _records(self) -> list[dict[str, Any]]:
        return [asdict(path) for path in self.paths]

    def __str__(self) -> str:
        rarer = len(self.paths) - MOST_SHOWN
        table = [say.aligned(self.lines())] if self.paths else []
        rest = [f"--json lists {say.counted(rarer, 'rarer path')} too."] if rarer > 0 else []
        return "\n".join([self.overview, *table, *rest])


def find_fallbacks(traces: TraceStore, batch: str) -> Fallbacks:
    with traces.connect():
        traces.require_batch(batch)
        requests = traces.rows(_REQUESTS, {"batch": batch})
        matched = traces.rows(_MATCHED, [batch])[0]["n"]
    groups = defaultdict(list)
    for request in requests:
        groups[tuple(dict.fromkeys(request["tools"] or ()))].append(request)
    paths = [_path(list(tools), group) for tools, group in groups.items()]
    return Fallbacks(batch, matched, sorted(paths, key=lambda path: (-path.requests, path.tools)))


def _path(tools: list[str], requests: list[Row]) -> Path:
    steps, costs = [r["steps"] for r in requests], [r["cost"] for r in requests]
    answered = sum(request["answered"] for request in requests)
    nearest = Counter(request["nearest"] for request in requests if request["nearest"])
    return Path(
        tools,
        len(requests),
        answered,
        min(steps),
        max(steps),
        None if None in costs else sum(costs),
        dict(Counter(request["reason"] for request in requests)),
        nearest.most_common(1)[0][0] if nearest else None,
        list(dict.fromkeys(request["request"] for request in requests))[:EXAMPLES],
        list(dict.fromkeys(request["task_id"] for request in requests))[:EXAMPLES],
        bool(tools) and answered >= FEWEST_REQUESTS,
    )
