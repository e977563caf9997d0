"""The diff of two batches."""

from collections import Counter
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

lazy import pandas as pd
lazy from plotly.graph_objects import Figure

from agentreach.analysis import wording as say
from agentreach.analysis.diff.cases import CaseDiff
from agentreach.analysis.diff.changes import CAUSES, Cause
from agentreach.analysis.diff.evidence import Evidence
from agentreach.analysis.diff.groups import Group, by_habit, grouped, most_telling
from agentreach.analysis.diff.reader import MOST_KEPT, WORST_FIRST, Cases, Reader
from agentreach.analysis.diff.volatile import VolatileField, proposed_settings
from agentreach.analysis.fields import Rules
from agentreach.analysis.pairing import Pairing, Tally, read_tags
from agentreach.analysis.result import Result
from agentreach.analysis.scope import Scope
from agentreach.analysis.settings import DiffSettings
from agentreach.protocol.documents import suggest
from agentreach.protocol.errors import BadInput
from agentreach.tracing.store import Row, TraceStore


@dataclass(frozen=True, repr=False)
class Diff(Result):
    """What the candidate (`b`) does differently from the baseline (`a`), and why."""

    html_view = "diff.diff"

    pairing: Pairing
    cases: Cases
    """The cases that both batches have, the worst outcomes first."""
    contexts_in_common: int
    """The distinct histories of a case that both batches met."""
    changed_decisions: int
    """The common contexts that were followed by another action."""
    volatile_fields: list[VolatileField]
    tags: dict[str, Counter[tuple[Tally, Tally]]]

    @property
    def a(self) -> str:
        return self.pairing.a

    @property
    def b(self) -> str:
        return self.pairing.b

    @property
    def cases_in_common(self) -> int:
        return len(self.cases)

    @property
    def both_pass(self) -> int:
        return self.pairing.counts["both pass"]

    @property
    def only_a_passes(self) -> int:
        return self.pairing.counts["broken"]

    @property
    def only_b_passes(self) -> int:
        return self.pairing.counts["fixed"]

    @property
    def both_fail(self) -> int:
        return self.pairing.counts["both fail"]

    @property
    def p_value(self) -> float:
        return self.pairing.p_value

    @cached_property
    def flipped(self) -> Cases:
        return self.cases.only(case for case in self.cases.briefs if case.standing.change)

    @cached_property
    def groups(self) -> list[Group]:
        """The cases by the way in which they first split, the most harmful first."""
        return grouped(self.cases, lambda case: case.what)

    @cached_property
    def habits(self) -> list[Group]:
        """The cases by how the use of a tool changed over the whole task."""
        return by_habit(self.cases)

    @cached_property
    def last_calls(self) -> list[Group]:
        """The cases by their last tool call, which tells more where conversations part early."""
        return grouped(self.cases, lambda case: case.last_call)

    @cached_property
    def causes(self) -> dict[Cause, int]:
        """How many decisions went another way for each cause, knock-ons included."""
        found = Counter(change.cause for case in self.cases.briefs for change in case.blamed)
        return dict(found.most_common())

    @cached_property
    def edits(self) -> list[Evidence]:
        """For each of instructions, tools and model, the edit that most of the worst followed."""
        splits = [case.changes[0] for case in self.cases.at_hand if case.changes]
        if len(self.cases) > len(self.cases.at_hand):
            splits += dict.fromkeys(case.blamed[0] for case in self.cases.briefs if case.blamed)
        seen = Counter(
            evidence
            for change in splits
            for evidence in change.evidence
            if evidence.part in ("instructions", "tools", "model")
        )
        commonest = {evidence.part: evidence for evidence, _ in reversed(seen.most_common())}
        return list(commonest.values())[::-1]

    @property
    def proposed_rules(self) -> str:
        """The lines of `agentreach.yaml` that would ignore the volatile fields."""
        return proposed_settings(self.volatile_fields)

    def case(self, case_id: str) -> CaseDiff:
        ids = [case.case_id for case in self.cases.briefs]
        if str(case_id) in ids:
            return self.cases[ids.index(str(case_id))]
        hint = suggest(str(case_id), ids[:MOST_KEPT])
        raise BadInput(f"no case {case_id!r} in both {self.a!r} and {self.b!r}; {hint}")

    @property
    def overview(self) -> list[str]:
        """The outcome and the size of the change, in sentences."""
        counts = self.pairing.counts
        if not self.cases:
            return [
                "The batches have no case in common. Replay one case set into both, or import "
                "runs of the same tasks."
            ]
        outcomes = ", ".join(f"{counts[name]:,} {name}" for name in WORST_FIRST if counts[name])
        test = f" ({say.p_value(self.p_value)})" if self.pairing.scored else ""
        alone = f" {counts['missing']:,} more are in one batch only." if counts["missing"] else ""
        causes = "; ".join(f"{n:,} {CAUSES[cause]}" for cause, n in self.causes.items())
        return [
            f"{say.counted(len(self.cases), 'case')} in common: {outcomes}{test}.{alone}",
            f"{say.counted(self.contexts_in_common, 'context')} in common (the same history in "
            f"the same case); in {self.changed_decisions:,} the candidate chose another action.",
            *([f"Changed decisions by cause: {causes}."] if causes else []),
        ]

    def __str__(self) -> str:
        lines = [f"{self.b} against {self.a}", *self.overview]
        for title, groups in (
            ("Where cases first split", self.groups),
            ("Over the whole task", self.habits),
        ):
            if groups:
                lines += ["", f"{title}:", *(f"  {group}" for group in most_telling(groups, 8))]
                lines += [f"  and {len(groups) - 8:,} more"] if len(groups) > 8 else []
        if self.flipped:
            lines += ["", "Flipped cases (`--case ID` shows one):"]
            for case in self.flipped[:10]:
                split = case.first_split
                at = split and f"decision {split.decision_b or split.decision_a}: {split.what}"
                lines.append(f"  {case.outcome:6} {case.case_id}: {at or 'no decision differs'}")
            lines += [f"  and {len(self.flipped) - 10:,} more"] if len(self.flipped) > 10 else []
        if self.volatile_fields:
            lines += ["", "To ignore the volatile fields, add this to agentreach.yaml:"]
            lines.append(self.proposed_rules.rstrip())
        return "\n".join([*lines, *["", say.SYNTHETIC] * self.pairing.synthetic])

    def to_json(self) -> dict[str, Any]:
        changed = self.cases.only(c for c in self.cases.briefs if c.blamed or c.standing.change)
        listed = changed.at_hand
        return self.pairing.to_json() | {
            "contexts_in_common": self.contexts_in_common,
            "changed_decisions": self.changed_decisions,
            "causes": self.causes,
            "groups": [group.to_json() for group in self.groups],
            "habits": [group.to_json() for group in self.habits],
            "last_calls": [group.to_json() for group in self.last_calls],
            "edits": [edit.to_json() for edit in self.edits],
            "volatile_fields": [asdict(field) for field in self.volatile_fields],
            "proposed_rules": self.proposed_rules,
            "changed_cases": [
                case.record() | {"split": case.first_split and case.first_split.to_json()}
                for case in listed
            ],
            "changed_cases_left_out": len(changed) - len(listed),
        }

    def _records(self) -> list[Row]:
        return [case.record() for case in self.cases.briefs]

    def changes_frame(self) -> pd.DataFrame:
        """One row for each decision that went another way, with its cause."""
        return pd.DataFrame([row for case in self.cases for row in case._records()])

    def pass_rate_chart(self) -> Figure:
        """Both pass rates with their intervals, overall and for the tags that moved most."""
        return self._draw("charts.pass_rates")

    def steps_chart(self) -> Figure:
        """How many steps the tasks of each batch took."""
        return self._draw("charts.steps")


def compare(store: TraceStore, a: str, b: str, settings: DiffSettings) -> Diff:
    with store.connect():
        scope = Scope.of_batches(store, a, b)
        pairing = Pairing.read(scope, a, b)
        reader = Reader(scope, pairing, Rules(settings))
        cases, tags = reader.read_all(), read_tags(scope, a, b)
    counts = reader.contexts_in_common, reader.changed_decisions
    return Diff(pairing, cases, *counts, reader.census.fields(), tags)
