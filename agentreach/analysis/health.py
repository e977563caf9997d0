"""The five headline metrics of running agents, overall and broken down."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Literal, get_args

from agentreach.analysis import wording as say
from agentreach.analysis.failures import LIMITS
from agentreach.analysis.loops import find_loops
from agentreach.analysis.result import Result
from agentreach.analysis.statistics import quantile
from agentreach.analysis.tasks import AMONG_IDS, Effort, TaskRow, batch_rows, ids_of, ratio
from agentreach.protocol.documents import suggest
from agentreach.protocol.errors import BadInput
from agentreach.tracing.store import Row, TraceStore

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

Breakdown = Literal["tool", "tag", "version", "hour", "day", "time"]

WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
METRICS: dict[str, tuple[str, Callable[[float | None], str]]] = {
    "completion_rate": ("Completion", say.percent),
    "tool_success_rate": ("Tool success", say.percent),
    "abnormal_rate": ("Abnormal", say.percent),
    "cost_per_task_usd": ("Cost a task", say.dollars),
    "p95_latency_ms": ("P95 latency", say.duration),
}

# A call that never ran, or whose result nobody saw, says nothing of the tool.
_USES = f"""
    SELECT
        task_id, coalesce(tool, ''),
        count(*) FILTER (status IN ('ok', 'error', 'timeout') AND really),
        count(*) FILTER (status = 'ok' AND really),
        list(latency_ms) FILTER (really AND latency_ms IS NOT NULL)
    FROM (
        SELECT *, coalesce(answered_by, '') NOT IN ('stub', 'repeat', 'edit') AS really
        FROM tool_calls WHERE {AMONG_IDS}
    ) GROUP BY ALL"""
_IN_DOUBT = f"""
    SELECT task_id FROM notes WHERE topic = 'outcome_unknown' AND {AMONG_IDS}
    UNION SELECT task_id FROM tool_calls
    WHERE status = 'unknown' AND effect = 'write' AND {AMONG_IDS}"""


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


def _period_format(tasks: Sequence[TaskRow]) -> str:
    """Names the minute, hour, day or month: the finest of which the tasks span no more than 120."""
    times = [task.started_at for task in tasks if task.started_at]
    span = max(times) - min(times) if times else timedelta()
    formats = {"minutes": "%Y-%m-%d %H:%M", "hours": "%Y-%m-%d %H:00", "days": "%Y-%m-%d"}
    return next((f for unit, f in formats.items() if span <= timedelta(**{unit: 120})), "%Y-%m")


class Meter:
    """Reads once what the metrics of any part of some tasks need."""

    def __init__(self, store: TraceStore, tasks: Sequence[TaskRow]) -> None:
        self._period = _period_format(tasks)
        self.uses: defaultdict[str, dict[str, tuple[int, int, list[float]]]] = defaultdict(dict)
        with store.connect() as db:
            ids = ids_of(tasks)
            for task, tool, calls, successes, times in db.execute(_USES, ids).fetchall():
                self.uses[task][tool] = (calls, successes, times or [])
            self.abnormal = {task for (task,) in db.execute(_IN_DOUBT, ids).fetchall()}
            self.abnormal |= find_loops(store, tasks).keys()
        self.abnormal |= {task.task_id for task in tasks if task.error_code in LIMITS}

    def measure(self, tasks: Sequence[TaskRow], tool: str | None = None) -> Metrics:
        finished = [task for task in tasks if task.finished]
        # A task that is parked on an unknown write has not finished, and is abnormal already.
        judged = [task for task in tasks if task.finished or task.task_id in self.abnormal]
        abnormal = sum(task.task_id in self.abnormal for task in judged)
        completed = sum(task.completed for task in finished)
        uses = [u for t in tasks for n, u in self.uses[t.task_id].items() if tool in (None, n)]
        calls, effort = sum(use[0] for use in uses), Effort.of(finished)
        return Metrics(
            tasks=len(tasks),
            finished=len(finished),
            scored=sum(task.passed is not None for task in finished),
            completed=completed,
            abnormal=abnormal,
            tool_calls=calls,
            completion_rate=ratio(completed, len(finished)),
            tool_success_rate=ratio(sum(use[1] for use in uses), calls),
            abnormal_rate=ratio(abnormal, len(judged)),
            cost_per_task_usd=effort.cost_per_task_usd,
            p95_latency_ms=effort.p95_latency_ms,
            p95_tool_latency_ms=quantile((time for use in uses for time in use[2]), 0.95),
        )

    def groups_of(self, task: TaskRow, by: Breakdown) -> Iterable[str]:
        if by == "tool":
            return self.uses[task.task_id]
        if by == "tag":
            return set(task.tags) or ["(no tag)"]
        if by == "version" or task.started_at is None:
            return [(by == "version" and task.version) or say.UNKNOWN]
        if by == "time":
            return [task.started_at.strftime(self._period)]
        if by == "day":
            return [task.started_at.date().isoformat()]
        return [f"{WEEKDAYS[task.started_at.weekday()]} {task.started_at.hour:02}:00"]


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

    def chart(self, metric: str = "completion_rate") -> "Figure":
        """One metric, or the number of `tasks`, for each group."""
        if metric not in (known := [*METRICS, "tasks"]):
            raise BadInput(f"no metric {metric!r}; {suggest(metric, known)}")
        return self._draw("charts.health", metric=metric)

    def trend_chart(self) -> "Figure":
        """All of the metrics over time."""
        if self.by not in ("time", "day"):
            raise BadInput('this chart needs the health by="time" or by="day"')
        return self._draw("health_charts.trend")

    def tool_chart(self) -> "Figure":
        """How often each tool fails, and how long it takes."""
        if self.by != "tool":
            raise BadInput('this chart needs the health by="tool"')
        return self._draw("health_charts.tools")


def measure_health(store: TraceStore, batch: str, by: Breakdown) -> Health:
    if by not in get_args(Breakdown):
        raise BadInput(f"cannot break down by {by!r}; {suggest(by, get_args(Breakdown))}")
    with store.connect():
        tasks = batch_rows(store, batch)
        meter = Meter(store, tasks)
    members = defaultdict(list)
    for task in tasks:
        for name in meter.groups_of(task, by):
            members[name].append(task)

    def order(name: str) -> tuple[int, str]:
        if by == "hour":
            return (*WEEKDAYS, name[:3]).index(name[:3]), name
        return 0 if by in ("day", "time") else -len(members[name]), name

    groups = {
        name: meter.measure(members[name], name if by == "tool" else None)
        for name in sorted(members, key=order)
    }
    return Health(batch, meter.measure(tasks), by, groups)
