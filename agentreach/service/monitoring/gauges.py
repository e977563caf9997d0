"""How things stand now: the open tasks, and the tasks in the spotlight."""

import json
import secrets
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from duckdb import DuckDBPyConnection as Connection
from prometheus_client.core import GaugeMetricFamily, Metric

from agentreach.analysis.scope import AMONG_IDS
from agentreach.runtime.run import PLACE
from agentreach.service.monitoring.families import FAMILIES, count
from agentreach.service.monitoring.labels import Labels
from agentreach.service.monitoring.spotlight import PLACES, STAY_SECONDS, Spotlight
from agentreach.state.store import TaskRecord
from agentreach.workers.readiness import queue_of
from agentreach.workspace import Workspace

SLOW_SECONDS = 60
Values = Mapping[tuple[str, ...], float]

_OF_ONE_TASK = {
    "agent_state_transitions_total": "agent_task_transitions",
    "agent_state_duration_seconds": "agent_task_state_seconds",
    "agent_tool_calls_total": "agent_task_tool_calls",
    "agent_tool_duration_seconds": "agent_task_tool_seconds",
    "agent_model_calls_total": "agent_task_model_calls",
    "agent_tokens_total": "agent_task_tokens",
    "agent_cost_usd_total": "agent_task_cost_usd",
    "agent_unpriced_model_calls_total": "agent_task_unpriced_model_calls",
    "agent_events_total": "agent_task_events",
}
_LATELY_FAILED = f"""
    SELECT task_id FROM tasks
    WHERE list_contains(?, batch) AND status = 'failed' AND ended_at > make_timestamp(?)
        AND error_code IS DISTINCT FROM 'ERR_CANCELLED'
    ORDER BY ended_at DESC LIMIT {PLACES // 2}"""
_STANDING = f"""
    SELECT task_id, batch, if(source = 'agentreach', agent, '(imported)'), status, state, error_code
    FROM tasks WHERE {AMONG_IDS}"""


def gauge(name: str, help: str, labels: Sequence[str], values: Values) -> Metric:
    family = GaugeMetricFamily(name, help, labels=labels)
    for key, value in values.items():
        family.add_metric(key, value)
    return family


class Gauges:
    def __init__(self, ws: Workspace, batches: list[str]) -> None:
        self._ws, self._batches = ws, batches
        self._labels = Labels(ws.redactor)
        self._spotlight = Spotlight(ws)
        self._store_id: str | None = None

    def open_tasks(self) -> list[TaskRecord]:
        """Oldest first."""
        store = self._ws.engine.store
        self._store_id = self._store_id or store.agree("id", secrets.token_hex(4))
        found = {record.id: record for record in [*store.find("running"), *store.find("waiting")]}
        measured = [record for record in found.values() if record.context["batch"] in self._batches]
        return sorted(measured, key=lambda record: record.updated_at)

    def from_the_store(self, records: list[TaskRecord]) -> Iterator[Metric]:
        """The same from every copy on the store."""
        tasks: Counter[tuple[str, ...]] = Counter()
        needs: Counter[tuple[str, ...]] = Counter()
        oldest: dict[tuple[str, ...], float] = {}
        for record in records:
            whose = (str(self._store_id), record.context["batch"], self._agent(record))
            status: str = record.status
            if status == "running" and not self._ws.engine.is_held(record):
                status = "queued" if queue_of(record) else "abandoned"
            state = record.state if PLACE in record.data else record.status
            tasks[*whose, status, self._labels.value("state", state)] += 1
            oldest.setdefault((*whose, status), time.time() - record.updated_at)
            if status == "waiting":
                needs.update({(*whose, n["kind"]) for n in record.data.get("waiting_for", ())})
        common = ("source", "batch", "agent")
        yield gauge("agent_tasks", "Open tasks.", (*common, "status", "state"), tasks)
        yield gauge("agent_tasks_waiting", "By what they wait for.", (*common, "need"), needs)
        help = "The longest time since a task was taken up or parked."
        yield gauge("agent_oldest_task_seconds", help, (*common, "status"), oldest)

    def _agent(self, record: TaskRecord) -> str:
        return self._labels.value("agent", record.context["agent"])

    def at_work(self, db: Connection, records: list[TaskRecord], sources: dict[str, str]) -> Metric:
        """Only the traces know whether a task is planning or executing."""
        ids = json.dumps([record.id for record in records if record.status == "running"])
        counts = Counter(
            (sources[batch], batch, *self._labels.values(("agent", "state"), [agent, state]))
            for _, batch, agent, status, state, _ in db.execute(_STANDING, {"ids": ids}).fetchall()
            if status == "running"
        )
        labels = ("source", "batch", "agent", "state")
        return gauge("agent_tasks_at_work", "Running tasks by state.", labels, counts)

    def of_single_tasks(self, db: Connection, records: list[TaskRecord]) -> Iterator[Metric]:
        now = time.time()
        failed = db.execute(_LATELY_FAILED, [self._batches, int((now - STAY_SECONDS) * 1e6)])
        slow = [record.id for record in records if record.updated_at < now - SLOW_SECONDS]
        candidates = [*(id for (id,) in failed.fetchall()), *slow[: PLACES // 2]]
        ids = json.dumps(self._spotlight.tasks(candidates))
        standing = db.execute(_STANDING, {"ids": ids}).fetchall()
        names = ("agent", "status", "state", "error_code")
        info = {
            self._key(names, [id, *facts[:3], facts[3] or "(none)"]): 1
            for id, _, *facts in standing
        }
        yield gauge("agent_task_info", "A task in the spotlight.", ("task", *names), info)
        sums: dict[str, Counter[tuple[str, ...]]] = {name: Counter() for name in FAMILIES}
        for batch in {batch for _, batch, *_ in standing}:
            rows = count(db, batch, (0, 2**62), self._ws.settings.red_lines, ids, by="task_id")
            for name, values, _, _, total in rows:
                sums[name][self._key(FAMILIES[name].labels, values)] += total  # type: ignore[assignment]
        for name, own in _OF_ONE_TASK.items():
            family = FAMILIES[name]
            yield gauge(own, f"Of one task: {family.help}", ("task", *family.labels), sums[name])

    def _key(self, labels: tuple[str, ...], values: list[Any]) -> tuple[str, ...]:
        return (self._spotlight.label(values[0]), *self._labels.values(labels, values[1:]))
