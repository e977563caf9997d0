"""Commands to import and export traces."""

from pathlib import Path
from typing import Annotated

import typer

import agentreach as ar
from agentreach.cli.app import command


@command("import", creates=True)
def import_traces(
    ws: "ar.Workspace",
    files: Annotated[list[Path], typer.Argument(help="Files or folders, gzipped or not.")],
    batch: Annotated[str, typer.Option(help="The batch that the tasks join.")],
    case_by: Annotated[
        str | None, typer.Option(help="The attribute that pairs tasks across batches.")
    ] = None,
    outcomes: Annotated[
        Path | None, typer.Option(help="A CSV or Excel file that says which tasks passed.")
    ] = None,
) -> object:
    """Import traces from other tools. Each file's format is recognised from its content."""
    return ws.import_traces(files, batch, case_by=case_by, outcomes=outcomes)
