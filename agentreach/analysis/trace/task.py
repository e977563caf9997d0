"""One traced task, with what is known about why it failed."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from agentreach.analysis import wording as say
from agentreach.analysis.failures import Failure, explain_failures
from agentreach.analysis.loops import find_loops
from agentreach.analysis.result import Result
from agentreach.analysis.scope import Scope
from agentreach.analysis.tasks import LABEL
from agentreach.analysis.trace.contrast import Contrast
from agentreach.analysis.trace.decision import Decision
from agentreach.analysis.trace.timeline import Entry, place_name, timeline
from agentreach.protocol.errors import BadInput
from agentreach.tracing.reading import COUNTED_STATUS, TaskTrace, read_task
from agentreach.tracing.store import Row, TraceStore

OUTCOME = f"""CASE
    WHEN {COUNTED_STATUS} NOT IN ('done', 'failed') THEN status
    WHEN status = 'failed' OR NOT passed THEN 'failed'
    WHEN passed THEN 'passed' ELSE 'unscored' END"""
"""One word for how a row of `tasks` turned out."""

# Benchmarks number their cases alike, so a case id alone does not make two tasks the same case.
_PASSING_PEER = """
    SELECT task_id FROM tasks
    WHERE case_id = $case_id AND passed AND status = 'done'
        AND (attributes ->> 'suite') IS NOT DISTINCT FROM $suite
    ORDER BY batch = $batch DESC, started_at DESC, task_id LIMIT 1"""
_SCORES = """
    SELECT round, scorer, passed, value, detail FROM scores
    ORDER BY round DESC, passed NULLS FIRST, scorer"""


@dataclass(frozen=True, repr=False)
class Trace(Result):
    """A task as it was traced. Personal data shows as pseudonyms."""

    html_view = "trace.trace"

    recorded: TaskTrace
    outcome: str
    """`passed`, `failed`, `unscored`, `diverged`, `waiting` or `running`."""
    scores: list[Row]
    """Every round, the latest first."""
    failure: Failure | None = None
    passing_peer: TaskTrace | None = None

    @property
    def id(self) -> str:
        return self.recorded.id

    @property
    def task(self) -> Row:
        """Its row of `tasks`."""
        return self.recorded.task

    @cached_property
    def timeline(self) -> list[Entry]:
        return timeline(self.recorded)

    @property
    def checks(self) -> list[Row]:
        """The scores that count."""
        return [score for score in self.scores if score["round"] == self.scores[0]["round"]]

    @property
    def confirmed_checks(self) -> list[Row]:
        """The failed checks that a label of "fail" superseded. They still say what went wrong."""
        if [(check["scorer"], check["passed"]) for check in self.checks] != [(LABEL, False)]:
            return []
        scored = [score for score in self.scores if score["scorer"] != LABEL]
        return [s for s in scored if s["round"] == scored[0]["round"] and s["passed"] is False]

    @cached_property
    def contrast(self) -> Contrast | None:
        """How a failed task's calls differ from those of one that passed the same case."""
        return Contrast.of(self.timeline, self.passing_peer) if self.passing_peer else None

    def entry(self, position: int, thread: str = "") -> Entry:
        for entry in self.timeline:
            if entry.place == (thread, position):
                return entry
        raise BadInput(f"task {self.id} has no step {place_name((thread, position))}")

    def decision(self, number: int, thread: str = "") -> Decision:
        """What the model saw at the agent's decision `number`: from 1, or from -1 at the end."""
        own = [e for e in self.timeline if e.number and e.step["thread"] == thread]
        if not 0 < abs(number) <= len(own):
            others = sorted({step["thread"] for step in self.recorded.decisions} - {thread})
            hint = f"; it has decisions in the threads {say.listed(others)}" if others else ""
            has = say.counted(len(own), "decision") + (f" in {thread!r}" if thread else "")
            raise BadInput(f"no decision {number}: task {self.id} has {has}{hint}")
        return Decision(self.recorded, own[number - (number > 0)])

    def figures(self) -> list[str]:
        task = self.task
        tokens = [task["input_tokens"], task["output_tokens"]]
        usage = "{} tokens in, {} out".format(*map(say.number, tokens))
        return [
            say.counted(task["model_calls"], "decision"),
            say.counted(task["tool_calls"], "tool call"),
            "tokens unknown" if tokens == [None, None] else usage,
            "cost unknown" if task["cost_usd"] is None else say.dollars(task["cost_usd"]),
            "time unknown" if task["latency_ms"] is None else say.duration(task["latency_ms"]),
        ]

    @property
    def headline(self) -> str | None:
        """Why it did not end well, in a sentence."""
        if self.failure:
            return f"Put down to the {self.failure.party}: {self.failure.cause}."
        if self.outcome in ("diverged", "waiting", "failed"):
            return f"{self.outcome.capitalize()}: {self.task['reason']}"
        return None

    @property
    def evidence(self) -> str | None:
        """What the headline rests on, unless the checks say the same."""
        if not self.failure or (self.failure.position is None and self.task["status"] == "done"):
            return None
        return self.failure.evidence

    def _records(self) -> list[Row]:
        return [entry.record() for entry in self.timeline]

    def to_json(self) -> dict[str, Any]:
        return {name: value for name, value in self.task.items() if "_load" not in name} | {
            "outcome": self.outcome,
            "failure": self.failure and self.failure._asdict(),
            "scores": self.scores,
            "contrast": self.contrast and self.contrast.to_json(),
            "timeline": self._records(),
        }

    def __str__(self) -> str:
        task = self.task
        lines = [
            f"Task {self.id}: {self.outcome} (batch {task['batch']}, case {task['case_id']})",
            ", ".join(filter(None, [task["model"], *self.figures()])),
            *self._reasons(),
            "",
            say.aligned([("Step", "What", "Took", ""), *(e.cells() for e in self.timeline)]),
        ]
        return "\n".join([*lines, *["", say.SYNTHETIC] * bool(task["attributes"].get("synthetic"))])

    def _reasons(self) -> Iterator[str]:
        yield from filter(None, (self.headline, self.evidence))
        for check in (*self.checks, *self.confirmed_checks):
            detail = f": {check['detail']}" if check["detail"] else ""
            yield f"  {verdict_of(check):8}{check['scorer']}{detail}"
        if contrast := self.contrast:
            yield f"Task {contrast.task_id} of {contrast.batch} passed this case."
            yield from (f"  {line}" for line in contrast.lines())


def verdict_of(score: Row) -> str:
    return {True: "passed", False: "failed", None: "unknown"}[score["passed"]]


def read_trace(store: TraceStore, task_id: str) -> Trace:
    with store.connect():
        recorded = read_task(store, task_id)
        task = recorded.task
        scope = Scope.of_task(store, task)
        ((outcome,),) = scope.read(f"SELECT {OUTCOME} FROM tasks")
        scores = scope.rows(_SCORES)
        if outcome != "failed":
            return Trace(recorded, outcome, scores)
        failures = explain_failures(scope, find_loops(scope))
        same = {name: task[name] for name in ("case_id", "batch")}
        peers = store.rows(_PASSING_PEER, same | {"suite": task["attributes"].get("suite")})
        peer = read_task(store, peers[0]["task_id"]) if peers else None
    return Trace(recorded, "failed", scores, failures[0], peer)
