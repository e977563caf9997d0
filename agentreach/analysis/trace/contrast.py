"""How one task's tool calls differ from another's, whatever their order."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from agentreach.analysis.fields import FieldChange, field_changes
from agentreach.analysis.trace.timeline import Entry, timeline
from agentreach.protocol.canonical import canonical_json
from agentreach.tracing.reading import TaskTrace

MOST_NAMED = 3


class Edit(NamedTuple):
    """A call that both made. Its arguments' changes go from the other task to this one."""

    call: Entry
    changes: list[FieldChange]

    @property
    def title(self) -> str:
        return f"{_tool(self.call)}: {'; '.join(map(str, self.changes[:6]))}"


@dataclass(frozen=True)
class Contrast:
    """Each list has the writes first, and then the latest calls, which tend to be the deeds."""

    task_id: str
    """The other task."""
    batch: str
    edited: list[Edit]
    extra: list[Entry]
    lacking: list[Entry]

    @classmethod
    def of(cls, own: list[Entry], other: TaskTrace) -> Contrast:
        mine, theirs = _calls(own), _calls(timeline(other))
        extra = [call for key, call in mine.items() if key not in theirs]
        lacking = [call for key, call in theirs.items() if key not in mine]
        counterparts = {_tool(call): call for call in reversed(lacking)}
        edited = []
        for call in extra.copy():
            if counterpart := counterparts.pop(_tool(call), None):
                edited.append(
                    Edit(call, field_changes(counterpart.step["args"], call.step["args"]))
                )
                extra.remove(call)
                lacking.remove(counterpart)
        return cls(other.id, other.task["batch"], edited, extra, lacking)

    def lines(self) -> Iterator[str]:
        yield from (f"only here: {call.title}" for call in self.extra[:MOST_NAMED])
        yield from (f"there → here: {edit.title}" for edit in self.edited[:MOST_NAMED])
        yield from (f"only there: {call.title}" for call in self.lacking[:MOST_NAMED])

    def to_json(self) -> dict[str, Any]:
        def calls(entries: list[Entry]) -> list[dict[str, Any]]:
            return [{"tool": _tool(call), "args": call.step["args"]} for call in entries]

        return {
            "task_id": self.task_id,
            "batch": self.batch,
            "extra": calls(self.extra),
            "lacking": calls(self.lacking),
            "edited": [
                {"tool": _tool(call), "changes": [change._asdict() for change in changes]}
                for call, changes in self.edited
            ],
        }


def _tool(call: Entry) -> str:
    return str(call.step.get("tool", ""))


def _calls(entries: list[Entry]) -> dict[str, Entry]:
    calls = [entry for entry in reversed(entries) if "args" in entry.step]
    calls.sort(key=lambda call: call.step.get("effect") != "write")
    return {canonical_json([_tool(call), call.step["args"]]): call for call in calls}
