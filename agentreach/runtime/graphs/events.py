"""Outside events: delivered to a task's journal by anyone, and taken by a node that waits."""

import asyncio
import json
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from agentreach.protocol.canonical import dump_json, plain
from agentreach.protocol.errors import BadInput, ErrorCode, TaskBusy
from agentreach.protocol.events import ToolCalled
from agentreach.protocol.messages import ToolCall
from agentreach.protocol.stops import TaskFailed, Waiting
from agentreach.runtime.actions import event_of
from agentreach.runtime.assignment import check_name
from agentreach.runtime.dialogue import latest_request
from agentreach.runtime.engine import Engine, is_resumable
from agentreach.runtime.run import Run, step_id
from agentreach.runtime.task import Task
from agentreach.state.journal import Journal
from agentreach.tools.results import MAX_RESULT_CHARACTERS, Result
from agentreach.tracing.transcript import Transcript

WAIT = "wait_for_event"
"""An event is traced as a call of this name, so that a case records it like any result."""
_POLL_SECONDS = 0.05
_BUSY_SECONDS = 30


def deliver(engine: Engine, task_id: str, name: str, data: Any) -> None:
    """Save an event, whether or not the task waits for it yet. Sending it twice changes nothing."""
    check_name("an event's name", name)
    record, entry = engine.record(task_id), {"data": plain(data)}
    if record.context["mode"] != "live":
        raise BadInput(f"task {task_id} is a {record.context['mode']}, so it takes no events")
    if len(dump_json(entry)) > MAX_RESULT_CHARACTERS // 2:
        raise BadInput(f"an event is limited to {MAX_RESULT_CHARACTERS // 2:,} characters")
    journal = Journal(engine.store, task_id, new=True)
    if is_resumable(record) and journal.offer(_key(journal, name), entry, flush=True):
        return
    if (earlier := journal.latest(_key(journal, name))) is None:
        raise BadInput(f"task {task_id} has already ended as {record.status}")
    if earlier != entry:
        problem = "was delivered with other data" if "data" in earlier else "came too late"
        raise BadInput(f"the event {name!r} of task {task_id} {problem}")


async def when_released(task_id: str, resume: Callable[[], Awaitable[Task]]) -> Task:
    """A worker that holds the task may have looked for the event just before it came."""
    deadline = time.monotonic() + _BUSY_SECONDS
    while time.monotonic() < deadline:
        with suppress(TaskBusy):
            return await resume()
        await asyncio.sleep(_POLL_SECONDS)
    raise TaskBusy(f"the event is saved, but a worker still runs task {task_id}; resume it later")


async def receive(run: Run, thread: str, name: str, timeout: float | None) -> ToolCalled:
    """The event as a step. Raises `Waiting` until it has come or its time is up."""
    call, step = ToolCall(WAIT, {"name": name}, "event"), step_id(thread, 0)

    async def produce() -> ToolCalled:
        if run.mode == "replay":
            result = await run.gateway.answer(call, step, {})
        else:
            result = _delivered(run, thread, name, timeout).redacted(run.vault)
        run.begin("executing", "an event came")
        transcript = Transcript(run.task_id, run.batch, thread)
        event = event_of(transcript, 0, call, result, time.time())
        event["effect"] = "read"
        return event

    if run.has_step(thread, 0):
        run.gateway.skip(call, {}, step)
    event = await run.step(thread, 0, produce)
    if event["status"] == "missing":
        raise TaskFailed(ErrorCode.ERR_NOT_RECORDED, event["error"])
    return event


def waiting_since(run: Run, thread: str) -> float | None:
    since: float | None = run.journal.get(f"since:{thread}")
    return since


def _key(journal: Journal, name: str) -> str:
    """What came for one request must not answer the same wait of the next."""
    number = latest_request(journal)
    return f"event:{name}" if number == 1 else f"event@{number}:{name}"


def _delivered(run: Run, thread: str, name: str, timeout: float | None) -> Result:
    real_name = run.vault.restore(name)
    key, due_at = _key(run.journal, real_name), None
    if run.mode == "shadow":
        live = run.record.context["start"].get("parent_task_id", "")
        entry = json.loads(run.parts.store.entry(live, key) or "null")
    else:
        if (since := waiting_since(run, thread)) is None:
            run.save(f"since:{thread}", since := time.time())
        due_at = timeout and since + timeout
        # Expiry is an entry too, so that it cannot race with a delivery.
        if due_at and time.time() >= due_at:
            run.journal.offer(key, {"expired": True})
        entry = run.journal.latest(key)
    if entry is None:
        need = {"kind": "event", "name": real_name, "entry": key, "due_at": due_at}
        raise Waiting(need | {"reason": f"waits for the event {name}"})
    source: Any = "tool" if run.mode == "live" else "live"
    if "data" in entry:
        return Result(entry["data"], answered_by=source)
    error = f"the event {name} did not come in time"
    return Result(code=ErrorCode.ERR_TOOL_TIMEOUT, error=error, answered_by=source)
