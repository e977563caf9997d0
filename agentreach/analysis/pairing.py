"""Pair the tasks of two batches by case."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from agentreach.analysis.statistics import Sample, paired_p_value
from agentreach.analysis.summary import PassRate
from agentreach.analysis.tasks import TaskRow, batch_rows, by_case, tally
from agentreach.tracing.store import TraceStore

Outcome = Literal["broken", "fixed", "both pass", "both fail", "diverged", "unscored", "missing"]


class PairedCase:
    """A case's tasks in the baseline (`a`) and in the candidate (`b`). Either may be none."""

    def __init__(self, case_id: str, a: list[TaskRow], b: list[TaskRow]) -> None:
        self.case_id, self.a, self.b = case_id, a, b
        self.tally_a, self.tally_b = tally(a), tally(b)
        self.critical = any(tag.lower() == "critical" for task in a + b for tag in task.tags)
        (passed_a, scored_a), (passed_b, scored_b) = self.tally_a, self.tally_b
        self.change: float | None = None
        """The candidate's pass rate less the baseline's, if both are known."""
        if scored_a and scored_b:
            self.change = (passed_b * scored_a - passed_a * scored_b) / (scored_a * scored_b)

    @property
    def outcome(self) -> Outcome:
        if not (self.a and self.b):
            return "missing"
        if self.change is None:
            diverged = any(task.status == "diverged" for task in self.a + self.b)
            return "diverged" if diverged else "unscored"
        if self.change:
            return "broken" if self.change < 0 else "fixed"
        return "both pass" if 2 * self.tally_a[0] > self.tally_a[1] else "both fail"

    @property
    def worst_change(self) -> float:
        """The change if each unknown outcome passed in the baseline and failed in the candidate."""
        failed_a = self.tally_a[1] - self.tally_a[0]
        return self.tally_b[0] / (len(self.b) or 1) - (1 - failed_a / (len(self.a) or 1))

    def typical_tasks(self) -> tuple[TaskRow, TaskRow]:
        """One task of each side that shows the case's outcome."""
        wanted = {
            "broken": (True, False),
            "fixed": (False, True),
            "both pass": (True, True),
            "both fail": (False, False),
        }.get(self.outcome, (None, None))
        a, b = (
            next((task for task in tasks if task.passed is passed), tasks[0])
            for tasks, passed in zip((self.a, self.b), wanted, strict=True)
        )
        source = next((task for task in self.a if task.task_id == b.parent_task_id), a)
        return source if wanted[0] in (None, source.passed) else a, b


@dataclass(frozen=True)
class Pairing:
    a: str
    b: str
    cases: list[PairedCase]
    """Every case of either batch."""

    @classmethod
    def read(cls, store: TraceStore, a: str, b: str) -> "Pairing":
        with store.connect():
            in_a, in_b = by_case(batch_rows(store, a)), by_case(batch_rows(store, b))
        return cls(a, b, [PairedCase(c, in_a.get(c, []), in_b.get(c, [])) for c in in_a | in_b])

    @cached_property
    def common(self) -> list[PairedCase]:
        return [case for case in self.cases if case.a and case.b]

    @cached_property
    def scored(self) -> list[PairedCase]:
        return [case for case in self.cases if case.change is not None]

    @cached_property
    def counts(self) -> Counter[Outcome]:
        return Counter(case.outcome for case in self.cases)

    @cached_property
    def changes(self) -> Sample:
        return Counter(case.change for case in self.cases if case.change is not None)

    @cached_property
    def p_value(self) -> float:
        return paired_p_value(self.changes)

    @cached_property
    def synthetic(self) -> bool:
        return any(task.synthetic for case in self.cases for task in case.a + case.b)

    def comparable_tasks(self) -> tuple[list[TaskRow], list[TaskRow]]:
        """Each side's tasks of the cases that both scored, or else of those that both finished."""
        cases = self.scored or [
            case for case in self.common if all(task.finished for task in case.a + case.b)
        ]
        return (
            [task for case in cases for task in case.a if task.finished],
            [task for case in cases for task in case.b if task.finished],
        )

    def pass_rates(self, alpha: float = 0.05) -> tuple[PassRate, PassRate]:
        a, b = self.comparable_tasks()
        return PassRate.of(a, alpha), PassRate.of(b, alpha)

    def to_json(self) -> dict[str, Any]:
        return {
            "a": self.a,
            "b": self.b,
            "cases_in_common": len(self.common),
            "both_pass": self.counts["both pass"],
            "only_a_passes": self.counts["broken"],
            "only_b_passes": self.counts["fixed"],
            "both_fail": self.counts["both fail"],
            "diverged": self.counts["diverged"],
            "unscored": self.counts["unscored"],
            "cases_only_in_a": sum(not case.b for case in self.cases),
            "cases_only_in_b": sum(not case.a for case in self.cases),
            "p_value": self.p_value,
            "synthetic": self.synthetic,
        }
