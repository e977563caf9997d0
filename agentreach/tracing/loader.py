"""Move events from the inbox into the tables, or lay them over tables that cannot be written."""

import tempfile
import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import duckdb
from duckdb import DuckDBPyConnection as Connection
lazy from pydantic import TypeAdapter

from agentreach.process.progress import waiting
from agentreach.protocol.canonical import digest, dump_json
from agentreach.protocol.events import Event
from agentreach.tracing import inbox, schema
from agentreach.tracing.ledger import tables as ledger

CHUNK_BYTES = 32 * 2**20
_LAST_SECOND = 253_402_300_799


@dataclass
class _Chunk:
    parts: list[tuple[str, bytes]] = field(default_factory=list)
    """Whole lines, with the name of the file that they came from."""
    offsets: dict[str, int] = field(default_factory=dict)
    size: int = 0


@dataclass(frozen=True)
class _Load:
    number: int
    earlier: list[int]
    """The loads that hold anything of the staged tasks."""

    @property
    def near(self) -> str:
        """Load numbers rise down each table, so this lets DuckDB skip nearly all of it."""
        return f"{{load}} IN ({', '.join(map(str, [*self.earlier, self.number]))})"

    @property
    def touched(self) -> str:
        """The condition for `derive`."""
        return f"{self.near} AND task_id IN (FROM touched)"


def has_work(db: Connection, folder: Path) -> bool:
    """Whether the inbox holds events that the tables lack, or files that are done with."""
    offsets = _offsets(db)
    return any(
        size > offsets.get(name, 0) or not inbox.is_being_written(folder / name)
        for name, size in inbox.list_files(folder).items()
    )


def load(db: Connection, folder: Path) -> None:
    """Load every new event. Each chunk and its offsets commit together, so a kill loses nothing."""
    # Asked first, since a writer may append more before it finishes.
    finished = {
        name for name in inbox.list_files(folder) if not inbox.is_being_written(folder / name)
    }
    offsets = _offsets(db)
    unloaded = sum(size - offsets.get(name, 0) for name, size in inbox.list_files(folder).items())
    with waiting("Storing the traces", unloaded) as advance:
        for chunk in _chunks(folder, offsets, finished):
            _create_stage(db)
            for name, line in _stage(db, chunk):
                _set_aside(folder / name, line)
            offsets |= chunk.offsets
            db.execute("BEGIN")
            _insert(db)
            _save_offsets(db, folder, offsets)
            db.execute("COMMIT")
            advance(chunk.size)
    for name in finished:
        inbox.remove_file(folder / name)


def overlay(db: Connection, folder: Path) -> None:
    """Make unloaded events visible to this connection alone, through temporary views."""
    _create_stage(db)
    for chunk in _chunks(folder, _offsets(db), finished=set()):
        _stage(db, chunk)
    if not _scalar(db, "SELECT count(*) FROM staged"):
        return
    stored = '"' + _scalar(db, "SELECT current_database()") + '".main'
    load = _find_touched(db)
    for table in schema.EVENT_TABLES:
        db.execute(f"CREATE TEMP TABLE new_{table.name} AS {_new_rows(table, load)}")
        db.execute(
            f"CREATE TEMP VIEW {table.name} AS "
            f"FROM {stored}.{table.name} UNION ALL FROM new_{table.name}"
        )
    for name in schema.DERIVED_TABLES:
        db.execute(f"CREATE TEMP TABLE new_{name} AS FROM {stored}.{name} LIMIT 0")
        db.execute(
            f"CREATE TEMP VIEW {name} AS FROM {stored}.{name} "
            f"WHERE task_id NOT IN (FROM touched) UNION ALL FROM new_{name}"
        )
    for name in schema.QUERIED_TABLES:
        db.execute(f"INSERT INTO new_{name} {schema.derivation(name, load.touched)}")
    ledger.derive(db, load.touched, prefix="new_")
    for name in schema.VIEWS:
        db.execute(f"CREATE TEMP VIEW {name} AS {schema.query(name)}")


def derive(db: Connection, touched: str, replace: bool = True) -> None:
    """Work out the derived rows of the tasks that meet `touched` (see `schema.derivation`)."""
    for name in schema.DERIVED_TABLES if replace else ():
        db.execute(f"DELETE FROM {name} WHERE {touched.format(load='first_load')}")
    for name in schema.QUERIED_TABLES:
        db.execute(f"INSERT INTO {name} {schema.derivation(name, touched)}")
    ledger.derive(db, touched)


def _scalar(db: Connection, sql: str) -> Any:
    return db.execute(sql).fetchall()[0][0]


def _offsets(db: Connection) -> dict[str, int]:
    return dict(db.execute("FROM inbox_offsets").fetchall())


def _save_offsets(db: Connection, folder: Path, offsets: dict[str, int]) -> None:
    present = inbox.list_files(folder)
    kept = {name: offset for name, offset in offsets.items() if name in present}
    db.execute("DELETE FROM inbox_offsets")
    db.execute(
        "INSERT INTO inbox_offsets SELECT unnest(?::JSON::VARCHAR[]), unnest(?::JSON::BIGINT[])",
        [dump_json(list(kept)), dump_json(list(kept.values()))],
    )


def _chunks(folder: Path, offsets: dict[str, int], finished: set[str]) -> Iterator[_Chunk]:
    chunk = _Chunk()
    for name, size in sorted(inbox.list_files(folder).items()):
        offset = offsets.get(name, 0)
        with suppress(FileNotFoundError):
            for data in inbox.read_lines(folder / name, offset, size, CHUNK_BYTES):
                # A living writer may be halfway through its last line.
                whole = data if name in finished else data[: data.rfind(b"\n") + 1]
                if whole:
                    offset += len(whole)
                    chunk.parts.append((name, whole if whole.endswith(b"\n") else whole + b"\n"))
                    chunk.offsets[name] = offset
                    chunk.size += len(whole)
                if chunk.size >= CHUNK_BYTES:
                    yield chunk
                    chunk = _Chunk()
    if chunk.parts:
        yield chunk


@cache
def _event_columns() -> dict[str, str]:
    columns = (column for table in schema.EVENT_TABLES for column in table.columns)
    return {column.name: column.event_type for column in columns}


@cache
def _well_formed() -> str:
    """The SQL condition that an event has a known kind and all that its kind requires."""
    cases = " ".join(
        f"WHEN '{kind}' THEN "
        + " AND ".join(f'"{name}" IS NOT NULL' for name in sorted(event.__required_keys__))
        for table in schema.EVENT_TABLES
        for kind, event in table.kinds.items()
    )
    return f"CASE kind {cases} ELSE false END AND coalesce(abs(time) <= {_LAST_SECOND}, true)"


def _create_stage(db: Connection) -> None:
    columns = ", ".join(f'"{name}" {kind}' for name, kind in _event_columns().items())
    db.execute(f"CREATE OR REPLACE TEMP TABLE staged ({columns})")


def _stage(db: Connection, chunk: _Chunk) -> list[tuple[str, bytes]]:
    """Add a chunk to `staged`, and return the lines that are not events."""
    try:
        _read_into_stage(db, [data for _, data in chunk.parts])
        return []
    except duckdb.InvalidInputException, duckdb.ConversionException:
        lines = [(name, line) for name, data in chunk.parts for line in data.split(b"\n") if line]
        verdicts = [(name, line, _is_event(line)) for name, line in lines]
        _read_into_stage(db, [line + b"\n" for _, line, good in verdicts if good])
        return [(name, line) for name, line, good in verdicts if not good]


def _read_into_stage(db: Connection, parts: list[bytes]) -> None:
    if not parts:
        return
    with tempfile.TemporaryDirectory(prefix="agentreach-") as folder:
        path = Path(folder, "events.jsonl")
        with path.open("wb") as file:
            file.writelines(parts)
        columns = ", ".join(f"'{name}': '{kind}'" for name, kind in _event_columns().items())
        db.execute(
            f"""INSERT INTO staged
            FROM read_json(
                ?, format='newline_delimited', columns={{{columns}}}, maximum_object_size=?
            )
            WHERE CASE WHEN {_well_formed()} THEN true ELSE error('not an event') END""",
            [str(path), max(2**20, *map(len, parts))],
        )


@cache
def _event_adapter() -> Any:
    return TypeAdapter(Event)


def _is_event(line: bytes) -> bool:
    try:
        event = _event_adapter().validate_json(line, strict=True)
        dump_json(event)
    except ValueError:
        return False
    fits = all(abs(value) < 2**63 for value in event.values() if isinstance(value, int))
    return fits and abs(event.get("time", 0)) <= _LAST_SECOND


def _set_aside(source: Path, line: bytes) -> None:
    folder = source.parent.parent / "rejected"
    folder.mkdir(exist_ok=True)
    path = folder / f"{source.stem}-{digest(line.hex())}.txt"
    path.write_bytes(line + b"\n")
    warnings.warn(f"a line of {source.name} is not an event; it is kept in {path}", stacklevel=1)


def _find_touched(db: Connection) -> _Load:
    db.execute(
        "CREATE OR REPLACE TEMP TABLE touched AS "
        "SELECT DISTINCT task_id FROM staged WHERE task_id IS NOT NULL"
    )
    number = _scalar(db, "SELECT loads + 1 FROM store")
    holding = ["SELECT DISTINCT unnest(loads) FROM tasks WHERE task_id IN (FROM touched)"]
    # A task whose start has not come has no row to list its loads.
    if since := _scalar(
        db, "SELECT min(first_load) FROM unstarted SEMI JOIN touched USING (task_id)"
    ):
        holding += [
            f"SELECT load FROM {table.name} WHERE load >= {since} AND task_id IN (FROM touched)"
            for table in schema.task_tables()
        ]
    return _Load(number, [load for (load,) in db.execute(" UNION ".join(holding)).fetchall()])


def _new_rows(table: schema.EventTable, load: _Load) -> str:
    key = ", ".join(f'"{name}"' for name in table.key)
    kinds = ", ".join(f"'{kind}'" for kind in table.kinds)
    known = "true"
    if "task_id" in table.key:
        known = load.touched.format(load="load") if load.earlier else "false"
    return f"""
        SELECT {", ".join(column.conversion for column in table.columns)}, {load.number} AS load
        FROM staged WHERE rowid IN (
            SELECT min(staged.rowid)
            FROM staged ANTI JOIN (SELECT {key} FROM {table.name} WHERE {known}) USING ({key})
            WHERE kind IN ({kinds})
            GROUP BY {key}
        )
        ORDER BY {"batch, " if "task_id" in table.key else ""}{key}"""


def _insert(db: Connection) -> None:
    load = _find_touched(db)
    kinds = {kind for (kind,) in db.execute("SELECT DISTINCT kind FROM staged").fetchall()}
    for table in schema.EVENT_TABLES:
        if kinds & table.kinds.keys():
            db.execute(f"INSERT INTO {table.name} BY NAME {_new_rows(table, load)}")
    derive(db, load.touched if load.earlier else load.near, replace=bool(load.earlier))
    # A resumed task's later events can arrive before its start does.
    near = load.near.format(load="first_load")
    db.execute(
        f"""DELETE FROM unstarted WHERE task_id IN (FROM touched);
        INSERT INTO unstarted SELECT task_id, {min([*load.earlier, load.number])} FROM touched
        WHERE task_id NOT IN (SELECT task_id FROM tasks WHERE {near});
        UPDATE store SET loads = {load.number}"""
    )
