"""One run as any format tells it, with real values, and its way into events."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, NamedTuple

from agentreach.protocol.errors import BadInput
from agentreach.protocol.events import TaskStatus
from agentreach.protocol.messages import Message, Usage
from agentreach.tracing.observed import Counted, ModelCall, ObservedTask, ToolRun


class Said(NamedTuple):
    message: Message
    time: float | None = None
    thread: str = ""


class Note(NamedTuple):
    topic: str
    facts: dict[str, Any]
    time: float | None = None


class Score(NamedTuple):
    scorer: str
    passed: bool | None
    value: float | None = None
    detail: str = ""


Happening = Said | ModelCall | ToolRun | Note


@dataclass
class Run:
    source: str
    key: str
    """Tells this run from every other, and is the same whenever it is read again."""
    happenings: list[Happening]
    place: str = ""
    fields: dict[str, Any] = field(default_factory=dict)
    """Of `TaskStarted`."""
    attributes: dict[str, Any] = field(default_factory=dict)
    labels: Callable[[], dict[str, Any]] = dict
    """More values that a user may name to pair tasks or to join outcomes. They are not stored."""
    scores: list[Score] = field(default_factory=list)
    started: float | None = None
    ended: float | None = None
    status: TaskStatus = "done"
    reason: str = "ended"
    output: str | None = None
    error_code: str | None = None
    suite: str | None = None
    """The benchmark or evaluation within which `case_id` is unique."""
    counted: Counted = "asked"
    turns: list[str] = field(default_factory=list)
    """All of the user's turns, when the run continues a conversation. They then pair it."""
    transitions: list[dict[str, Any]] = field(default_factory=list)
    """Known only of a task that agentreach exported."""

    @property
    def request(self) -> str | None:
        """The request that the source names, or else the user's first turn."""
        for happening in [] if self.fields.get("request") else self.happenings:
            if isinstance(happening, Said | ModelCall) and not happening.thread:
                said = [happening.message] if isinstance(happening, Said) else happening.messages
                for message in said or ():
                    if message.role == "user":
                        return message.text
        return self.fields.get("request")

    def add_tags(self, tags: list[str]) -> None:
        if tags:
            self.fields["tags"] = list(dict.fromkeys([*(self.fields.get("tags") or ()), *tags]))

    def tell(self, task: ObservedTask) -> None:
        """Everything but the start and the scores, which depend on the import."""
        for happening in self.happenings:
            if isinstance(happening, ModelCall):
                task.model_call(happening)
            elif isinstance(happening, ToolRun):
                task.tool_run(happening)
            elif isinstance(happening, Said):
                task.message(*happening)
            else:
                task.note(*happening)
        task.finish(
            self.ended,
            status=self.status,
            reason=self.reason,
            output=self.output,
            error_code=self.error_code,
        )


def seconds(timestamp: str | None) -> float | None:
    """An ISO time as seconds since 1970. One without a zone is taken as UTC."""
    if not timestamp:
        return None
    try:
        time = datetime.fromisoformat(timestamp)
    except ValueError, TypeError:
        raise BadInput(f"{timestamp!r:.60} is not a time such as 2025-01-31T09:30:00Z") from None
    return (time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp()


def amount(value: Any, what: str, below: float = 2**48) -> float | None:
    """A count, a cost or a time, as a number or as text. NaN, as tables have it, is unknown."""
    if value is None:
        return None
    try:
        number = float(value)
    except ValueError, TypeError, OverflowError:
        raise BadInput(f"{what} must be a number, not {value!r:.60}") from None
    if math.isnan(number):
        return None
    if not 0 <= number < below:
        raise BadInput(f"{what} is negative or too large: {value!r:.60}")
    return number


def tokens(value: Any) -> int | None:
    return None if (count := amount(value, "a token count")) is None else int(count)


def read_usage(
    inputs: Any,
    outputs: Any,
    cached: Any = None,
    written: Any = None,
    reasoning: Any = None,
    total: Any = None,
) -> Usage:
    """Sources differ on whether the input includes cached tokens, so the figures must tell."""
    counts = [n if n is None else tokens(n) for n in (inputs, outputs, cached, written, reasoning)]
    given, produced, read, stored, _ = [count or 0 for count in counts]
    apart = read + stored > given or tokens(total) == given + read + stored + produced
    if apart and counts[0] is not None:
        counts[0] = given + read + stored
    return Usage(counts[0], counts[1], counts[2], counts[3], counts[4])


def read_tags(given: Any) -> list[str]:
    """A list of tags, or text that lists them."""
    if isinstance(given, str):
        given = [tag.strip(" []'\"") for tag in re.split("[,;|\n]", given)]
    return [str(tag) for tag in given if tag not in (None, "")] if isinstance(given, list) else []


def milliseconds(start: float | None, end: float | None) -> float | None:
    return None if start is None or end is None else round(max(end - start, 0) * 1000, 3)


def flattened(value: Any, prefix: str = "") -> dict[str, Any]:
    """The texts and numbers in nested objects, by their dotted paths."""
    if isinstance(value, dict):
        return {
            path: leaf
            for key, item in value.items()
            for path, leaf in flattened(item, f"{prefix}.{key}" if prefix else key).items()
        }
    return {prefix: value} if isinstance(value, str | int | float) else {}
