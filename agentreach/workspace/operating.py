"""Workers on other machines, backups, and the workspace's health."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from datetime import timedelta
from functools import cached_property
from pathlib import Path
from typing import Any, Unpack

from agentreach.process.threads import block_on
from agentreach.protocol.errors import BadInput
from agentreach.protocol.users import name_set
from agentreach.runtime.assignment import Request
from agentreach.runtime.task import Task
from agentreach.state.opening import reach_store
from agentreach.workers.forwarding import Forwarder, become_collector
from agentreach.workers.readiness import queue_of
from agentreach.workspace.evaluating import BatchOptions, Evaluating
from agentreach.workspace.running import TaskOptions
lazy from agentreach.analysis.pins import Pins
lazy from agentreach.evaluation.batches import Job, Options
lazy from agentreach.evaluation.case_sets import Cases
lazy from agentreach.evaluation.cases import Case
lazy from agentreach.evaluation.outcome import Replayed
lazy from agentreach.evaluation.replay import case_jobs, setting_of
lazy from agentreach.state.spool import Spool
lazy from agentreach.upkeep.backup import BackedUp, back_up
lazy from agentreach.upkeep.doctor import Diagnosis, Doctor
lazy from agentreach.upkeep.prune import Pruned, prune
lazy from agentreach.upkeep.restore import Restored, restore
lazy from agentreach.workers.collecting import CollectedTraces
lazy from agentreach.workers.queue import Place, Queues, by_name
lazy from agentreach.workers.shards import Spread, SpreadBatch, recipe_of, run_shard
lazy from agentreach.workers.tasks import submit, wait, wake
lazy from agentreach.workers.worker import Worker


class SubmitOptions(TaskOptions, total=False):
    priority: int
    queue: str


class SpreadOptions(BatchOptions, total=False):
    live_reads: str | Iterable[str]
    stubs: Mapping[str, Any]
    scorers: Sequence[str]
    judge: str | None
    shard_size: int
    priority: int
    queue: str


class Operating(Evaluating):
    def __init__(self, path: str | os.PathLike[str] = ".") -> None:
        super().__init__(path)
        if self.settings.state.send_traces:
            self.recorder = Forwarder(self.recorder.folder, lambda: self.engine.store)

    @cached_property
    def traces(self) -> CollectedTraces:
        return CollectedTraces(self.path / "traces", self.private, lambda: self.engine.store)

    @cached_property
    def _queues(self) -> Queues:
        return Queues(self.engine.store, self.settings.state.lease_seconds)

    def submit(self, agent: str, request: Request, **options: Unpack[SubmitOptions]) -> Task:
        """Leave a request for the workers of `queue`, and return at once.

        `agent` is `module:attribute`. Priority 1 goes first and 5 last; the default is 3. Giving a
        used `task_id` again returns that task.
        """
        return block_on(self.asubmit(agent, request, **options))

    async def asubmit(
        self,
        agent: str,
        request: Request,
        *,
        priority: int = 3,
        queue: str = "default",
        **options: Unpack[TaskOptions],
    ) -> Task:
        """The async form of `submit`."""
        given, route = self._assign(by_name(agent, "an agent"), request, None, **options)
        task = await submit(self.engine, self._queues, route.agent, given, Place(queue, priority))
        if not self.settings.state.send_traces:
            become_collector(self.engine.store, self.private)
        return task

    def wait(self, task_id: str, timeout: float | None = None) -> Task:
        """Wait until the workers have taken a task as far as it can go."""
        return block_on(self.await_task(task_id, timeout))

    async def await_task(self, task_id: str, timeout: float | None = None) -> Task:
        """The async form of `wait`."""
        return await wait(self.engine, task_id, timeout)

    def replay_on_workers(
        self, agent: str, cases: Cases, *, batch: str, **options: Unpack[SpreadOptions]
    ) -> Replayed:
        """Like `replay`, in shards of `shard_size` tasks. `concurrency` is for each shard."""
        rest: dict[str, Any] = dict(options)
        recipe = recipe_of(agent, rest, self.settings.judge)
        place = Place(rest.pop("queue", "default"), rest.pop("priority", 4))
        how = Spread(self._queues, place, rest.pop("shard_size", 32))
        shared = Options(**rest)
        picked = shared.pick(self.cases(cases), lambda case: case.id)
        self.collect()
        spread = SpreadBatch(self.engine, self.traces, batch, shared)
        return block_on(spread.spread(how, recipe, picked, self._jobs))

    def work(
        self, *, queue: str = "default", concurrency: int = 8, drain_seconds: float = 30
    ) -> dict[str, int]:
        """Be a worker until SIGTERM or Ctrl-C. Returns how many tasks and shards it took."""
        queues, engine, own = self._queues, self.engine, self.engine.parts
        worker = Worker(
            engine, queues, self.aresume, lambda id: run_shard(engine, self.traces, id, self._jobs)
        )
        engine.parts = replace(own, recorder=Forwarder(own.recorder.folder, lambda: engine.store))
        try:
            return block_on(worker.work(queue, concurrency, drain_seconds))
        finally:
            self.wait_for_shadows(drain_seconds)
            engine.parts = own

    def collect(self, *, take_over: bool = False) -> dict[str, int]:
        """Fetch the workers' traces. From then on, every read of this workspace does so."""
        return {"events": self.traces.collect(take_over=take_over)}

    def backup(self, folder: str | os.PathLike[str]) -> BackedUp:
        """Snapshot the state and the traces into a new folder. Tasks may go on running."""
        return back_up(self.engine.store, self.traces, self.private, _absolute(folder))

    def restore(
        self, folder: str | os.PathLike[str], *, nothing_ran_since: bool = False
    ) -> Restored:
        """Bring back the tasks and traces that the backup has and this workspace lacks.

        A restored task's further writes wait to be reconciled, unless `nothing_ran_since`.
        """
        store, guarded = reach_store(self.private), not nothing_ran_since
        try:
            return restore(store, self.traces, self.private, _absolute(folder), guarded=guarded)
        finally:
            # The pseudonym key may be the backup's now.
            vars(self).pop("redactor", None)
            if self._runtime:
                self.engine.parts = replace(self.engine.parts, redactor=self.redactor)

    def prune(
        self,
        *,
        older_than: str | timedelta | None = None,
        batch: str | Iterable[str] = (),
        dry_run: bool = False,
    ) -> Pruned:
        """Drop traces by age (`"30d"`), by batch or both. Unfinished and pinned ones stay."""
        pinned = set(Pins(self.path, self.traces).read().values())
        batches = sorted(name_set(batch))
        with closing(Spool(self.private)) as spool:
            return prune(
                self.engine.store, self.traces, older_than, batches, pinned, dry_run, spool
            )

    def doctor(self) -> Diagnosis:
        """Check the folders, traces, cases, state store and workers."""
        return Doctor(self.path, self.private, self.traces, lambda: self.engine).examine()

    def _wake(self, task_id: str) -> None:
        record = self.engine.store.get(task_id)
        if record and queue_of(record) and os.environ.get("TEMPORAL_ADDRESS"):
            # Without Temporal's SDK here, the workers' sweep wakes it.
            with suppress(BadInput):
                block_on(wake(self._queues, record))

    def _jobs(self, recipe: dict[str, Any], cases: Sequence[Case]) -> tuple[list[Job], str]:
        rest, runnable = dict(recipe), self.load_agent(recipe["agent"])
        fallbacks = self._fallbacks(runnable, rest)
        scoring = self._scoring(self.cases(cases), rest, runnable)
        jobs = case_jobs(runnable, cases, fallbacks, scoring)
        return jobs, setting_of(runnable, fallbacks, scoring)


def _absolute(folder: str | os.PathLike[str]) -> Path:
    return Path(folder).expanduser().resolve()
