"""Commands to import and export traces."""

from pathlib import Path
from typing import Annotated

import typer

from agentreach.cli.app import Workspace, command


@command("import", creates=True)
def import_traces(
    ws: Workspace,
    files: Annotated[list[Path], typer.Argument(help="Files or folders, gzipped or not.")],
    batch: Annotated[str, typer.Option(help="The batch that the tasks join.")],
    case_by: Annotated[
        str | None, typer.Option(help="The attribute that pairs tasks across batches.")
    ] = None,
    outcomes: Annotated[
        Path | None, typer.Option(help="A CSV or Excel file that says which tasks passed.")
    ] = None,
    tools_from_messages: Annotated[
        bool,
        typer.Option("--tools-from-messages", help="Also count tool calls that have no span."),
    ] = False,
) -> object:
    """Import traces from other tools. Each file's format is recognised from its content."""
    return ws.import_traces(
        files, batch, case_by=case_by, outcomes=outcomes, tools_from_messages=tools_from_messages
    )


@command("export")
def export(
    ws: Workspace,
    batch: Annotated[str, typer.Argument()],
    to: Annotated[str, typer.Argument(help="A file, a folder or a collector's URL.")],
    format: Annotated[
        str | None, typer.Option(help="otlp, parquet or csv, if the suffix does not say.")
    ] = None,
    table: Annotated[
        str | None, typer.Option(help="The table for a .csv or .parquet file, if not tasks.")
    ] = None,
) -> object:
    """Export a batch as OTLP, Parquet or CSV."""
    return ws.export(batch, to, format=format, table=table)
