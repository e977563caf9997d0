"""Run a notebook on two batches, and keep it and its page under `reports/`."""

import os
import re
import secrets
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from agentreach.analysis.result import Result
from agentreach.process.files import write_text
from agentreach.views.html import Markup, card, table, tag
from agentreach.views.notebooks import execute, find_notebook
from agentreach.views.page import page


@dataclass(frozen=True, repr=False)
class Report(Result):
    html_view = "report.paths"

    html: Path
    notebook: Path

    def to_json(self) -> dict[str, str]:
        return {"html": str(self.html), "notebook": str(self.notebook)}

    def _records(self) -> list[dict[str, Any]]:
        return [self.to_json()]

    def __str__(self) -> str:
        return f"Report:   {self.html}\nNotebook: {self.notebook}"


def paths(report: Report) -> Markup:
    rows = ((kind, tag("code", path)) for kind, path in report.to_json().items())
    return card("Report", table(("File", "Path"), rows, text_columns=2))


def write_report(
    workspace: Path, notebook: str | os.PathLike[str], a: str, b: str, more: dict[str, Any]
) -> Report:
    source, now = find_notebook(workspace, notebook), datetime.now(UTC)
    words = (re.sub(r"[^\w.]+", "-", name).strip("-.")[:20] for name in (source.stem, a, b))
    # The random part keeps apart the runs that start in the same second.
    name = "-".join([f"{now:%Y-%m-%d-%H%M%S}", *words, secrets.token_hex(3)])
    report = Report(*(workspace / "reports" / f"{name}.{kind}" for kind in ("html", "ipynb")))
    parameters = {"workspace": str(workspace), "baseline": a, "candidate": b, **more}
    executed = execute(source, report.notebook, parameters, workspace)
    title = f"{source.stem.replace('_', ' ').capitalize()} report"
    write_text(report.html, page(executed, title, f"{b} against {a}, {now:%Y-%m-%d %H:%M} UTC"))
    return report
