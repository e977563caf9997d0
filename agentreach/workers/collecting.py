"""Take the workers' traces out of the state store, whenever the collecting workspace is read."""

import secrets
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from duckdb import DuckDBPyConnection as Connection

from agentreach.process.files import write_text
from agentreach.protocol.errors import BadInput
from agentreach.protocol.events import EVENT_VERSION
from agentreach.state.store import StateStore
from agentreach.tracing import access
from agentreach.tracing.store import TraceStore
from agentreach.workers.forwarding import BOX, COLLECTOR, become_collector

LETTERS_AT_A_TIME = 5000


class CollectedTraces(TraceStore):
    def __init__(self, folder: Path, private: Path, store: Callable[[], StateStore]) -> None:
        super().__init__(folder)
        self._private = private
        self._store = store

    def _connect_up_to_date(self) -> Connection:
        self._catch_up()
        return super()._connect_up_to_date()

    @contextmanager
    def changing(self) -> Iterator[Connection]:
        self._catch_up()
        with super().changing() as db:
            yield db

    def _catch_up(self) -> None:
        # The file comes first, so that reading a workspace with no workers needs no state store.
        has_workers = (self._private / COLLECTOR).exists() and access.can_write(self.path)
        if has_workers and become_collector(self._store(), self._private):
            self._take()

    def collect(self, *, take_over: bool = False) -> int:
        """Become the collecting workspace, and return how many events came."""
        if not become_collector(self._store(), self._private, take_over=take_over):
            raise BadInput(
                f"another workspace collects the traces of {self._store()}. Work there, or run "
                "`agentreach collect --take-over` to have them come here from now on."
            )
        return self._take()

    def _take(self) -> int:
        """A kill before the letters are discarded brings them twice, and the loader keeps one."""
        store, events = self._store(), 0
        while letters := store.letters(BOX, LETTERS_AT_A_TIME):
            events += deliver(letters.values(), self.inbox)
            store.discard(BOX, list(letters))
            if len(letters) < LETTERS_AT_A_TIME:
                break
            # In order, so that shared text is there before the decisions that use it.
            self.load()
        return events


def deliver(letters: Iterable[str], inbox: Path) -> int:
    lines = "".join(letters)
    write_text(inbox / f"v{EVENT_VERSION}-{secrets.token_hex(8)}.jsonl", lines)
    return lines.count("\n")
