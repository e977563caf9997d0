"""Copy the trace store, and put another file in its place."""

import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import duckdb
from duckdb import DuckDBPyConnection as Connection

from agentreach.process.files import private_folder, replacing
from agentreach.process.progress import progress
from agentreach.protocol.errors import StoreError
from agentreach.tracing import access, connections, schema

ROWS_AT_A_TIME = 20 * 122_880
"""Many row groups, since each statement leaves a few part-filled."""
BYTES_AT_A_TIME = 2**24


@contextmanager
def replacing_store(db: Connection, path: Path) -> Iterator[Path]:
    """Yield a path, which takes the store's place if the block succeeds. `db` is then closed."""
    if not connections.is_alone(db):
        raise StoreError(f"this program holds a connection to {path}; close it first")
    # Merging row groups would write them twice, and leave the first copy as free space.
    db.execute("SET max_vacuum_tasks = 0")
    # The next writer clears this folder of whatever a kill leaves in it.
    spill = private_folder(path.with_name(connections.SPILL))
    with tempfile.TemporaryDirectory(dir=spill) as scratch:
        fresh = Path(scratch, path.name)
        try:
            yield fresh
        except BaseException:
            # Or Ctrl-C would wait for the compression of a file that is about to be deleted.
            with suppress(duckdb.Error):
                db.execute("PRAGMA disable_checkpoint_on_shutdown")
            raise
        finally:
            db.close()
        with replacing(path) as partial:
            fresh.replace(partial)


def copy_rows(db: Connection, path: Path, conditions: Mapping[str, str]) -> None:
    """Write the rows that meet their table's condition, and no free space, to a new file."""
    (store,) = db.execute("SELECT current_database()").fetchall()[0]
    tables = db.execute(
        "SELECT schema_name, table_name FROM duckdb_tables() WHERE database_name = ?", [store]
    ).fetchall()
    wanted = {_quoted("main", table): condition for table, condition in conditions.items()}
    ends = {
        name: db.execute(f"SELECT coalesce(max(rowid) + 1, 0) FROM {name}").fetchall()[0][0]
        for name in (_quoted(*table) for table in tables)
    }
    access.attach_new(db, path, "fresh")
    db.execute(f"COPY FROM DATABASE {_quoted(store)} TO fresh (SCHEMA)")
    # The rows of an indexed table stay in memory until they commit.
    db.execute("DROP INDEX IF EXISTS fresh.tasks_by_id")
    with progress("Rewriting the traces", sum(ends.values())) as advance:
        for name, end in ends.items():
            for start in range(0, end, ROWS_AT_A_TIME):
                db.execute(
                    f"""INSERT INTO fresh.{name} FROM {name}
                    WHERE rowid >= {start} AND rowid < {start + ROWS_AT_A_TIME}
                        AND {wanted.get(name, "true")}"""
                )
                advance(min(ROWS_AT_A_TIME, end - start))
        db.execute(schema.TASK_INDEX.format(tasks="fresh.tasks"))
        # On its own, so that a full disk is an error and not a log left behind.
        db.execute("CHECKPOINT fresh; DETACH fresh")


def _quoted(*names: str) -> str:
    return ".".join('"' + name.replace('"', '""') + '"' for name in names)


def copy_file(source: Path, target: Path) -> None:
    with (
        progress("Copying the traces", source.stat().st_size) as advance,
        source.open("rb") as old,
        target.open("wb") as new,
    ):
        while data := old.read(BYTES_AT_A_TIME):
            advance(new.write(data))


def snapshot(db: Connection, source: Path, target: Path) -> None:
    """Copy the store that `db` is reading, which keeps writers out. It is the last use of `db`."""
    if not connections.is_alone(db):
        # Closing the file would drop the lock of the user's own connection too.
        copy_rows(db, target, {})
        return
    # A killed loader leaves a log.
    if (log := source.with_name(f"{source.name}.wal")).exists():
        shutil.copyfile(log, target.with_name(f"{target.name}.wal"))
    copy_file(source, target)
