"""Carry out tasks on a loop of their own, so that a slow one never delays an HTTP reply."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import replace
from hashlib import sha256
from typing import Any

from agentreach.process.loading import load_object
from agentreach.protocol.canonical import digest, dump_json
from agentreach.protocol.errors import AgentreachError, BadInput, TaskBusy
from agentreach.protocol.users import User
from agentreach.runtime.answered import is_answered
from agentreach.runtime.assignment import IdTaken
from agentreach.runtime.rollout import Rollout
from agentreach.runtime.run import Run
from agentreach.runtime.task import Task
from agentreach.service.options import Options
from agentreach.service.refusals import Refused, conflict, overloaded
from agentreach.state.journal import Journal
from agentreach.state.store import TaskRecord
from agentreach.tools.intents import intents_of
from agentreach.workers.readiness import queue_of
from agentreach.workspace import Workspace

Work = Callable[[], Coroutine[Any, Any, Task]]

POLL_SECONDS = 0.1
STALLED_SECONDS = 15.0

logger = logging.getLogger("agentreach_service")


def task_id_for(user: User, key: str) -> str:
    """Each user has keys of their own, so nobody can take or probe another's."""
    return sha256(dump_json([user.id, key]).encode()).hexdigest()[:32]


class Runner:
    """Its coroutines belong on its loop: await them through `do`."""

    def __init__(self, ws: Workspace, agents: Sequence[Any], options: Options) -> None:
        self._ws, self._store, self._options = ws, ws.engine.store, options
        self.agents: dict[str, Any] = {}
        """What to run, by the name that its tasks carry."""
        for agent in agents:
            self._add(agent)
        self.at_work: dict[asyncio.Task[Task], str] = {}
        self.stop_by: float | None = None
        """Once draining, when tasks are handed over, by the monotonic clock."""
        self._is_closed = False
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._keep_running, name="tasks", daemon=True).start()

    def _add(self, agent: Any) -> None:
        found = load_object(agent, self._ws.path) if isinstance(agent, str) else agent
        arms = (found.live, found.candidate) if isinstance(found, Rollout) else (found,)
        for name in dict.fromkeys(self._ws.load_agent(arm).name for arm in arms):
            if name in self.agents:
                raise BadInput(f"two agents are named {name!r}; serve one, or rename the other")
            self.agents[name] = agent

    def _keep_running(self) -> None:
        while True:
            try:
                self._loop.run_forever()
            except SystemExit, KeyboardInterrupt:
                logger.error("a task's own code tried to end the process")

    async def do[Value](
        self, work: Coroutine[Any, Any, Value], patience: float | None = STALLED_SECONDS
    ) -> Value:
        """If a lost store or a task's code holds the loop up, the work is refused, not begun."""
        settled = threading.Lock()

        async def unless_refused() -> Any:
            return await work if settled.acquire(blocking=False) else work.close()

        future = asyncio.wrap_future(asyncio.run_coroutine_threadsafe(unless_refused(), self._loop))
        await asyncio.wait([future], timeout=patience)
        if settled.acquire(blocking=False):
            raise overloaded("the service is held up")
        result: Value = await future
        return result

    def serves(self, record: TaskRecord) -> bool:
        context = record.context
        is_live = context.get("mode") == "live" and context["batch"] == self._options.batch
        return is_live and context["agent"] in self.agents

    def runs(self, record: TaskRecord) -> bool:
        """A task that was queued for workers is theirs to wake and to recover."""
        return self.serves(record) and not queue_of(record)

    def has_room(self) -> bool:
        return len(self.at_work) < self._options.max_tasks

    async def submit(self, agent: str, request: Any, user: User, key: str, tags: list[str]) -> str:
        task_id = task_id_for(user, key)
        earlier = self._store.get(task_id)
        fields: Any = {"user": user, "batch": self._options.batch, "task_id": task_id, "tags": tags}
        if earlier and self.agents.get(earlier.context["agent"]) is not self.agents[agent]:
            raise conflict("that Idempotency-Key was used for another agent")
        if earlier and earlier.context.get("expired"):
            raise conflict("that Idempotency-Key was used for a task that is expired or forgotten")
        try:
            await self._begin(task_id, lambda: self._ws.arun(self.agents[agent], request, **fields))
        except TaskBusy:
            pass
        except IdTaken:
            raise conflict("that Idempotency-Key was used for another request") from None
        except BadInput as error:
            if earlier:
                raise conflict(str(error)) from None
            raise
        return task_id

    async def reply(self, task_id: str, message: str, user: User, key: str) -> None:
        """A reply that is sent again under its key is taken once."""
        run = Run(self._ws.engine.parts, self._ws.engine.record(task_id))
        said, entry = run.vault.text(message), f"reply:{digest(key)}"
        run.journal.offer(entry, {"said": digest(said), "after": len(run.turns)})
        first = run.journal.latest(entry)
        if first["said"] != digest(said):
            raise conflict("that Idempotency-Key was used for another message")
        if any(turn.text == said for turn in run.turns[first["after"] :]):
            return
        agent = self.agents[run.record.context["agent"]]
        try:
            await self._begin(task_id, lambda: self._ws.areply(agent, task_id, message, user=user))
        except BadInput as error:
            raise conflict(str(error)) from None

    async def resume(self, record: TaskRecord, user: User | None = None) -> None:
        agent = self.agents[record.context["agent"]]
        needs = record.data.get("waiting_for")
        await self._begin(record.id, lambda: self._ws.aresume(agent, record.id, user=user), needs)

    async def wake(self, task_id: str) -> None:
        """Go on with a task if what it waited for has come. Failing that, a sweep will."""
        try:
            record = self._store.get(task_id)
            if record and self.runs(record) and is_answered(self._store, record):
                await self.resume(record)
        except Refused, TaskBusy:
            pass
        except AgentreachError as error:
            logger.warning("cannot wake task %s: %s", task_id, error)

    async def _begin(self, task_id: str, work: Work, needs: Any = None) -> None:
        """Returns once the store has the task, or raises why the engine would not take it."""
        if self._is_closed:
            raise overloaded("this copy of the service is stopping")
        if not self.has_room() and task_id not in self.at_work.values():
            raise overloaded(f"{self._options.max_tasks} tasks are at work")
        task = asyncio.create_task(work())
        self.at_work[task] = task_id
        task.add_done_callback(lambda _: self._ended(task, needs))
        # The engine checks and saves a task before it first waits for anything.
        await asyncio.sleep(0)
        if task.done():
            task.result()

    def _ended(self, task: asyncio.Task[Task], earlier_needs: Any) -> None:
        task_id = self.at_work.pop(task)
        if task.cancelled() or isinstance(error := task.exception(), TaskBusy | BadInput):
            return
        if error:
            logger.error("task %s was interrupted by %s", task_id, type(error).__name__)
        elif task.result().waiting_for not in ([], earlier_needs) and self.stop_by is None:
            # Its approval may have come while it was still being parked.
            asyncio.run_coroutine_threadsafe(self.wake(task_id), self._loop)

    async def wait(self, task_id: str, seconds: float) -> Task:
        """The task once it has stopped, or as it is when the time is up."""
        until = time.monotonic() + seconds
        while (task := self._ws.tasks.get(task_id)).status == "running":
            here = [work for work, id in self.at_work.items() if id == task_id]
            left = min(until, self.stop_by or until) - time.monotonic()
            if left <= 0 or (self.stop_by and not here):
                break
            if here:
                await asyncio.wait(here, timeout=min(left, 1))
            else:
                await asyncio.sleep(min(left, POLL_SECONDS))
        return task

    async def drain(self) -> None:
        """Let tasks finish until `stop_by`, then leave the rest to any other copy."""
        while self.at_work and time.monotonic() < (self.stop_by or 0):
            await asyncio.wait(self.at_work, timeout=POLL_SECONDS)
        self._is_closed = True
        handing = [self._hand_over(task, task_id) for task, task_id in self.at_work.items()]
        for error in filter(None, await asyncio.gather(*handing, return_exceptions=True)):
            logger.error("a task could not be handed over, and awaits recovery: %s", error)

    async def _hand_over(self, task: asyncio.Task[Task], task_id: str) -> None:
        """Stop it between steps: a write that was cut short would have an unknown outcome."""
        holders, record = self._ws.engine.parts.holders, self._ws.engine.record(task_id)
        # Past this fence it can begin no other write, and is still ours in the eyes of others.
        fenced = replace(record, fence=record.fence + 1)
        is_ours = record.holder == holders.me and self._store.swap(fenced, record.fence)
        intents = intents_of(Journal(self._store, task_id))
        while not task.done() and any(intent.is_in_flight(holders) for intent in intents):
            await asyncio.wait([task], timeout=POLL_SECONDS)
        task.cancel()
        await asyncio.wait([task], timeout=1)
        if is_ours:
            self._store.swap(replace(fenced, holder=None), fenced.fence)
