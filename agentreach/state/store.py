"""The narrow protocol that every state store keeps."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from agentreach.protocol.errors import StoreError
from agentreach.protocol.events import TaskStatus

STATE_VERSION = 1
FINISHED: tuple[TaskStatus, ...] = ("done", "failed", "diverged")
SILENT_HOLDERS_KEPT = 30 * 86400
"""Seconds after which a holder that stopped renewing its lease counts as ended."""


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
    returns. `flush` asks that the change also survive a power cut. A store's `repr` says where it
    is, with no password.
    """

    def create(self, task: TaskRecord, entries: Mapping[str, str] | None = None) -> bool:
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
        """Matching tasks, most recently updated first. Of due tasks, `limit` keeps any."""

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

    def renew(self, holder: str, seconds: float) -> None:
        """Extend the lease of everything that `holder` has claimed, by the store's own clock."""

    def end_lease(self, holder: str) -> None:
        """Only for a holder that is known to have ended."""

    def lease_left(self, holder: str) -> float | None:
        """Seconds, below zero once the lease has run out. None if its holder has ended."""

    def now(self) -> float: ...

    def risk(self) -> str | None:
        """What to change, if the store could lose a flushed entry. It then refuses to flush."""

    def setting(self, name: str) -> str | None: ...

    def agree(self, name: str, value: str, *, overrule: bool = False) -> str:
        """Propose a setting for all who share the store, and return the one that stands."""

    def post(self, box: str, text: str) -> None:
        """Leave a letter for another process. After a lost reply it may be there twice."""

    def letters(self, box: str, limit: int | None = None) -> dict[int, str]:
        """The oldest letters by number. They stay until they are discarded."""

    def discard(self, box: str, numbers: list[int]) -> None: ...


def require_version(place: object, version: int, known: int = STATE_VERSION) -> None:
    if version > known:
        raise StoreError(f"{place} was written by a newer agentreach; upgrade")


def refuse_writes(store: StateStore, risk: str) -> StoreError:
    return StoreError(
        f"{store} could lose the record of a write, which would then be repeated, so none is "
        f"started. On that server, {risk}; then resume the task."
    )
