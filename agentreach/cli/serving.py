"""Commands of the HTTP service."""

from typing import Annotated, Any

import typer

from agentreach.cli.app import Workspace, command, group
from agentreach.cli.running import TaskId
lazy from agentreach import service
lazy from agentreach.service.monitoring.spotlight import Spotlight
lazy from agentreach.service.tokens import Tokens

TokenName = Annotated[str, typer.Argument(metavar="NAME")]

tokens = group("tokens", "Create, list and revoke the service's tokens.")


def _option(help: str, *names: str) -> Any:
    return typer.Option(*names, help=help, show_default=False)


@command("serve", creates=True)
def serve(
    ws: Workspace,
    agents: Annotated[list[str] | None, typer.Argument(help="As module:attribute.")] = None,
    host: Annotated[str | None, _option("Default 127.0.0.1.")] = None,
    port: Annotated[int | None, _option("Default 8000; 0 takes a free one.")] = None,
    batch: Annotated[str | None, _option("The tasks to serve. Default live.")] = None,
    otlp_batch: Annotated[str | None, _option("For received traces. Default otlp.")] = None,
    also_measure: Annotated[list[str] | None, _option("Another batch for /metrics.")] = None,
    max_tasks: Annotated[int | None, _option("Tasks at work at once.")] = None,
    max_requests: Annotated[int | None, _option("Requests open at once.")] = None,
    rate: Annotated[float | None, _option("Requests a second for each token.")] = None,
    max_body_mb: Annotated[float | None, _option("The largest request.")] = None,
    max_otlp_mb: Annotated[float | None, _option("The largest OTLP request.")] = None,
    max_spool_mb: Annotated[float | None, _option("Spans that wait to be imported.")] = None,
    settle_seconds: Annotated[float | None, _option("The wait for a trace's root span.")] = None,
    importers: Annotated[int | None, _option("Processes that import spans.")] = None,
    sweep_seconds: Annotated[float | None, _option("The time between sweeps.")] = None,
    notice_seconds: Annotated[int | None, _option("Serve this long after SIGTERM.")] = None,
    drain_seconds: Annotated[float | None, _option("Then let tasks go on this long.")] = None,
) -> None:
    """Serve agents over HTTP, receive OTLP, and give metrics to Prometheus."""
    options = {name: value for name, value in locals().items() if name not in ("ws", "agents")}
    service.serve(ws, *agents or (), **options)


def _tokens(ws: Workspace) -> Any:
    return Tokens(ws.private)


class Secret(str):
    """Printed alone, so that a shell can capture it."""

    def to_json(self) -> dict[str, str]:
        return {"token": str(self)}


@command("create", within=tokens, creates=True)
def create(
    ws: Workspace,
    name: TokenName,
    may: Annotated[
        list[str] | None, _option("run (the default), approve, confirm, signal, traces or metrics.")
    ] = None,
    user: Annotated[list[str] | None, _option("Whom it may act as; '*' for anyone.")] = None,
    role: Annotated[list[str] | None, _option("A role that it may give; '*' for any.")] = None,
    agent: Annotated[list[str] | None, _option("Limit it to the agent of this name.")] = None,
) -> Secret:
    """Print a new token, once. Repeat an option for more values."""
    scope = {"may": may or "run", "users": user or (), "roles": role or (), "agents": agent or "*"}
    return Secret(_tokens(ws).create(name, **scope))


@command("list", within=tokens)
def list_tokens(ws: Workspace) -> Any:
    """What each token may do."""
    return _tokens(ws).stored()


@command("revoke", within=tokens)
def revoke(ws: Workspace, name: TokenName) -> dict[str, str]:
    """Refuse a token from its next request on."""
    _tokens(ws).revoke(name)
    return {"revoked": name}


@command("watch")
def watch(ws: Workspace, task_id: TaskId) -> dict[str, str]:
    """Give one task metrics of its own for an hour, for its dashboard."""
    return Spotlight(ws).watch(task_id)
