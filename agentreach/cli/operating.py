"""Commands for workers, backups and the workspace's health."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from agentreach.cli.app import Workspace, _open, command
from agentreach.cli.evaluating import CasesName, NewBatch, replay_options
from agentreach.cli.running import AgentName, Stopped, Turns, new_task
from agentreach.cli.sharing import taking
from agentreach.protocol.errors import BadInput
lazy from agentreach.upkeep.doctor import Check, Diagnosis

Queue = Annotated[str, typer.Option(help="Which group of workers.")]
Priority = Annotated[int, typer.Option(help="From 1, which goes first, to 5.")]
Folder = Annotated[Path, typer.Argument(metavar="FOLDER")]


@command("worker", creates=True)
def worker(
    ws: Workspace,
    queue: Queue = "default",
    concurrency: Annotated[int, typer.Option(help="Tasks and shards at a time.")] = 8,
    drain_seconds: Annotated[float, typer.Option(help="How long to finish on SIGTERM.")] = 30,
) -> dict[str, int]:
    """Take tasks and replay shards from Temporal until stopped."""
    print(f"Starting a worker for {queue!r} on {ws.engine.store}", file=sys.stderr, flush=True)
    return ws.work(queue=queue, concurrency=concurrency, drain_seconds=drain_seconds)


@command("submit", creates=True)
@taking(new_task)
def submit(
    ws: Workspace,
    agent: AgentName,
    request: Turns,
    priority: Priority = 3,
    queue: Queue = "default",
    wait: Annotated[bool, typer.Option("--wait", help="Until the task stops.")] = False,
    **options: Any,
) -> Stopped:
    """Leave a request for the workers."""
    task = ws.submit(agent, request, priority=priority, queue=queue, **options)
    return Stopped(ws.wait(task.id) if wait else task)


@command("replay-on-workers", creates=True)
@replay_options
def replay_on_workers(
    ws: Workspace,
    agent: AgentName,
    cases: CasesName,
    batch: NewBatch,
    shard_size: Annotated[int, typer.Option(help="Tasks in each shard.")] = 32,
    priority: Priority = 4,
    queue: Queue = "default",
    **options: Any,
) -> Any:
    """Like replay, but the workers run it in shards. --concurrency is for each shard."""
    return ws.replay_on_workers(
        agent, cases, batch=batch, shard_size=shard_size, priority=priority, queue=queue, **options
    )


@command("collect", creates=True)
def collect(
    ws: Workspace,
    take_over: Annotated[
        bool, typer.Option("--take-over", help="Even if another workspace collects them.")
    ] = False,
) -> dict[str, int]:
    """Fetch the workers' traces into this workspace."""
    return ws.collect(take_over=take_over)


@command("backup")
def backup(ws: Workspace, target: Folder) -> Any:
    """Snapshot the state and the traces into a new folder, while tasks run."""
    return ws.backup(target)


@command("restore", creates=True)
def restore(
    ws: Workspace,
    source: Folder,
    nothing_ran_since: Annotated[
        bool,
        typer.Option("--nothing-ran-since", help="No task has run since the backup began."),
    ] = False,
) -> Any:
    """Bring back what a backup has and the workspace lacks."""
    return ws.restore(source, nothing_ran_since=nothing_ran_since)


@command("prune")
def prune(
    ws: Workspace,
    older_than: Annotated[str | None, typer.Option(help="Such as 12h, 30d or 8w.")] = None,
    batch: Annotated[list[str] | None, typer.Option(help="Repeat for more.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only count.")] = False,
) -> Any:
    """Drop traces by age or batch, and give the space back."""
    return ws.prune(older_than=older_than, batch=batch or (), dry_run=dry_run)


@command("doctor")
def doctor(folder: Path) -> Any:
    """Check the workspace and its connections. Exits with 1 if a check fails."""
    try:
        ws = _open(folder, creates=False)
    except BadInput as error:
        return Diagnosis([Check("workspace", "failed", str(error))])
    return ws.doctor()
