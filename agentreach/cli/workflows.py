"""Commands for workflows and their contracts."""

from pathlib import Path
from typing import Annotated, Any

import typer

import agentreach as ar
from agentreach.cli.app import Task, Workspace, command, group
from agentreach.cli.running import Person, Roles, TaskId, parse_json, tasks

WorkflowName = Annotated[str, typer.Argument(metavar="WORKFLOW", help="As module:attribute.")]
PictureFile = Annotated[
    Path | None, typer.Option("--out", help="Write the picture here: NAME.svg, or NAME.mmd.")
]

workflow = group("workflow", "Check, migrate and draw workflows, and list what awaits review.")
schemas = group("schemas", "Check, publish and document the contracts in schemas/.")


@command("move", within=tasks)
def move(
    ws: Workspace,
    task_id: TaskId,
    state: Annotated[str, typer.Argument()],
    by: Person,
    reason: Annotated[str, typer.Option(help="Why, for the audit trail.")],
    set: Annotated[str, typer.Option(help="Fields of the data to set, as a JSON object.")] = "{}",
    role: Roles = None,
) -> Task:
    """Put a workflow's task in another state."""
    who, data = ar.User(by, role or ()), parse_json(set, "--set")
    return ws.tasks.move(task_id, state, by=who, reason=reason, data=data)


@command("reviews", within=workflow)
def reviews(ws: Workspace) -> list[dict[str, Any]]:
    """The tasks that wait for a person's review, the most pressing first."""
    return ws.workflows.reviews()


@command("check", within=workflow, creates=True)
def check(
    ws: Workspace,
    name: WorkflowName,
    against: Annotated[str | None, typer.Option(help="Another version to compare with.")] = None,
) -> Any:
    """Report removed states and changed transitions. Exits with 1 if they strand a task."""
    return ws.workflows.check(name, against)


@command("migrate", within=workflow)
def migrate(
    ws: Workspace,
    name: WorkflowName,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list the tasks.")] = False,
    by: Person = "operator",
) -> Any:
    """Move the unfinished tasks of other versions to this one."""
    return ws.workflows.migrate(name, dry_run=dry_run, by=ar.User(by))


@command("draw", within=workflow, creates=True)
def draw(ws: Workspace, name: WorkflowName, out: PictureFile = None) -> Any:
    """Draw a workflow or a task graph. Without --out, print it as Mermaid."""
    return ws.draw(name, out)


@command("traffic", within=workflow)
def traffic(
    ws: Workspace,
    batch: Annotated[str, typer.Argument()],
    name: Annotated[str | None, typer.Option(help="Which one, if several ran.")] = None,
    out: PictureFile = None,
) -> Any:
    """A batch's traffic and dwell times in its workflow or task graph."""
    return _drawn(ws, ws.traffic(batch, name), out)


@command("path", within=workflow)
def path(ws: Workspace, task_id: TaskId, out: PictureFile = None) -> Any:
    """The way that one task took, and why."""
    return _drawn(ws, ws.task_path(task_id), out)


def _drawn(ws: Workspace, found: Any, out: Path | None) -> Any:
    if out:
        ws.draw(found, out)
    return found


@command("check", within=schemas, creates=True)
def check_schemas(ws: Workspace) -> Any:
    """Exits with 1 if a published version was edited. Says whether a new one is compatible."""
    return ws.schemas.check()


@command("publish", within=schemas, creates=True)
def publish(ws: Workspace) -> Any:
    """Freeze the new versions."""
    return ws.schemas.publish()


@command("docs", within=schemas, creates=True)
def docs(
    ws: Workspace,
    out: Annotated[Path | None, typer.Option(help="By default, schemas/README.md.")] = None,
) -> dict[str, Any]:
    """Write every schema's fields as Markdown."""
    return {"written": ws.schemas.docs(out)}
