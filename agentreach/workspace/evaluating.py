"""Cases, replays and scores."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from typing import Any, TypedDict, Unpack, cast

from agentreach.process.loading import load_object
from agentreach.process.threads import block_on
from agentreach.protocol.canonical import digest
from agentreach.protocol.errors import BadInput
from agentreach.protocol.users import User, name_set
from agentreach.runtime.run import Runnable
from agentreach.workspace.running import Running
lazy from agentreach.evaluation.batches import Batch, Options
lazy from agentreach.evaluation.case_sets import Cases, CaseSet, file_for, load_cases
lazy from agentreach.evaluation.decision_replay import Swaps, decision_jobs
lazy from agentreach.evaluation.forgetting import forget
lazy from agentreach.evaluation.fork import UNCHANGED, Fork
lazy from agentreach.evaluation.outcome import Replayed
lazy from agentreach.evaluation.promotion import choose_tasks, promote_to_file
lazy from agentreach.evaluation.replay import Fallbacks, case_jobs, setting_of
lazy from agentreach.evaluation.rescore import rescore
lazy from agentreach.evaluation.scoring import Scorer, Scoring
lazy from agentreach.models import Model, resolve_model
lazy from agentreach.runtime.agent import Agent
lazy from agentreach.state.spool import Spool
lazy from agentreach.tracing.reading import read_task
lazy from agentreach.workspace import Workspace

type _Agent = Agent | str
type _Cases = Cases
type _Model = Model | str
type _Scorer = Scorer | str


class BatchOptions(TypedDict, total=False):
    """What every replay takes. `evaluation.batches.Options` says what each means."""

    repeats: int
    sample: int | float | None
    seed: int
    concurrency: int
    max_cost_usd: float | None
    dry_run: bool
    replace: bool
    progress: bool


class ReplayOptions(BatchOptions, total=False):
    live_reads: str | Iterable[str]
    stubs: Mapping[str, Any]
    scorers: Sequence[_Scorer]
    judge: _Model | None


class DecisionOptions(BatchOptions, total=False):
    agent: _Agent | None
    model: _Model | None
    instructions: str | None
    tool_descriptions: Mapping[str, str]
    drop_fields: Mapping[str, Sequence[str]]


class ForkOptions(ReplayOptions, total=False):
    edit: Any
    cases: _Cases | None
    batch: str | None


def _require_another_batch(source: str, batch: str | None) -> None:
    if batch == source:
        raise BadInput(f"{source!r} is the batch that is being replayed; record into another")


class Evaluating(Running):
    def cases(self, cases: Cases) -> CaseSet:
        """A case set: by its name in `cases/`, from a file or folder, or from cases in memory."""
        return load_cases(cases, self.path / "cases")

    def promote(
        self,
        batch: str,
        *,
        name: str | None = None,
        task_ids: Sequence[str] | None = None,
        sample: int | float | None = None,
        seed: int = 0,
    ) -> CaseSet:
        """Add a batch's tasks to the case set `name`, by default the batch's. Edits are kept.

        `sample` is a number or a share of the cases. The same `seed` picks the same ones.
        """
        traces = choose_tasks(self.traces, batch, task_ids, Options(sample=sample, seed=seed))
        path = file_for(name or batch, self.path / "cases")
        return promote_to_file(traces, path, self.private / "cases.lock")

    def replay(
        self, agent: Runnable | str, cases: Cases, *, batch: str, **options: Unpack[ReplayOptions]
    ) -> Replayed:
        """Run an agent over cases. Tool calls are answered from the recording; no write can run.

        Calling it again with the same arguments runs only what is left.
        """
        return block_on(self.areplay(agent, cases, batch=batch, **options))

    async def areplay(
        self, agent: Runnable | str, cases: Cases, *, batch: str, **options: Unpack[ReplayOptions]
    ) -> Replayed:
        """The async form of `replay`."""
        rest: dict[str, Any] = dict(options)
        cast("Workspace", self).pins.require_unpinned(batch)
        runnable, found = self.load_agent(agent), self.cases(cases)
        fallbacks, scoring = self._fallbacks(runnable, rest), self._scoring(found, rest, runnable)
        shared = Options(**rest)
        jobs = case_jobs(runnable, shared.pick(found, lambda case: case.id), fallbacks, scoring)
        setting = setting_of(runnable, fallbacks, scoring)
        return await Batch(self.engine, self.traces, batch, shared).run(jobs, setting)

    def replay_decisions(
        self, source: str, *, batch: str, **options: Unpack[DecisionOptions]
    ) -> Replayed:
        """Ask again at every decision of the batch `source`, with some part swapped or none."""
        return block_on(self.areplay_decisions(source, batch=batch, **options))

    async def areplay_decisions(
        self, source: str, *, batch: str, **options: Unpack[DecisionOptions]
    ) -> Replayed:
        """The async form of `replay_decisions`."""
        rest: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
        if "agent" in rest:
            rest["agent"] = self._plain_agent(rest["agent"])
        swaps = Swaps(
            **{name: rest.pop(name) for name in Swaps.__dataclass_fields__ if name in rest}
        )
        shared = Options(**rest)
        _require_another_batch(source, batch)
        cast("Workspace", self).pins.require_unpinned(batch)
        jobs = decision_jobs(self.traces, source, swaps, shared)
        return await Batch(self.engine, self.traces, batch, shared).run(
            jobs, swaps.fingerprint, replay="decisions"
        )

    def fork(
        self, agent: Agent | str, task_id: str, *, step: int, **options: Unpack[ForkOptions]
    ) -> Replayed:
        """Go on from one step of a task, as a replay, with `agent`'s prompt and model.

        `edit` replaces the tool result or the user's turn at that step. With `cases`, the task's
        case scores the fork.
        """
        return block_on(self.afork(agent, task_id, step=step, **options))

    async def afork(
        self, agent: Agent | str, task_id: str, *, step: int, **options: Unpack[ForkOptions]
    ) -> Replayed:
        """The async form of `fork`."""
        rest: dict[str, Any] = dict(options)
        trace = read_task(self.traces, task_id)
        _require_another_batch(trace.task["batch"], rest.get("batch"))
        cast("Workspace", self).pins.require_unpinned(rest.get("batch"))
        fork = Fork(self._plain_agent(agent), trace, step, rest.pop("edit", UNCHANGED))
        cases = self.cases(rest.pop("cases", None) or [])
        fallbacks, scoring = (
            self._fallbacks(fork.agent, rest),
            self._scoring(cases, rest, fork.agent),
        )
        job, setting = fork.job(fallbacks, scoring, cases), setting_of(fork, fallbacks, scoring)
        batch = Batch(
            self.engine,
            self.traces,
            rest.pop("batch", None) or f"fork-{digest(setting + job.version)[:8]}",
            Options(**rest),
        )
        return await batch.run([job], setting, replay="fork")

    def rescore(
        self,
        batch: str,
        cases: Cases,
        *,
        scorers: Sequence[Scorer | str] = (),
        judge: str | Model | None = None,
        concurrency: int = 8,
    ) -> dict[str, Any]:
        """Score a batch's tasks against the cases with their ids, without running them again."""
        found = self.cases(cases)
        scoring = self._scoring(found, {"scorers": scorers, "judge": judge})
        return block_on(rescore(self.engine.parts, self.traces, batch, found, scoring, concurrency))

    def forget(self, *, user: str | User | None = None, task: str | None = None) -> dict[str, Any]:
        """Erase a user's tasks, or one task, from traces and state. Names the files that remain."""
        user_id = user.id if isinstance(user, User) else user
        self.wait_for_shadows(30)
        with closing(Spool(self.private)) as spool:
            return forget(self.engine, self.traces, spool, self.path, user_id, task)

    def _plain_agent(self, agent: Any) -> Agent:
        if not isinstance(found := self.load_agent(agent), Agent):
            raise BadInput(f"{found.name} is not an ar.Agent, which this needs")
        return found

    def _fallbacks(self, runnable: Runnable, options: dict[str, Any]) -> Fallbacks:
        live_reads = sorted(name_set(options.pop("live_reads", ())))
        fallbacks = Fallbacks(live_reads, options.pop("stubs", {}))
        fallbacks.check(runnable)
        return fallbacks

    def _scoring(self, cases: CaseSet, options: dict[str, Any], agent: Any = None) -> Scoring:
        judge = options.pop("judge", None) or self.settings.judge
        scorers = [
            load_object(scorer, self.path) if isinstance(scorer, str) else scorer
            for scorer in options.pop("scorers", ())
        ]
        tools = getattr(agent, "tools_by_name", {})
        schemas = {name: tool.parameters.schema for name, tool in tools.items()}
        scoring = Scoring(scorers, resolve_model(judge) if judge else None, schemas)
        scoring.prepare(cases, self.path)
        return scoring
