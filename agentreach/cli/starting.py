"""Commands for a first look."""

from typing import Annotated, Any

import typer

import agentreach as ar
from agentreach.cli.app import command


@command("demo", creates=True)
def demo(
    ws: "ar.Workspace",
    model: Annotated[
        str | None, typer.Option(help="A real model, such as openai:gpt-4.1-mini.")
    ] = None,
    sample: Annotated[int | None, typer.Option(help="Only this many of the 300 cases.")] = None,
) -> Any:
    """Replay a support desk under two prompts and write the regression report."""
    from agentreach.demo.support import run_demo

    return run_demo(ws, model, sample)


@command("init", creates=True)
def init(ws: "ar.Workspace") -> Any:
    """Lay out a workspace with the notebooks, a small agent and a few cases."""
    from agentreach.demo.starter import init

    return init(ws)
