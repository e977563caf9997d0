"""A batch's tables as Parquet or CSV files, and back again."""

import errno
import glob
import json
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import duckdb
from duckdb import DuckDBPyConnection as Connection

from agentreach.formats.records import MANIFEST
from agentreach.formats.spans.exported import EXPORT_VERSION, require_readable, write_spans
from agentreach.formats.spans.span import Span
from agentreach.process.files import replacing, write_text
from agentreach.process.progress import progress
from agentreach.protocol.errors import BadInput
from agentreach.tracing import access, connections, schema
from agentreach.tracing.reading import read_batch
from agentreach.tracing.store import TraceStore

_RESTORED = ("tasks", "steps", "transitions", "scores", "notes", "definitions")
TABLES = (*_RESTORED, *schema.VIEWS)

# A spreadsheet runs a cell that starts with one of these. Text that starts with the apostrophe
# gets another, so that the way back is certain.
_RUNS_AS_FORMULA = r"^(\s*[=+\-@＝＋－＠]|[\t\r\n'])"
_OPTIONS = {"parquet": "FORMAT parquet, COMPRESSION zstd", "csv": "FORMAT csv, FORCE_QUOTE *"}

_LACKING_STEPS = """
SELECT task_id FROM tasks LEFT JOIN (
    SELECT task_id, count(*) AS found FROM steps
    WHERE kind != 'message' AND purpose IS DISTINCT FROM 'judge' GROUP BY task_id
) USING (task_id)
WHERE coalesce(found, 0) != model_calls + tool_calls LIMIT 1"""


def write_table(db: Connection, batch: str, table: str, format: str, path: Path) -> None:
    scope = "batch = $batch"
    if table == "definitions":
        scope = f"hash IN (SELECT unnest([instructions_hash, tools_hash]) FROM steps WHERE {scope})"
    columns = db.execute(f"FROM {table} LIMIT 0").description
    texts = [name for name, kind, *_ in columns if str(kind) == "VARCHAR"]
    guards = ", ".join(f"regexp_replace(\"{n}\", $risky, '''\\1') AS \"{n}\"" for n in texts)
    shown, risky = (
        (f"* REPLACE ({guards})", {"risky": _RUNS_AS_FORMULA}) if format == "csv" else ("*", {})
    )
    with replacing(path) as partial:
        # So that a folder which cannot be written is told apart from a disk that fails.
        partial.touch()
        partial.unlink()
        copy = f"COPY (SELECT {shown} FROM {table} WHERE {scope}) TO $path ({_OPTIONS[format]})"
        try:
            db.execute(copy, {"batch": batch, "path": str(partial), **risky})
        except duckdb.IOException as error:
            # The message names the temporary file, and ends in the system's reason.
            raise OSError(errno.EIO, str(error).rpartition(": ")[2]) from None
        if format == "csv":
            _mark_as_utf8(partial)


def _mark_as_utf8(path: Path) -> None:
    """Without the byte order mark, Excel garbles all that is not ASCII."""
    with replacing(path) as marked, marked.open("wb") as target, path.open("rb") as source:
        target.write(b"\xef\xbb\xbf")
        shutil.copyfileobj(source, target)


def table_files(format: str, folder: Path) -> list[Path]:
    return [*(folder / f"{table}.{format}" for table in TABLES), folder / MANIFEST]


def write_tables(db: Connection, batch: str, format: str, folder: Path) -> None:
    *paths, manifest_path = table_files(format, folder)
    # The files change together, at the end, so that they never hold two batches.
    with ExitStack() as stack, progress("Exporting", len(TABLES)) as advance:
        for table, path in zip(TABLES, paths, strict=True):
            write_table(db, batch, table, format, stack.enter_context(replacing(path)))
            advance()
    manifest = {"agentreach_export": EXPORT_VERSION, "format": format, "batch": batch}
    write_text(manifest_path, json.dumps(manifest, ensure_ascii=False))


class _ExportedStore(TraceStore):
    def __init__(self, folder: Path, db: Connection) -> None:
        super().__init__(folder)
        self._db = db

    @contextmanager
    def connect(self) -> Iterator[Connection]:
        yield self._db


def read_tables(manifest: dict[str, Any], folder: Path) -> Iterator[Span]:
    require_readable(manifest["agentreach_export"])
    format = manifest["format"]
    if format not in _OPTIONS:
        raise BadInput(f"names the unknown format {format!r}")
    with closing(access.open_in_memory()) as db:
        with connections.plain_errors():
            for table in _RESTORED:
                _restore(db, table, format, folder / f"{table}.{format}")
        for (task_id,) in db.execute(_LACKING_STEPS).fetchall():
            raise _altered(f"steps.{format}", f"task {task_id} has lost or gained steps")
        for trace in read_batch(_ExportedStore(folder, db), manifest["batch"]):
            yield from write_spans(trace)


def _restore(db: Connection, table: str, format: str, path: Path) -> None:
    source = "FROM read_parquet($path, hive_partitioning = false)"
    if format == "csv":
        source = """SELECT regexp_replace(COLUMNS(*), '^''', '') FROM read_csv(
            $path, header = true, all_varchar = true, delim = ',', quote = '"', escape = '"',
            allow_quoted_nulls = false, max_line_size = 33554432, hive_partitioning = false)"""
    try:
        # DuckDB takes a path for a pattern.
        db.execute(f"INSERT INTO {table} BY NAME {source}", {"path": glob.escape(str(path))})
    except duckdb.Error as error:
        raise _altered(path.name, str(error).splitlines()[0]) from None


def _altered(name: str, sign: str) -> BadInput:
    return BadInput(
        f"{name} is not as agentreach exported it; if a spreadsheet has saved it, "
        f"export it again ({sign})"
    )
