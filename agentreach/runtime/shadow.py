"""Run a candidate beside the live agent, where it can neither write nor delay the live answer."""

import atexit
import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from agentreach.process.threads import Job, after_fork, block_on
from agentreach.protocol.canonical import digest
from agentreach.protocol.errors import BadInput
from agentreach.protocol.messages import ToolCall
from agentreach.runtime.assignment import Assignment, check_name
from agentreach.runtime.engine import Engine
from agentreach.runtime.options import require
from agentreach.runtime.run import Run, Runnable, Setup
from agentreach.runtime.task import Task
from agentreach.tools.recording import Recording, is_replayable
from agentreach.tools.results import Result

SHADOWS_AT_A_TIME = 8
MOST_QUEUED = 1000
SECONDS_AT_EXIT = 30.0


@dataclass(frozen=True)
class Shadow:
    """A candidate that runs beside the live agent, with its writes intercepted."""

    agent: Runnable
    batch: str = "shadow"
    sample: float = 1.0
    """The share of live tasks that get a shadow."""
    attributes: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        check_name("a batch's name", self.batch)
        require("a number", "a shadow", sample=self.sample)
        if not 0 <= self.sample <= 1:
            raise BadInput(f"a shadow's sample is a share from 0 to 1, not {self.sample!r}")


def stable_share(key: str) -> float:
    """A number from 0 to 1 that is the same for `key` on every machine."""
    return int(digest(key)[:8], 16) / 16**8


class _Backlog:
    """Runs jobs on a few threads. Those with one key run in order."""

    def __init__(self) -> None:
        self.changed = threading.Condition()
        self._queued: deque[tuple[str, Callable[[], None]]] = deque()
        self._running: set[str] = set()

    def add(self, key: str, job: Callable[[], None]) -> bool:
        with self.changed:
            if len(self._queued) >= MOST_QUEUED:
                return False
            self._queued.append((key, job))
            self._start_next()
        return True

    def _start_next(self) -> None:
        ready = next((item for item in self._queued if item[0] not in self._running), None)
        if ready and len(self._running) < SHADOWS_AT_A_TIME:
            self._queued.remove(ready)
            self._running.add(ready[0])
            Job(ready[1]).when_done(lambda: self._finish(ready[0]))

    def _finish(self, key: str) -> None:
        with self.changed:
            self._running.remove(key)
            self._start_next()
            self.changed.notify_all()

    def wait(self, timeout: float | None) -> bool:
        with self.changed:
            return self.changed.wait_for(lambda: not (self._queued or self._running), timeout)


_backlog = _Backlog()
after_fork(lambda: _Backlog.__init__(_backlog))


def wait_for_shadows(timeout: float | None = None) -> bool:
    return _backlog.wait(timeout)


atexit.register(wait_for_shadows, SECONDS_AT_EXIT)


def follow(engine: Engine, shadow: Shadow, live_id: str) -> None:
    """Have the shadow catch up with a live task that has just stopped. This returns at once."""
    if stable_share(f"{shadow.batch}/{live_id}") >= shadow.sample:
        return
    if not _backlog.add(live_id, lambda: _catch_up(engine, shadow, live_id)):
        _note(engine, live_id, "shadow_dropped", f"{MOST_QUEUED} shadows were already queued")


def _catch_up(engine: Engine, shadow: Shadow, live_id: str) -> None:
    try:
        block_on(_run(engine, shadow, Run(engine.parts, engine.record(live_id))))
    except Exception as error:
        _note(engine, live_id, "shadow_failed", f"{type(error).__name__}: {error}")


def _note(engine: Engine, live_id: str, topic: str, reason: str) -> None:
    if live := engine.store.get(live_id):
        Run(engine.parts, live).note(topic, reason=reason)


async def _run(engine: Engine, shadow: Shadow, live: Run) -> None:
    setup = Setup(Recording(_calls_of(live), "live", live_reads=None, stub_writes=True))
    id = f"shadow-{digest(f'{shadow.batch}/{live.task_id}')}"
    if engine.store.get(id) is None:
        await engine.start(shadow.agent, _assignment(shadow, live, id), setup)
    elif engine.record(id).status == "waiting":
        await engine.resume(shadow.agent, id, setup=setup)
    heard = len(Run(engine.parts, engine.record(id)).turns)
    for turn in live.turns[heard:]:
        task = Task.of(engine.record(id))
        if task.status == "done" or any(need["kind"] == "question" for need in task.waiting_for):
            said = replace(turn, text=live.vault.restore(turn.text))
            await engine.resume(shadow.agent, id, turn=said, setup=setup)


def _assignment(shadow: Shadow, live: Run, id: str) -> Assignment:
    start = live.record.context["start"]
    return Assignment(
        live.turns,
        live.user,
        shadow.batch,
        id,
        "shadow",
        start["case_id"],
        start.get("tags", ()),
        live.task_id,
        shadow.attributes or {},
        live.vault.real_values,
    )


def _calls_of(live: Run) -> list[tuple[ToolCall, Result]]:
    steps = sorted(live.journal.starting("step:").values(), key=lambda step: step["time"])
    return [
        (ToolCall(step["tool"], step["args"]), Result.of_step(step))
        for step in steps
        if is_replayable(step)
    ]
