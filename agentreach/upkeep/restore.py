"""Bring back what a workspace lacks. Whatever it still has is newer than the backup, and stays."""

import json
from dataclasses import dataclass, replace
from pathlib import Path

from agentreach.privacy.redactor import KEY_VARIABLE
from agentreach.process.progress import progress
from agentreach.protocol.canonical import dump_json
from agentreach.protocol.errors import BadInput
from agentreach.protocol.events import TaskStatus
from agentreach.state import shared_key
from agentreach.state.journal import RESTORED, WRITE_PREFIX
from agentreach.state.store import FINISHED, StateStore, TaskRecord
from agentreach.tracing.store import TraceStore
from agentreach.upkeep import restored_traces
from agentreach.upkeep.backup import TRACES, Manifest, read_manifest, read_state
from agentreach.upkeep.outcome import Outcome, count

# Past any fence that the task reached after the backup, so that no worker of that time can save.
FENCE_LEAP = 10_000
CLOCK_MARGIN_SECONDS = 3600

_LATER_WRITERS = """
SELECT task_id, batch, agent, user_id, status FROM tasks
WHERE mode = 'live' AND source = 'agentreach' AND epoch(started_at) >= ?
    AND (status = 'running' OR status = 'waiting'
        OR task_id IN (SELECT task_id FROM steps WHERE effect = 'write'))"""


@dataclass(frozen=True, repr=False)
class Restored(Outcome):
    tasks: int
    """Whose state came back."""
    kept: int
    """In the backup, but the store's own state was kept."""
    traced_tasks: int
    unfinished: list[str]
    lost: list[str]
    """Begun after the backup and known only from their traces. Their ids stay taken."""
    guarded: bool

    def __str__(self) -> str:
        lines = [
            f"Restored the state of {count(self.tasks, 'task')} "
            f"and the traces of {self.traced_tasks:,}."
        ]
        if self.kept:
            lines.append(f"Kept the store's own state of {count(self.kept, 'task')}.")
        if self.unfinished:
            lines.append(f"{len(self.unfinished):,} had not finished: see `agentreach tasks list`.")
        if self.unfinished and self.guarded:
            lines.append(
                "They may have made writes after the backup, so each further write waits for "
                "its reconcile function or `agentreach tasks reconcile`."
            )
        if self.lost:
            lines.append(f"{count(len(self.lost), 'later task')} cannot be resumed or run again.")
        return "\n".join(lines)


@progress("Restoring")
def restore(
    store: StateStore, traces: TraceStore, private: Path, folder: Path, *, guarded: bool
) -> Restored:
    """A restore that was interrupted is finished by running it again."""
    manifest = read_manifest(folder)
    _adopt_key(store, traces, private, manifest)
    present = {record.id for record in store.find()}
    traced = restored_traces.merge(traces, folder / TRACES)
    # Before the state, since a worker may take a task up as soon as that is back.
    missing = (saved for saved in read_state(folder) if saved[0].id not in present)
    restored_traces.cut_back(traces, missing, manifest.time)
    added, kept, unfinished = 0, 0, []
    for record, entries in read_state(folder):
        if guarded and record.context.get("mode") == "live":
            entries[RESTORED] = dump_json(_settled_writes(entries))
        if store.create(replace(record, holder=None, fence=record.fence + FENCE_LEAP), entries):
            added += 1
            unfinished += [] if record.status in FINISHED else [record.id]
        else:
            kept += 1
    lost = _reserve_later_ids(store, traces, manifest.time)
    return Restored(added, kept, traced, unfinished, lost, guarded)


def _settled_writes(entries: dict[str, str]) -> list[int]:
    prefix = f"{WRITE_PREFIX}settled:"
    return [int(key.removeprefix(prefix)) for key in entries if key.startswith(prefix)]


def _adopt_key(store: StateStore, traces: TraceStore, private: Path, manifest: Manifest) -> None:
    saved = manifest.pseudonym_key
    has_other = shared_key.has_key(private) and (
        shared_key.describe_key(private)["check"] != saved["check"]
    )
    agreed = store.setting(shared_key.SETTING)
    store_has_other = agreed and json.loads(agreed)["check"] != saved["check"]
    in_use = (has_other or store_has_other) and (
        store.find(limit=1) or traces.rows("SELECT 1 FROM tasks LIMIT 1")
    )
    if in_use:
        raise BadInput(
            "this workspace has tasks under another pseudonym key than the backup's; "
            "restore into a new workspace with an empty state store"
        )
    if not shared_key.adopt(private, saved["check"], saved["key"]):
        raise BadInput(f"set {KEY_VARIABLE} to the value that it had when the backup was made")
    if store_has_other:
        store.agree(shared_key.SETTING, json.dumps(saved), overrule=True)


def _reserve_later_ids(store: StateStore, traces: TraceStore, since: float) -> list[str]:
    """A client that retries one of these ids must not get a new task that writes again."""
    reserved = []
    for row in traces.rows(_LATER_WRITERS, [since - CLOCK_MARGIN_SECONDS]):
        context = {"agent": row["agent"], "batch": row["batch"], "user_key": row["user_id"]}
        status: TaskStatus = row["status"] if row["status"] in FINISHED else "failed"
        husk = context | {"named": True, "expired": True}
        if store.create(TaskRecord(row["task_id"], husk, status, status, updated_at=since)):
            reserved.append(row["task_id"])
    return reserved
