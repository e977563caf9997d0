"""Tell which stopped tasks can go on."""

import time
from typing import Any

from agentreach.state.journal import Journal
from agentreach.state.store import StateStore, TaskRecord
from agentreach.tools.approvals import VERDICT
from agentreach.tools.intents import intents_of


def is_for_workers(record: TaskRecord) -> bool:
    """It has a place in a queue, so the workers' own sweep looks after it."""
    return "place" in record.context


def is_ready(store: StateStore, record: TaskRecord) -> bool:
    """Whether a waiting task's deadline has passed, or something that it waits for has come."""
    if record.status != "waiting" or is_for_workers(record):
        return False
    if record.due_at is not None and record.due_at <= time.time():
        return True
    return any(_is_met(store, record.id, need) for need in record.data.get("waiting_for", ()))


def _is_met(store: StateStore, task_id: str, need: dict[str, Any]) -> bool:
    match need["kind"]:
        case "approval":
            return store.entry(task_id, VERDICT + need["id"]) is not None
        case "unknown_outcome":
            return all(intent.outcome for intent in intents_of(Journal(store, task_id)))
        case "event":
            return store.entry(task_id, f"event:{need['name']}") is not None
    return False
