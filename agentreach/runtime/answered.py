"""Tell from the state store alone whether a resume would take a waiting task further."""

import time
from typing import Any

from agentreach.state.journal import Journal
from agentreach.state.store import StateStore, TaskRecord
from agentreach.tools.approvals import VERDICT
from agentreach.tools.intents import intents_of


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
