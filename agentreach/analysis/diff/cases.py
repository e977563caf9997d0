"""Compare the runs of one case."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from agentreach.analysis import wording as say
from agentreach.analysis.diff.alignment import Pair, align
from agentreach.analysis.diff.changes import Change
from agentreach.analysis.diff.evidence import Comparer, Evidence, excerpt
from agentreach.analysis.diff.patterns import REWORDED, describe
from agentreach.analysis.diff.steps import Run, Step
from agentreach.analysis.fields import Rules
from agentreach.analysis.pairing import Outcome, PairedCase, Standing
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
        return self.paired.standing.outcome

    @property
    def first_split(self) -> Change | None:
        return self.changes[0] if self.changes else None

    def record(self) -> dict[str, Any]:
        return Brief.of(self, self.changes).record()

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


@dataclass(slots=True, eq=False)
class Brief:
    """What is counted and listed of a case: small enough to keep for a million."""

    case_id: str
    standing: Standing
    request: str
    task_a: str
    task_b: str
    steps_a: int
    steps_b: int
    split_at: int | None
    what: str | None
    """The pattern of the first split."""
    blamed: Sequence[Change]
    """For each change, one that has the same cause."""
    habits: tuple[tuple[str, str], ...]
    last_call: str | None

    @classmethod
    def of(cls, case: CaseDiff, blamed: Sequence[Change]) -> Brief:
        split = case.first_split
        return cls(
            case.case_id,
            case.paired.standing,
            case.request,
            case.a.task_id,
            case.b.task_id,
            case.a.steps,
            case.b.steps,
            (split.decision_b or split.decision_a) if split else None,
            split.what if split else None,
            blamed,
            tuple(_habits(case)),
            case.last_call,
        )

    @property
    def outcome(self) -> Outcome:
        return self.standing.outcome

    def record(self) -> dict[str, Any]:
        return {
            "case_id": self.case_id,
            "outcome": self.outcome,
            "critical": self.standing.critical,
            "first_split": self.split_at,
            "cause": self.blamed[0].cause if self.blamed else None,
            "what": self.what,
            "steps_a": self.steps_a,
            "steps_b": self.steps_b,
            "task_a": self.task_a,
            "task_b": self.task_b,
            "request": self.request,
        }


class Survey(NamedTuple):
    case: PairedCase
    a: TaskRow
    b: TaskRow
    request: str
    runs: dict[str, Run]
    changed: list[Pair]
    contexts_in_common: int
    changed_decisions: int


class CaseComparer:
    def __init__(self, comparer: Comparer, rules: Rules) -> None:
        self._comparer = comparer
        self._rules = rules

    def survey(self, case: PairedCase, runs: dict[str, Run], request: str) -> Survey:
        """Find the decisions that differ, and add the case to the census."""
        a, b = case.typical_tasks()
        run_a, run_b, flipped = runs[a.task_id], runs[b.task_id], case.standing.change
        threads = [
            align(run_a.threads.get(name, []), run_b.threads.get(name, []))
            for name in run_a.threads | run_b.threads
        ]
        changed = [[pair for pair in pairs if pair.changed] for pairs in threads]
        for pairs, differing in zip(threads, changed, strict=True):
            if both := [(p.a, p.b) for p in pairs if p.comparable and p.a and p.b]:
                alike = not (flipped or differing)
                self._comparer.survey(run_a, both[-1][0], run_b, both[-1][1], alike)
        found = [pair for pairs in sorted(filter(None, changed), key=_began) for pair in pairs]
        if not found and flipped:
            found = _reworded([pair for pairs in threads for pair in pairs])
        common, others = _common_contexts(case, runs)
        covered = {pair.a.history for pair in found if pair.a and pair.comparable}
        found += [pair for history, pair in others.items() if history not in covered]
        return Survey(case, a, b, request, runs, found, common, len(others))

    def explain(self, survey: Survey, quoted: bool = True) -> CaseDiff:
        """Counting needs nothing `quoted`. The causes are provisional until `Change.blame`."""
        runs = [survey.runs[task.task_id] for task in (survey.a, survey.b)]
        changes = [self._change(pair, survey, quoted) for pair in survey.changed]
        for change in changes:
            change.after_split = change.thread != changes[0].thread
        tools_a, tools_b = (
            [n for step in run.decisions for n in step.called or ()] for run in runs
        )
        return CaseDiff(
            *(survey.case, survey.a, survey.b, survey.request, changes, tools_a, tools_b),
            *(survey.contexts_in_common, survey.changed_decisions, self._last_call(*runs)),
        )

    def _last_call(self, *runs: Run) -> str | None:
        steps = (next((s for s in reversed(run.decisions) if s.calls_json), None) for run in runs)
        a, b = (next(reversed(step.calls), None) if step else None for step in steps)
        if a and b and a.name == b.name:
            same = self._rules.mask(a.args, a.name) == self._rules.mask(b.args, b.name)
            return None if same else f"ends on {say.named(b.name)} with other arguments"
        was, now = (say.named(call.name) if call else "no call" for call in (a, b))
        return f"ends on {now} instead of {was}" if a or b else None

    def _change(self, pair: Pair, survey: Survey, quoted: bool) -> Change:
        (a, b, comparable), runs, tasks = pair, survey.runs, (survey.a, survey.b)
        either = a or b
        assert either is not None
        change = Change(
            either.thread,
            a.number if a else None,
            b.number if b else None,
            a.deed if a and quoted else None,
            b.deed if b and quoted else None,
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
        histories = self._comparer.histories(runs[a.task_id], a, runs[b.task_id], b, quoted)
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

    def actions(tasks: Sequence[TaskRow]) -> dict[str, dict[str, Step]]:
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


def _habits(case: CaseDiff) -> Iterator[tuple[str, str]]:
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
