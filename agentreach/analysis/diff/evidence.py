"""What two decisions saw that was not the same, down to the text."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from functools import lru_cache
from itertools import takewhile, zip_longest
from typing import Any, Literal

from agentreach.analysis import wording as say
from agentreach.analysis.diff.steps import Run, Step
from agentreach.analysis.diff.volatile import MOST_FIELDS, Census, Inspection, Moment, inspect
from agentreach.analysis.fields import ABSENT, Rules, field_changes, tool_result
from agentreach.protocol.canonical import canonical_json

Part = Literal["instructions", "tools", "tool", "user", "assistant", "model", "ending"]

MOST_EDITS = 12
EXCERPT_CHARACTERS = 800
_AROUND = 60
_ANY_TIME_ZONE = 15 * 3600
_LONGEST_TASK = 7 * 86400


@dataclass(frozen=True, eq=False)
class Evidence:
    """One part of a context that differs."""

    part: Part
    where: str
    excerpts: list[tuple[str, str]]
    """The passages that differ: the baseline's and the candidate's."""
    inspection: Inspection | None = field(default=None, repr=False)

    def to_json(self) -> dict[str, Any]:
        return {"where": self.where, "differences": [{"a": a, "b": b} for a, b in self.excerpts]}


def common_ends(a: str, b: str) -> tuple[int, int]:
    """How many characters two texts share at the start, and of the rest at the end."""

    def shared(pairs: Iterator[tuple[str, str]]) -> int:
        return sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))

    start = shared(zip(a, b, strict=False))
    return start, shared(zip(reversed(a[start:]), reversed(b[start:]), strict=False))


def excerpt(a: str, b: str) -> tuple[str, str]:
    """Both texts from a little before they part to a little after they meet again."""
    start, end = common_ends(a, b)
    start, end = max(start - _AROUND, 0), max(end - _AROUND, 0)
    first, second = (
        say.shortened(
            "…" * bool(start) + text[start : len(text) - end] + "…" * bool(end), EXCERPT_CHARACTERS
        )
        for text in (a, b)
    )
    return first, second


def _edited_lines(a: str, b: str) -> list[tuple[str, str]]:
    lines_a, lines_b = a.splitlines(), b.splitlines()
    return [
        excerpt("\n".join(lines_a[i:j]), "\n".join(lines_b[k:m]))
        for kind, i, j, k, m in SequenceMatcher(None, lines_a, lines_b).get_opcodes()
        if kind != "equal"
    ] or [excerpt(repr(a), repr(b))]


def _field_excerpt(path: str, a: Any, b: Any) -> tuple[str, str]:
    first, second = excerpt(*(side if side is ABSENT else canonical_json(side) for side in (a, b)))
    return f"{path}: {first}", f"{path}: {second}"


def _edited_tools(a: str, b: str) -> list[tuple[str, str]]:
    before, after = ({tool["name"]: tool for tool in json.loads(text)} for text in (a, b))
    edits = [_field_excerpt(*change) for change in field_changes(before, after)]
    return edits or [(f"in the order {', '.join(before)}", f"in the order {', '.join(after)}")]


def _moment(run: Run, step: Step) -> Moment:
    if step.time is None:
        return Moment(run.started, _LONGEST_TASK)
    return Moment(step.time, _ANY_TIME_ZONE)


class Comparer:
    """Compares contexts, and keeps count of what differs so that volatile fields stand out."""

    def __init__(self, definitions: Mapping[str, str], rules: Rules) -> None:
        self.census = Census()
        self._definitions = definitions
        self._rules = rules
        self._edits: dict[tuple[Part, str | None, str | None], Evidence | None] = {}
        # A decision replay meets the same differing messages before each of its decisions.
        self._message = lru_cache(maxsize=1024)(self._compare_messages)

    def preambles(self, a: Step, b: Step) -> list[Evidence]:
        """Edits of the instructions and tools, and another model. What is unknown is no edit."""
        found = [
            self._edit("instructions", a.instructions, b.instructions),
            self._edit("tools", a.tools, b.tools),
            self._edit("model", a.model, b.model),
        ]
        return [evidence for evidence in found if evidence]

    def _edit(self, part: Part, a: str | None, b: str | None) -> Evidence | None:
        if a == b or a is None or b is None:
            return None
        if (part, a, b) not in self._edits:
            self._edits[part, a, b] = self._compare_definitions(part, a, b)
        return self._edits[part, a, b]

    def _compare_definitions(self, part: Part, a: str, b: str) -> Evidence | None:
        if part == "model":
            return Evidence(part, "the model", [(a, b)])
        where = "the instructions" if part == "instructions" else "the tool definitions"
        if a not in self._definitions or b not in self._definitions:
            return Evidence(part, where, [(f"version {a}", f"version {b}")])
        a, b = (self._rules.mask(self._definitions[hash]) for hash in (a, b))
        if a == b:
            return None
        edits = _edited_tools(a, b) if part == "tools" else _edited_lines(a, b)
        if len(edits) > MOST_EDITS:
            where += f" ({MOST_EDITS} of {len(edits):,} edits)"
        inspection = None if part == "tools" else inspect(a, b, part)._replace(fields=[])
        return Evidence(part, where, edits[:MOST_EDITS], inspection)

    def survey(self, run_a: Run, a: Step, run_b: Run, b: Step, decided_alike: bool) -> None:
        """Count what differs before two comparable decisions. Call it once for a thread."""
        edit = self._edit("instructions", a.instructions, b.instructions)
        moments = _moment(run_a, a), _moment(run_b, b)
        self.census.count("instructions", edit.inspection if edit else None, moments, decided_alike)
        for first, second in zip(run_a.context(a), run_b.context(b), strict=False):
            if first.role == second.role != "assistant" and first.tool == second.tool:
                differs = first.message_id != second.message_id
                source = first.tool or first.role
                inspection = self._inspect(first, second) if differs else None
                moments = _moment(run_a, first), _moment(run_b, second)
                self.census.count(source, inspection, moments, decided_alike)

    def histories(self, run_a: Run, a: Step, run_b: Run, b: Step) -> list[Evidence]:
        if a.history == b.history:
            return []
        pairs = enumerate(zip_longest(run_a.context(a), run_b.context(b)), start=1)
        return [
            self._message(number, first, second)
            for number, (first, second) in pairs
            if not (first and second and first.message_id == second.message_id)
        ]

    def _compare_messages(self, number: int, a: Step | None, b: Step | None) -> Evidence:
        step = b or a
        assert step is not None
        if a is None or b is None or a.role != b.role:
            sides = (f"{s.role}: {s.text}" if s else ABSENT for s in (a, b))
            return Evidence("user", f"message {number}", [excerpt(*sides)])
        inspection = self._inspect(a, b)
        excerpts = [
            _field_excerpt(path.partition(".")[2], first, second)
            for path, first, second in inspection.fields
            if path != (a.tool or a.role)
        ] or _edited_lines(a.text, b.text)[:MOST_FIELDS]
        if step.role == "tool":
            where = f"message {number}, the result of {say.named(step.tool or 'a tool')}"
            return Evidence("tool", where, excerpts, inspection)
        part: Part = "assistant" if step.role == "assistant" else "user"
        return Evidence(part, f"message {number}, from the {step.role}", excerpts, inspection)

    def _value(self, step: Step) -> Any:
        return self._rules.mask(tool_result(step.text), step.tool or "")

    def _inspect(self, a: Step, b: Step) -> Inspection:
        return inspect(self._value(a), self._value(b), a.tool or a.role)
