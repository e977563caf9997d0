"""What two decisions saw that was not the same, down to the text."""

import json
from bisect import bisect_left
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import UTC
from difflib import SequenceMatcher
from functools import lru_cache, partial
from itertools import zip_longest
from typing import Any, Literal, NamedTuple

from agentreach.analysis import wording as say
from agentreach.analysis.diff.steps import Run, Step
from agentreach.analysis.diff.volatile import (
    MOST_FIELDS,
    Census,
    Inspection,
    Moment,
    Suspect,
    inspect,
)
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
    excuse: frozenset[Suspect] = field(default=frozenset(), repr=False)
    """What looks like clocks and generated ids, if nothing else differs."""

    def to_json(self) -> dict[str, Any]:
        return {"where": self.where, "differences": [{"a": a, "b": b} for a, b in self.excerpts]}


class _Edit(NamedTuple):
    evidence: Evidence
    inspection: Inspection | None = None


def common_ends(a: str, b: str) -> tuple[int, int]:
    """How many characters two texts share at the start, and of the rest at the end."""
    start = _shared_start(a, b)
    return start, _shared_start(a[start:][::-1], b[start:][::-1])


def _shared_start(a: str, b: str) -> int:
    sizes = range(1, min(len(a), len(b)) + 1)
    return bisect_left(sizes, True, key=lambda size: a[:size] != b[:size])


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


def _excerpts(inspection: Inspection, a: Step, b: Step) -> list[tuple[str, str]]:
    return [
        _field_excerpt(path.partition(".")[2], first, second)
        for path, first, second in inspection.fields
        if path != (a.tool or a.role)
    ] or _edited_lines(a.text, b.text)[:MOST_FIELDS]


def _moments(run_a: Run, a: Step, run_b: Run, b: Step) -> tuple[Moment, Moment]:
    return _moment(run_a, a), _moment(run_b, b)


def _moment(run: Run, step: Step) -> Moment:
    if step.time is None:
        started = run.started.replace(tzinfo=UTC).timestamp() if run.started else None
        return Moment(started, _LONGEST_TASK)
    return Moment(step.time, _ANY_TIME_ZONE)


class Comparer:
    """Compares contexts, and keeps count of what differs so that volatile fields stand out."""

    def __init__(self, rules: Rules) -> None:
        self.census = Census()
        self.definitions: Mapping[str, str] = {}
        """The instructions and tools of the tasks in hand, by hash."""
        self._rules = rules
        self._edit = lru_cache(maxsize=4096)(self._compare_definitions)
        # A decision replay meets the same differing messages before each of its decisions.
        self._message = lru_cache(maxsize=1024)(self._compare_messages)
        self._inspect = lru_cache(maxsize=1024)(self._inspect_messages)

    def forget_messages(self) -> None:
        self._message.cache_clear()
        self._inspect.cache_clear()

    def preambles(self, a: Step, b: Step) -> list[Evidence]:
        """Edits of the instructions and tools, and another model. What is unknown is no edit."""
        found = [
            self._edit("instructions", a.instructions, b.instructions),
            self._edit("tools", a.tools, b.tools),
            self._edit("model", a.model, b.model),
        ]
        return [edit.evidence for edit in found if edit]

    def _compare_definitions(self, part: Part, a: str | None, b: str | None) -> _Edit | None:
        if a == b or a is None or b is None:
            return None
        if part == "model":
            return _Edit(Evidence(part, "the model", [(a, b)]))
        where = "the instructions" if part == "instructions" else "the tool definitions"
        if a not in self.definitions or b not in self.definitions:
            return _Edit(Evidence(part, where, [(f"version {a}", f"version {b}")]))
        old, new = (self._rules.mask(self.definitions[hash]) for hash in (a, b))
        if old == new:
            return None
        edits = _edited_tools(old, new) if part == "tools" else _edited_lines(old, new)
        if len(edits) > MOST_EDITS:
            where += f" ({MOST_EDITS} of {len(edits):,} edits)"
        if part == "tools":
            return _Edit(Evidence(part, where, edits[:MOST_EDITS]))
        inspection = inspect(old, new, part)._replace(fields=[])
        return _Edit(Evidence(part, where, edits[:MOST_EDITS], inspection.excuse), inspection)

    def survey(self, run_a: Run, a: Step, run_b: Run, b: Step, decided_alike: bool) -> None:
        """Count what differs before two comparable decisions. Call it once for a thread."""
        edit = self._edit("instructions", a.instructions, b.instructions)
        moments = partial(_moments, run_a, a, run_b, b)
        self.census.count("instructions", edit.inspection if edit else None, moments, decided_alike)
        for first, second in zip(run_a.context(a), run_b.context(b), strict=False):
            if first.role == second.role != "assistant" and first.tool == second.tool:
                source = first.tool or first.role
                if first.message_id == second.message_id:
                    self.census.count_equal([source])
                    continue
                moments = partial(_moments, run_a, first, run_b, second)
                self.census.count(source, self._inspect(first, second), moments, decided_alike)

    def survey_equal(self, a: str | None, b: str | None, sources: Iterable[str]) -> bool:
        """As `survey`, for equal histories under instructions `a` and `b`, if that is enough."""
        edit = self._edit("instructions", a, b)
        if edit and edit.inspection and edit.inspection.suspects:
            return False
        self.census.count_equal(["instructions", *sources])
        return True

    def histories(self, run_a: Run, a: Step, run_b: Run, b: Step, quoted: bool) -> list[Evidence]:
        if a.history == b.history:
            return []
        pairs = enumerate(zip_longest(run_a.context(a), run_b.context(b)), start=1)
        return [
            self._message(number, first, second, quoted)
            for number, (first, second) in pairs
            if not (first and second and first.message_id == second.message_id)
        ]

    def _compare_messages(
        self, number: int, a: Step | None, b: Step | None, quoted: bool
    ) -> Evidence:
        if a is None or b is None or a.role != b.role:
            sides = (f"{s.role}: {s.text}" if s else ABSENT for s in (a, b))
            return Evidence("user", f"message {number}", [excerpt(*sides)] if quoted else [])
        inspection = self._inspect(a, b)
        excerpts = _excerpts(inspection, a, b) if quoted else []
        if b.role == "tool":
            where = f"message {number}, the result of {say.named(b.tool or 'a tool')}"
            return Evidence("tool", where, excerpts, inspection.excuse)
        part: Part = "assistant" if b.role == "assistant" else "user"
        return Evidence(part, f"message {number}, from the {b.role}", excerpts, inspection.excuse)

    def _value(self, step: Step) -> Any:
        return self._rules.mask(tool_result(step.text), step.tool or "")

    def _inspect_messages(self, a: Step, b: Step) -> Inspection:
        return inspect(self._value(a), self._value(b), a.tool or a.role)
