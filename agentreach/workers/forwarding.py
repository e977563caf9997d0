"""Record into the state store, so that a worker's traces outlive the worker and its disk."""

import secrets
from collections.abc import Callable
from pathlib import Path

from agentreach.process.files import write_text
from agentreach.protocol.events import EVENT_VERSION
from agentreach.state.store import StateStore
from agentreach.tracing.inbox import InboxWriter

BOX = f"traces-v{EVENT_VERSION}"
COLLECTOR = "collector"
"""Names the workspace that gets the traces: a setting in the store, and a file in that one."""


class Forwarder(InboxWriter):
    def __init__(self, folder: Path, store: Callable[[], StateStore]) -> None:
        super().__init__(folder, lambda: None)
        self._store = store

    def write_lines(self, lines: str) -> None:
        self._store().post(BOX, lines.encode(errors="replace").decode())

    def close(self) -> None:
        """Send shared text again, since the collector drops what no task of its own uses."""
        self._defined.clear()


def is_collector(store: StateStore, private: Path) -> bool:
    mark = private / COLLECTOR
    return mark.exists() and mark.read_text(encoding="utf-8") == store.setting(COLLECTOR)


def become_collector(store: StateStore, private: Path, *, take_over: bool = False) -> bool:
    """The first to ask is the one, since two would each get a part of a task's trace."""
    if take_over or store.setting(COLLECTOR) is None:
        if not (mark := private / COLLECTOR).exists():
            write_text(mark, secrets.token_hex(8))
        store.agree(COLLECTOR, mark.read_text(encoding="utf-8"), overrule=take_over)
    return is_collector(store, private)
