"""Gather the cases that changed in the same way, and rank the groups by harm."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from agentreach.analysis import wording as say
from agentreach.analysis.diff.cases import Brief
from agentreach.analysis.diff.reader import Cases
from agentreach.analysis.pairing import Outcome
from agentreach.analysis.result import Result


@dataclass(frozen=True, repr=False)
class Group(Result):
    """Cases in which the candidate does the same thing differently."""

    html_view = "diff.group"

    what: str
    cases: Cases

    @cached_property
    def outcomes(self) -> Counter[Outcome]:
        return Counter(case.outcome for case in self.cases.briefs)

    @cached_property
    def flips(self) -> dict[str, set[Brief]]:
        return {o: {c for c in self.cases.briefs if c.outcome == o} for o in ("broken", "fixed")}

    @property
    def broken(self) -> int:
        return self.outcomes["broken"]

    @property
    def fixed(self) -> int:
        return self.outcomes["fixed"]

    @cached_property
    def critical_broken(self) -> int:
        return sum(
            case.standing.critical and case.outcome == "broken" for case in self.cases.briefs
        )

    @cached_property
    def steps_change(self) -> float:
        return sum(case.steps_b - case.steps_a for case in self.cases.briefs) / len(self.cases)

    @cached_property
    def causes(self) -> dict[str, int]:
        splits = Counter(case.blamed[0] for case in self.cases.briefs if case.blamed)
        reasons: Counter[str] = Counter()
        for split, cases in splits.items():
            reasons[split.why] += cases
        return dict(reasons.most_common())

    @property
    def harm(self) -> tuple[float, ...]:
        """Critical cases broken, cases broken, the share that broke, and then cases diverged."""
        size, diverged = len(self.cases), self.outcomes["diverged"]
        return self.critical_broken, self.broken, self.broken / size, diverged, self.fixed, size

    def __str__(self) -> str:
        effects = (
            (self.broken, "broke"),
            (self.fixed, "fixed"),
            (self.outcomes["diverged"], "diverged"),
        )
        effect = ", ".join(f"{count:,} {word}" for count, word in effects if count)
        return f"{say.counted(len(self.cases), 'case')}: {self.what}; {effect or 'none flipped'}"

    def to_json(self) -> dict[str, Any]:
        return {
            "what": self.what,
            "cases": len(self.cases),
            "broken": self.broken,
            "critical_broken": self.critical_broken,
            "fixed": self.fixed,
            "diverged": self.outcomes["diverged"],
            "steps_change": self.steps_change,
            "causes": self.causes,
            "case_ids": [case.case_id for case in self.cases.briefs],
        }

    def _records(self) -> list[dict[str, Any]]:
        return [case.record() for case in self.cases.briefs]


def grouped(cases: Cases, pattern: Callable[[Brief], str | None]) -> list[Group]:
    members = defaultdict(list)
    for case in cases.briefs:
        if (what := pattern(case)) is not None:
            members[what].append(case)
    return _ranked([Group(what, cases.only(group)) for what, group in members.items()])


def by_habit(cases: Cases) -> list[Group]:
    """A case is in several of these. Tools that change in the very same cases share a group."""
    members = defaultdict(list)
    for case in cases.briefs:
        for habit in case.habits:
            members[habit].append(case)
    tools = defaultdict(list)
    for (phrase, tool), group in members.items():
        tools[phrase, tuple(group)].append(tool)
    return _ranked(
        [Group(how.format(say.listed(names)), cases.only(of)) for (how, of), names in tools.items()]
    )


def _ranked(groups: list[Group]) -> list[Group]:
    return sorted(sorted(groups, key=lambda g: g.what), key=lambda g: g.harm, reverse=True)


def most_telling(groups: Sequence[Group], most: int) -> list[Group]:
    """A few groups, in their order: by turns the best account of what broke and of what was fixed.

    A group accounts for an outcome when it has many such cases that no chosen group has, and few
    others. The room that is left goes to the most harmful of the rest.
    """
    chosen = set(range(min(1, len(groups))))
    told: set[Brief] = set()
    for outcome in ("broken", "fixed") * (most // 2):
        fresh = [group.flips[outcome] - told for group in groups]
        scores = [len(cases) ** 2 / len(g.cases) for cases, g in zip(fresh, groups, strict=True)]
        if any(scores) and len(chosen) < most:
            chosen.add(best := scores.index(max(scores)))
            told.update(fresh[best])
    rest = [index for index in range(len(groups)) if index not in chosen]
    return [groups[index] for index in sorted([*chosen, *rest[: most - len(chosen)]])]
