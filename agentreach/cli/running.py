"""Commands to run and operate tasks."""

from dataclasses import dataclass
from typing import Annotated, Any

import typer

import agentreach as ar
from agentreach.cli.app import Task, Workspace, command, group
from agentreach.cli.sharing import taking
from agentreach.protocol.errors import BadInput
lazy from agentreach.protocol import documents

AgentName = Annotated[str, typer.Argument(metavar="AGENT", help="As module:attribute.")]
Turns = Annotated[list[str], typer.Argument(help="What the user says; one for each turn.")]
TaskId = Annotated[str, typer.Argument(metavar="TASK_ID")]
ApprovalId = Annotated[str, typer.Argument(metavar="APPROVAL_ID")]
UserId = Annotated[str | None, typer.Option("--user", help="The end user's id.")]
Roles = Annotated[list[str] | None, typer.Option("--role", help="A role; repeat for more.")]
Person = Annotated[str, typer.Option("--by", help="Who decides, for the audit trail.")]
Note = Annotated[str | None, typer.Option(help="Why. The model is told of a rejection's note.")]
OtherAgent = Annotated[
    str | None, typer.Option(help="As module:attribute, if a program started the task.")
]

tasks = group("tasks", "List, show, resume and otherwise attend to tasks.")
approvals = group("approvals", "List, approve and reject calls that wait for a person.")


@dataclass
class Stopped:
    """A task that has stopped. A script can tell from the exit code whether it failed."""

    task: Task

    @property
    def exit_code(self) -> int:
        return 1 if self.task.status in ("failed", "diverged") else 0

    def to_json(self) -> dict[str, Any]:
        return self.task.to_json()

    def __str__(self) -> str:
        return str(self.task)


def parse_json(text: str, option: str) -> Any:
    return documents.parse_json(text, option)


def _user(id: str | None, roles: list[str] | None) -> ar.User | None:
    return ar.User(id or "anonymous", roles or ()) if id or roles else None


def _agent_of(ws: Workspace, task_id: str, given: str | None) -> str:
    if not (agent := given or ws.engine.record(task_id).context["agent_reference"]):
        raise BadInput(f"a program started task {task_id}; name its agent with --agent module:name")
    return agent


def new_task(
    user: UserId = None,
    role: Roles = None,
    batch: str = "live",
    task_id: Annotated[str | None, typer.Option(help="A used id goes on with that task.")] = None,
    tag: list[str] | None = None,
) -> dict[str, Any]:
    return {"user": _user(user, role), "batch": batch, "task_id": task_id, "tags": tag or ()}


@command("run", creates=True)
@taking(new_task)
def run(
    ws: Workspace,
    agent: AgentName,
    request: Turns,
    shadow: Annotated[str | None, typer.Option(help="A candidate to run beside it.")] = None,
    **options: Any,
) -> Stopped:
    """Carry out a request."""
    task = ws.run(agent, request, shadow=shadow, **options)
    ws.wait_for_shadows()
    return Stopped(task)


@command("list", within=tasks)
def list_tasks(ws: Workspace, status: str | None = None, limit: int = 100) -> list[dict[str, Any]]:
    """The latest tasks in the state store."""
    return ws.tasks.overview(status, limit)


@command("show", within=tasks)
def show(ws: Workspace, task_id: TaskId) -> dict[str, Any]:
    """One task with its writes and approvals, in real values."""
    return ws.tasks.details(task_id)


@command("resume", within=tasks)
def resume(
    ws: Workspace,
    task_id: TaskId,
    agent: OtherAgent = None,
    user: UserId = None,
    role: Roles = None,
) -> Stopped:
    """Go on with a task that waits or was interrupted."""
    if role and not user:
        user = ws.tasks.details(task_id)["user"]
    return Stopped(ws.resume(_agent_of(ws, task_id, agent), task_id, user=_user(user, role)))


@command("reply", within=tasks)
def reply(
    ws: Workspace,
    task_id: TaskId,
    message: Annotated[str, typer.Argument()],
    agent: OtherAgent = None,
) -> Stopped:
    """Give a task the user's next turn."""
    return Stopped(ws.reply(_agent_of(ws, task_id, agent), task_id, message))


@command("cancel", within=tasks)
def cancel(ws: Workspace, task_id: TaskId, by: Person = "operator", reason: str = "") -> Task:
    """End a task that has not finished."""
    return ws.tasks.cancel(task_id, by=ar.User(by), reason=reason)


@command("reconcile", within=tasks)
def reconcile(
    ws: Workspace,
    task_id: TaskId,
    happened: Annotated[bool, typer.Option("--happened/--did-not-happen")],
    result: Annotated[str, typer.Option(help="What the write returned, as JSON.")] = "null",
    step: Annotated[str | None, typer.Option(help="Which write, if several are unknown.")] = None,
    by: Person = "operator",
) -> dict[str, Any]:
    """Say whether a write with an unknown outcome took effect."""
    data = parse_json(result, "--result")
    ws.tasks.reconcile(task_id, happened=happened, result=data, step=step, by=ar.User(by))
    return {"task_id": task_id, "happened": happened, "next": f"agentreach tasks resume {task_id}"}


@command("sweep", within=tasks)
def sweep(ws: Workspace) -> dict[str, Any]:
    """Forget expired state, enforce deadlines, and list the tasks that are due."""
    return ws.tasks.sweep()


@dataclass
class Pending:
    requests: list[Any]

    def to_json(self) -> list[Any]:
        return self.requests

    def __str__(self) -> str:
        return "\n\n".join(map(str, self.requests)) or "Nothing waits for approval."


@command("list", within=approvals)
def list_approvals(ws: Workspace) -> Pending:
    """The requests that wait, in real values."""
    return Pending(ws.approvals.pending())


def _decided(approval: Any, decision: str) -> dict[str, Any]:
    resume = f"agentreach tasks resume {approval.task_id}"
    return {
        "id": approval.id,
        "task_id": approval.task_id,
        decision: approval.preview,
        "next": resume,
    }


@command("approve", within=approvals)
def approve(
    ws: Workspace, id: ApprovalId, by: Person, role: Roles = None, note: Note = None
) -> dict[str, Any]:
    """Allow one call."""
    return _decided(ws.approvals.approve(id, by=ar.User(by, role or ()), note=note), "approved")


@command("reject", within=approvals)
def reject(
    ws: Workspace, id: ApprovalId, by: Person, role: Roles = None, note: Note = None
) -> dict[str, Any]:
    """Refuse one call."""
    return _decided(ws.approvals.reject(id, by=ar.User(by, role or ()), note=note), "rejected")


@command("lint", creates=True)
def lint(
    ws: Workspace,
    agents: Annotated[list[str] | None, typer.Argument(help="As module:attribute.")] = None,
) -> Any:
    """Flag tools that are hard for a model to use. Exits with 1 if there are any."""
    return ws.lint(*agents or ())


@command("forget")
def forget(ws: Workspace, user: UserId = None, task: str | None = None) -> dict[str, Any]:
    """Erase a user or a task from traces and state, and name the files that still hold them."""
    return ws.forget(user=user, task=task)
