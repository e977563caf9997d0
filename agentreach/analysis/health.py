"""The five headline metrics of running agents, overall and broken down."""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass
from datetime import timedelta
from typing import Any, Literal, get_args

lazy from plotly.graph_objects import Figure

from agentreach.analysis import wording as say
from agentreach.analysis.failures import LIMITS
from agentreach.analysis.loops import find_loops
from agentreach.analysis.result import Result
from agentreach.analysis.scope import Scope
from agentreach.analysis.tasks import Effort, ratio
from agentreach.protocol.documents import suggest
from agentreach.protocol.errors import BadInput
from agentreach.tracing.store import Row, TraceStore

Breakdown = Literal["tool", "tag", "version", "hour", "day", "time"]

WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
METRICS: dict[str, tuple[str, Callable[[float | None], str]]] = {
    "completion_rate": ("Completion", say.percent),
    "tool_success_rate": ("Tool success", say.percent),
    "abnormal_rate": ("Abnormal", say.percent),
    "cost_per_task_usd": ("Cost a task", say.dollars),
    "p95_latency_ms": ("P95 latency", say.duration),
}

_ALL = "SELECT task_id, '' AS name FROM tasks"
_WHEN = (
    f"SELECT task_id, coalesce(strftime(started_at, '{{}}'), '{say.UNKNOWN}') AS name FROM tasks"
)
_MEMBERS = {
    "tool": "SELECT DISTINCT task_id, coalesce(tool, '') AS name FROM tool_calls",
    "tag": """SELECT task_id, unnest(if(tags = [], ['(no tag)'], list_distinct(tags))) AS name
        FROM tasks""",
    "version": f"SELECT task_id, if(version = '', '{say.UNKNOWN}', version) AS name FROM tasks",
    "hour": _WHEN.format("%a %H:00"),
    "day": _WHEN.format("%Y-%m-%d"),
}
_TASKS = f"""
    SELECT
        name, count(*) AS tasks, count(*) FILTER (finished) AS finished, count(passed) AS scored,
        count(*) FILTER (completed) AS completed, count(*) FILTER (odd) AS abnormal,
        -- A task that is parked on an unknown write has not finished, and is abnormal already.
        count(*) FILTER (finished OR odd) AS judged, {Effort.columns("finished")}
    FROM (
        SELECT *, task_id IN (SELECT unnest($odd::JSON::VARCHAR[])) AS odd FROM tasks
    ) JOIN ({{}}) USING (task_id)
    GROUP BY name"""
# A call that never ran, or whose result nobody saw, says nothing of the tool.
_CALLS = """
    SELECT
        {name}, count(*) FILTER (status IN ('ok', 'error', 'timeout')),
        count(*) FILTER (status = 'ok'), quantile_cont(latency_ms, 0.95)
    FROM tool_calls JOIN ({members}) USING (task_id)
    WHERE coalesce(answered_by, '') NOT IN ('stub', 'repeat', 'edit') GROUP BY ALL"""
_ODD = """
    SELECT task_id FROM tasks WHERE list_contains($limits, error_code)
    UNION SELECT task_id FROM notes WHERE topic = 'outcome_unknown'
    UNION SELECT task_id FROM tool_calls WHERE status = 'unknown' AND effect = 'write'"""


@dataclass(frozen=True)
class Metrics:
    """Task figures are over the finished tasks. None means unknown."""

    tasks: int
    finished: int
    scored: int
    completed: int
    """Ended normally and failed no check."""
    abnormal: int
    """Looped, hit a limit, or left a write's outcome unknown."""
    tool_calls: int
    completion_rate: float | None
    tool_success_rate: float | None
    abnormal_rate: float | None
    cost_per_task_usd: float | None
    p95_latency_ms: float | None
    """Waiting for people is left out."""
    p95_tool_latency_ms: float | None

    def shown(self) -> list[str]:
        return [show(getattr(self, name)) for name, (_, show) in METRICS.items()]


_NOTHING = Metrics(0, 0, 0, 0, 0, 0, None, None, None, None, None, None)


class Meter:
    """Finds the abnormal tasks once, for the metrics of all the tasks and of their groups."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        odd = [task for (task,) in scope.read(_ODD, limits=list(LIMITS))]
        self._odd = json.dumps([*odd, *find_loops(scope)])

    def overall(self) -> Metrics:
        return self._measure(_ALL).get("", _NOTHING)

    def by(self, breakdown: Breakdown) -> dict[str, Metrics]:
        members = _MEMBERS.get(breakdown) or _WHEN.format(self._period())
        return self._measure(members, by_tool=breakdown == "tool")

    def _period(self) -> str:
        """Names the minute, hour, day or month: the finest of which there are at most 120."""
        ((first, last),) = self._scope.read("SELECT min(started_at), max(started_at) FROM tasks")
        span = last - first if first else timedelta()
        formats = {"minutes": "%Y-%m-%d %H:%M", "hours": "%Y-%m-%d %H:00", "days": "%Y-%m-%d"}
        return next((f for unit, f in formats.items() if span <= timedelta(**{unit: 120})), "%Y-%m")

    def _measure(self, members: str, by_tool: bool = False) -> dict[str, Metrics]:
        name, callers = ("coalesce(tool, '')", _ALL) if by_tool else ("name", members)
        calls = {
            n: rest for n, *rest in self._scope.read(_CALLS.format(name=name, members=callers))
        }
        rows = self._scope.rows(_TASKS.format(members), odd=self._odd)
        return {row["name"]: _metrics(row, *calls.get(row["name"], (0, 0, None))) for row in rows}


def _metrics(tasks: Row, calls: int, successes: int, p95_tool_latency_ms: float | None) -> Metrics:
    counts = ("tasks", "finished", "scored", "completed", "abnormal")
    return Metrics(
        **{name: tasks[name] for name in (*counts, "cost_per_task_usd", "p95_latency_ms")},
        tool_calls=calls,
        completion_rate=ratio(tasks["completed"], tasks["finished"]),
        tool_success_rate=ratio(successes, calls),
        abnormal_rate=ratio(tasks["abnormal"], tasks["judged"]),
        p95_tool_latency_ms=p95_tool_latency_ms,
    )


@dataclass(frozen=True, repr=False)
class Health(Result):
    html_view = "health.health"

    batch: str
    overall: Metrics
    by: Breakdown
    groups: dict[str, Metrics]
    """By tool, the call figures are that tool's and the rest those of the tasks that used it."""

    @property
    def overview(self) -> str:
        total = self.overall
        return (
            f"{total.finished:,} of {say.counted(total.tasks, 'task')} finished, and "
            f"{total.scored:,} of those are scored. An unscored task that ended normally counts as "
            "completed."
        )

    def lines(self) -> list[tuple[str, ...]]:
        title = self.by.capitalize() + (" (UTC)" if self.by in ("hour", "day", "time") else "")
        header = (title, "Tasks", "Calls", *(label for label, _ in METRICS.values()))
        return [header] + [
            (name, f"{metrics.tasks:,}", f"{metrics.tool_calls:,}", *metrics.shown())
            for name, metrics in {"(all)": self.overall, **self.groups}.items()
        ]

    def __str__(self) -> str:
        return f"{self.batch}: {self.overview}\n{say.aligned(self.lines())}"

    def to_json(self) -> dict[str, Any]:
        return {
            "batch": self.batch,
            **asdict(self.overall),
            "by": self.by,
            "groups": self._records(),
        }

    def _records(self) -> list[Row]:
        return [{self.by: name, **asdict(metrics)} for name, metrics in self.groups.items()]

    def chart(self, metric: str = "completion_rate") -> Figure:
        """One metric, or the number of `tasks`, for each group."""
        if metric not in (known := [*METRICS, "tasks"]):
            raise BadInput(f"no metric {metric!r}; {suggest(metric, known)}")
        return self._draw("charts.health", metric=metric)

    def trend_chart(self) -> Figure:
        """All of the metrics over time."""
        if self.by not in ("time", "day"):
            raise BadInput('this chart needs the health by="time" or by="day"')
        return self._draw("health_charts.trend")

    def tool_chart(self) -> Figure:
        """How often each tool fails, and how long it takes."""
        if self.by != "tool":
            raise BadInput('this chart needs the health by="tool"')
        return self._draw("health_charts.tools")


def measure_health(store: TraceStore, batch: str, by: Breakdown) -> Health:
    if by not in get_args(Breakdown):
        raise BadInput(f"cannot break down by {by!r}; {suggest(by, get_args(Breakdown))}")
    with store.connect():
        meter = Meter(Scope.of_batches(store, batch))
        overall, groups = meter.overall(), meter.by(by)

    def order(name: str) -> tuple[int, str]:
        if by == "hour":
            return (*WEEKDAYS, name[:3]).index(name[:3]), name
        return 0 if by in ("day", "time") else -groups[name].tasks, name

    return Health(batch, overall, by, {name: groups[name] for name in sorted(groups, key=order)})
