"""Tell from the state store alone whether a task should be taken up."""

import time
from typing import Any

from agentreach.protocol.errors import BadInput
from agentreach.state.journal import Journal
from agentreach.state.store import StateStore, TaskRecord
from agentreach.tools.approvals import VERDICT
from agentreach.tools.intents import intents_of

MOST_RECOVERIES = 5


def queue_of(record: TaskRecord) -> str | None:
    """None unless the task was submitted for the workers."""
    queue: str | None = record.context.get("place", {}).get("queue")
    return queue


def is_answered(store: StateStore, record: TaskRecord) -> bool:
    """Whether a waiting task's deadline has passed, or something that it waits for has come."""
    if record.status != "waiting":
        return False
    if record.due_at is not None and record.due_at <= time.time():
        return True
    return any(_is_met(store, record.id, need) for need in record.data["waiting_for"])


def _is_met(store: StateStore, task_id: str, need: dict[str, Any]) -> bool:
    match need["kind"]:
        case "approval":
            return store.entry(task_id, VERDICT + need["id"]) is not None
        case "event":
            return store.entry(task_id, need["entry"]) is not None
        case "unknown_outcome":
            intents = intents_of(Journal(store, task_id))
            return all(i.outcome for i in intents if need.get("step") in (None, i.step))
    return False


def count_recovery(store: StateStore, record: TaskRecord) -> None:
    """A task that kills whoever runs it must not take down one process after another."""
    journal = Journal(store, record.id)
    place = f"recovered:{len(journal.starting('step:'))}:{record.state}:"
    if len(journal.starting(place).keys() - {str(record.fence)}) >= MOST_RECOVERIES:
        raise BadInput(
            f"it was recovered {MOST_RECOVERIES} times and got no further; resume or cancel it"
        )
    journal.offer(f"{place}{record.fence}", True)
