"""A changed decision and its cause."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from agentreach.analysis.diff.evidence import Evidence, Part
from agentreach.analysis.diff.volatile import Census
from agentreach.analysis.fields import FieldChange, field_changes

Cause = Literal[
    "same_context",
    "instructions",
    "tool_definitions",
    "tool_data",
    "user_input",
    "volatile_field",
    "knock_on",
    "ended_early",
    "unrecorded",
]

CAUSES: dict[Cause, str] = {
    "same_context": "same context (model change or noise)",
    "instructions": "instructions edited",
    "tool_definitions": "tool definitions edited",
    "tool_data": "tool data differed",
    "user_input": "the user's input differed",
    "volatile_field": "a volatile field",
    "knock_on": "knock-on of an earlier split",
    "ended_early": "one task ended early",
    "unrecorded": "the context was not recorded",
}
_IN_ORDER_OF_BLAME: dict[Part, Cause] = {
    "ending": "ended_early",
    "tool": "tool_data",
    "user": "user_input",
    "instructions": "instructions",
    "tools": "tool_definitions",
    "assistant": "knock_on",
}
MOST_EVIDENCE = 4

Arguments = tuple[str, dict[str, Any], dict[str, Any]]


@dataclass(eq=False)
class Change:
    """A decision that went another way. A side is None where that task has no such decision."""

    thread: str
    decision_a: int | None
    """Its number in the baseline's thread, from 1."""
    decision_b: int | None
    a: str | None
    """What the baseline did."""
    b: str | None
    comparable: bool = False
    """False after a split, where decisions are only lined up by their tools."""
    cause: Cause = "knock_on"
    what: str = ""
    """The change as a pattern that other cases may share."""
    evidence: list[Evidence] = field(default_factory=list)
    """All that differed in the two contexts, the cause first."""
    edited_calls: list[Arguments] = field(default_factory=list, repr=False)
    after_split: bool = field(default=False, repr=False)
    """Another thread had parted before."""

    @cached_property
    def arguments(self) -> list[FieldChange]:
        """The arguments that differ, where both sides called the same tool."""
        return [
            change._replace(field=f"{tool}.{change.field}")
            for tool, a, b in self.edited_calls
            for change in field_changes(a, b)
        ]

    @property
    def why(self) -> str:
        if self.cause != "same_context":
            return CAUSES[self.cause]
        changed = any(evidence.part == "model" for evidence in self.evidence)
        return "same context, another model" if changed else CAUSES[self.cause]

    @property
    def grounds(self) -> Hashable:
        """Changes with equal grounds are blamed alike."""
        return self.cause, self.after_split, *[(e.part, e.excuse) for e in self.evidence]

    def blame(self, census: Census) -> None:
        """Choose the cause, once the census has seen every case."""
        volatile = dict.fromkeys(e for e in self.evidence if census.explains(e.excuse))
        real = [evidence for evidence in self.evidence if evidence not in volatile]
        parts = [evidence.part for evidence in real]
        if "assistant" in parts:
            # A user who was told something else answers otherwise.
            told = parts.index("assistant")
            real[told:] = [evidence for evidence in real[told:] if evidence.part != "user"]
        suspects = [
            (e, c) for part, c in _IN_ORDER_OF_BLAME.items() for e in real if e.part == part
        ]
        suspects += [(evidence, "volatile_field") for evidence in volatile]
        if suspects:
            first, self.cause = suspects[0]
            if self.after_split and self.cause in ("tool_data", "user_input", "ended_early"):
                self.cause = "knock_on"
            others = sorted(self.evidence, key=lambda e: e.part not in ("instructions", "model"))
            self.evidence = [first, *(e for e in others if e is not first)][:MOST_EVIDENCE]

    def to_json(self) -> dict[str, Any]:
        return {
            **self.record(),
            "evidence": [evidence.to_json() for evidence in self.evidence],
            "arguments": [change._asdict() for change in self.arguments],
        }

    def record(self) -> dict[str, Any]:
        names = ("thread", "decision_a", "decision_b", "cause", "comparable", "what", "a", "b")
        return {name: getattr(self, name) for name in names}
