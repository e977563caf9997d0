"""Commands to write reports."""

from typing import Annotated

import typer

from agentreach.analysis.result import Result
from agentreach.cli.app import Workspace, command
from agentreach.cli.explaining import Baseline, Candidate


@command("report")
def report(
    ws: Workspace,
    a: Baseline,
    b: Candidate,
    notebook: Annotated[str, typer.Option(help="A notebook's name or path.")] = "regression",
) -> Result:
    """Run the regression notebook, and write it under reports/ as one HTML file."""
    return ws.report(a, b, notebook)
