"""The few tasks that have metrics of their own. A label for every task would be without bound."""

import json
import re
import time
from collections.abc import Iterable
from contextlib import suppress

from filelock import FileLock

from agentreach.process.files import write_text
from agentreach.protocol.errors import BadInput
lazy from agentreach.workspace import Workspace

PLACES = 20
STAY_SECONDS = 3600.0


class Spotlight:
    def __init__(self, ws: Workspace) -> None:
        self._ws = ws
        self._path = ws.private / "spotlight.v1.json"
        self._lock = FileLock(ws.private / "spotlight.lock")

    def label(self, task_id: str) -> str:
        """An id that a program chose may say who the user is, so its keyed hash stands for it."""
        is_generated = re.fullmatch(r"(?=.*[a-f])([0-9a-f]{21}|[0-9a-f]{32})", task_id)
        return task_id if is_generated else self._ws.redactor.code(task_id)

    def watch(self, task_id: str) -> dict[str, str]:
        """Give a task a place for the next hour, if need be that of the earliest."""
        if not self._ws.traces.rows("SELECT 1 FROM tasks WHERE task_id = ?", [task_id]):
            raise BadInput(f"no task {task_id!r} in the traces")
        with self._lock:
            since = {id: began for id, began in self._read().items() if id != task_id}
            self._write(dict([*since.items(), (task_id, time.time())][-PLACES:]))
        return {"task_id": task_id, "label": self.label(task_id)}

    def tasks(self, candidates: Iterable[str]) -> list[str]:
        """Those that have a place, once the free ones have gone to the first candidates."""
        with self._lock:
            since = self._read()
            new = [id for id in candidates if id not in since][: PLACES - len(since)]
            if new:
                self._write(since | dict.fromkeys(new, time.time()))
        return [*since, *new]

    def _read(self) -> dict[str, float]:
        with suppress(OSError, ValueError):
            since = json.loads(self._path.read_bytes()).items()
            return {id: began for id, began in since if began > time.time() - STAY_SECONDS}
        return {}

    def _write(self, since: dict[str, float]) -> None:
        write_text(self._path, json.dumps(since))
