"""Check a workspace and its connections. No model or tool is called."""

import os
import shutil
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from agentreach.evaluation.case_sets import case_files, load_cases
from agentreach.process.progress import progress
from agentreach.process.threads import block_on
from agentreach.protocol.errors import AgentreachError
from agentreach.protocol.shown import Ruling
from agentreach.runtime.engine import Engine
from agentreach.state.store import TaskRecord
from agentreach.tracing.store import TraceStore
from agentreach.upkeep.outcome import Outcome, count
from agentreach.workers.forwarding import BOX, is_collector
from agentreach.workers.readiness import queue_of
lazy from agentreach.workers.queue import Queues

Status = Literal["ok", "warning", "failed"]
Findings = Iterator[tuple[Status, str]]

MOST_CLOCK_SKEW = 5.0
LEAST_FREE_BYTES = 256 * 2**20


@dataclass(frozen=True)
class Check:
    name: str
    status: Status
    detail: str


@dataclass(frozen=True, repr=False)
class Diagnosis(Outcome, Ruling):
    checks: list[Check]

    @property
    def ok(self) -> bool:
        return all(check.status != "failed" for check in self.checks)

    @property
    def exit_code(self) -> int:
        return 0 if self.ok else 1

    def to_json(self) -> dict[str, Any]:
        return {"ok": self.ok, "checks": self._records()}

    def _records(self) -> list[dict[str, Any]]:
        return [asdict(check) for check in self.checks]

    def __str__(self) -> str:
        return "\n".join(f"{c.status:<8} {c.name:<9} {c.detail}" for c in self.checks)


@dataclass
class Doctor:
    root: Path
    private: Path
    traces: TraceStore
    open_engine: Callable[[], Engine]

    @progress("Checking")
    def examine(self) -> Diagnosis:
        state = _run("state", self._state)
        has_state = state[0].status != "failed"
        # Reading may fetch workers' traces from the state store.
        traces = self.traces if has_state else TraceStore(self.traces.folder)
        checks = [
            *_run("folders", self._folders),
            *_run("traces", lambda: self._traces(traces)),
            *_run("cases", self._cases),
            *_run("models", self._models),
            *state,
        ]
        if has_state:
            checks += [*_run("tasks", self._tasks), *_run("workers", self._workers)]
        return Diagnosis(checks)

    def _folders(self) -> Findings:
        traces = self.root / "traces"
        for folder in (traces, self.private):
            if not os.access(folder, os.W_OK):
                yield "failed", f"{folder} cannot be written"
        if os.name == "posix" and self.private.stat().st_mode & 0o077:
            yield "failed", f"others can read real values; run `chmod 700 {self.private}`"
        free = shutil.disk_usage(traces).free
        # Erasing and pruning copy the trace store.
        needed = LEAST_FREE_BYTES + sum(path.stat().st_size for path in traces.glob("*.duckdb"))
        yield "ok" if free > needed else "warning", f"{free / 1e9:,.1f} GB free in {self.root}"

    def _traces(self, traces: TraceStore) -> Findings:
        (row,) = traces.rows("SELECT count(*) AS tasks FROM tasks")
        yield "ok", f"{count(row['tasks'], 'task')} in {traces.path}"
        if rejected := list((traces.folder / "rejected").glob("*")):
            yield "warning", f"{count(len(rejected), 'bad line')} set aside in {rejected[0].parent}"

    def _cases(self) -> Findings:
        folder, cases = self.root / "cases", 0
        for path in case_files(folder):
            try:
                cases += len(load_cases(path, folder))
            except AgentreachError as error:
                yield "failed", str(error)
        yield "ok", f"{count(cases, 'case')} can be read"

    def _models(self) -> Findings:
        names = ("OPENAI_API_KEY", "OPENAI_BASE_URL", "ANTHROPIC_API_KEY")
        if given := [name for name in names if os.environ.get(name)]:
            yield "ok", f"set, but not tried: {', '.join(given)}"
        else:
            yield "warning", f"none of {', '.join(names)} is set, so no provider can be called"

    def _state(self) -> Findings:
        store = self.open_engine().store
        asked = time.time()
        clock, answered = store.now(), time.time()
        yield "ok", f"{store} answers in {1000 * (answered - asked):.1f} ms"
        if risk := store.risk():
            yield "failed", f"writes are refused, as their record could be lost: {risk}"
        if (skew := max(asked - clock, clock - answered)) > MOST_CLOCK_SKEW:
            yield "warning", f"this machine's clock is {skew:,.0f} s off the store's"

    @cached_property
    def _unheld(self) -> list[TaskRecord]:
        engine = self.open_engine()
        return [record for record in engine.store.find("running") if not engine.is_held(record)]

    def _tasks(self) -> Findings:
        waiting = self.open_engine().store.find("waiting")
        queued = sum(bool(queue_of(record)) for record in self._unheld)
        yield "ok", f"{len(waiting):,} waiting, {queued:,} queued for workers"
        if left := [record.id for record in self._unheld if not queue_of(record)]:
            yield "warning", f"{len(left):,} interrupted: `agentreach tasks resume {left[0]}`"
        for record in waiting:
            if any(need["kind"] == "unknown_outcome" for need in record.data["waiting_for"]):
                yield (
                    "warning",
                    f"a write's outcome is unknown: `agentreach tasks show {record.id}`",
                )
                break

    def _workers(self) -> Findings:
        engine = self.open_engine()
        wanted = set(filter(None, map(queue_of, self._unheld)))
        if not (wanted or os.environ.get("TEMPORAL_ADDRESS")):
            return
        queues = Queues(engine.store, engine.settings.lease_seconds)
        for queue in sorted(wanted or {"default"}):
            workers = block_on(queues.workers(queue))
            idle: Status = "failed" if queue in wanted else "warning"
            seen = f"{count(len(workers), 'worker')} seen lately on the queue {queue!r}"
            yield "ok" if workers else idle, seen
        if engine.store.letters(BOX, 1) and not is_collector(engine.store, self.private):
            yield "warning", "workers' traces wait for `agentreach collect` in their workspace"


def _run(name: str, check: Callable[[], Findings]) -> list[Check]:
    found = []
    try:
        for status, detail in check():
            found.append(Check(name, status, detail))
    except (AgentreachError, OSError) as error:
        found.append(Check(name, "failed", str(error)))
    return found
