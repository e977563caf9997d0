"""Reports and explorers."""

import os
from pathlib import Path
from typing import Any, Self, cast

from agentreach.workspace.explaining import Explaining
lazy from agentreach.views.absence import explain_missing
lazy from agentreach.views.magic import keep_dollars_as_text
lazy from agentreach.views.report import Report, write_report

_HOW_TO_GET_BATCHES = (
    "`agentreach demo` makes two, `agentreach replay AGENT CASES --batch NAME` runs your agent, "
    "and `agentreach import FILE --batch NAME` reads logs."
)


class Reporting(Explaining):
    def report(
        self,
        a: str,
        b: str,
        notebook: str | os.PathLike[str] = "regression",
        **parameters: Any,
    ) -> Report:
        """Run a notebook on the baseline `a` and the candidate `b`, and write it as one HTML file.

        `notebook` is a path, or a name from the workspace's `notebooks/` or the packaged ones.
        """
        a, b = map(self.pins.resolve, (a, b))
        for batch in (a, b):
            self.traces.require_batch(batch)
        return write_report(self.path, notebook, a, b, parameters)

    @classmethod
    def for_notebook(
        cls, path: str | os.PathLike[str], *batches: str, advice: str = _HOW_TO_GET_BATCHES
    ) -> Self:
        """Open the workspace of a notebook that is about `batches`.

        If one is missing, this says so, and returns a stand-in that lets every cell show nothing.
        """
        keep_dollars_as_text()
        folder = Path(path).expanduser().resolve()
        # JupyterLab starts a kernel in the notebook's own folder.
        inside = folder.name == "notebooks" and not (folder / "traces").is_dir()
        ws = cls(folder.parent if inside else folder)
        present = ws.batches()
        missing = [name for name in batches if name not in present]
        return cast(Self, explain_missing(missing, present, advice)) if missing else ws
