"""All that happened in a task, in order: its steps, retries, waits and changes of state."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from itertools import groupby, zip_longest
from typing import Literal

from agentreach.analysis import wording as say
from agentreach.analysis.diff.steps import written
from agentreach.analysis.fields import shown
from agentreach.protocol.messages import ToolCall
from agentreach.tracing.reading import TaskTrace
from agentreach.tracing.store import Row

Kind = Literal["user", "assistant", "system", "decision", "tool", "retry", "wait", "state", "note"]
Place = tuple[str, int]
"""A step's thread and position."""

# Every decision and tool call brings one of these moves, so they tell nothing new.
_ROUTINE_STATES = {"new", "planning", "executing"}
_FIGURES = ("status", "input_tokens", "output_tokens", "cost_usd")


@dataclass(frozen=True, eq=False)
class Entry:
    kind: Kind
    title: str
    """The calls, the new state or the note's topic."""
    text: str
    time: datetime | None
    duration_ms: float | None = None
    step: Row = field(default_factory=dict)
    """Its row of `steps`, if it is one."""
    number: int | None = None
    """A decision's place among the agent's own in its thread, from 1."""

    @property
    def place(self) -> Place | None:
        return place_of(self.step) if self.step else None

    @property
    def name(self) -> str:
        if self.kind != "decision":
            return self.kind
        return f"decision {self.number}" if self.number else str(self.step["purpose"])

    @property
    def calls(self) -> list[ToolCall]:
        return [ToolCall(**call) for call in self.step.get("tool_calls", ())]

    @property
    def went_wrong(self) -> bool:
        return self.step.get("status", "ok") != "ok" or "error" in self.step

    def holds(self, words: str) -> bool:
        parts = (self.title, self.text, self.step.get("args", ""), self.step.get("error", ""))
        return any(words.lower() in str(part).lower() for part in parts)

    def record(self) -> Row:
        return {
            "thread": self.step.get("thread"),
            "position": self.step.get("position"),
            "kind": self.kind,
            "decision": self.number,
            "title": self.title,
            "text": self.text,
            "time": self.time,
            "duration_ms": self.duration_ms,
            **{name: self.step.get(name) for name in _FIGURES},
        }

    def cells(self) -> tuple[str, ...]:
        """A row of the terminal's table."""
        status = f"[{self.step.get('status', 'error')}]" if self.went_wrong else ""
        parts = [self.title, status, self.text]
        words = " ".join(" ".join(part[:400] for part in parts).split())
        duration = "" if self.duration_ms is None else say.duration(self.duration_ms)
        return place_name(self.place), self.name, duration, say.shortened(words, 150)


def place_of(step: Row) -> Place:
    return step["thread"], step["position"]


def place_name(place: Place | None) -> str:
    return "" if place is None else f"{place[0]}#{place[1]}".removeprefix("#")


def timeline(trace: TaskTrace) -> list[Entry]:
    """Ordered by time where there is one. A thread's own order holds whatever the clocks say."""
    timed: list[tuple[datetime, Entry]] = []
    start: datetime = trace.task["started_at"] or datetime.min
    for _, steps in groupby(trace.steps, lambda step: step["thread"]):
        clock, number = start, 0
        for step in steps:
            clock = max(clock, step.get("time") or clock)
            number += (own := step.get("purpose") == "agent")
            timed.append((clock, _of_step(step, number if own else None)))
    timed += [(entry.time or datetime.max, entry) for entry in (*_notes(trace), *_moves(trace))]
    return [entry for _, entry in sorted(timed, key=lambda pair: pair[0])]


def _of_step(step: Row, number: int | None) -> Entry:
    kind: Kind = "decision" if step["kind"] == "decision" else step["role"]
    if step["kind"] == "tool_call":
        title = written(ToolCall(step.get("tool", ""), step["args"]))
    else:
        counts = Counter(call["name"] for call in step.get("tool_calls", ()))
        names = [f"{name} ×{count}" if count > 1 else name for name, count in counts.items()]
        title = f"calls {', '.join(names)}" if names else step.get("tool", "")
    return Entry(kind, title, step["text"], step.get("time"), step.get("latency_ms"), step, number)


def _notes(trace: TaskTrace) -> Iterator[Entry]:
    for note in trace.notes:
        facts, topic = dict(note.get("facts", {})), note["topic"]
        wait = facts.pop("wait_ms", None) if topic == "retry" else None
        text = ", ".join(f"{name}={shown(value, 2000)}" for name, value in facts.items())
        if topic == "retry":
            yield Entry("retry", "", text, note.get("time"), wait)
        elif topic != "outline" and (topic, facts.get("outcome")) != ("node", "ok"):
            yield Entry("note", topic.replace("_", " "), text, note.get("time"))


def _moves(trace: TaskTrace) -> Iterator[Entry]:
    for move, later in zip_longest(trace.transitions, trace.transitions[1:]):
        states, time = (move["from_state"], move["to_state"]), move.get("time")
        if move["status"] == "waiting":
            until = later and later.get("time")
            waited = 1000 * (until - time).total_seconds() if time and until else None
            yield Entry("wait", " → ".join(states), move["reason"], time, waited)
        elif not _ROUTINE_STATES.issuperset(states):
            reason = ": ".join(filter(None, (move.get("error_code"), move["reason"])))
            yield Entry("state", " → ".join(states), reason, time)
