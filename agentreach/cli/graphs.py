"""Commands for task graphs."""

from typing import Annotated, Any

import typer

from agentreach.cli.app import Workspace, command
from agentreach.cli.running import OtherAgent, Stopped, TaskId, parse_json, tasks
lazy from agentreach.workers.readiness import queue_of


@command("deliver", within=tasks)
def deliver(
    ws: Workspace,
    task_id: TaskId,
    event: Annotated[str, typer.Argument(help="The event's name.")],
    data: Annotated[str, typer.Option(help="What it carries, as JSON.")] = "null",
    agent: OtherAgent = None,
) -> Stopped:
    """Give a task an outside event, and go on with the task if its agent is known."""
    record = ws.engine.record(task_id)
    # A task that was submitted is the workers' to run.
    known = agent or (None if queue_of(record) else record.context["agent_reference"])
    return Stopped(ws.deliver(task_id, event, parse_json(data, "--data"), agent=known))


@command("fallbacks")
def fallbacks(ws: Workspace, batch: Annotated[str, typer.Argument()]) -> Any:
    """List what free planning did when no template fitted, and what deserves a template."""
    return ws.fallbacks(batch)
