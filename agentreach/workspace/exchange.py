"""Import and export."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import cast

from agentreach.workspace.base import WorkspaceBase
lazy from agentreach.formats.conversion import Destination
lazy from agentreach.formats.exporting import Exported, export
lazy from agentreach.formats.imported import Imported
lazy from agentreach.formats.importing import import_files, import_otlp
lazy from agentreach.workspace import Workspace

PathLike = str | os.PathLike[str]


class Exchange(WorkspaceBase):
    def import_traces(
        self,
        paths: PathLike | Iterable[PathLike],
        batch: str,
        *,
        case_by: str | None = None,
        outcomes: PathLike | None = None,
        tools_from_messages: bool = False,
    ) -> Imported:
        """Import files or folders of traces, each recognised by its content.

        `case_by` names the attribute that pairs tasks across batches, and `outcomes` a CSV or
        Excel file that says which tasks passed. `tools_from_messages` also counts the tool calls
        that have a result in a later message but no span. Importing twice adds nothing.
        """
        cast("Workspace", self).pins.require_unpinned(batch)
        named = [paths] if isinstance(paths, str | os.PathLike) else paths
        files = [Path(path).expanduser() for path in named]
        into = Destination(self.traces, batch, self.redactor, self.prices, tools_from_messages)
        return import_files(files, into, case_by, Path(outcomes).expanduser() if outcomes else None)

    def import_otlp(
        self, bodies: bytes | Iterable[bytes], batch: str, *, case_by: str | None = None
    ) -> Imported:
        """Import the bodies of OTLP requests, JSON or protobuf, that together hold whole traces."""
        cast("Workspace", self).pins.require_unpinned(batch)
        into = Destination(self.traces, batch, self.redactor, self.prices)
        return import_otlp([bodies] if isinstance(bodies, bytes) else bodies, into, case_by)

    def export(
        self, batch: str, to: PathLike, *, format: str | None = None, table: str | None = None
    ) -> Exported:
        """Write a batch as `otlp`, `parquet` or `csv`. A file's suffix gives the format.

        `to` is a file, a collector's URL, or a folder that gets every table. A CSV or Parquet
        file holds one `table`, by default `tasks`.
        """
        reserved = [self.traces.folder, self.path / "cases", self.private]
        return export(self.traces, batch, os.fspath(to), format, table, reserved)
