"""Two tasks side by side, lined up around their first split."""

from collections.abc import Iterator
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import cached_property
from itertools import zip_longest
from typing import Any, NamedTuple

from agentreach.analysis import wording as say
from agentreach.analysis.diff.cases import CaseComparer, CaseDiff
from agentreach.analysis.diff.evidence import Comparer
from agentreach.analysis.diff.steps import read_cases
from agentreach.analysis.fields import Rules
from agentreach.analysis.pairing import PairedCase, Standing
from agentreach.analysis.result import Result
from agentreach.analysis.scope import Scope
from agentreach.analysis.settings import DiffSettings
from agentreach.analysis.tasks import TaskRow, read_rows
from agentreach.analysis.trace.task import Trace, read_trace
from agentreach.analysis.trace.timeline import Entry
from agentreach.tracing.store import Row, TraceStore


class Line(NamedTuple):
    a: Entry | None
    b: Entry | None
    is_split: bool = False

    @property
    def same(self) -> bool:
        return bool(self.a and self.b and self.a.step["message_id"] == self.b.step["message_id"])


@dataclass(frozen=True, repr=False)
class SideBySide(Result):
    html_view = "side_by_side.side_by_side"

    case: CaseDiff
    a: Trace
    b: Trace

    @cached_property
    def lines(self) -> list[Line]:
        """The steps of both, thread by thread."""
        a, b = _threads(self.a), _threads(self.b)
        return [
            line for name in a | b for line in self._thread(name, a.get(name, []), b.get(name, []))
        ]

    def _thread(self, name: str, a: list[Entry], b: list[Entry]) -> list[Line]:
        split = self.case.first_split
        if split is None or split.thread != name:
            return list(_lined_up(a, b))
        i, j = _index(a, split.decision_a), _index(b, split.decision_b)
        parting = Line(next(iter(a[i:]), None), next(iter(b[j:]), None), True)
        return [*_lined_up(a[:i], b[:j]), parting, *_lined_up(a[i + 1 :], b[j + 1 :])]

    def _records(self) -> list[Row]:
        return [
            {"first_split": line.is_split, "same": line.same}
            | {
                f"{name}_{side}": entry and entry.record()[name]
                for side, entry in zip("ab", line[:2], strict=True)
                for name in ("thread", "position", "kind", "title", "text")
            }
            for line in self.lines
        ]

    def to_json(self) -> dict[str, Any]:
        return self.case.to_json() | {"lines": self._records()}

    def __str__(self) -> str:
        return str(self.case)


def _threads(trace: Trace) -> dict[str, list[Entry]]:
    threads: dict[str, list[Entry]] = {}
    for entry in trace.timeline:
        if entry.step and not entry.step["thread"].startswith("judge"):
            threads.setdefault(entry.step["thread"], []).append(entry)
    return threads


def _index(entries: list[Entry], decision: int | None) -> int:
    places = (i for i, entry in enumerate(entries) if decision and entry.number == decision)
    return next(places, len(entries))


def _lined_up(a: list[Entry], b: list[Entry]) -> Iterator[Line]:
    """By the kind of step and its tools, since two runs seldom use the same words."""
    shapes = [[(e.kind, e.step.get("tool") or e.title) for e in side] for side in (a, b)]
    matcher = SequenceMatcher(None, shapes[0], shapes[1], autojunk=len(b) > 1000)
    for _, start_a, end_a, start_b, end_b in matcher.get_opcodes():
        yield from (Line(*pair) for pair in zip_longest(a[start_a:end_a], b[start_b:end_b]))


def show_case(store: TraceStore, case: CaseDiff) -> SideBySide:
    with store.connect():
        return SideBySide(case, *(read_trace(store, task.task_id) for task in (case.a, case.b)))


def compare_tasks(store: TraceStore, id_a: str, id_b: str, settings: DiffSettings) -> SideBySide:
    """Any two tasks, of one batch or of two."""
    rules = Rules(settings)
    comparer = Comparer(rules)
    cases = CaseComparer(comparer, rules)
    with store.connect():
        a, b = read_trace(store, id_a), read_trace(store, id_b)
        (one,), (other,) = (read_rows(Scope.of_task(store, trace.task)) for trace in (a, b))
        paired = PairedCase(other.case_id, _standing(a, one, b, other), [one], [other])
        ((_, runs),) = read_cases(Scope.of_tasks(store, [one, other]), [paired], rules)
    comparer.definitions = a.recorded.definitions | b.recorded.definitions
    case = cases.explain(cases.survey(paired, runs, say.shortened(b.task["request"] or "", 300)))
    for change in case.changes:
        change.blame(comparer.census)
    return SideBySide(case, a, b)


def _standing(a: Trace, one: TaskRow, b: Trace, other: TaskRow) -> Standing:
    return Standing(
        *(1, 1, bool(one.passed), one.passed is not None),
        *(bool(other.passed), other.passed is not None),
        diverged=[one.status, other.status].count("diverged"),
        critical="critical" in map(str.lower, a.task["tags"] + b.task["tags"]),
    )
