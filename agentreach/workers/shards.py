"""A replay in shards. Each waits in the state store with its cases, until a worker has run it."""

import json
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from agentreach.evaluation.batches import (
    MOST_MODEL_FAILURES_IN_A_ROW,
    Batch,
    Job,
    Options,
    for_each,
)
from agentreach.evaluation.cases import Case
from agentreach.evaluation.outcome import Estimate, Replayed
from agentreach.protocol.canonical import digest, dump_json, plain
from agentreach.protocol.errors import BadInput
from agentreach.protocol.users import name_set
from agentreach.runtime.engine import Engine, is_resumable
from agentreach.runtime.spending import SpendingCap
from agentreach.state.journal import Journal
from agentreach.state.store import StateStore, require_version
from agentreach.tracing.store import TraceStore
from agentreach.workers.queue import Place, Queues, by_name

SHARD_VERSION = 1
SHARDS_AT_A_TIME = 200

Recipe = dict[str, Any]
"""The agent, scorers, judge, stubs and live reads of a replay, by name or as JSON."""
JobMaker = Callable[[Recipe, Sequence[Case]], tuple[list[Job], str]]
"""Gives a job for each case, and the replay's setting."""
Todo = list[tuple[str, Job, int]]


@dataclass(frozen=True)
class Shard:
    batch: str
    recipe: Recipe
    attributes: dict[str, Any]
    concurrency: int
    cases: list[dict[str, Any]]
    tasks: list[tuple[str, str, str, int]]
    """Each one's id, its case's id and version, and which repeat it is."""
    most_usd: float | None
    """What its tasks may have cost in all."""
    version: int = SHARD_VERSION


@dataclass(frozen=True)
class Spread:
    """How a replay is shared out."""

    queues: Queues
    place: Place
    shard_size: int

    def __post_init__(self) -> None:
        if self.shard_size < 1:
            raise BadInput(f"shard_size must be above 0, not {self.shard_size!r}")


def recipe_of(agent: str, options: dict[str, Any], judge: str | None) -> Recipe:
    """Takes out of `options` what a worker needs to make the same jobs."""
    judge, stubs = options.pop("judge", None) or judge, options.pop("stubs", {})
    if any(map(callable, stubs.values())):
        raise BadInput("a function cannot be sent to workers; give each stub as a value")
    return {
        "agent": by_name(agent, "an agent"),
        "scorers": [by_name(scorer, "a scorer") for scorer in options.pop("scorers", ())],
        "judge": judge and by_name(judge, "a judge"),
        "live_reads": sorted(name_set(options.pop("live_reads", ()))),
        "stubs": plain(stubs),
    }


class SpreadBatch(Batch):
    """Plans and reports like any replay, and leaves the running to the workers."""

    async def spread(
        self, how: Spread, recipe: Recipe, cases: Sequence[Case], make_jobs: JobMaker
    ) -> Replayed:
        self._how, self._recipe = how, recipe
        self._cases = {case.id: case for case in cases}
        return await self.run(*make_jobs(recipe, cases))

    async def _work(
        self, todo: Todo, cap: SpendingCap | None, attributes: dict[str, Any], estimate: Estimate
    ) -> int:
        self._drop_untraced([id for id, _, _ in todo])
        size, ran = self._how.shard_size, 0
        usd_a_task = max(0.0, cap.most_usd - cap.spent_usd) / len(todo) if cap and todo else 0.0

        async def run_part(part: Todo) -> None:
            nonlocal ran
            if self._gave_up:
                return
            ids = [id for id, _, _ in part]
            most_usd = _spent(self._engine.store, ids) + usd_a_task * len(part) if cap else None
            report = await self._have_run(self._shard(part, attributes, most_usd))
            ran += report["ran"]
            failures = report["failures_in_a_row"]
            whole = failures == report["ran"]
            self._failures_in_a_row = failures + (self._failures_in_a_row if whole else 0)
            if cap and report["cap_reached"]:
                cap.reached = True

        parts = [todo[start : start + size] for start in range(0, len(todo), size)]
        title = f"{self._name} ({estimate})"
        await for_each(parts, run_part, SHARDS_AT_A_TIME, title, self._options.progress)
        return ran

    @property
    def _gave_up(self) -> bool:
        return self._failures_in_a_row >= MOST_MODEL_FAILURES_IN_A_ROW

    def _drop_untraced(self, task_ids: list[str]) -> None:
        """A worker cannot tell whether a finished task's trace has since been deleted."""
        records = map(self._engine.store.get, task_ids)
        ended = {record.id for record in records if record and not is_resumable(record)}
        traced = {task["task_id"] for task in self._earlier_tasks()} if ended else set()
        self._engine.store.delete(list(ended - traced))

    def _shard(self, part: Todo, attributes: dict[str, Any], most_usd: float | None) -> Shard:
        return Shard(
            self._name,
            self._recipe,
            attributes,
            self._options.concurrency,
            [self._cases[id].to_json() for id in dict.fromkeys(job.id for _, job, _ in part)],
            [(id, job.id, job.version, trial) for id, job, trial in part],
            most_usd,
        )

    async def _have_run(self, shard: Shard) -> dict[str, Any]:
        store, text = self._engine.store, dump_json(asdict(shard))
        # Named by its content, so that running a replay again joins the shards that are under way.
        id = digest(text)
        _empty(store, f"report-{id}")
        while not (reports := store.letters(f"report-{id}", 1)):
            if not store.letters(f"shard-{id}", 1):
                store.post(f"shard-{id}", text)
            await self._how.queues.finish("shard", id, self._how.place)
        _empty(store, f"report-{id}")
        report: dict[str, Any] = json.loads(next(iter(reports.values())))
        if "error" in report:
            raise BadInput(f"a worker cannot run this replay: {report['error']}")
        return report


class _WorkersBatch(Batch):
    def _is_traced(self, task_id: str) -> bool:
        return True

    async def run_shard(self, shard: Shard, make_jobs: JobMaker) -> dict[str, Any]:
        jobs, setting = make_jobs(shard.recipe, [Case(**case) for case in shard.cases])
        if setting != shard.attributes["setting"]:
            raise BadInput("its agent or scorers differ from these; restart it on the same code")
        by_case = {job.id: job for job in jobs}
        todo = [
            (id, replace(by_case[case], version=version), trial)
            for id, case, version, trial in shard.tasks
        ]
        cap = None
        if shard.most_usd is not None:
            spent = _spent(self._engine.store, [id for id, _, _ in todo])
            cap = SpendingCap(shard.most_usd, spent, None)
        return {
            "ran": await self._work(todo, cap, shard.attributes, Estimate(0, 0, None)),
            "cap_reached": bool(cap and cap.reached),
            "failures_in_a_row": self._failures_in_a_row,
        }


async def run_shard(engine: Engine, traces: TraceStore, id: str, make_jobs: JobMaker) -> None:
    store = engine.store
    if not (letters := store.letters(f"shard-{id}", 1)):
        return
    fields = json.loads(next(iter(letters.values())))
    require_version(f"shard {id}", fields["version"], SHARD_VERSION)
    shard = Shard(**fields)
    options = Options(concurrency=shard.concurrency, progress=False)
    try:
        batch = _WorkersBatch(engine, traces, shard.batch, options)
        report = await batch.run_shard(shard, make_jobs)
    except BadInput as error:
        report = {"error": str(error)}
    store.post(f"report-{id}", dump_json(report))
    _empty(store, f"shard-{id}")


def _empty(store: StateStore, box: str) -> None:
    store.discard(box, list(store.letters(box)))


def _spent(store: StateStore, task_ids: list[str]) -> float:
    steps = (step for id in task_ids for step in Journal(store, id).starting("step:").values())
    return sum(step.get("cost_usd") or 0.0 for step in steps)
