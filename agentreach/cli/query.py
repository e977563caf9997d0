"""The command that queries the trace tables."""

from typing import Annotated, Any

import typer

import agentreach as ar
from agentreach.cli.app import command


@command("sql")
def sql(ws: "ar.Workspace", query: Annotated[str, typer.Argument()]) -> list[dict[str, Any]]:
    """Run a read-only SQL query on the traces."""
    from agentreach.tracing.store import fetch_rows

    with ws.traces.asking(query) as result:
        return fetch_rows(result)
