"""Compare the runs of one case."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from agentreach.analysis import wording as say
from agentreach.analysis.diff.alignment import Pair, align
from agentreach.analysis.diff.changes import Change
from agentreach.analysis.diff.evidence import Comparer, Evidence, excerpt
from agentreach.analysis.diff.patterns import REWORDED, describe
from agentreach.analysis.diff.steps import Run, Step
from agentreach.analysis.fields import Rules
from agentreach.analysis.pairing import Outcome, PairedCase
from agentreach.analysis.result import Result
from agentreach.analysis.tasks import TaskRow

NO_SPLIT = "No decision differs: the tools' results or the scoring account for the outcome."


@dataclass(repr=False, eq=False)
class CaseDiff(Result):
    """One case in two batches. With repeats, `a` and `b` are tasks that show its outcome."""

    html_view = "diff.case"

    paired: PairedCase
    a: TaskRow
    b: TaskRow
    request: str
    changes: list[Change]
    """The decisions that went another way, the first split first."""
    tools_a: list[str]
    """The tools that the baseline called, in order."""
    tools_b: list[str]
    contexts_in_common: int
    changed_decisions: int
    last_call: str | None
    """How the two tasks' last tool calls differ, if they do."""
    checks: list[tuple[str, str, str]] = field(default_factory=list)
    """The checks that did not pass, each as its side, its scorer and its evidence."""

    @property
    def case_id(self) -> str:
        return self.paired.case_id

    @property
    def outcome(self) -> Outcome:
        return self.paired.outcome

    @property
    def first_split(self) -> Change | None:
        return self.changes[0] if self.changes else None

    def record(self) -> dict[str, Any]:
        split = self.first_split
        return {
            "case_id": self.case_id,
            "outcome": self.outcome,
            "critical": self.paired.critical,
            "first_split": split and (split.decision_b or split.decision_a),
            "cause": split and split.cause,
            "what": split and split.what,
            "steps_a": self.a.steps,
            "steps_b": self.b.steps,
            "task_a": self.a.task_id,
            "task_b": self.b.task_id,
            "request": self.request,
        }

    def to_json(self) -> dict[str, Any]:
        checks = [dict(zip(("side", "scorer", "detail"), c, strict=True)) for c in self.checks]
        changes = [change.to_json() for change in self.changes]
        return self.record() | {"checks": checks, "changes": changes}

    def _records(self) -> list[dict[str, Any]]:
        return [{"case_id": self.case_id} | change.record() for change in self.changes]

    def __str__(self) -> str:
        lines = [f"{self.case_id}: {self.outcome}", f"Request: {self.request}"]
        lines += [f"The {side} did not pass {scorer}: {why}" for side, scorer, why in self.checks]
        for change in self.changes:
            place = f"Decision {change.decision_b or change.decision_a}"
            place += f" of {change.thread}" if change.thread else ""
            lines += [
                "",
                f"{place}: {change.what or 'not comparable'} ({change.why})",
                f"  baseline:  {change.a or '-'}",
                f"  candidate: {change.b or '-'}",
                *(f"  {argument}" for argument in change.arguments),
            ]
            for evidence in change.evidence:
                lines.append(f"  Differs in {evidence.where}:")
                lines += [f"    - {a}\n    + {b}" for a, b in evidence.excerpts]
        return "\n".join(lines if self.changes else [*lines, "No decision differs."])


class CaseComparer:
    def __init__(self, comparer: Comparer, rules: Rules) -> None:
        self._comparer = comparer
        self._rules = rules

    def compare(self, case: PairedCase, runs: dict[str, Run], request: str) -> CaseDiff:
        """The causes are provisional until `Change.blame` has seen the census of all cases."""
        a, b = case.typical_tasks()
        run_a, run_b = runs[a.task_id], runs[b.task_id]
        threads = [
            align(run_a.threads.get(name, []), run_b.threads.get(name, []))
            for name in run_a.threads | run_b.threads
        ]
        for pairs in threads:
            both = [(p.a, p.b) for p in pairs if p.comparable and p.a and p.b]
            if both:
                alike = not case.change and not any(pair.changed for pair in pairs)
                self._comparer.survey(run_a, both[-1][0], run_b, both[-1][1], alike)
        changed = [[pair for pair in pairs if pair.changed] for pairs in threads]
        found = [pair for pairs in sorted(filter(None, changed), key=_began) for pair in pairs]
        if not found and case.change:
            found = _reworded([pair for pairs in threads for pair in pairs])
        common, others = _common_contexts(case, runs)
        covered = {pair.a.history for pair in found if pair.a and pair.comparable}
        found += [pair for history, pair in others.items() if history not in covered]
        return CaseDiff(
            case,
            a,
            b,
            say.shortened(request, 300),
            [self._change(pair, runs, (a, b)) for pair in found],
            [call.name for step in run_a.decisions for call in step.calls],
            [call.name for step in run_b.decisions for call in step.calls],
            common,
            len(others),
            self._last_call(run_a, run_b),
        )

    def _last_call(self, *runs: Run) -> str | None:
        steps = (next((s for s in reversed(run.decisions) if s.calls_json), None) for run in runs)
        a, b = (next(reversed(step.calls), None) if step else None for step in steps)
        if a and b and a.name == b.name:
            same = self._rules.mask(a.args, a.name) == self._rules.mask(b.args, b.name)
            return None if same else f"ends on {say.named(b.name)} with other arguments"
        was, now = (say.named(call.name) if call else "no call" for call in (a, b))
        return f"ends on {now} instead of {was}" if a or b else None

    def _change(self, pair: Pair, runs: dict[str, Run], tasks: tuple[TaskRow, TaskRow]) -> Change:
        a, b, comparable = pair
        either = a or b
        assert either is not None
        change = Change(
            either.thread,
            a.number if a else None,
            b.number if b else None,
            a.deed if a else None,
            b.deed if b else None,
            comparable,
        )
        if not comparable:
            return change
        if pair.changed:
            rest_a, rest_b = (_from(step, runs) for step in (a, b))
            change.what, change.edited_calls = describe(rest_a, rest_b, self._rules)
        if a is None or b is None:
            endings = [" ".join(filter(None, (task.status, task.error_code))) for task in tasks]
            change.evidence = [
                Evidence("ending", "how the tasks ended", [(endings[0], endings[1])])
            ]
            return change
        if not pair.changed:
            change.what = REWORDED
            change.a, change.b = (f"replies: {text}" for text in excerpt(a.text, b.text))
        histories = self._comparer.histories(runs[a.task_id], a, runs[b.task_id], b)
        change.evidence = histories + self._comparer.preambles(a, b)
        change.cause = "same_context" if a.history == b.history else "unrecorded"
        return change


def _from(step: Step | None, runs: dict[str, Run]) -> list[Step]:
    if step is None or step.aside:
        return [step] if step else []
    return runs[step.task_id].threads[step.thread][step.number - 1 :]


def _began(pairs: Sequence[Pair]) -> tuple[bool, float]:
    """Orders threads by their first split. One that only one side has follows from another's."""
    first = pairs[0]
    return not (first.a and first.b), (first.b and first.b.time) or 0.0


def _reworded(pairs: Sequence[Pair]) -> list[Pair]:
    """The first reply with other words, for a case that flipped though every call is the same."""
    differing = [p for p in pairs if p.a and p.b and p.a.message_id != p.b.message_id]
    return sorted(differing, key=lambda pair: bool(pair.a and pair.a.calls_json))[:1]


def _common_contexts(case: PairedCase, runs: dict[str, Run]) -> tuple[int, dict[str, Pair]]:
    """Over all repeats: how many histories both sides met, and those that led to other actions."""

    def actions(tasks: list[TaskRow]) -> dict[str, dict[str, Step]]:
        seen: defaultdict[str, dict[str, Step]] = defaultdict(dict)
        for task in tasks:
            for step in runs[task.task_id].decisions:
                seen[step.history].setdefault(step.action, step)
        return seen

    in_a, in_b = actions(case.a), actions(case.b)
    common = [(history, a, in_b[history]) for history, a in in_a.items() if history in in_b]
    changed = {h: next(_unequal(a, b)) for h, a, b in common if a.keys() != b.keys()}
    return len(common), changed


def _unequal(a: dict[str, Step], b: dict[str, Step]) -> Iterator[Pair]:
    return (Pair(a[old], b[new], True) for old in a for new in b if old != new)


def habits(case: CaseDiff) -> Iterator[tuple[str, str]]:
    """How the use of each tool changed over the whole task, as a phrase and the tool."""
    if case.tools_a == case.tools_b or not (case.a.finished and case.b.finished):
        return
    before, after = Counter(case.tools_a), Counter(case.tools_b)
    for tool in sorted(before | after):
        if not before[tool]:
            yield "now calls {}", tool
        elif not after[tool]:
            yield "no longer calls {}", tool
        elif before[tool] != after[tool]:
            yield f"calls {{}} {'more' if after[tool] > before[tool] else 'less'} often", tool
