"""The narrow protocol that every state store keeps."""

from dataclasses import dataclass, field
from typing import Any, Protocol

from agentreach.protocol.events import TaskStatus

STATE_VERSION = 1
FINISHED: tuple[TaskStatus, ...] = ("done", "failed", "diverged")


@dataclass(slots=True)
class TaskRecord:
    id: str
    context: dict[str, Any]
    """What the task was given: its agent, user, mode and opening turns."""
    status: TaskStatus = "running"
    state: str = "new"
    data: dict[str, Any] = field(default_factory=dict)
    """Where it has got to: its output, its error, or what it waits for."""
    holder: str | None = None
    """The process that is working on it."""
    fence: int = 1
    """Rises whenever the task changes hands. Only the latest holder can save."""
    updated_at: float = 0.0
    due_at: float | None = None
    """When it next needs attention: a deadline, or the expiry of its state."""


class StateStore(Protocol):
    """Tasks, and for each a journal of entries that are written once and never changed.

    Every method is atomic, safe to call from any thread, and survives a killed process once it
    returns. `flush` asks that the change also survive a power cut.
    """

    def create(self, task: TaskRecord) -> bool:
        """False if the id is taken."""

    def get(self, task_id: str) -> TaskRecord | None: ...

    def fence(self, task_id: str) -> int | None: ...

    def swap(self, task: TaskRecord, fence: int) -> bool:
        """Replace the stored record, if its fence is still `fence`."""

    def find(
        self,
        status: TaskStatus | None = None,
        due_by: float | None = None,
        limit: int | None = None,
    ) -> list[TaskRecord]:
        """Matching tasks, most recently updated first."""

    def add(
        self, task_id: str, key: str, value: str, fence: int | None, flush: bool = False
    ) -> bool:
        """False if the key is taken, the task is gone, or `fence` is given and not the task's."""

    def entry(self, task_id: str, key: str) -> str | None: ...

    def entries(self, task_id: str) -> dict[str, str]: ...

    def drop_entries(self, task_id: str, keep_prefix: str | None = None) -> None: ...

    def delete(self, task_ids: list[str]) -> None:
        """Remove tasks with their entries."""

    def scrub(self) -> None:
        """Make what was deleted unreadable on disk, as far as the store allows."""

    def renew(self, holder: str, until: float) -> None:
        """Extend the lease of everything that `holder` has claimed."""

    def leased_until(self, holder: str) -> float: ...
