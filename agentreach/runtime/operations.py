"""What an operator does to tasks: list, show, move, cancel, reconcile and sweep."""

import time
from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, get_args

from agentreach.protocol.errors import BadInput, ErrorCode, TaskBusy
from agentreach.protocol.events import TaskStatus
from agentreach.protocol.stops import Fenced
from agentreach.protocol.users import User
from agentreach.runtime.answered import is_answered
from agentreach.runtime.engine import Engine, failed
from agentreach.runtime.options import require_user
from agentreach.runtime.run import PLACE, Run
from agentreach.runtime.task import Task
from agentreach.state.expiry import expire
from agentreach.state.store import FINISHED, TaskRecord
from agentreach.tools.approvals import requests_of
from agentreach.tools.intents import intents_of
from agentreach.tools.results import Result
lazy from agentreach.runtime.workflows.steering import enforce_deadlines, move

OPERATOR = User("operator")


class Tasks:
    """The tasks in the state store. Finished ones leave it after a while; their traces stay."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._store = engine.store

    def get(self, task_id: str) -> Task:
        """A task as it stands now."""
        return Task.of(self._engine.record(task_id))

    def overview(self, status: str | None = None, limit: int | None = 100) -> list[dict[str, Any]]:
        """One row for each task, the latest first."""
        wanted: Any = status
        if status not in (None, *get_args(TaskStatus)):
            raise BadInput(f"a status is one of {', '.join(get_args(TaskStatus))}, not {status!r}")
        if limit is not None and limit < 0:
            raise BadInput(f"a limit cannot be below 0, as {limit} is")
        return [self._row(record) for record in self._store.find(wanted, limit=limit)]

    def _row(self, record: TaskRecord) -> dict[str, Any]:
        task = Task.of(record)
        note = task.error or "; ".join(need["reason"] for need in task.waiting_for)
        if record.status == "running":
            idle = "queued" if "place" in record.context else "its worker is gone; resume it"
            note = "" if self._engine.is_held(record) else idle
        elif is_answered(self._store, record):
            note = "ready to go on; resume it"
        updated = datetime.fromtimestamp(record.updated_at, UTC).isoformat(timespec="seconds")
        fields = {"status": task.status, "state": task.state, "agent": task.agent}
        fields["batch"] = task.batch
        return {"task_id": task.id, **fields, "updated_at": updated, "note": note}

    def details(self, task_id: str) -> dict[str, Any]:
        """The task with its writes and approvals, in real values."""
        run = Run(self._engine.parts, self._engine.record(task_id))
        writes = [
            {
                "tool": intent.tool,
                "args": intent.args,
                "idempotency_key": intent.idempotency_key,
                "outcome": _in_words(intent.outcome),
            }
            for intent in intents_of(run.journal)
        ]
        approvals = [
            {"id": request.id, "preview": request.preview, "verdict": request.verdict(run.journal)}
            for request in requests_of(run.journal)
        ]
        turns = [run.vault.restore(turn.text) for turn in run.turns]
        fields = {"user": run.user.id, "turns": turns, "writes": writes, "approvals": approvals}
        if place := run.record.data.get(PLACE):
            fields |= {"workflow": run.record.context["workflow"], "data": place["data"]}
        return Task.of(run.record).to_json() | fields

    def move(
        self,
        task_id: str,
        state: str,
        *,
        by: User,
        reason: str,
        data: Mapping[str, Any] | None = None,
    ) -> Task:
        """Put a workflow's task in any of its states, with `data` added. Then resume it."""
        return move(self._engine, task_id, state, by, reason, {} if data is None else data)

    def cancel(self, task_id: str, *, by: User = OPERATOR, reason: str = "") -> Task:
        """End a task as failed. A worker that holds it can start no further write or step."""
        require_user("by", by)
        while True:
            stored = self._engine.record(task_id)
            if stored.status in FINISHED:
                raise BadInput(f"task {task_id} has already ended as {stored.status}")
            why = f"cancelled by {by.id}" + (f": {reason}" if reason else "")
            # Saved as ended at once, so that a kill halfway through cannot revive the task.
            record = failed(replace(stored, fence=stored.fence + 1), ErrorCode.ERR_CANCELLED, why)
            if self._store.swap(replace(record, holder=None), stored.fence):
                break
        run = Run(self._engine.parts, replace(record, state=stored.state))
        unsettled = [intent.tool for intent in intents_of(run.journal) if intent.outcome is None]
        run.note("cancelled", by=by.id, reason=reason, unsettled_writes=unsettled)
        try:
            return Task.of(self._engine.release(run, record, run.vault.text(why)))
        except Fenced:
            return self.get(task_id)

    def reconcile(
        self,
        task_id: str,
        *,
        happened: bool,
        result: Any = None,
        step: str | None = None,
        by: User = OPERATOR,
    ) -> Task:
        """Settle a write whose outcome is unknown. If it did not happen, a resume sends it."""
        require_user("by", by)
        if happened not in (True, False):
            raise BadInput(f"`happened` is True or False, not {happened!r}")
        record = self._engine.record(task_id)
        if self._engine.is_held(record):
            raise TaskBusy(f"a worker is running task {task_id}; try again when it stops")
        run = Run(self._engine.parts, record)
        doubtful = [i for i in intents_of(run.journal) if not i.outcome and step in (None, i.step)]
        steps = sorted({intent.step for intent in doubtful})
        if not steps:
            raise BadInput(f"task {task_id} has no write with an unknown outcome; resume it")
        if len(steps) > 1:
            raise BadInput(f"task {task_id} has several such writes; name a step: {steps}")
        if not happened and any(intent.is_in_flight(run.holders) for intent in doubtful):
            raise TaskBusy(
                f"{doubtful[0].tool} is still running in a live process and may yet land"
            )
        confirmed = replace(Result.of(result), note="A person confirmed that this took effect.")
        for intent in doubtful:
            intent.settle(confirmed if happened else None, by.id, flush=True)
        run.note("reconciled", steps[0], by=by.id, happened=happened, tool=doubtful[0].tool)
        return Task.of(record)

    def sweep(self) -> dict[str, Any]:
        """Forget expired state, and send workflows' tasks that have gone silent to review.

        `due` names the waiting tasks that a resume would now take further.
        """
        now = time.time()
        return {
            "expired": expire(self._store, self._engine.settings, now),
            "sent_to_review": enforce_deadlines(self._engine, now),
            "due": [record.id for record in self._store.find("waiting", due_by=time.time())],
        }


def _in_words(outcome: Mapping[str, Any] | None) -> str:
    return "unknown" if outcome is None else "happened" if outcome["happened"] else "no effect"
