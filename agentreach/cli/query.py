"""The command that queries the trace tables."""

from typing import Annotated, Any

import typer

from agentreach.cli.app import Workspace, command
lazy from agentreach.tracing.store import fetch_rows


@command("sql")
def sql(ws: Workspace, query: Annotated[str, typer.Argument()]) -> list[dict[str, Any]]:
    """Run a read-only SQL query on the traces."""
    with ws.traces.asking(query) as result:
        return fetch_rows(result)
