"""Remove tasks from the traces."""

import json
import re
from collections.abc import Collection
from pathlib import Path

from duckdb import DuckDBPyConnection as Connection

from agentreach.process.files import replacing
from agentreach.protocol.canonical import dump_json
from agentreach.protocol.errors import StoreError
from agentreach.tracing import access, schema
from agentreach.tracing.store import TraceStore

_TASK_ID = re.compile(rb'"task_id":("(?:[^"\\]|\\.)*")')


def delete_tasks(store: TraceStore, task_ids: Collection[str]) -> None:
    """Quick, but the text may stay in the file's free space."""
    with store.changing() as db:
        _delete(db, task_ids)


def erase_tasks(store: TraceStore, task_ids: Collection[str]) -> None:
    """Leave no byte of the tasks on disk, which takes a copy of the whole store."""
    with store.changing() as db:
        if db.execute("FROM duckdb_connection_count()").fetchall() != [(1,)]:
            raise StoreError(f"this program holds a connection to {store.path}; close it first")
        _blank_lines(store, task_ids)
        _delete(db, task_ids)
        _drop_unused_definitions(db, store)
        with replacing(store.path) as fresh:
            copy_store(db, fresh)
            db.close()


def copy_store(db: Connection, path: Path) -> None:
    """Write the rows, and none of the free space, to a new file."""
    (name,) = db.execute("SELECT current_database()").fetchall()[0]
    access.attach_new(db, path, "fresh")
    db.execute(f'COPY FROM DATABASE "{name}" TO fresh; DETACH fresh')


def _delete(db: Connection, task_ids: Collection[str]) -> None:
    ids = [json.dumps(list(task_ids))]
    db.execute("BEGIN")
    for table in [*(table.name for table in schema.task_tables()), *schema.DERIVED_TABLES]:
        db.execute(f"DELETE FROM {table} WHERE task_id IN (SELECT unnest(?::JSON::VARCHAR[]))", ids)
    db.execute("COMMIT")


def _drop_unused_definitions(db: Connection, store: TraceStore) -> None:
    """Instructions can be about one user. A living writer will not send its own again, though."""
    spoken_for = [
        json.loads(line)["hash"]
        for path in store.inbox.glob("*.jsonl")
        for line in path.read_bytes().split(b"\n")[:-1]
        if line.startswith(b'{"kind":"definition"')
    ]
    db.execute(
        """DELETE FROM definitions WHERE hash NOT IN (
            SELECT unnest([instructions_hash, tools_hash]) AS used FROM decisions
            UNION SELECT unnest(?::VARCHAR[]) EXCEPT SELECT NULL
        )""",
        [spoken_for],
    )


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
