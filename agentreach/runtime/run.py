"""A task in the hands of this process, and the step primitive that everything runs on."""

import logging
import secrets
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

from agentreach.pricing import PriceList
from agentreach.privacy.redactor import Redactor
from agentreach.process.faults import fault_point
from agentreach.protocol.canonical import plain
from agentreach.protocol.events import (
    Decided,
    Event,
    MessageAdded,
    Mode,
    StepEvent,
    ToolCalled,
    Transitioned,
)
from agentreach.protocol.lines import dump_line
from agentreach.protocol.messages import Message
from agentreach.protocol.stops import Fenced
from agentreach.protocol.users import User
from agentreach.runtime.limits import NO_LIMITS, Limits, Meter
from agentreach.runtime.logs import log_event, logger
from agentreach.runtime.spending import SpendingCap
from agentreach.runtime.states import TaskState, status_in
from agentreach.state.holders import Holders
from agentreach.state.journal import Journal
from agentreach.state.store import StateStore, TaskRecord
from agentreach.tools.gateway import Gateway
from agentreach.tools.policy import Policy
from agentreach.tools.recording import Recording
from agentreach.tracing.inbox import InboxWriter
from agentreach.tracing.transcript import message_of

TRANSITIONS_A_RUN = 1_000_000
PLACE = "place"
"""The key of a record's data under which a task with states of its own keeps where it is."""


@dataclass(frozen=True)
class Parts:
    """What a workspace lends to every task."""

    store: StateStore
    holders: Holders
    recorder: InboxWriter
    redactor: Redactor
    prices: PriceList
    policy: Policy
    definitions: dict[str, Any] = field(default_factory=dict)
    """The workflows that this workspace has met, by the key that their tasks are pinned to."""

    @cached_property
    def folder(self) -> Path:
        """The workspace's folder, which holds `traces/inbox`."""
        return self.recorder.folder.parents[1]


class Runnable(Protocol):
    """Anything that the engine can carry out as a task."""

    @property
    def name(self) -> str: ...

    @property
    def limits(self) -> Limits: ...

    @property
    def fingerprint(self) -> str:
        """Changes with anything that could change its behaviour, so that a replay is not mixed."""

    def describe(self, run: Run) -> dict[str, Any]:
        """For the task's start event: `model`, the versions, and any `attributes`.

        Raises `BadInput` if the task could not run. Nothing has been saved yet.
        """

    async def execute(self, run: Run) -> Any:
        """Do the task from its beginning, and return its redacted output.

        It is called again on every resume, and must then ask for the same steps at the same
        places: `run.step` answers the finished ones from the journal.
        """


@dataclass(frozen=True)
class Setup:
    """What a caller adds for one run of a task. None of it is stored."""

    recording: Recording | None = None
    cap: SpendingCap | None = None
    on_text: Callable[[str], object] | None = None
    """Given the main thread's replies as they are written."""
    before_end: Callable[[Run, TaskRecord], Awaitable[None]] | None = None
    """Called with the outcome before it is saved, to score it."""


NO_SETUP = Setup()


def step_id(thread: str, position: int) -> str:
    return f"{thread}#{position}"


def turn_to_json(message: Message) -> dict[str, Any]:
    turn = {"role": message.role, "text": message.text}
    return {**turn, "images": list(message.images)} if message.images else turn


class Run:
    def __init__(
        self,
        parts: Parts,
        record: TaskRecord,
        limits: Limits = NO_LIMITS,
        setup: Setup = NO_SETUP,
        *,
        new: bool = False,
    ) -> None:
        self.record = record
        self.setup = setup
        self.task_id = record.id
        self.batch: str = record.context["batch"]
        self.mode: Mode = record.context["mode"]
        self.user = User(**record.context["user"])
        self.parts = parts
        self.policy = parts.policy
        self.holders = parts.holders
        self.journal = Journal(parts.store, record.id, record.fence, new=new)
        self.vault = parts.redactor.vault(record.context.get("vault"))
        for known in self.journal.starting("vault:").values():
            self.vault.learn(known)
        self.gateway = Gateway(self, setup.recording)
        self.meter = Meter(limits)
        self.steps: list[StepEvent] = []
        """The messages, decisions and tool calls so far, from all threads."""
        self.recovering = False
        """The last holder died, perhaps between saving a step and tracing it."""
        self._state = TaskState(record.state)
        self._moves = record.fence * TRANSITIONS_A_RUN
        self._in_flight = 0
        # Whoever saved the last checkpoint may have died before tracing it.
        self._untraced: list[str] = list(record.data.get("events", ()))

    @cached_property
    def turns(self) -> list[Message]:
        """The user's turns so far, and any earlier messages that came with them."""
        later = self.journal.starting("turn:")
        turns = [*self.record.context["turns"], *(later[key] for key in sorted(later, key=int))]
        return [message_of(turn) for turn in turns]

    @property
    def state(self) -> str:
        return self.record.state if self.has_own_states else self._state.state

    @property
    def has_own_states(self) -> bool:
        """A workflow's states take the place of `planning`, `executing` and the rest."""
        return PLACE in self.record.data

    def add_turn(self, message: Message) -> None:
        turn = turn_to_json(self.vault.message(message))
        self.save(f"turn:{len(self.journal.starting('turn:'))}", turn)

    def has_step(self, thread: str, position: int) -> bool:
        return f"step:{step_id(thread, position)}" in self.journal.entries

    async def step[Work: (Decided, ToolCalled)](
        self, thread: str, position: int, produce: Callable[[], Awaitable[Work]]
    ) -> Work:
        """The step at this place: from the journal if it is there, or else produced and saved."""
        key = f"step:{step_id(thread, position)}"
        event: Work
        if key in self.journal.entries:
            event = self.journal.get(key)
            if self.recovering:
                self._untraced.append(self.journal.entries[key])
                self._state.state = "planning" if event["kind"] == "decision" else "executing"
        else:
            self._in_flight += 1
            try:
                event = await produce()
            finally:
                self._in_flight -= 1
            fault_point("step_produced")
            self._save_step(key, event)
        self.steps.append(event)
        if self.meter.limits.max_seconds:
            self.meter.add_time(event["time"], event["latency_ms"] / 1000)
        return event

    def tell(self, event: MessageAdded) -> None:
        """Record a message that can be worked out again, and so needs no journal entry."""
        self.steps.append(event)
        if self.recovering or not self.has_step(event["thread"], event["position"] + 1):
            self.trace(event)

    def _save_step(self, key: str, event: Decided | ToolCalled) -> None:
        try:
            self._untraced.append(self.save(key, event))
        except Fenced:
            # The task is someone else's now, but what this write did must still be on record.
            if event.get("idempotency_key"):
                self.trace(event)
            raise
        fault_point("step_saved")
        if logger.isEnabledFor(logging.INFO):
            log_event(event)
        if self._in_flight:
            self.flush()

    def save(self, key: str, value: Any) -> str:
        """Journal a redacted, plain value, after the real values that it stands for."""
        if self.vault.unsaved:
            self._save_real_values()
        return self.journal.put(key, value)

    def _save_real_values(self) -> None:
        self.journal.put(f"vault:{secrets.token_hex(8)}", self.vault.unsaved)
        self.vault.unsaved = {}

    def checkpoint(self, changed: TaskRecord, *events: Mapping[str, Any]) -> None:
        """Save state, data and context at once, with the events that tell of the change.

        The fence rises, so that nobody who read the record before this can overwrite it.
        """
        record, lines = self.record, [dump_line(event) for event in events]
        if self.vault.unsaved:
            self._save_real_values()
        self.flush()
        fault_point("step_produced")
        changed.data["events"] = lines
        changed.fence, changed.updated_at = record.fence + 1, time.time()
        if not self.parts.store.swap(changed, record.fence):
            raise Fenced
        journal = Journal(self.parts.store, self.task_id, changed.fence, new=True)
        journal.entries = self.journal.entries
        self.record, self.journal = changed, journal
        fault_point("step_saved")
        self._untraced += lines
        self.flush()
        if logger.isEnabledFor(logging.INFO):
            for event in events:
                log_event(event)

    def begin(self, state: str, reason: str) -> None:
        """Call before slow work: enter its state, and put all that came before on record."""
        if state != self._state.state and PLACE not in self.record.data:
            self.trace(self.transition(state, reason))
        self.flush()

    def transition(self, state: str, reason: str) -> Transitioned:
        """Move the task's machine, and return the event for the caller to trace."""
        if PLACE in self.record.data:
            return self.transition_event(self.record.state, state, reason)
        left = self._state.state
        self._state.move(state)
        return self.transition_event(left, state, reason)

    def transition_event(self, left: str, entered: str, reason: str) -> Transitioned:
        self._moves += 1
        return {
            "kind": "transition",
            "task_id": self.task_id,
            "batch": self.batch,
            "time": time.time(),
            "number": self._moves,
            "from_state": left,
            "to_state": entered,
            "reason": reason,
            "status": status_in(entered),
        }

    def note(
        self, topic: str, step: str | None = None, *, note_id: str | None = None, **facts: Any
    ) -> None:
        """Trace a note at once. Of the notes with one `note_id`, the trace keeps the first."""
        self.queue_note(topic, step, note_id=note_id, **facts)
        self.flush()

    def queue_note(
        self, topic: str, step: str | None = None, *, note_id: str | None = None, **facts: Any
    ) -> None:
        """As `note`, but written by the next `begin` or `flush`."""
        event = self.note_event(topic, self.vault.value(plain(facts)), note_id)
        if step is not None:
            thread, _, position = step.rpartition("#")
            event |= {"thread": thread, "position": int(position)}
        self.trace(event)

    def note_event(
        self, topic: str, redacted: dict[str, Any], note_id: str | None = None
    ) -> dict[str, Any]:
        return {
            "kind": "note",
            "task_id": self.task_id,
            "batch": self.batch,
            "time": time.time(),
            "note_id": note_id or secrets.token_hex(6),
            "topic": topic,
            "facts": redacted,
        }

    def trace(self, event: Event | Mapping[str, Any]) -> None:
        """Queue an event. The next `begin` or `flush` writes it."""
        self._untraced.append(dump_line(event))
        if logger.isEnabledFor(logging.INFO):
            log_event(event)

    def flush(self) -> None:
        if self._untraced:
            lines, self._untraced = self._untraced, []
            self.parts.recorder.write_lines("\n".join(lines) + "\n")
