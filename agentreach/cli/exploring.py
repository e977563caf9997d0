"""Commands to read single tasks, open JupyterLab, and report on a schedule."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from agentreach.analysis.result import Result
from agentreach.cli.app import Workspace, command
from agentreach.cli.evaluating import CasesName, scoring, spending, unrecorded
from agentreach.cli.running import AgentName, TaskId, parse_json
from agentreach.cli.sharing import taking
from agentreach.process.files import write_text
from agentreach.protocol.errors import BadInput
lazy from agentreach.demo.starter import notebook_files, write_missing
lazy from agentreach.views.lab import serve


@command("trace")
def trace(
    ws: Workspace,
    task_id: TaskId,
    decision: Annotated[
        int | None, typer.Option(help="Show what the model saw at this decision, from 1.")
    ] = None,
    thread: Annotated[str, typer.Option(help="The decision's thread, if not the main one.")] = "",
    against: Annotated[
        str | None, typer.Option(metavar="TASK_ID", help="Show where it split from this task.")
    ] = None,
) -> Result:
    """Show a task's timeline and why it failed. It may be imported, or its state expired."""
    if against and decision is not None:
        raise BadInput("give --decision or --against, not both")
    if against:
        return ws.diff_tasks(against, task_id)
    found = ws.trace(task_id)
    return found if decision is None else found.decision(decision, thread)


@command("search")
def search(
    ws: Workspace,
    text: Annotated[str | None, typer.Argument(help="In messages, calls, scores or ids.")] = None,
    batch: Annotated[str | None, typer.Option(help="Only this batch.")] = None,
    outcome: Annotated[
        str | None, typer.Option(help="failed, passed, unscored, diverged, waiting or running.")
    ] = None,
    tool: Annotated[str | None, typer.Option(help="Only tasks that called it.")] = None,
    tag: Annotated[str | None, typer.Option(help="Only tasks that have it.")] = None,
    order: Annotated[
        str | None, typer.Option(help="newest, oldest, dearest, slowest or longest.")
    ] = None,
) -> Result:
    """Find traced tasks. The failed ones come first."""
    return ws.search(batch, text=text, outcome=outcome, tool=tool, tag=tag, order=order)


@command("label")
def label(
    ws: Workspace,
    task_id: TaskId,
    verdict: Annotated[Literal["pass", "fail"], typer.Argument(metavar="pass|fail")],
    note: Annotated[str, typer.Option(help="Why.")] = "",
) -> Result:
    """Say that a task passed or failed. This overrides its scores."""
    return ws.label(task_id, verdict == "pass", note=note)


@command("lab", creates=True)
def lab(
    ws: Workspace,
    options: Annotated[
        list[str] | None,
        typer.Argument(metavar="[-- OPTION...]", help="For JupyterLab, such as --no-browser."),
    ] = None,
) -> None:
    """Open the workspace in JupyterLab, adding the notebooks that it lacks."""
    write_missing(ws, notebook_files())
    serve(ws.path, "explore" if ws.batches().names else "quickstart", options or [])


@command("evaluate")
@taking(unrecorded, scoring, spending)
def evaluate(
    ws: Workspace,
    agent: AgentName,
    cases: CasesName,
    baseline: Annotated[str, typer.Option(help="The batch or pin to compare with.")],
    batch: Annotated[str | None, typer.Option(help="The new batch; by default the time.")] = None,
    notebook: Annotated[str, typer.Option(help="A notebook's name or path.")] = "regression",
    parameters: Annotated[
        str, typer.Option(metavar="JSON", help="More of the notebook's parameters, as an object.")
    ] = "{}",
    markdown: Annotated[
        Path | None, typer.Option(dir_okay=False, help="Write the verdict as Markdown here.")
    ] = None,
    **options: Any,
) -> Result:
    """Replay, judge and report, for cron or CI. Exits with 0 (ship), 1 (block) or 3."""
    more: Any = parse_json(parameters, "--parameters")
    if not isinstance(more, dict):
        raise BadInput('--parameters takes an object, such as {"top": 5}')
    done = ws.evaluate(
        agent,
        cases,
        baseline=baseline,
        batch=batch,
        notebook=notebook,
        parameters=more,
        **options,
    )
    if markdown:
        write_text(markdown, done.verdict.to_markdown())
    return done
