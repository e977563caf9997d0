"""Tell from the state store alone whether a task should be taken up."""

from agentreach.protocol.errors import BadInput
from agentreach.state.journal import Journal
from agentreach.state.store import StateStore, TaskRecord

MOST_RECOVERIES = 5


def queue_of(record: TaskRecord) -> str | None:
    """None unless the task was submitted for the workers."""
    queue: str | None = record.context.get("place", {}).get("queue")
    return queue


def count_recovery(store: StateStore, record: TaskRecord) -> None:
    """A task that kills whoever runs it must not take down one process after another."""
    journal = Journal(store, record.id)
    place = f"recovered:{len(journal.starting('step:'))}:{record.state}:"
    if len(journal.starting(place).keys() - {str(record.fence)}) >= MOST_RECOVERIES:
        raise BadInput(
            f"it was recovered {MOST_RECOVERIES} times and got no further; resume or cancel it"
        )
    journal.offer(f"{place}{record.fence}", True)
