"""Merge a backup's traces into a workspace's, and make each agree with its restored state."""

import json
import secrets
import tempfile
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import duckdb
from duckdb import DuckDBPyConnection as Connection

from agentreach.protocol.canonical import dump_json
from agentreach.runtime.run import TRANSITIONS_A_RUN
from agentreach.state.store import TaskRecord
from agentreach.tracing import connections, copying, loader, schema
from agentreach.tracing.inbox import all_or_nothing
from agentreach.tracing.store import TraceStore, rows
from agentreach.upkeep.backup import Saved

_MOVED_LOADS = {
    **{name: f"old.{name} + {{by}}" for name in ("load", "first_load", "last_load")},
    "loads": "list_transform(old.loads, lambda number: number + {by})",
}

# The tasks whose traces may have gone on past their state. A running task's transitions are
# numbered from its own fence, and those of a later run from a higher one.
_AHEAD = """
CREATE TEMP TABLE ahead AS
SELECT * FROM (SELECT unnest(from_json(?, '[{
    "task_id": "VARCHAR", "first_number": "BIGINT", "running": "BOOLEAN",
    "saved_at": "DOUBLE", "saved": "VARCHAR[]"
}]'), max_depth := 2)) AS state
WHERE running OR EXISTS (
    FROM transitions WHERE task_id = state.task_id AND number >= state.first_number
)"""

# A message is not in the journal. It stays if a saved step follows it, or else is told again.
_LATER_STEPS = """
CREATE TEMP TABLE later AS
SELECT steps.rowid AS row, task_id, batch, kind, tool, args, status, effect, cost_usd, time
FROM steps JOIN ahead USING (task_id)
WHERE NOT list_contains(saved, thread || '#' || position) AND NOT (
    kind = 'message' AND position < coalesce(list_max([
        string_split(step, '#')[-1]::BIGINT FOR step IN saved
        IF regexp_replace(step, '#\\d+$', '') = thread
    ]), 0)
)"""

_LOST_WORK = """
SELECT task_id, any_value(batch) AS batch, count(*) AS steps, sum(cost_usd) AS cost_usd,
    coalesce(list({tool: tool, args: args, status: status} ORDER BY time)
        FILTER (effect = 'write'), []) AS writes
FROM later WHERE kind != 'message' GROUP BY task_id"""

_CUT = f"""
DELETE FROM steps WHERE rowid IN (SELECT row FROM later);
DELETE FROM transitions USING ahead
WHERE transitions.task_id = ahead.task_id AND (
    number >= first_number + {TRANSITIONS_A_RUN} * running::INTEGER
    OR (running AND (epoch(time) > saved_at OR status != 'running' AND number >= first_number))
)"""


def merge(traces: TraceStore, saved: Path) -> int:
    """Add the tasks that `traces` lacks, and return how many."""
    with tempfile.TemporaryDirectory(prefix=".restore-", dir=traces.folder) as scratch:
        # A copy, since opening it may upgrade it.
        source = TraceStore(Path(scratch))
        copying.copy_file(saved, source.path)
        source.load()
        (row,) = source.rows("SELECT count(*) AS tasks FROM tasks")
        with traces.changing() as db:
            if connections.is_alone(db) and rows(db, "FROM store WHERE loads = 0"):
                with copying.replacing_store(db, traces.path) as fresh:
                    source.path.replace(fresh)
                return int(row["tasks"])
            db.execute(f"ATTACH {connections.literal(source.path)} AS saved (READ_ONLY)")
            try:
                return _copy_missing(db)
            finally:
                with suppress(duckdb.Error):
                    db.execute("ROLLBACK")
                db.execute("DETACH saved")


def _copy_missing(db: Connection) -> int:
    db.execute(
        """BEGIN;
        CREATE TEMP TABLE missing AS
            SELECT task_id FROM saved.tasks EXCEPT SELECT task_id FROM tasks;
        CREATE TEMP TABLE partly AS SELECT task_id FROM unstarted SEMI JOIN missing USING (task_id);
        DELETE FROM unstarted WHERE task_id IN (FROM partly)"""
    )
    for table in schema.EVENT_TABLES:
        key = ", ".join(f'"{name}"' for name in table.key)
        known, wanted = "true", "true"
        if "task_id" in table.key:
            known, wanted = "task_id IN (FROM partly)", "task_id IN (FROM missing)"
        present = f"(FROM {table.name} WHERE {known})"
        _insert(db, table.name, f"ANTI JOIN {present} USING ({key}) WHERE {wanted}")
    for name in schema.DERIVED_TABLES:
        _insert(db, name, "WHERE task_id IN (FROM missing)")
    # The workspace had the end of these without their start.
    loader.derive(db, "task_id IN (FROM partly)")
    db.execute("UPDATE store SET loads = loads + (SELECT loads FROM saved.store); COMMIT")
    return int(db.execute("SELECT count(*) FROM missing").fetchall()[0][0])


def _insert(db: Connection, table: str, condition: str) -> None:
    """The backup's loads are numbered on from the workspace's, which must rise down a table."""
    names = [name for name, *_ in db.execute(f"DESCRIBE saved.{table}").fetchall()]
    ((by,),) = db.execute("SELECT loads FROM store").fetchall()
    moved = ", ".join(
        f"{_MOVED_LOADS[name].format(by=by)} AS {name}" for name in names if name in _MOVED_LOADS
    )
    db.execute(
        f"INSERT INTO {table} BY NAME "
        f"SELECT old.* REPLACE ({moved}) FROM saved.{table} AS old {condition}"
    )


def cut_back(traces: TraceStore, restored: Iterable[Saved], backup_time: float) -> None:
    """A restored task takes its lost steps again, perhaps differently, at the same places.

    So they leave its trace, and a note keeps what they wrote and cost.
    """
    states = [_state(*saved) for saved in restored if saved[0].context.get("mode") == "live"]
    with traces.changing() as db:
        db.execute(_AHEAD, [dump_json(states)])
        db.execute(_LATER_STEPS)
        with all_or_nothing(traces.inbox) as write:
            write(_note(work, backup_time) for work in rows(db, _LOST_WORK))
        db.execute(f"BEGIN; {_CUT}")
        loader.derive(db, "task_id IN (SELECT task_id FROM ahead)")
        db.execute("COMMIT")


def _state(record: TaskRecord, entries: dict[str, str]) -> dict[str, Any]:
    steps = {key: text for key, text in entries.items() if key.startswith("step:")}
    times = [json.loads(text)["time"] for text in steps.values() if record.status == "running"]
    return {
        "task_id": record.id,
        "first_number": record.fence * TRANSITIONS_A_RUN,
        "running": record.status == "running",
        "saved_at": max([record.updated_at, *times]),
        "saved": [key.removeprefix("step:") for key in steps],
    }


def _note(work: dict[str, Any], backup_time: float) -> Any:
    place = {"kind": "note", "task_id": work.pop("task_id"), "batch": work.pop("batch")}
    facts = work | {"backup_time": backup_time}
    note = {"note_id": secrets.token_hex(6), "topic": "rolled_back", "facts": facts}
    return place | note | {"time": time.time()}
