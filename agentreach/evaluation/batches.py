"""What the three replays share: repeats, sampling, an estimate, a cap, and resuming."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from agentreach.evaluation.outcome import Estimate, Replayed, describe_batch
from agentreach.process.progress import progress
from agentreach.protocol.canonical import digest
from agentreach.protocol.errors import BadInput, ErrorCode, TaskBusy
from agentreach.protocol.messages import Usage
from agentreach.runtime.assignment import Assignment, check_name
from agentreach.runtime.decisions import LIKELY_OUTPUT_TOKENS, require_known_price
from agentreach.runtime.engine import Engine, is_resumable
from agentreach.runtime.run import Runnable, Setup
from agentreach.runtime.spending import SpendingCap
from agentreach.state.store import FINISHED
from agentreach.tracing.erasing import delete_tasks
from agentreach.tracing.store import TraceStore

MOST_MODEL_FAILURES_IN_A_ROW = 20


@dataclass(frozen=True)
class Options:
    repeats: int = 1
    """How many times each is run. Every repeat asks the model afresh."""
    sample: int | float | None = None
    """Only this many, or this share. The same `seed` picks the same ones."""
    seed: int = 0
    concurrency: int = 8
    max_cost_usd: float | None = None
    """For the whole batch, across resumes."""
    dry_run: bool = False
    """Only estimate."""
    replace: bool = False
    """Delete the batch's earlier replays first, instead of resuming them."""
    progress: bool = True

    def __post_init__(self) -> None:
        for name in ("repeats", "concurrency", "sample", "max_cost_usd"):
            if (value := getattr(self, name)) is not None and not value > 0:
                raise BadInput(f"{name} must be above 0, not {value!r}")

    def pick[Item](self, items: Sequence[Item], id: Callable[[Item], str]) -> list[Item]:
        if self.sample is None:
            return list(items)
        is_share = isinstance(self.sample, float) and self.sample <= 1
        count = max(1, round(self.sample * len(items))) if is_share else int(self.sample)
        return sorted(items, key=lambda item: digest(f"{self.seed}/{id(item)}"))[:count]


@dataclass(frozen=True)
class Job:
    """One thing to replay, however many times."""

    id: str
    version: str
    """Changes when what is replayed does."""
    model: str
    context_tokens: Callable[[], Iterable[int]]
    """The likely size of each request."""
    prepare: Callable[[], tuple[Runnable, Assignment, Setup]]


class Batch:
    def __init__(self, engine: Engine, traces: TraceStore, name: str, options: Options) -> None:
        check_name("a batch's name", name)
        self._engine = engine
        self._traces = traces
        self._name = name
        self._options = options
        self._failures_in_a_row = 0

    async def run(self, jobs: Sequence[Job], setting: str, **attributes: Any) -> Replayed:
        """`setting` identifies the agent and all else that must be equal throughout a batch."""
        options = self._options
        if not jobs:
            raise BadInput("there is nothing to replay: the case set is empty")
        if options.max_cost_usd is not None:
            for model in {job.model for job in jobs}:
                require_known_price(self._engine.parts.prices, model)
        earlier = self._earlier_tasks()
        ids = {
            self._task_id(job, trial): (job, trial)
            for trial in range(options.repeats)
            for job in jobs
        }
        if not options.replace:
            self._require_unchanged(earlier, setting, {id: job for id, (job, _) in ids.items()})
        ended = {} if options.replace else {t["task_id"]: t for t in earlier if _has_ended(t)}
        todo = [(id, *work) for id, work in ids.items() if id not in ended]
        estimate = self._estimate([job for _, job, _ in todo])
        if options.dry_run:
            return Replayed(self._name, len(todo), len(ids) - len(todo), estimate, dry_run=True)
        if options.replace and earlier:
            self._delete([task["task_id"] for task in earlier])
        cap = self._cap()
        ran = await self._work(todo, cap, attributes | {"setting": setting}, estimate)
        stopped = cap and cap.reached and f"the spending cap of ${cap.most_usd:g} is reached"
        if self._failures_in_a_row >= MOST_MODEL_FAILURES_IN_A_ROW:
            stopped = f"the model failed on {MOST_MODEL_FAILURES_IN_A_ROW} tasks in a row"
        figures = describe_batch(self._traces, self._name)
        return Replayed(self._name, ran, len(ids) - len(todo), estimate, stopped or None, **figures)

    def _task_id(self, job: Job, trial: int) -> str:
        return f"replay-{digest(f'{self._name}/{job.id}/{trial}')}"

    def _earlier_tasks(self) -> list[dict[str, Any]]:
        tasks = self._traces.rows(
            """SELECT task_id, case_id, mode, status, error_code, attributes
            FROM tasks WHERE batch = ?""",
            [self._name],
        )
        if any(task["mode"] != "replay" for task in tasks):
            raise BadInput(
                f"the batch {self._name!r} holds tasks that are not replays; name another"
            )
        return tasks

    def _require_unchanged(
        self, earlier: list[dict[str, Any]], setting: str, jobs: dict[str, Job]
    ) -> None:
        for task in earlier:
            attributes, job = json.loads(task["attributes"] or "{}"), jobs.get(task["task_id"])
            if attributes.get("setting") != setting:
                change = "another agent or other settings"
            elif job and attributes.get("case_version") != job.version:
                change = f"another version of {task['case_id']!r}"
            else:
                continue
            raise BadInput(
                f"the batch {self._name!r} was replayed with {change}. Name a new batch, or start "
                "this one again with --replace (replace=True)."
            )

    def _delete(self, task_ids: list[str]) -> None:
        for id in task_ids:
            if (record := self._engine.store.get(id)) and self._engine.is_held(record):
                raise TaskBusy(f"another process is replaying into {self._name!r}")
        self._engine.store.delete(task_ids)
        delete_tasks(self._traces, task_ids)

    def _estimate(self, jobs: list[Job]) -> Estimate:
        prices = self._engine.parts.prices
        calls = tokens = 0
        cost: float | None = 0.0
        for job in jobs:
            sizes = list(job.context_tokens())
            calls, tokens = calls + len(sizes), tokens + sum(sizes)
            rates = cost is not None and prices.rates(job.model, time=None)
            priced = rates and rates.cost(Usage(sum(sizes), LIKELY_OUTPUT_TOKENS * len(sizes)))
            cost = cost + priced if cost is not None and isinstance(priced, float) else None
        return Estimate(calls, tokens, cost)

    def _cap(self) -> SpendingCap | None:
        if self._options.max_cost_usd is None:
            return None
        (row,) = self._traces.rows(
            """SELECT sum(cost_usd) AS spent, max(cost_usd) AS dearest
            FROM decisions WHERE batch = ? AND NOT reused""",
            [self._name],
        )
        return SpendingCap(self._options.max_cost_usd, row["spent"] or 0.0, row["dearest"])

    async def _work(
        self,
        todo: list[tuple[str, Job, int]],
        cap: SpendingCap | None,
        attributes: dict[str, Any],
        estimate: Estimate,
    ) -> int:
        ran = 0

        async def run_one(item: tuple[str, Job, int]) -> None:
            nonlocal ran
            gave_up = self._failures_in_a_row >= MOST_MODEL_FAILURES_IN_A_ROW
            if not (gave_up or (cap and cap.reached)):
                await self._run_one(*item, cap, attributes)
                ran += 1

        title = f"{self._name} ({estimate})"
        await for_each(todo, run_one, self._options.concurrency, title, self._options.progress)
        return ran

    async def _run_one(
        self, id: str, job: Job, trial: int, cap: SpendingCap | None, attributes: dict[str, Any]
    ) -> None:
        engine = self._engine
        stored = engine.store.get(id)
        if stored and not engine.is_held(stored):
            marks = stored.context.get("start", {}).get("attributes", {})
            same = (marks.get("setting"), marks.get("case_version")) == (
                attributes["setting"],
                job.version,
            )
            if not same or (not is_resumable(stored) and not self._is_traced(id)):
                engine.store.delete([id])
        runnable, given, setup = job.prepare()
        marks = given.attributes | attributes | {"trial": trial, "case_version": job.version}
        given = replace(given, task_id=id, batch=self._name, mode="replay", attributes=marks)
        task = await engine.start(runnable, given, replace(setup, cap=cap))
        failed = task.error_code == ErrorCode.ERR_MODEL_FAILED.name
        self._failures_in_a_row = self._failures_in_a_row + 1 if failed else 0

    def _is_traced(self, task_id: str) -> bool:
        """It is if another process has just finished it, and is not if the traces were deleted."""
        return bool(self._traces.rows("SELECT 1 FROM tasks WHERE task_id = ?", [task_id]))


def _has_ended(task: dict[str, Any]) -> bool:
    return task["status"] in FINISHED and task["error_code"] != ErrorCode.ERR_MODEL_FAILED.name


async def for_each[Item](
    items: Sequence[Item],
    work: Callable[[Item], Awaitable[None]],
    concurrency: int,
    title: str,
    show: bool,
) -> None:
    """Do `work` on a few items at a time, with a progress bar. The first error stops the rest."""
    waiting = iter(items)
    with progress(title, len(items), show=show) as advance:

        async def worker() -> None:
            for item in waiting:
                await work(item)
                advance()
                # An instant model never yields, and an interrupt must get through.
                await asyncio.sleep(0)

        workers = [asyncio.ensure_future(worker()) for _ in range(min(concurrency, len(items)))]
        try:
            await asyncio.gather(*workers)
        finally:
            for task in workers:
                task.cancel()
            await asyncio.gather(*workers, return_exceptions=True)
