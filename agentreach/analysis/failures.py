"""Say whose fault each failed task was, with the evidence."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

lazy from plotly.graph_objects import Figure

from agentreach.analysis import wording as say
from agentreach.analysis.loops import LOOP_CAUSES, Call, Loop, find_loops, read_calls
from agentreach.analysis.result import Result
from agentreach.analysis.scope import Scope
from agentreach.analysis.tasks import LABEL, failed_checks
from agentreach.tracing.store import Row, TraceStore

Party = Literal["model", "tool", "orchestration"]
PARTIES: tuple[Party, ...] = ("model", "tool", "orchestration")

_MODEL_ENDINGS = {
    "ERR_MODEL_FAILED": "the model call failed",
    "ERR_REPLY_CUT_OFF": "the reply was cut off",
}
_MISUSES = {
    "ERR_DATA_INVALID": "called {} with invalid arguments",
    "ERR_TOOL_UNKNOWN": "called {}, which does not exist",
    "ERR_PERMISSION_DENIED": "called {}, which the user may not",
    "ERR_REFUSED": "asked {} for something that it refused",
}
LIMITS = {
    "ERR_STEP_LIMIT": "stopped at the step limit",
    "ERR_TOKEN_LIMIT": "stopped at the token limit",
    "ERR_COST_LIMIT": "stopped at the cost limit",
    "ERR_TIME_LIMIT": "stopped at the time limit",
}
_STOPS = LIMITS | {"ERR_CANCELLED": "cancelled", "ERR_APPROVAL_EXPIRED": "an approval expired"}
# An imported error has no telling code, so its words must tell a fault from a refusal.
_OUTAGE = re.compile(
    r"time[d ]*out|connection|unavailable|rate.?limit|exception|traceback|\w+Error\b|internal"
    r"|\b(429|50[0234])\b",
    re.IGNORECASE,
)


class Blame(NamedTuple):
    party: Party
    cause: str
    """Shared by the tasks that failed in the same way."""
    evidence: str
    position: int | None = None
    """The step that shows it."""


class Failure(NamedTuple):
    task_id: str
    case_id: str
    party: Party
    cause: str
    evidence: str
    position: int | None
    loop: bool
    request: str
    label: str | None = None
    """The note of a reviewer who labelled the task as failed. It may be empty."""


class _Ending(NamedTuple):
    task_id: str
    case_id: str
    status: str
    error_code: str
    steps: int
    reason: str
    request: str


_ENDINGS = """
    SELECT
        task_id, case_id, status, coalesce(error_code, ''), steps, coalesce(reason, ''),
        coalesce(left(request, 300), '')
    FROM tasks ORDER BY case_id, started_at, task_id"""
_WITHOUT_OUTCOME = """
    SELECT count(*) FILTER (status = 'diverged'), count(*) FILTER (completed AND passed IS NULL)
    FROM tasks"""


@dataclass(frozen=True, repr=False)
class Failures(Result):
    """The tasks of a batch that ended in failure or failed a check."""

    html_view = "health.failures"

    batch: str
    tasks: int
    diverged: int
    """Not failures: the recording lacked a call, so their outcome is unknown."""
    unscored: int
    failures: list[Failure]
    loops: dict[str, Loop]
    """By task, whether it failed or not."""

    @cached_property
    def causes(self) -> list[list[Failure]]:
        """The failures that share a cause, the commonest first."""
        groups: dict[tuple[str, str], list[Failure]] = {}
        for failure in self.failures:
            groups.setdefault((failure.party, failure.cause), []).append(failure)
        return sorted(groups.values(), key=len, reverse=True)

    @cached_property
    def labelled(self) -> int:
        return sum(failure.label is not None for failure in self.failures)

    @property
    def by_party(self) -> dict[Party, int]:
        counts = Counter(failure.party for failure in self.failures)
        return {party: counts[party] for party in PARTIES}

    @property
    def overview(self) -> str:
        parties = ", ".join(f"{party} {n:,}" for party, n in self.by_party.items())
        text = f"{len(self.failures):,} of {say.counted(self.tasks, 'task')} failed"
        text += f": {parties}." if self.failures else "."
        if self.labelled:
            text += f" A reviewer labelled {self.labelled:,} as failed."
        if self.loops:
            text += f" {say.counted(len(self.loops), 'task')} looped."
        if self.diverged:
            text += f" {self.diverged:,} diverged from the recording, which is not a failure."
        if self.unscored:
            text += f" {self.unscored:,} ended normally but are unscored."
        return text

    def __str__(self) -> str:
        lines = [f"{self.batch}: {self.overview}"]
        for group in self.causes[:15]:
            first = group[0]
            lines.append(f"  {len(group):5,}  {first.party}: {first.cause}")
            evidence = say.shortened(" ".join(first.evidence.split()), 160)
            lines.append(f"         as in {first.task_id}: {evidence}")
            if noted := next((failure for failure in group if failure.label), None):
                note = say.shortened(" ".join(str(noted.label).split()), 160)
                lines.append(f"         {noted.task_id} is labelled as failed: {note}")
        lines += [f"  and {len(self.causes) - 15:,} rarer causes"] if self.causes[15:] else []
        return "\n".join(lines)

    def to_json(self) -> dict[str, Any]:
        return {
            "batch": self.batch,
            "tasks": self.tasks,
            "failed": len(self.failures),
            "diverged": self.diverged,
            "unscored": self.unscored,
            "by_party": self.by_party,
            "failures": self._records(),
            "loops": [
                {"task_id": task, "tools": loop.tools, "rounds": loop.rounds, "cause": loop.cause}
                for task, loop in self.loops.items()
            ],
        }

    def _records(self) -> list[Row]:
        return [failure._asdict() for failure in self.failures]

    def chart(self) -> Figure:
        """The commonest causes, coloured by party."""
        return self._draw("charts.failure_causes")


def find_failures(store: TraceStore, batch: str) -> Failures:
    with store.connect():
        scope = Scope.of_batches(store, batch)
        ((diverged, unscored),) = scope.read(_WITHOUT_OUTCOME)
        loops = find_loops(scope)
        failures = explain_failures(scope.where("finished AND NOT completed"), loops)
    return Failures(batch, scope.tasks, diverged, unscored, failures, loops)


def explain_failures(failed: Scope, loops: dict[str, Loop]) -> list[Failure]:
    endings = {row[0]: _Ending(*row) for row in failed.read(_ENDINGS)}
    checks = failed_checks(failed)

    def explain(id: str, calls: Sequence[Call]) -> Failure:
        task, own = endings[id], checks.get(id, [])
        # A label confirms the checks that failed, and is the cause only where none did.
        scored = [check for check in own if check[0] != LABEL] or own
        party, cause, evidence, position = _blame(task, calls, loops.get(id), scored)
        facts = say.shortened(evidence, 600), position, id in loops, task.request
        return Failure(id, task.case_id, party, cause, *facts, dict(own).get(LABEL))

    with_calls: dict[str, Failure] = {}
    failed.in_parts(
        "Explaining the failures",
        lambda part: with_calls.update((id, explain(id, calls)) for id, calls in read_calls(part)),
    )
    return [with_calls.get(id) or explain(id, []) for id in endings]


def _blame(
    task: _Ending, calls: Sequence[Call], loop: Loop | None, checks: Sequence[tuple[str, str]]
) -> Blame:
    """The first of these that applies is the likeliest root of the others."""
    code, reason = task.error_code, task.reason
    if code in _MODEL_ENDINGS:
        return Blame("model", _MODEL_ENDINGS[code], reason)
    forbidden = [detail for scorer, detail in checks if scorer.startswith("never calls")]
    if code == "ERR_NOT_RECORDED" and forbidden:
        return Blame("model", "attempted a forbidden call", "; ".join(forbidden))
    if loop:
        return _blame_loop(loop)
    errors = [_blame_call(call) for call in _never_recovered(calls)]
    if fault := next((error for error in errors if error.party != "model"), None):
        return fault
    if code in _STOPS:
        return Blame("orchestration", _STOPS[code], f"{reason} (after {task.steps} steps)")
    if task.status == "failed":
        return Blame("orchestration", f"ended with {say.named(code or 'an error')}", reason)
    if errors:
        return errors[-1]
    evidence = "; ".join(f"{scorer}: {detail}".removesuffix(": ") for scorer, detail in checks)
    if partial := next((c for c in _last_answers(calls) if c.shortcoming == "truncated"), None):
        cause = f"{say.named(partial.tool)} gave an incomplete result"
        return Blame("tool", cause, f"{_quoted(partial)}; {evidence}", partial.position)
    # A check's name may hold what it expects, which would give each case a cause of its own.
    kinds = [re.split("[:('\"]", scorer)[0].strip() or scorer for scorer, _ in checks]
    return Blame("model", f"failed the check {say.listed(list(dict.fromkeys(kinds)))}", evidence)


def _last_answers(calls: Sequence[Call]) -> list[Call]:
    return list({call.tool: call for call in calls}.values())


def _never_recovered(calls: Sequence[Call]) -> list[Call]:
    """Calls that failed for good: a misuse is mended by any later success, a fault by an equal."""
    succeeded = {(c.tool, c.args): i for i, c in enumerate(calls) if c.status == "ok"}
    used = {call.tool: i for i, call in enumerate(calls) if call.status == "ok"}
    return [
        call
        for i, call in enumerate(calls)
        if call.status in ("error", "timeout", "denied")
        or call.error_code == "ERR_APPROVAL_EXPIRED"
        if succeeded.get((call.tool, call.args), -1) < i
        if _blame_call(call).party != "model" or used.get(call.tool, -1) < i
    ]


def _quoted(call: Call) -> str:
    return f"{call.tool}({say.shortened(call.args)}) → {say.shortened(call.error or call.result)}"


def _blame_call(call: Call) -> Blame:
    code = call.error_code or ("ERR_PERMISSION_DENIED" if call.status == "denied" else "")
    if call.imported and call.status == "error" and not _OUTAGE.search(call.error or call.result):
        code = "ERR_REFUSED"
    tool = say.named(call.tool)
    if code in _MISUSES:
        return Blame("model", _MISUSES[code].format(tool), _quoted(call), call.position)
    if code in _STOPS:
        return Blame("orchestration", _STOPS[code], _quoted(call), call.position)
    cause = f"{tool} timed out" if call.status == "timeout" else f"{tool} failed"
    return Blame("tool", cause, _quoted(call), call.position)


def _blame_loop(loop: Loop) -> Blame:
    parties: dict[str, Party] = {"forgotten": "orchestration", "ignored": "model"}
    party = parties.get(loop.cause, "tool")
    if loop.cause == "error":
        party = _blame_call(loop.call).party
    cause = f"looped on {say.listed(loop.tools)}: {LOOP_CAUSES[loop.cause]}"
    return Blame(party, cause, f"{loop.rounds} rounds of {_quoted(loop.call)}", loop.call.position)
