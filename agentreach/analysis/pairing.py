"""Pair the tasks of two batches by case. The store counts them, however many they are."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

from agentreach.analysis.scope import Scope
from agentreach.analysis.statistics import Sample, paired_p_value
from agentreach.analysis.summary import PassRate
from agentreach.analysis.tasks import Effort, TaskRow

Outcome = Literal["broken", "fixed", "both pass", "both fail", "diverged", "unscored", "missing"]
Tally = tuple[int, int]
"""How many tasks passed, and how many were scored."""

_CASES = """cases AS (
    SELECT
        case_id,
        count(*) FILTER (batch = $a) AS tasks_a,
        count(*) FILTER (batch = $a AND passed) AS passed_a,
        count(passed) FILTER (batch = $a) AS scored_a,
        count(*) FILTER (batch = $b) AS tasks_b,
        count(*) FILTER (batch = $b AND passed) AS passed_b,
        count(passed) FILTER (batch = $b) AS scored_b,
        sum((batch = $a)::INTEGER + (batch = $b)::INTEGER) FILTER (status = 'diverged') AS lost,
        bool_or(list_contains([lower(tag) FOR tag IN tags], 'critical')) AS critical,
        bool_and(finished) AS all_finished,
        bool_or(synthetic) AS any_synthetic
    FROM tasks GROUP BY case_id
)"""
_TALLIES = "passed_a, scored_a, passed_b, scored_b"
_STANDINGS = f"""
    WITH {_CASES}
    SELECT list(case_id), bool_or(any_synthetic),
        tasks_a, tasks_b, {_TALLIES}, coalesce(lost, 0), critical, all_finished
    FROM cases GROUP BY ALL"""
_SCORED = "scored_a > 0 AND scored_b > 0"
_FINISHED = "tasks_a > 0 AND tasks_b > 0 AND all_finished"
_COMPARABLE = f"""
    WITH {_CASES}
    SELECT batch, histogram(steps) AS steps, {Effort.columns()}
    FROM tasks JOIN cases USING (case_id) WHERE finished AND {{}} GROUP BY batch"""
_TAGS = f"""
    WITH {_CASES}
    SELECT tag, {_TALLIES}, count(*)
    FROM cases JOIN (SELECT DISTINCT case_id, unnest(tags) AS tag FROM tasks) USING (case_id)
    WHERE {_SCORED} GROUP BY ALL ORDER BY min(case_id), tag"""


@dataclass(frozen=True)
class Standing:
    """How a case fared in the baseline (`a`) and the candidate (`b`). Many cases share one."""

    tasks_a: int
    tasks_b: int
    passed_a: int
    scored_a: int
    passed_b: int
    scored_b: int
    diverged: int = 0
    critical: bool = False
    finished: bool = True

    @property
    def tallies(self) -> tuple[Tally, Tally]:
        return (self.passed_a, self.scored_a), (self.passed_b, self.scored_b)

    @cached_property
    def change(self) -> float | None:
        """The candidate's pass rate less the baseline's, if both are known."""
        if not (both := self.scored_a * self.scored_b):
            return None
        return (self.passed_b * self.scored_a - self.passed_a * self.scored_b) / both

    @cached_property
    def outcome(self) -> Outcome:
        if not (self.tasks_a and self.tasks_b):
            return "missing"
        if self.change is None:
            return "diverged" if self.diverged else "unscored"
        if self.change:
            return "broken" if self.change < 0 else "fixed"
        return "both pass" if 2 * self.passed_a > self.scored_a else "both fail"

    @property
    def worst_change(self) -> float:
        """The change if each unknown outcome passed in the baseline and failed in the candidate."""
        failed_a = self.scored_a - self.passed_a
        return self.passed_b / (self.tasks_b or 1) - (1 - failed_a / (self.tasks_a or 1))


class PairedCase(NamedTuple):
    """A case's tasks on both sides."""

    case_id: str
    standing: Standing
    a: Sequence[TaskRow]
    b: Sequence[TaskRow]

    def typical_tasks(self) -> tuple[TaskRow, TaskRow]:
        """One task of each side that shows the case's outcome."""
        if len(self.a) == len(self.b) == 1:
            return self.a[0], self.b[0]
        wanted = {
            "broken": (True, False),
            "fixed": (False, True),
            "both pass": (True, True),
            "both fail": (False, False),
        }.get(self.standing.outcome, (None, None))
        a, b = (
            next((task for task in tasks if task.passed is passed), tasks[0])
            for tasks, passed in zip((self.a, self.b), wanted, strict=True)
        )
        source = next((task for task in self.a if task.task_id == b.parent_task_id), a)
        return source if wanted[0] in (None, source.passed) else a, b


def read_standings(scope: Scope, a: str, b: str) -> tuple[dict[Standing, list[str]], bool]:
    """The ids of the cases that have each standing, and whether a stand-in answered in any."""
    rows = sorted(scope.read(_STANDINGS, a=a, b=b), key=lambda row: row[2:])
    return {Standing(*row[2:]): row[0] for row in rows}, any(row[1] for row in rows)


def read_tags(scope: Scope, a: str, b: str) -> dict[str, Counter[tuple[Tally, Tally]]]:
    """For each tag, how many of the cases that both sides scored have each pair of tallies."""
    tags: defaultdict[str, Counter[tuple[Tally, Tally]]] = defaultdict(Counter)
    for tag, passed_a, scored_a, passed_b, scored_b, cases in scope.read(_TAGS, a=a, b=b):
        tags[tag][(passed_a, scored_a), (passed_b, scored_b)] = cases
    return dict(tags)


@dataclass(frozen=True, repr=False)
class Pairing:
    """Comparable tasks are those of the cases that both scored, or else that both finished."""

    a: str
    b: str
    standings: dict[Standing, list[str]]
    """Every case of either batch."""
    synthetic: bool
    efforts: tuple[Effort, ...]
    """Of each side's comparable tasks."""
    steps: tuple[dict[int, int], ...]
    """How many of each side's comparable tasks took each number of steps."""

    @classmethod
    def read(cls, scope: Scope, a: str, b: str) -> Pairing:
        standings, synthetic = read_standings(scope, a, b)
        comparable = _SCORED if any(s.change is not None for s in standings) else _FINISHED
        found = {row["batch"]: row for row in scope.rows(_COMPARABLE.format(comparable), a=a, b=b)}
        sides = [found.get(batch, {}) for batch in (a, b)]
        steps = tuple(side.get("steps", {}) for side in sides)
        return cls(a, b, standings, synthetic, tuple(map(Effort.of, sides)), steps)

    def total(self, figure: Callable[[Standing], int]) -> int:
        """The sum of a figure over the cases, or how many meet a condition."""
        return sum(figure(standing) * len(cases) for standing, cases in self.standings.items())

    def sample(self, figure: Callable[[Standing], Any]) -> Counter[Any]:
        """How many cases have each value of a figure, where it is known."""
        counts: Counter[Any] = Counter()
        for standing, cases in self.standings.items():
            if (value := figure(standing)) is not None:
                counts[value] += len(cases)
        return counts

    def ids(self, wanted: Callable[[Standing], bool]) -> list[str]:
        return sorted(
            id for standing, ids in self.standings.items() if wanted(standing) for id in ids
        )

    @property
    def cases(self) -> int:
        return self.counts.total()

    @property
    def common(self) -> int:
        return self.cases - self.counts["missing"]

    @property
    def scored(self) -> int:
        """The cases that have an outcome on both sides."""
        return self.total(lambda case: case.change is not None)

    @cached_property
    def counts(self) -> Counter[Outcome]:
        return self.sample(lambda case: case.outcome)

    @cached_property
    def changes(self) -> Sample:
        return self.sample(lambda case: case.change)

    @cached_property
    def p_value(self) -> float:
        return paired_p_value(self.changes)

    def pass_rates(self, alpha: float = 0.05) -> tuple[PassRate, PassRate]:
        """Of each side's comparable tasks."""
        scored = {case for case in self.standings if case.change is not None}
        chosen = scored or {c for c in self.standings if c.finished and c.outcome != "missing"}

        def side(n: int) -> PassRate:
            tallies = self.sample(lambda case: case.tallies[n] if case in chosen else None)
            flaky = self.ids(lambda c: c in chosen and 0 < c.tallies[n][0] < c.tallies[n][1])
            return PassRate.of(tallies, flaky, alpha)

        return side(0), side(1)

    def to_json(self) -> dict[str, Any]:
        return {
            "a": self.a,
            "b": self.b,
            "cases_in_common": self.common,
            "both_pass": self.counts["both pass"],
            "only_a_passes": self.counts["broken"],
            "only_b_passes": self.counts["fixed"],
            "both_fail": self.counts["both fail"],
            "diverged": self.counts["diverged"],
            "unscored": self.counts["unscored"],
            "cases_only_in_a": self.total(lambda case: not case.tasks_b),
            "cases_only_in_b": self.total(lambda case: not case.tasks_a),
            "p_value": self.p_value,
            "synthetic": self.synthetic,
        }
