"""One task's entries in the state store."""

import json
from typing import Any

from agentreach.protocol.lines import dump_line
from agentreach.protocol.stops import Fenced
from agentreach.state.store import StateStore

WRITE_PREFIX = "write:"
"""Entries about writes outlive the rest of a finished task's state."""
RESTORED = "restored"
"""The entry of a task that came from a backup: the numbers of the writes that were settled then."""


class Journal:
    def __init__(
        self, store: StateStore, task_id: str, fence: int | None = None, *, new: bool = False
    ) -> None:
        """Only the task's holder has a `fence`, and with it the right to `put`."""
        self._store = store
        self.task_id = task_id
        self._fence = fence
        self.entries = {} if new else store.entries(task_id)

    def get(self, key: str) -> Any:
        value = self.entries.get(key)
        return None if value is None else json.loads(value)

    def latest(self, key: str) -> Any:
        """Like `get`, for an entry that someone else may have offered in the meantime."""
        if key not in self.entries and (value := self._store.entry(self.task_id, key)) is not None:
            self.entries[key] = value
        return self.get(key)

    def starting(self, prefix: str) -> dict[str, Any]:
        """The entries whose keys start with `prefix`, by the rest of their keys."""
        keys = [key for key in list(self.entries) if key.startswith(prefix)]
        return {key.removeprefix(prefix): self.get(key) for key in keys}

    def is_held(self) -> bool:
        return self._store.fence(self.task_id) == self._fence

    def put(self, key: str, value: Any, *, flush: bool = False) -> str:
        """Save a plain value as the holder, and return its JSON."""
        text = dump_line(value)
        if not self._store.add(self.task_id, key, text, self._fence or 0, flush):
            raise Fenced
        self.entries[key] = text
        return text

    def offer(self, key: str, value: Any, *, flush: bool = False) -> bool:
        """Save a plain value as anyone. The first offer for a key stands."""
        text = dump_line(value)
        if accepted := self._store.add(self.task_id, key, text, None, flush):
            self.entries[key] = text
        return accepted
