"""Hand tasks to the workers, and hand them back whenever they can go on.

The state store decides. A message to Temporal only saves waiting for the next sweep.
"""

import asyncio
import random
import time
from dataclasses import asdict, replace

from agentreach.protocol.errors import AgentreachError, TaskBusy
from agentreach.runtime.answered import is_answered
from agentreach.runtime.assignment import Assignment
from agentreach.runtime.engine import Engine, is_resumable
from agentreach.runtime.logs import logger
from agentreach.runtime.operations import Tasks
from agentreach.runtime.run import Runnable
from agentreach.runtime.task import Task
from agentreach.state.store import TaskRecord
from agentreach.workers.queue import Place, Queues
from agentreach.workers.readiness import queue_of

SENT_IN_A_SWEEP = 200


async def submit(
    engine: Engine, queues: Queues, runnable: Runnable, given: Assignment, place: Place
) -> Task:
    """Save a task for the workers. Once this returns it will run, whatever becomes of Temporal.

    A used id with the same request gives that task, and wakes it if it can be resumed.
    """
    await queues.client()
    # Running with no holder, like an interrupted task: to start it is to resume it.
    record = engine.prepare(runnable, given).record
    record.context["place"] = asdict(place)
    if not engine.store.create(record):
        engine.require_same_request(record)
        record = engine.record(record.id)
    if is_resumable(record):
        if record.status == "failed" and queue_of(record):
            record = _reopened(engine, record)
        await wake(queues, record)
    return Task.of(record)


def _reopened(engine: Engine, failed: TaskRecord) -> TaskRecord:
    """Or `wait` would return the old failure, and a sweep would not find the task."""
    data = {key: item for key, item in failed.data.items() if key not in ("error", "error_code")}
    running = replace(failed, status="running", data=data, due_at=None, fence=failed.fence + 1)
    engine.store.swap(running, failed.fence)
    return engine.record(failed.id)


async def wake(queues: Queues, record: TaskRecord) -> None:
    if place := record.context.get("place"):
        try:
            await queues.send("task", record.id, Place(**place), again=True)
        except AgentreachError as error:
            logger.warning("task %s goes on at the workers' next sweep: %s", record.id, error)


async def wait(engine: Engine, task_id: str, timeout: float | None) -> Task:
    """Until the task has ended, or waits for something that has not come."""
    started = time.monotonic()
    while (record := engine.record(task_id)).status == "running" or is_answered(
        engine.store, record
    ):
        waited = time.monotonic() - started
        if timeout is not None and waited >= timeout:
            raise TaskBusy(
                f"task {task_id} has not stopped after {timeout:g} s; "
                "`agentreach doctor` shows whether any worker is running"
            )
        await asyncio.sleep(min(0.5, 0.01 + waited / 20))
    return Task.of(record)


async def sweep(engine: Engine, queues: Queues) -> None:
    """Send what Temporal was never told of, or has lost. What it already has is not doubled."""
    for record in await asyncio.to_thread(_left_behind, engine):
        await queues.send("task", record.id, Place(**record.context["place"]))


def _left_behind(engine: Engine) -> list[TaskRecord]:
    Tasks(engine).sweep()
    store = engine.store
    answered = [
        task for task in store.find("waiting") if queue_of(task) and is_answered(store, task)
    ]
    running = [task for task in store.find("running") if queue_of(task)]
    # A long backlog is nearly all in Temporal already, so a part of it is enough each time.
    some = random.sample(running, min(len(running), SENT_IN_A_SWEEP))
    return answered + [task for task in some if not engine.is_held(task)]
