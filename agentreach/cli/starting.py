"""Commands for a first look."""

from importlib import import_module
from typing import Annotated, Any, Literal

import typer

from agentreach.cli.app import Workspace, command
from agentreach.protocol.errors import BadInput
lazy from agentreach.demo import starter


@command("demo", creates=True)
def demo(
    ws: Workspace,
    example: Annotated[
        Literal["support", "graph", "workflow"],
        typer.Argument(metavar="EXAMPLE", help="support, graph or workflow."),
    ] = "support",
    model: Annotated[
        str | None, typer.Option(help="A real model, such as openai:gpt-4.1-mini.")
    ] = None,
    sample: Annotated[int | None, typer.Option(help="Only this many of the 300 cases.")] = None,
) -> Any:
    """Replay a support desk under two prompts and write the regression report.

    `demo graph` shows a task graph instead, and `demo workflow` a multi-agent workflow.
    """
    run_demo = import_module(f"agentreach.demo.{example}").run_demo
    if example == "support":
        return run_demo(ws, model, sample)
    if model or sample:
        raise BadInput("--model and --sample apply to the support demo only")
    return run_demo(ws)


@command("init", creates=True)
def init(ws: Workspace) -> Any:
    """Lay out a workspace with the notebooks, a small agent and a few cases."""
    return starter.init(ws)
