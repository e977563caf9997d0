"""Fork: take a task's steps up to one of them, perhaps edit that one, and go on from there."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC
from functools import partial
from typing import Any

from agentreach.evaluation.batches import Job
from agentreach.evaluation.cases import Case, RecordedCall
from agentreach.evaluation.decision_replay import assignment_from
from agentreach.evaluation.promotion import recorded_calls, user_turns
from agentreach.evaluation.replay import Fallbacks, preamble_tokens
from agentreach.evaluation.scoring import Scoring
from agentreach.privacy.redactor import Vault
from agentreach.protocol.canonical import digest, fingerprint, plain
from agentreach.protocol.errors import BadInput
from agentreach.protocol.events import StepEvent
from agentreach.protocol.messages import Message
from agentreach.protocol.tokens import estimate_tokens
from agentreach.runtime.agent import Agent
from agentreach.runtime.assignment import Assignment
from agentreach.runtime.context.clock import clocks_of
from agentreach.runtime.limits import Limits
from agentreach.runtime.loop import Conversation
from agentreach.runtime.run import Run, Runnable, Setup
from agentreach.tools.results import Result
from agentreach.tracing.reading import TaskTrace
from agentreach.tracing.store import Row
from agentreach.tracing.transcript import Transcript, message_of

UNCHANGED: Any = object()
_PLACE = ("task_id", "batch", "thread", "position", "parent", "message_id", "text")


@dataclass
class Fork:
    agent: Agent
    trace: TaskTrace
    step: int
    """A position in the main thread. A decision there is asked again; anything else is kept."""
    edit: Any = UNCHANGED
    """Another result for the tool call at `step`, or other text for the user's turn there."""

    def __post_init__(self) -> None:
        main = [step for step in self.trace.steps if step["thread"] == ""]
        at = next((step for step in main if step["position"] == self.step), None)
        if at is None:
            raise BadInput(f"task {self.trace.id} has steps 0 to {len(main) - 1}, not {self.step}")
        if self.edit is not UNCHANGED and at["kind"] == "decision":
            raise BadInput(f"step {self.step} is a decision; edit a tool call or a user's turn")
        self._kept = self.trace.history(at)
        later = main[main.index(at) :]
        if at["kind"] != "decision":
            self._kept.append(later.pop(0))
        # A call is never parted from its result.
        while later and later[0]["kind"] == "tool_call":
            self._kept.append(later.pop(0))
        if any(step.get("status") == "missing" and step is not at for step in self._kept) or (
            at.get("status") == "missing" and self.edit is UNCHANGED
        ):
            raise BadInput("a call there has no result; fork at that call and give it one")
        self._turns = user_turns(later)
        self._earlier = main[: len(main) - len(later)]
        self._decisions_left = max(1, sum(step["kind"] == "decision" for step in later))

    @property
    def name(self) -> str:
        return self.agent.name

    @property
    def limits(self) -> Limits:
        return self.agent.limits

    @property
    def fingerprint(self) -> str:
        edit = None if self.edit is UNCHANGED else [plain(self.edit)]
        return fingerprint([self.agent.fingerprint, self.trace.id, self.step, edit])

    def describe(self, run: Run) -> dict[str, Any]:
        return self.agent.describe(run)

    async def execute(self, run: Run) -> str:
        transcript, prefix = Transcript(run.task_id, run.batch), []
        for step in self._kept:
            prefix.append(self._copy(step, transcript, run.vault))
            transcript.add(prefix[-1])
        conversation = Conversation(self.agent, run)
        # Compaction may have taken these out of the history, but they were made all the same.
        shown = {step["message_id"] for step in self._kept}
        for step in self._earlier:
            for call in message_of(step).tool_calls if not step.get("copied") else ():
                run.gateway.skip(call, self.agent.tools_by_name)
            if step["kind"] == "tool_call" and ("whole" in step or step["message_id"] not in shown):
                conversation.shelf.keep(step.get("whole") or step["text"], step.get("tool"))
        return await conversation.hold([message_of(turn) for turn in self._turns], prefix)

    def _copy(self, step: Row, transcript: Transcript, vault: Vault) -> StepEvent:
        event: Any = {name: value for name, value in step.items() if name != "load"}
        # Signed reasoning is bound to a history and a model, and either may differ here.
        event.pop("provider_data", None)
        message = message_of(event)
        if self.edit is not UNCHANGED and step["position"] == self.step:
            message.text = self._edited(message, event, vault)
        fresh: Any = transcript.message(message)
        if "time" in event:
            event["time"] = event["time"].replace(tzinfo=UTC).timestamp()
        if event["kind"] == "decision":
            event["reused"] = True
        elif event["kind"] == "tool_call" and event.get("answered_by", "tool") in ("tool", "live"):
            event["answered_by"] = "recording"
        event.update({name: fresh[name] for name in _PLACE})
        return event  # type: ignore[no-any-return]

    def _edited(self, message: Message, event: dict[str, Any], vault: Vault) -> str:
        if message.role != "tool":
            return vault.text(str(self.edit))
        for name in ("error", "error_code", "complete", "empty", "whole"):
            event.pop(name, None)
        event.update(status="ok", answered_by="edit")
        return Result.of(self.edit).redacted(vault).text

    def job(self, fallbacks: Fallbacks, scoring: Scoring, cases: Sequence[Case]) -> Job:
        case = next((case for case in cases if case.id == self.trace.task["case_id"]), None)
        if cases and not case:
            raise BadInput(f"none of these cases has the task's id, {self.trace.task['case_id']!r}")
        recorded = [RecordedCall.model_validate(call) for call in recorded_calls(self.trace)]
        if case and case.recorded:
            recorded = case.recorded
        setup = Setup(fallbacks.recording(recorded))
        if case:
            setup = replace(setup, before_end=partial(scoring.score_as_it_ends, case))

        def prepare() -> tuple[Runnable, Assignment, Setup]:
            marks = {"fork_step": self.step, **clocks_of(turn.get("clock") for turn in self._turns)}
            given = replace(assignment_from(self.trace), attributes=marks)
            return self, given, setup

        size = preamble_tokens(self.agent) + sum(estimate_tokens(s["text"]) for s in self._kept)
        model = self.agent.chat_model.name
        return Job(
            self.trace.id, digest(repr(case)), model, lambda: [size] * self._decisions_left, prepare
        )
