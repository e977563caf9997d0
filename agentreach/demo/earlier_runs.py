"""A demo starts its batches again, so it must be sure that they are its own."""

from collections.abc import Callable, Iterable
from typing import Any

from agentreach.protocol.errors import BadInput
from agentreach.tracing.erasing import delete_tasks
from agentreach.workspace import Workspace


def tasks_of(
    ws: Workspace, batches: Iterable[str], is_own: Callable[[dict[str, Any]], bool]
) -> list[str]:
    """`is_own` is given each task's `agent` and `tags`."""
    sql = "SELECT task_id, batch, agent, tags FROM tasks WHERE list_contains(?, batch)"
    tasks = ws.traces.rows(sql, [list(batches)])
    for task in tasks:
        if not is_own(task):
            raise in_the_way(f"a batch {task['batch']!r}")
    return [task["task_id"] for task in tasks]


def delete(ws: Workspace, task_ids: list[str]) -> None:
    if task_ids:
        ws.engine.store.delete(task_ids)
        delete_tasks(ws.traces, task_ids)


def in_the_way(what: str) -> BadInput:
    return BadInput(f"this workspace has {what} of its own; run the demo in an empty folder")
