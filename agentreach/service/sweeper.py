"""The service's rounds: expire state, enforce deadlines, and take up tasks that nobody has."""

import asyncio
import logging
import time

from agentreach.protocol.errors import BadInput, TaskBusy
from agentreach.runtime.answered import is_answered
from agentreach.service.monitoring.own import OwnMetrics
from agentreach.service.refusals import Refused
from agentreach.service.runner import Runner
from agentreach.state.store import TaskRecord
from agentreach.workers.readiness import count_recovery
from agentreach.workspace import Workspace

logger = logging.getLogger("agentreach_service")


class Sweeper:
    def __init__(self, ws: Workspace, runner: Runner, own: OwnMetrics) -> None:
        self._ws, self._runner, self._own = ws, runner, own
        self._left_alone: set[tuple[str, int]] = set()
        """Ids and fences: a task is tried again once anyone has changed it."""

    async def run(self, seconds: float) -> None:
        while self._runner.stop_by is None:
            next_round = time.monotonic() + seconds
            try:
                for record in await asyncio.to_thread(self._sweep):
                    await self._take_up(record, by=next_round)
                self._own.last_sweep.set_to_current_time()
            except Exception as error:
                logger.error("the sweep failed, and will be tried again: %s", error)
            await asyncio.sleep(next_round - time.monotonic())

    def _sweep(self) -> list[TaskRecord]:
        """The tasks to go on with, the longest forgotten first."""
        engine, store, runs = self._ws.engine, self._ws.engine.store, self._runner.runs
        self._ws.tasks.sweep()
        found = [r for r in store.find("running") if runs(r) and not engine.is_held(r)]
        found += [r for r in store.find("waiting") if runs(r) and is_answered(store, r)]
        self._left_alone &= {(record.id, record.fence) for record in found}
        fresh = [record for record in found if (record.id, record.fence) not in self._left_alone]
        return sorted(fresh, key=lambda record: record.updated_at)

    async def _take_up(self, record: TaskRecord, by: float) -> None:
        while not self._runner.has_room() and time.monotonic() < by:
            await asyncio.sleep(0.02)
        if not self._runner.has_room() or self._runner.stop_by is not None:
            return
        try:
            if await self._runner.do(self._resume(record)):
                self._own.taken_up.labels(record.status).inc()
        except Refused, TaskBusy:
            pass
        except BadInput as error:
            self._left_alone.add((record.id, record.fence))
            logger.error("task %s is left as it is: %s", record.id, error)

    async def _resume(self, record: TaskRecord) -> bool:
        store = self._ws.engine.store
        if store.fence(record.id) != record.fence:
            return False
        if record.holder is not None:
            count_recovery(store, record)
        await self._runner.resume(record)
        return True
