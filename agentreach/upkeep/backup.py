"""Snapshot the state and the traces into a folder, while tasks run. Any store can restore it."""

import hashlib
import json
import tempfile
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from agentreach.process.files import private_folder, replacing, write_text
from agentreach.process.progress import progress
from agentreach.protocol.canonical import dump_json
from agentreach.protocol.documents import Document, validate
from agentreach.protocol.errors import BadInput
from agentreach.state.shared_key import describe_key
from agentreach.state.store import STATE_VERSION, StateStore, TaskRecord, require_version
from agentreach.tracing.copying import BYTES_AT_A_TIME, snapshot
from agentreach.tracing.store import TraceStore
from agentreach.upkeep.outcome import Outcome, count
from agentreach.workers.collecting import deliver
from agentreach.workers.forwarding import BOX

BACKUP_VERSION = 1
MANIFEST, STATE, TRACES = "backup.json", "state.jsonl", "traces.duckdb"

Saved = tuple[TaskRecord, dict[str, str]]


class Manifest(Document):
    version: int
    state_version: int
    time: float
    """When the snapshot began."""
    pseudonym_key: Annotated[dict[Literal["check", "key"], str | None], Field(min_length=2)]
    sha256: dict[str, str]


@dataclass(frozen=True, repr=False)
class BackedUp(Outcome):
    path: str
    tasks: int
    """In the state store."""
    traced_tasks: int
    bytes: int

    def __str__(self) -> str:
        return (
            f"Saved the state of {count(self.tasks, 'task')} and the traces of "
            f"{self.traced_tasks:,} in {self.path} ({self.bytes / 1e6:,.1f} MB).\n"
            "It holds real personal values: keep it as private as the state store."
        )


@progress("Backing up")
def back_up(store: StateStore, traces: TraceStore, private: Path, target: Path) -> BackedUp:
    """The folder appears whole or not at all."""
    if target.exists() and not (target.is_dir() and not any(target.iterdir())):
        raise BadInput(f"{target} exists; name a new or empty folder")
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".backup-", dir=target.parent) as scratch:
        folder, started = private_folder(Path(scratch, "backup")), store.now()
        # State first. A trace that runs ahead can be cut back, but one that lags has a hole.
        tasks = _save_state(store, folder / STATE)
        traced = _save_traces(store, traces, Path(scratch, "traces"))
        with replacing(folder / TRACES) as partial:
            Path(scratch, "traces", TRACES).replace(partial)
        manifest = {
            "version": BACKUP_VERSION,
            "state_version": STATE_VERSION,
            "time": started,
            "pseudonym_key": describe_key(private),
            "sha256": {name: _checksum(folder / name) for name in (STATE, TRACES)},
        }
        write_text(folder / MANIFEST, json.dumps(manifest, indent=2))
        if target.exists():
            target.rmdir()
        folder.replace(target)
    return BackedUp(str(target), tasks, traced, sum(f.stat().st_size for f in target.iterdir()))


def _save_state(store: StateStore, path: Path) -> int:
    tasks = 0
    with replacing(path) as partial, partial.open("w", encoding="utf-8", newline="\n") as file:
        for listed in store.find():
            if saved := _snapshot(store, listed):
                file.write(f"{dump_json([asdict(saved[0]), saved[1]])}\n")
                tasks += 1
    return tasks


def _snapshot(store: StateStore, record: TaskRecord | None) -> Saved | None:
    """Entries are only added, so they fit the record if it stood still while they were read."""
    while record:
        entries, before = store.entries(record.id), record
        if (record := store.get(record.id)) == before:
            return before, entries
    return None


def _save_traces(store: StateStore, traces: TraceStore, folder: Path) -> int:
    copy = TraceStore(folder)
    # Those that workers have sent and nobody has collected yet.
    deliver(store.letters(BOX).values(), copy.inbox)
    # With the inbox loaded. From then on others can read, and only loading has to wait.
    with traces.changing():
        pass
    with traces.connect() as db:
        snapshot(db, traces.path, copy.path)
    with copy.changing() as db:
        db.execute("CHECKPOINT")
    return int(copy.rows("SELECT count(*) AS n FROM tasks")[0]["n"])


def _checksum(path: Path) -> str:
    checksum = hashlib.sha256()
    with progress(f"Checking {path.name}", path.stat().st_size) as advance, path.open("rb") as file:
        while data := file.read(BYTES_AT_A_TIME):
            checksum.update(data)
            advance(len(data))
    return checksum.hexdigest()


def read_manifest(folder: Path) -> Manifest:
    """Only of a backup that is whole."""
    try:
        fields: Any = json.loads((folder / MANIFEST).read_bytes())
        require_version(folder, int(fields["version"]), BACKUP_VERSION)
    except OSError, ValueError, KeyError, TypeError:
        raise BadInput(f"{folder} is not a backup: it has no readable {MANIFEST}") from None
    manifest = validate(Manifest, fields, str(folder / MANIFEST))
    require_version(folder, manifest.state_version)
    for path in (folder / STATE, folder / TRACES):
        if not path.is_file() or _checksum(path) != manifest.sha256.get(path.name):
            raise BadInput(f"{path} is missing or has changed since the backup was made")
    return manifest


def read_state(folder: Path) -> Iterator[Saved]:
    with (folder / STATE).open("rb") as file:
        for record, entries in map(json.loads, file):
            yield TaskRecord(**record), entries
