"""Export a batch as OTLP, Parquet or CSV."""

import errno
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from agentreach.formats import otlp_output, tables
from agentreach.formats.imported import Receipt, counted
from agentreach.formats.spans.exported import write_spans
from agentreach.formats.spans.span import Span
from agentreach.process.progress import progress
from agentreach.protocol.canonical import digest
from agentreach.protocol.documents import suggest
from agentreach.protocol.errors import BadInput, StoreError
from agentreach.tracing.reading import read_batch
from agentreach.tracing.store import TraceStore

FORMATS = ("otlp", "parquet", "csv")

_DISK_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO)
_SUFFIXES = {
    ".csv": "csv",
    ".parquet": "parquet",
    **dict.fromkeys([".json", ".jsonl", ".ndjson", *otlp_output.PROTOBUF_SUFFIXES], "otlp"),
}


@dataclass(repr=False)
class Exported(Receipt):
    batch: str
    format: str
    tasks: int
    to: str
    files: list[str]

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        return f"Exported {counted(self.tasks, 'task')} of {self.batch!r} to {self.to}"


def export(
    store: TraceStore,
    batch: str,
    to: str,
    format: str | None,
    table: str | None,
    reserved: Sequence[Path],
) -> Exported:
    """`reserved` are the folders that no export may go into."""
    is_url = to.lower().startswith(("http://", "https://"))
    if "://" in to and not is_url:
        raise BadInput("export goes to a file, a folder, or a collector over http or https")
    path = Path(to).expanduser().absolute()
    implied = "otlp" if is_url else _implied_format(path)
    format = _chosen_format(to, implied, format)
    if table and (format == "otlp" or not implied):
        raise BadInput("a table is chosen only for one .csv or .parquet file")
    if table and table not in tables.TABLES:
        raise BadInput(f"no table {table!r}; {suggest(table, tables.TABLES)}")
    store.require_batch(batch)
    count = store.rows("SELECT count(*) AS n FROM tasks WHERE batch = ?", [batch])[0]["n"]
    if is_url:
        otlp_output.send(_spans(store, batch, count), endpoint := otlp_output.endpoint_of(to))
        return Exported(batch, format, count, endpoint, [])
    files = [path] if implied or format == "otlp" else tables.table_files(format, path)
    try:
        for file in files:
            _require_free(store, file, reserved)
        if format == "otlp":
            otlp_output.write_file(_spans(store, batch, count), path)
        else:
            with store.connect() as db:
                if implied:
                    tables.write_table(db, batch, table or "tasks", format, path)
                else:
                    tables.write_tables(db, batch, format, path)
        for file in files:
            _receipt(store, file).parent.mkdir(exist_ok=True)
            _receipt(store, file).touch()
    except OSError as error:
        kind = StoreError if error.errno in _DISK_FAULTS else BadInput
        raise kind(f"cannot write {path}: {error.strerror}") from None
    return Exported(batch, format, count, str(path), list(map(str, files)))


def _receipt(store: TraceStore, file: Path) -> Path:
    """An empty file whose name says that an export left `file` just as it is now."""
    stat = file.stat()
    return store.folder / ".exports" / digest(f"{file.resolve()}/{stat.st_size}/{stat.st_mtime_ns}")


def _require_free(store: TraceStore, file: Path, reserved: Sequence[Path]) -> None:
    for folder in reserved:
        if file.resolve().is_relative_to(folder.resolve()):
            raise BadInput(f"{folder} holds the workspace's own files; export to another place")
    if file.exists() and not _receipt(store, file).exists():
        raise BadInput(
            f"{file} is not from an earlier export of this workspace, or has changed since; "
            "remove it or name another place"
        )


def _implied_format(path: Path) -> str | None:
    name = path.name.lower()
    format = _SUFFIXES.get(Path(name.removesuffix(".gz")).suffix)
    if name.endswith(".gz") and format != "otlp":
        raise BadInput(f"{path}: only OTLP files are gzipped")
    return format


def _chosen_format(to: str, implied: str | None, asked: str | None) -> str:
    asked = asked and asked.lower()
    if asked and asked not in FORMATS:
        raise BadInput(f"no format {asked!r}; {suggest(asked, FORMATS)}")
    if asked and implied and asked != implied:
        raise BadInput(f"{to} calls for {implied}, not {asked}")
    if not (format := asked or implied):
        raise BadInput(f"give {to} a suffix ({', '.join(_SUFFIXES)}) or name a format")
    return format


def _spans(store: TraceStore, batch: str, count: int) -> Iterator[Span]:
    with progress("Exporting", count) as advance:
        for trace in read_batch(store, batch):
            yield from write_spans(trace)
            advance()
