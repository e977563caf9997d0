"""A process that takes tasks and replay shards from Temporal until it is told to stop."""

import asyncio
import signal
import threading
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any

from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from temporalio.worker import UnsandboxedWorkflowRunner
from temporalio.worker import Worker as TemporalWorker

from agentreach.process.threads import wake
from agentreach.protocol.errors import AgentreachError, BadInput, StoreError, TaskBusy
from agentreach.runtime.engine import Engine, is_resumable
from agentreach.runtime.logs import logger
from agentreach.workers import tasks, workflows
from agentreach.workers.queue import Place, Queues
from agentreach.workers.readiness import count_recovery

# Service managers on Windows send Ctrl-Break.
_STOP_SIGNALS = [one for one in signal.Signals if one.name in ("SIGINT", "SIGTERM", "SIGBREAK")]


@dataclass
class Worker:
    engine: Engine
    queues: Queues
    resume: Callable[[str, str], Awaitable[object]]
    """Takes an agent's `module:attribute` and a task's id."""
    run_shard: Callable[[str], Awaitable[None]]

    def __post_init__(self) -> None:
        self._taken: Counter[str] = Counter(tasks=0, shards=0)

    async def work(self, queue: str, concurrency: int, drain_seconds: float) -> dict[str, int]:
        """On SIGTERM or Ctrl-C, tasks get `drain_seconds` to stop before others take them over."""
        if concurrency < 1 or not drain_seconds >= 0:
            raise BadInput("a worker needs a concurrency above 0 and a drain time of 0 or more")
        queues = self.queues
        working = await self._listener(
            queues.name(Place(queue).queue),
            workflows=[workflows.Work],
            activities=[self._task, self._shard],
            max_concurrent_activities=concurrency,
            graceful_shutdown_timeout=timedelta(seconds=drain_seconds),
        )
        sweeping = await self._listener(
            queues.sweep_queue, workflows=[workflows.Sweep], activities=[self._sweep]
        )
        with _stopping() as stop:
            async with sweeping, working:
                while not stop.is_set():
                    # Again and again, since a Temporal that has lost its data has lost the sweep.
                    with suppress(StoreError):
                        await queues.keep_sweeping()
                    with suppress(TimeoutError):
                        await asyncio.wait_for(stop.wait(), queues.lease_seconds)
        return dict(self._taken)

    async def _listener(self, name: str, **options: Any) -> TemporalWorker:
        return TemporalWorker(
            await self.queues.client(),
            task_queue=name,
            workflow_runner=UnsandboxedWorkflowRunner(),
            # A cached workflow would wait for its dead worker, and these are quick to replay.
            max_cached_workflows=0,
            # Taking an activity straight from its workflow would jump the queue.
            disable_eager_activity_execution=True,
            max_heartbeat_throttle_interval=timedelta(seconds=self.queues.lease_seconds / 3),
            **options,
        )

    @activity.defn(name="task")
    async def _task(self, task_id: str) -> None:
        await self._attend(f"task {task_id}", self._advance(task_id))

    @activity.defn(name="shard")
    async def _shard(self, id: str) -> None:
        self.engine.parts.recorder.close()
        await self._attend(f"shard {id}", self.run_shard(id))
        self._taken["shards"] += 1

    @activity.defn(name="sweep")
    async def _sweep(self) -> None:
        await self._attend("the sweep", tasks.sweep(self.engine, self.queues))

    async def _advance(self, task_id: str) -> None:
        record = self.engine.store.get(task_id)
        if record and is_resumable(record):
            if record.holder and not self.engine.is_held(record):
                count_recovery(self.engine.store, record)
            self.engine.parts.recorder.close()
            await self.resume(record.context["agent_reference"], task_id)
            self._taken["tasks"] += 1

    async def _attend(self, what: str, work: Awaitable[None]) -> None:
        """Losing Temporal does not interrupt the work: the state store says who holds a task."""
        job = asyncio.ensure_future(self._letting_go_on_failure(work))
        while not job.done():
            try:
                await asyncio.wait([job], timeout=self.queues.lease_seconds / 6)
                activity.heartbeat()
            except asyncio.CancelledError:
                if (why := activity.cancellation_details()) and why.worker_shutdown:
                    job.cancel()
        with _keeping_the_cause_here(what):
            job.result()

    async def _letting_go_on_failure(self, work: Awaitable[None]) -> None:
        """A task that an outage interrupted still names this live worker, so no other takes it."""
        try:
            await work
        except StoreError:
            while not await self._let_go():
                await asyncio.sleep(1)
            raise

    async def _let_go(self) -> bool:
        engine = self.engine
        try:
            running = await asyncio.to_thread(engine.store.find, "running")
            for record in running:
                if record.holder == engine.parts.holders.me and not engine.is_held(record):
                    engine.store.swap(replace(record, holder=None), record.fence)
        except StoreError:
            return False
        return True


@contextmanager
def _keeping_the_cause_here(what: str) -> Iterator[None]:
    """Temporal tries again. It learns only the kind of error, as a message may hold real values."""
    try:
        yield
    except Exception as error:
        kind = type(error).__name__
        if not isinstance(error, TaskBusy):
            cause = error if isinstance(error, AgentreachError) else kind
            logger.warning("%s will be tried again: %s", what, cause)
        failure = ApplicationError(kind, type=kind, category=ApplicationErrorCategory.BENIGN)
    else:
        return
    raise failure from None


@contextmanager
def _stopping() -> Iterator[asyncio.Event]:
    stop, loop = asyncio.Event(), asyncio.get_running_loop()
    is_main = threading.current_thread() is threading.main_thread()
    before = {
        number: signal.signal(number, lambda *_: wake(loop, stop.set))
        for number in (_STOP_SIGNALS if is_main else ())
    }
    try:
        yield stop
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
