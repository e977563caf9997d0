"""Names that stand for batches, so that a script can say `production` whichever batch that is."""

from pathlib import Path
from typing import Literal

from filelock import FileLock

from agentreach.process.files import write_text
from agentreach.protocol.documents import Document, dump_yaml, read_yaml, suggest
from agentreach.protocol.errors import BadInput, require_name
from agentreach.tracing.store import TraceStore

FILE_NAME = "pins.yaml"


class _PinFile(Document):
    version: Literal[1] = 1
    pins: dict[str, str] = {}


class Pins:
    def __init__(self, workspace: Path, store: TraceStore) -> None:
        self._path = workspace / FILE_NAME
        self._store = store

    def read(self) -> dict[str, str]:
        documents = read_yaml(self._path, _PinFile) if self._path.exists() else []
        return {name: batch for file in documents for name, batch in file.pins.items()}

    def resolve(self, name: str) -> str:
        require_name("a batch's name", name)
        batch = self.read().get(name)
        if batch is not None and self._is_batch(name):
            raise BadInput(
                f"{name!r} is both a batch and a pin for {batch!r}; "
                f"remove the pin with `agentreach unpin {name}`"
            )
        return name if batch is None else batch

    def require_unpinned(self, batch: str | None) -> None:
        """A new batch under a pin's name would make the name stand for two batches."""
        if batch and (pinned := self.read().get(batch)):
            raise BadInput(
                f"{batch!r} is a pin for {pinned!r}; name another batch, "
                f"or remove the pin with `agentreach unpin {batch}`"
            )

    def pin(self, batch: str, name: str) -> dict[str, str]:
        batch = self.resolve(batch)
        self._store.require_batch(batch)
        if not name.strip() or self._is_batch(name):
            raise BadInput(f"a pin needs a name that no batch has, which {name!r} is not")
        with self._lock():
            return self._write(self.read() | {name: batch})

    def unpin(self, name: str) -> dict[str, str]:
        with self._lock():
            if name not in (pins := self.read()):
                raise BadInput(f"no pin {name!r}; {suggest(name, list(pins))}")
            del pins[name]
            return self._write(pins)

    def _is_batch(self, name: str) -> bool:
        return bool(self._store.rows("SELECT 1 FROM tasks WHERE batch = ? LIMIT 1", [name]))

    def _lock(self) -> FileLock:
        return FileLock(self._store.folder / ".pins.lock")

    def _write(self, pins: dict[str, str]) -> dict[str, str]:
        write_text(self._path, dump_yaml({"version": 1, "pins": pins}))
        return pins
