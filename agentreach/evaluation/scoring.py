"""Score a task against its case, as it ends or from its trace."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from agentreach.evaluation.cases import Case
from agentreach.evaluation.checks import Attempt, CallMade, Score, check, check_forbidden
from agentreach.evaluation.expectations import Expectations
from agentreach.evaluation.judge import conversation_of, judge
from agentreach.models import Model
from agentreach.privacy.redactor import Vault
from agentreach.process.loading import load_object
from agentreach.protocol.canonical import dump_json, plain
from agentreach.protocol.errors import BadInput, ErrorCode
from agentreach.protocol.failures import classify, place_in_users_code
from agentreach.protocol.scores import as_score
from agentreach.runtime.run import Run
from agentreach.state.store import TaskRecord
from agentreach.tools.invocation import call_users_function
from agentreach.tools.parameters import schema_defaults

Scorer = Callable[[Attempt], Any]
Step = Mapping[str, Any]

SCORER_SECONDS = 300.0


@dataclass(frozen=True)
class Ending:
    """How a task ended, redacted."""

    status: str
    output: Any
    error_code: str | None
    reason: str | None
    steps: Sequence[Step]


@dataclass
class Scoring:
    scorers: Sequence[Scorer] = ()
    """Applied to every case, beside its own expectations."""
    judge: Model | None = None
    schemas: Mapping[str, dict[str, Any]] = field(default_factory=dict)
    """The parameters of the agent's tools, where they are known."""
    _named: dict[str, Scorer] = field(default_factory=dict)

    def prepare(self, cases: Iterable[Case], folder: Path) -> None:
        """Find what the cases need before anything is run or paid for."""
        for case in cases:
            if case.expect.judge and self.judge is None:
                raise BadInput(
                    f"case {case.id!r} needs a judge: name a model with --judge, judge=, "
                    "or `judge` in agentreach.yaml"
                )
            # A mistyped `calls` fails and is noticed, but this would pass in silence.
            for pattern in case.expect.forbidden_calls:
                recorded = pattern.tool not in self.schemas and any(
                    call.tool == pattern.tool for call in case.recorded
                )
                if not recorded and (mistake := pattern.mistake(self.schemas)):
                    raise BadInput(f"case {case.id!r}, forbidden_calls: {mistake}")
            for name in case.expect.python:
                if name not in self._named:
                    self._named[name] = load_object(name, folder)

    async def score_as_it_ends(self, case: Case, run: Run, outcome: TaskRecord) -> None:
        data = outcome.data
        steps = sorted(run.steps, key=lambda step: (step["thread"], step["position"]))
        output, code = data.get("redacted_output"), data.get("error_code")
        await self.score(case, run, Ending(outcome.status, output, code, data.get("error"), steps))

    async def score(
        self, case: Case, run: Run, ending: Ending, judge_thread: str = "judge"
    ) -> None:
        scores = await self._scores(case, run, ending, judge_thread)
        now = time.time_ns()
        names: set[str] = set()
        for name, score in scores or [("expectations", Score(None, "the case has none"))]:
            name = run.vault.text(name)[:300]
            while name in names:
                name += "'"
            names.add(name)
            known = {
                "passed": score.passed,
                "value": score.value,
                "detail": score.detail and run.vault.text(score.detail)[:1000],
            }
            place = {"kind": "score", "task_id": run.task_id, "batch": run.batch, "time": now / 1e9}
            given = {key: value for key, value in known.items() if value is not None}
            run.trace(place | {"round": now // 1000, "scorer": name} | given)

    async def _scores(
        self, case: Case, run: Run, ending: Ending, judge_thread: str
    ) -> list[tuple[str, Score]]:
        expect = _in_the_clear(case.expect, run.vault)
        attempt = _attempt(case, ending, run.vault, self.schemas)
        if ending.status != "done":
            # Neither a gap in the recording nor an outage says whether the agent is right.
            fair = (
                ending.status == "failed" and ending.error_code != ErrorCode.ERR_MODEL_FAILED.name
            )
            forbidden = check_forbidden(attempt.tool_calls, expect)
            broken = [(name, score) for name, score in forbidden if not score.passed]
            return [("completed", Score(False if fair else None, ending.reason)), *broken]
        scores = list(check(attempt, expect))
        functions = [(name, self._named[name]) for name in expect.python]
        functions += [(getattr(scorer, "__name__", "scorer"), scorer) for scorer in self.scorers]
        scores += [(name, await _apply(scorer, attempt)) for name, scorer in functions]
        for number, statement in enumerate(expect.judge):
            assert self.judge is not None
            thread, conversation = f"{judge_thread}/{number}", conversation_of(ending.steps)
            verdict = await judge(run, thread, self.judge, statement, conversation)
            scores.append((f"judge: {statement}", verdict))
        return scores


def _in_the_clear(expect: Expectations, vault: Vault) -> Expectations:
    """Checks compare real values where they are known, so that `contains` can name part of one."""
    fields = plain(expect.model_dump(exclude_defaults=True))
    vault.value(fields)
    restored = vault.restore(fields)
    return expect if restored == fields else Expectations.model_validate(restored)


def _attempt(case: Case, ending: Ending, vault: Vault, schemas: Mapping[str, Any]) -> Attempt:
    work = [step for step in ending.steps if step.get("purpose") != "judge"]
    decisions = [step for step in work if step["kind"] == "decision"]
    output = ending.output or ""
    output = vault.restore(output if isinstance(output, str) else dump_json(output))
    answers = [d["text"] for d in decisions if d["thread"] == "" and not d.get("tool_calls")]
    answers = vault.restore(answers)
    costs = [decision.get("cost_usd") for decision in decisions]
    calls = [
        CallMade(
            step.get("tool", ""),
            schema_defaults(schemas.get(step.get("tool", ""), {})) | vault.restore(step["args"]),
            step["status"],
            step["text"],
            step.get("effect") == "write",
            step.get("answered_by") not in ("gateway", "repeat") and step["status"] != "rejected",
        )
        for step in work
        if step["kind"] == "tool_call"
    ]
    return Attempt(
        case,
        output or (answers[-1] if answers else ""),
        answers if output in answers else [*answers, output],
        calls,
        sum(decision["purpose"] == "agent" for decision in decisions),
        None if None in costs else sum(cost or 0.0 for cost in costs),
    )


async def _apply(scorer: Scorer, attempt: Attempt) -> Score:
    """A scorer's error says nothing about the agent."""
    try:
        return as_score(await call_users_function(scorer, attempt, SCORER_SECONDS))
    except Exception as error:
        problem = classify(error).message + place_in_users_code(error)
        return Score(None, f"the scorer failed: {problem}")
