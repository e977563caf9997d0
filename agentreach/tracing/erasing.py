"""Remove tasks from the traces."""

import json
import re
import shutil
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from duckdb import DuckDBPyConnection as Connection

from agentreach.protocol.canonical import dump_json
from agentreach.tracing import copying, schema
from agentreach.tracing.store import TraceStore

ABANDONED_SECONDS = 3600

_TASK_ID = re.compile(rb'"task_id":("(?:[^"\\]|\\.)*")')
_OF_TASKS = (*(table.name for table in schema.task_tables()), *schema.DERIVED_TABLES)

_USED_DEFINITIONS = """
CREATE TEMP TABLE used AS
SELECT unnest([instructions_hash, tools_hash]) FROM (
    SELECT DISTINCT instructions_hash, tools_hash FROM decisions ANTI JOIN doomed USING (task_id)
)
UNION SELECT unnest(?::JSON::VARCHAR[])"""


def delete_tasks(store: TraceStore, task_ids: Collection[str]) -> None:
    """Quick, but the text may stay in the file's free space."""
    with store.changing() as db:
        _name_doomed(db, task_ids)
        (since,) = db.execute(
            """SELECT min(first_load) FROM (
                SELECT task_id, first_load FROM tasks UNION ALL FROM unstarted
            ) WHERE task_id IN (FROM doomed)"""
        ).fetchall()[0]
        db.execute("BEGIN")
        for table in (*_OF_TASKS, "unstarted") if since else ():
            load = "first_load" if table in (*schema.DERIVED_TABLES, "unstarted") else "load"
            db.execute(f"DELETE FROM {table} WHERE {load} >= {since} AND task_id IN (FROM doomed)")
        db.execute("COMMIT")


def erase_tasks(store: TraceStore, task_ids: Collection[str]) -> None:
    """Leave no byte of the tasks on disk, which takes a copy of the whole store.

    They stay in the store until the copy takes its place, so an interrupted erasure can be
    repeated: it never leaves text that no query finds.
    """
    with store.changing() as db, copying.replacing_store(db, store.path) as fresh:
        _name_doomed(db, task_ids)
        # Instructions can be about one user.
        db.execute(_USED_DEFINITIONS, [json.dumps(_spoken_for(store))])
        kept = dict.fromkeys((*_OF_TASKS, "unstarted"), "task_id NOT IN (FROM doomed)")
        copying.copy_rows(db, fresh, kept | {"definitions": "hash IN (FROM used)"})
        _blank_lines(store, task_ids)
        _remove_leftovers(store)


def _name_doomed(db: Connection, task_ids: Collection[str]) -> None:
    db.execute(
        "CREATE TEMP TABLE doomed AS SELECT unnest(?::JSON::VARCHAR[]) AS task_id",
        [json.dumps(list(task_ids))],
    )


def _remove_leftovers(store: TraceStore) -> None:
    """The temporary files of a killed erasure, restore or import hold traces too."""
    for path in store.folder.glob(".*.part*"):
        path.unlink(missing_ok=True)
    for path in [*store.folder.glob(".restore-*"), *store.inbox.glob(".*.part")]:
        with suppress(FileNotFoundError):
            if path.stat().st_mtime < time.time() - ABANDONED_SECONDS:
                (shutil.rmtree if path.is_dir() else Path.unlink)(path)


def _spoken_for(store: TraceStore) -> list[str]:
    """The definitions that a living writer will not send again."""
    return [
        json.loads(line)["hash"]
        for path in store.inbox.glob("*.jsonl")
        for line in path.read_bytes().split(b"\n")[:-1]
        if line.startswith(b'{"kind":"definition"')
    ]


def _blank_lines(store: TraceStore, task_ids: Collection[str]) -> None:
    """A living writer's file stays in the inbox, so the tasks' lines are overwritten in place."""
    spelt = {dump_json(id).encode() for id in task_ids}
    for path in [*store.inbox.glob("*.jsonl"), *(store.folder / "rejected").glob("*")]:
        _blank(path, spelt)


def _blank(path: Path, spelt_ids: set[bytes]) -> None:
    with path.open("rb+") as file:
        offset = 0
        for line in file.readlines():
            found = _TASK_ID.search(line)
            if found and found[1] in spelt_ids:
                file.seek(offset)
                file.write(b" " * len(line.rstrip(b"\n")))
            offset += len(line)
