"""Compare every case of two batches, in memory that hardly grows with their steps.

Each case leaves a brief, from which all is counted. The worst are also kept with their text, and
any other is read again when it is asked for.
"""

import heapq
import json
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, overload

from agentreach.analysis import wording as say
from agentreach.analysis.diff.cases import Brief, CaseComparer, CaseDiff, Survey
from agentreach.analysis.diff.changes import Change
from agentreach.analysis.diff.evidence import Comparer
from agentreach.analysis.diff.retraced import Course, read_courses, retraced
from agentreach.analysis.diff.steps import read_cases
from agentreach.analysis.fields import Rules
from agentreach.analysis.pairing import Outcome, PairedCase, Pairing, Standing
from agentreach.analysis.scope import Scope
from agentreach.analysis.tasks import by_case, failed_checks, read_rows
from agentreach.protocol.errors import StoreError

MOST_KEPT = 10_000
CASES_AT_A_TIME = 2000
WORST_FIRST: list[Outcome] = ["broken", "diverged", "fixed", "unscored", "both fail", "both pass"]

_DEFINITIONS = """
    SELECT hash, text FROM definitions
    WHERE hash IN (SELECT unnest([instructions_hash, tools_hash]) FROM decisions)"""
_REQUESTS = "SELECT task_id, coalesce(left(request, 301), '') FROM tasks"
_AMONG_CASES = "case_id IN (SELECT unnest($cases::JSON::VARCHAR[]))"


class Reader:
    def __init__(self, scope: Scope, pairing: Pairing, rules: Rules) -> None:
        self._scope, self._pairing, self._rules = scope, pairing, rules
        self._comparer = Comparer(rules)
        self.census = self._comparer.census
        self.contexts_in_common = self.changed_decisions = 0
        self.kept: dict[str, CaseDiff] = {}
        self._ranked: list[tuple[int, Brief]] = []
        self._worst: list[tuple[int, CaseDiff]] = []
        """A heap of the kept cases, the least bad on top."""
        self._turns: Counter[tuple[Outcome, str | None]] = Counter()
        self._exemplars: dict[Hashable, Change] = {}
        self._shared: dict[Any, Any] = {}

    def read_all(self) -> Cases:
        standings = {
            id: standing
            for standing, ids in self._pairing.standings.items()
            if standing.outcome != "missing"
            for id in ids
        }
        comparer = CaseComparer(self._comparer, self._rules)

        def count(part: Scope) -> None:
            cases, requests = self._pair(part, standings, self._comparer)
            # Once no more are kept, the steps of a case that did not change need not be read.
            courses = read_courses(part) if len(self._worst) == MOST_KEPT else {}
            rest = [c for c in cases if not self._count_retraced(c, courses, requests)]
            for survey in self._surveys(part, rest, requests, self._comparer):
                self._count(survey, comparer)

        self._scope.in_parts("Comparing the cases", count, key="case_id")
        for change in self._exemplars.values():
            change.blame(self.census)
        self.kept = self._completed([case for _, case in sorted(self._worst, reverse=True)])
        cases = Cases(self, [brief for _, brief in sorted(self._ranked)])
        self._ranked, self._worst, self._shared = [], [], {}
        return cases

    def in_full(self, briefs: Sequence[Brief]) -> list[CaseDiff]:
        found = self.kept
        if lacking := {b.case_id: b.standing for b in briefs if b.case_id not in found}:
            # A comparer of their own, or the census would count them twice.
            comparer = Comparer(self._rules)
            explain = CaseComparer(comparer, self._rules).explain
            store = self._scope.store
            with store.connect():
                both = Scope.of_batches(store, self._pairing.a, self._pairing.b)
                chosen = both.where(_AMONG_CASES, cases=json.dumps([*lacking]))
                scope = Scope.of_tasks(store, read_rows(chosen))
                surveys = self._surveys(scope, *self._pair(scope, lacking, comparer), comparer)
                found = found | self._completed([explain(survey) for survey in surveys])
        if gone := lacking.keys() - found.keys():
            raise StoreError(f"the case {min(gone)!r} has left the traces; take the diff again")
        return [found[brief.case_id] for brief in briefs]

    def _pair(
        self, scope: Scope, standings: dict[str, Standing], comparer: Comparer
    ) -> tuple[list[PairedCase], dict[str, str]]:
        """The cases and each task's request. The comparer is given their definitions."""
        tasks, sides = read_rows(scope), (self._pairing.a, self._pairing.b)
        a, b = (by_case(task for task in tasks if task.batch == batch) for batch in sides)
        comparer.definitions = dict(scope.read(_DEFINITIONS))
        cases = [PairedCase(id, standings[id], a[id], b[id]) for id in a if id in b]
        return cases, {task: say.shortened(text, 300) for task, text in scope.read(_REQUESTS)}

    def _surveys(
        self, scope: Scope, cases: list[PairedCase], requests: dict[str, str], comparer: Comparer
    ) -> Iterator[Survey]:
        survey = CaseComparer(comparer, self._rules).survey
        for case, runs in read_cases(scope, cases, self._rules):
            yield survey(case, runs, requests[case.a[0].task_id])
            comparer.forget_messages()

    def _count_retraced(
        self, case: PairedCase, courses: dict[str, Course], requests: dict[str, str]
    ) -> bool:
        if not (both := retraced(case, courses)):
            return False
        a, b = both
        if not self._comparer.survey_equal(a.instructions, b.instructions, a.sources or ()):
            return False
        self.contexts_in_common += a.decisions
        request = requests[case.a[0].task_id]
        same = CaseDiff(case, case.a[0], case.b[0], request, [], [], [], a.decisions, 0, None)
        self._ranked.append((self._rank(brief := Brief.of(same, ())), brief))
        return True

    def _count(self, survey: Survey, comparer: CaseComparer) -> None:
        self.contexts_in_common += survey.contexts_in_common
        self.changed_decisions += survey.changed_decisions
        has_room = len(self._worst) < MOST_KEPT
        case = comparer.explain(survey, quoted=has_room)
        brief = Brief.of(case, self._share(tuple(map(self._exemplar, case.changes))))
        brief.what, brief.habits = self._share(brief.what), self._share(brief.habits)
        brief.last_call = self._share(brief.last_call)
        self._ranked.append((rank := self._rank(brief), brief))
        if has_room:
            heapq.heappush(self._worst, (-rank, case))
        elif -rank > self._worst[0][0]:
            heapq.heapreplace(self._worst, (-rank, comparer.explain(survey)))

    def _rank(self, case: Brief) -> int:
        """Within an outcome the ways of splitting take turns, so that the first few show all."""
        self._turns[kind := (case.outcome, case.what or "")] += 1
        harm = 2 * WORST_FIRST.index(case.outcome) + (not case.standing.critical)
        # One number, since a tuple for each of a million cases would be heavy.
        return harm << 80 | self._turns[kind] << 40 | len(self._ranked)

    def _exemplar(self, change: Change) -> Change:
        if (grounds := change.grounds) not in self._exemplars:
            self._exemplars[grounds] = replace(change, edited_calls=[])
        return self._exemplars[grounds]

    def _share(self, value: Any) -> Any:
        return self._shared.setdefault(value, value)

    def _completed(self, cases: list[CaseDiff]) -> dict[str, CaseDiff]:
        """With their causes and their failed checks."""
        failed = [task for case in cases for task in (case.a, case.b) if not task.passed]
        checks = failed_checks(Scope.of_tasks(self._scope.store, failed))
        for case in cases:
            sides = (("baseline", case.a), ("candidate", case.b))
            case.checks = [(s, *one) for s, task in sides for one in checks.get(task.task_id, ())]
            for change in case.changes:
                change.blame(self.census)
        return {case.case_id: case for case in cases}


@dataclass(frozen=True, repr=False, eq=False)
class Cases(Sequence[CaseDiff]):
    """Some cases of a diff, as a list."""

    _reader: Reader
    briefs: Sequence[Brief]

    def only(self, briefs: Iterable[Brief]) -> Cases:
        return Cases(self._reader, list(briefs))

    @property
    def at_hand(self) -> list[CaseDiff]:
        """Those that need no reading: all, or those among the diff's `MOST_KEPT` worst."""
        kept = self._reader.kept
        return [kept[brief.case_id] for brief in self.briefs[:MOST_KEPT] if brief.case_id in kept]

    def __len__(self) -> int:
        return len(self.briefs)

    @overload
    def __getitem__(self, index: int) -> CaseDiff: ...
    @overload
    def __getitem__(self, index: slice) -> list[CaseDiff]: ...
    def __getitem__(self, index: int | slice) -> CaseDiff | list[CaseDiff]:
        if isinstance(index, slice):
            return self._reader.in_full(self.briefs[index])
        return self._reader.in_full([self.briefs[index]])[0]

    def __iter__(self) -> Iterator[CaseDiff]:
        for start in range(0, len(self), CASES_AT_A_TIME):
            yield from self[start : start + CASES_AT_A_TIME]

    def __repr__(self) -> str:
        ids = [f"{brief.case_id} ({brief.outcome})" for brief in self.briefs[:20]]
        return f"[{', '.join(ids + [f'and {len(self) - 20:,} more'] * (len(self) > 20))}]"
