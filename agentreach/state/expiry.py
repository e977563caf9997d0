"""Forget the state of finished tasks. A task that waits is never forgotten."""

from dataclasses import replace

from pydantic import PositiveFloat

from agentreach.protocol.documents import Document
from agentreach.protocol.errors import TaskBusy
from agentreach.state.journal import WRITE_PREFIX
from agentreach.state.store import FINISHED, StateStore, TaskRecord

HOUR = 3600.0


class StateSettings(Document):
    keep_finished_hours: PositiveFloat = 72
    """How long a finished task's state, real values included, is kept."""
    keep_writes_hours: PositiveFloat = 168
    """How long the records of its writes are kept."""
    lease_seconds: PositiveFloat = 30
    """How long a silent worker on another machine keeps its tasks."""
    send_traces: bool = False
    """Send traces through the store to the workspace that collects them, as workers always do."""


def expire(store: StateStore, settings: StateSettings, now: float, most: int | None = None) -> int:
    """Returns how many tasks lost some or all of their state."""
    due = [task for status in FINISHED for task in store.find(status, due_by=now, limit=most)]
    for task in due:
        _expire_one(store, task, now, task.updated_at + settings.keep_writes_hours * HOUR)
    return len(due)


def erase(store: StateStore, tasks: list[TaskRecord]) -> None:
    """Of a task that may have written, a chosen id stays taken, or a retry would write again."""
    gone = []
    for task in tasks:
        if task.context.get("named") and _may_have_written(store, task):
            _keep_only_id(store, task)
        else:
            gone.append(task.id)
    store.delete(gone)
    store.scrub()


def _may_have_written(store: StateStore, task: TaskRecord) -> bool:
    keys = store.entries(task.id)
    return "expired" in task.context or any(key.startswith(WRITE_PREFIX) for key in keys)


def _keep_only_id(store: StateStore, task: TaskRecord) -> None:
    kept = {name: task.context[name] for name in ("agent", "batch", "named")}
    status = task.status if task.status in FINISHED else "failed"
    context = kept | {"user_key": None, "expired": True}
    # Long overdue, so that after a kill the next sweep drops the entries.
    husk = TaskRecord(task.id, context, status, status, fence=task.fence + 1, due_at=0.0)
    if not store.swap(husk, task.fence):
        raise TaskBusy(f"a worker has just taken task {task.id}; try again")
    store.drop_entries(task.id)


def _expire_one(store: StateStore, task: TaskRecord, now: float, writes_until: float) -> None:
    kept = {name: task.context.get(name) for name in ("agent", "batch", "user_key", "named")}
    # Due again at once, so that a kill before the entries are gone leaves the job to be finished.
    husk = replace(task, context=kept | {"expired": True}, data={}, fence=task.fence + 1)
    if not store.swap(husk, task.fence):
        return
    keep_writes = now < writes_until
    store.drop_entries(task.id, WRITE_PREFIX if keep_writes else None)
    if keep_writes or kept["named"]:
        # An id that the caller chose stays taken: running it again would repeat its writes.
        store.swap(replace(husk, due_at=writes_until if keep_writes else None), husk.fence)
    else:
        store.delete([task.id])
