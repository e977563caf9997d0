"""Import and export."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from agentreach.workspace.base import WorkspaceBase

if TYPE_CHECKING:
    from agentreach.formats.imported import Imported
    from agentreach.formats.importing import Destination

PathLike = str | os.PathLike[str]


class Exchange(WorkspaceBase):
    def import_traces(
        self,
        paths: PathLike | Iterable[PathLike],
        batch: str,
        *,
        case_by: str | None = None,
        outcomes: PathLike | None = None,
    ) -> "Imported":
        """Import files or folders of traces, each recognised by its content.

        `case_by` names the attribute that pairs tasks across batches, and `outcomes` a CSV or
        Excel file that says which tasks passed. A task that the batch already holds is left out.
        """
        from agentreach.formats.importing import import_files

        named = [paths] if isinstance(paths, str | os.PathLike) else paths
        files = [Path(path).expanduser() for path in named]
        sheet = Path(outcomes).expanduser() if outcomes else None
        return import_files(files, self._destination(batch), case_by, sheet)

    def _destination(self, batch: str) -> "Destination":
        from agentreach.formats.importing import Destination

        return Destination(self.traces, batch, self.redactor, self.prices)
