"""What an import did, and what can be done with its tasks."""

from collections import Counter
from dataclasses import dataclass, field
from html import escape
from typing import Any

lazy import pandas as pd

LACKS = {
    "decisions": "no model call was recorded",
    "messages": "the messages of a model call were not recorded, so it cannot be asked again",
    "request": "no user turn was recorded",
    "tool_results": "a tool call has no recorded result",
    "tool_spans": "a tool was asked for but its run was not traced, so it is not counted",
    "instructions": "no instructions were recorded",
    "tool_definitions": "the tool definitions were not recorded",
}


class Receipt:
    """What an import or an export did."""

    def to_json(self) -> dict[str, Any]:
        raise NotImplementedError

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame([self.to_json()])

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return f'<pre style="white-space:pre-wrap">{escape(str(self))}</pre>'


@dataclass(repr=False)
class Imported(Receipt):
    batch: str
    files: int = 0
    tasks: int = 0
    """The tasks that this import added."""
    already_imported: int = 0
    model_calls: int = 0
    tool_calls: int = 0
    replayable: int = 0
    """Added tasks that have all that a case needs."""
    decisions_replayable: int = 0
    """Added tasks whose contexts are known."""
    outcomes_joined: int = 0
    formats: Counter[str] = field(default_factory=Counter)
    lacking: Counter[str] = field(default_factory=Counter)
    """How many tasks lack each thing. A task's own list is `lacks` in its attributes."""
    warnings: list[str] = field(default_factory=list)

    def to_json(self) -> dict[str, Any]:
        return {**vars(self), "formats": dict(self.formats), "lacking": dict(self.lacking)}

    def __str__(self) -> str:
        lines = [f"Imported {counted(self.tasks, 'task')} into {self.batch!r}"]
        if self.tasks:
            lines[0] += (
                f" ({', '.join(self.formats)}): {counted(self.model_calls, 'model call')}, "
                f"{counted(self.tool_calls, 'tool call')}"
            )
            lines.append(
                f"Can be replayed: {self.replayable:,} as cases, "
                f"{self.decisions_replayable:,} decision by decision"
            )
        lines += [f"  {counted(n, 'task')}: {LACKS[lack]}" for lack, n in self.lacking.items()]
        if self.already_imported:
            lines.append(f"Already in the batch: {counted(self.already_imported, 'task')}")
        if self.outcomes_joined:
            lines.append(f"Outcomes joined: {counted(self.outcomes_joined, 'task')}")
        return "\n".join([*lines, *(f"Warning: {warning}" for warning in self.warnings)])


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
