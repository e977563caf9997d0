"""Where a workflow's task is, and what it carries from state to state."""

import json
from dataclasses import dataclass, field, replace
from hashlib import sha256
from typing import Any

from agentreach.protocol.canonical import plain
from agentreach.protocol.errors import BadInput
from agentreach.runtime.run import PLACE, Run
from agentreach.state.journal import Journal
from agentreach.state.store import TaskRecord
from agentreach.tools.intents import intents_of

DONE, FAILED, REVIEW = "DONE", "FAILED", "AWAITING_HUMAN_REVIEW"
STOPS = (DONE, FAILED, REVIEW)
HANDOFF = "handoff"
"""The key under which an agent is told of the hand-off itself. It is never part of the data."""
PRIORITIES = ("high", "normal", "low")
SHAPE = "shape:"
"""Starts the key of the journal entry that describes the task's definition."""


@dataclass(slots=True)
class Place:
    """The `data` of the task's record, in real values. Its `state` is the state's name."""

    data: dict[str, Any]
    visit: int = 0
    """How many times the task has changed state."""
    retry_count: int = 0
    """The attempts of this visit that have failed."""
    attempts: dict[str, int] = field(default_factory=dict)
    """By state, the attempts that are over. The next one's thread is named by this."""
    unattended: int = 0
    """Changes of state since a person last moved the task."""
    left: str | None = None
    """The state whose exit hooks belong to this visit."""
    entered: bool = False
    """A worker has been in this state, so its hooks may have fired."""
    cause: dict[str, Any] | None = None
    """The redacted `reason` for a retry, a review or a failure, and any `error_code`."""
    heartbeat: float | None = None
    """The seconds that the state may stay silent."""

    @classmethod
    def of(cls, record: TaskRecord) -> Place:
        if PLACE not in record.data:
            raise BadInput(f"task {record.id} does not belong to a workflow")
        return cls(**record.data[PLACE])

    def to_json(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__slots__}

    def thread(self, state: str) -> str:
        return f"{state}/{self.attempts.get(state, 0) + 1}"

    def is_of_attempt(self, step: str, state: str) -> bool:
        """Whether a step belongs to the attempt that is under way."""
        thread = self.thread(state)
        return step.startswith((f"{thread}#", f"{thread}/"))

    def end_attempt(self, state: str) -> None:
        self.attempts = {**self.attempts, state: self.attempts.get(state, 0) + 1}

    def leave(self, state: str, cause: dict[str, Any] | None = None) -> None:
        self.left = state if self.entered else self.left
        self.visit, self.unattended = self.visit + 1, self.unattended + 1
        self.retry_count, self.entered, self.cause = 0, False, cause

    def saved_in(self, record: TaskRecord, state: str, **changes: Any) -> TaskRecord:
        return replace(record, state=state, data={PLACE: self.to_json()}, **changes)


def review_need(cause: dict[str, Any] | None) -> dict[str, Any]:
    return {"kind": "review", "reason": "a person must review it", **(cause or {})}


def open_writes(journal: Journal) -> list[dict[str, Any]]:
    """What the task waits for while it is unknown whether a write took effect."""
    doubtful = {intent.step: intent for intent in intents_of(journal) if intent.outcome is None}
    return [
        {"kind": "unknown_outcome", "reason": f"it is unknown whether {intent.tool} took effect"}
        | {name: getattr(intent, name) for name in ("step", "tool", "args", "idempotency_key")}
        for intent in doubtful.values()
    ]


def json_object(text: str) -> dict[str, Any]:
    """Raises `ValueError`, with words that do not repeat the text."""
    try:
        value = plain(json.loads(text))
    except json.JSONDecodeError as error:
        raise ValueError(f"not JSON: {error.msg} at character {error.pos}") from None
    except RecursionError:
        raise ValueError("nested too deeply") from None
    if not isinstance(value, dict):
        raise ValueError("not a JSON object")
    return value


def opening(run: Run, priority: str) -> tuple[dict[str, Any], dict[str, str]]:
    """A new task's data, and its `priority` and `trace_id`."""
    if len(run.turns) > 1 or run.turns[0].images:
        raise BadInput("a workflow takes one request: a dict, a JSON object or plain text")
    text = run.turns[0].text
    try:
        data = json_object(text) if text.lstrip().startswith("{") else {"request": text}
    except ValueError as error:
        raise BadInput(f"the request is {error}") from None
    data = run.vault.restore(data)
    asked = data.pop(HANDOFF, {})
    if not isinstance(asked, dict) or asked.keys() - {"priority", "trace_id"}:
        raise BadInput(f"a request's {HANDOFF!r} may hold only `priority` and `trace_id`")
    origin = run.record.context["start"].get("parent_task_id", run.task_id)
    own = {"priority": priority, "trace_id": sha256(origin.encode()).hexdigest()[:32]} | asked
    check_priority(own["priority"])
    return data, own | {"trace_id": str(own["trace_id"])}


def check_priority(priority: Any) -> None:
    if priority not in PRIORITIES:
        raise BadInput(f"a priority is high, normal or low, not {priority!r}")


def handoff_of(run: Run, state: str, retry_count: int) -> dict[str, Any]:
    pin = run.record.context["workflow"]
    return {
        "task_id": run.task_id,
        "trace_id": pin["trace_id"],
        "retry_count": retry_count,
        "priority": pin["priority"],
        "state": state,
    }
