"""Turn one conversation into step events, at constant work for each step."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from agentreach.pricing import PriceList
from agentreach.protocol.canonical import canonical_json, digest
from agentreach.protocol.events import (
    CallStatus,
    Decided,
    MessageAdded,
    Purpose,
    StepEvent,
    ToolCalled,
)
from agentreach.protocol.messages import (
    EMPTY_HISTORY,
    NO_USAGE,
    Message,
    Reply,
    ToolCall,
    ToolDefinition,
    Usage,
    extend_history,
)


@dataclass(frozen=True, slots=True)
class Preamble:
    """The two parts of a context that come before its history. An unknown part has no hash."""

    instructions: str
    tools: tuple[ToolDefinition, ...]
    tools_json: str
    instructions_hash: str | None
    tools_hash: str | None

    @classmethod
    def of(cls, instructions: str | None, tools: Sequence[ToolDefinition] | None) -> Preamble:
        tools_json = "" if tools is None else canonical_json([tool.to_json() for tool in tools])
        return cls(
            instructions or "",
            tuple(tools or ()),
            tools_json,
            None if instructions is None else digest(instructions),
            None if tools is None else digest(tools_json),
        )


def message_of(step: Any) -> Message:
    """The message in a step, whether an event or a row with its JSON parsed."""
    return Message(
        step["role"],
        step["text"],
        [ToolCall(**call) for call in step.get("tool_calls") or ()],
        step.get("call_id"),
        step.get("tool"),
        step.get("images") or (),
        step.get("provider_data"),
    )


class Transcript:
    """One thread of a task. Its messages must already be redacted.

    `message`, `decision` and `tool_call` only build events; `add` makes one part of the history.
    """

    def __init__(self, task_id: str, batch: str, thread: str = "") -> None:
        self._place = {"task_id": task_id, "batch": batch, "thread": thread}
        self.thread = thread
        self.next_position = 0
        self.messages: list[Message] = []
        """The history that the next decision sees."""
        self._links = [(-1, EMPTY_HISTORY, 0)]
        """Position, history hash and characters so far: at the start, then after each message."""

    @property
    def history_hash(self) -> str:
        return self._links[-1][1]

    def add(self, step: StepEvent, message: Message | None = None) -> None:
        message = message or message_of(step)
        _, history_hash, characters = self._links[-1]
        characters += len(message.text)
        for call in message.tool_calls:
            characters += len(call.name) + len(str(call.args))
        self._links.append(
            (step["position"], extend_history(history_hash, step["message_id"]), characters)
        )
        self.messages.append(message)
        self.next_position = step["position"] + 1

    def rewind(self, length: int) -> None:
        """Keep only the first messages in the history. Later steps branch off from there."""
        del self.messages[length:], self._links[length + 1 :]

    def message(self, message: Message, time: float | None = None) -> MessageAdded:
        event: MessageAdded = self._step("message", message, message.id, time)
        return event

    def decision(
        self, reply: Reply, preamble: Preamble, time: float | None, purpose: Purpose = "agent"
    ) -> Decided:
        action = reply.message.action
        event: Decided = self._step("decision", reply.message, reply.message.id_given(action), time)
        _, history_hash, characters = self._links[-1]
        parts = f"{preamble.instructions_hash}/{preamble.tools_hash}/{history_hash}"
        event["purpose"] = purpose
        event["context_hash"] = digest(parts)
        event["history_hash"] = history_hash
        event["action_hash"] = digest(action)
        event["context_messages"] = len(self.messages)
        event["context_chars"] = characters + len(preamble.instructions) + len(preamble.tools_json)
        if preamble.instructions_hash:
            event["instructions_hash"] = preamble.instructions_hash
        if preamble.tools_hash:
            event["tools_hash"] = preamble.tools_hash
        if reply.model:
            event["model"] = reply.model
        if reply.stop_reason:
            event["stop_reason"] = reply.stop_reason
        if reply.usage is not NO_USAGE:
            for name in Usage.__dataclass_fields__:
                if (count := getattr(reply.usage, name)) is not None:
                    event[name] = count  # type: ignore[literal-required]
        return event

    def tool_call(
        self, call: ToolCall, result: str, status: CallStatus, time: float | None, index: int = 0
    ) -> ToolCalled:
        """`index` is the call's place among those of its decision that are not added yet."""
        message = Message("tool", result, (), call.id, call.name)
        event: ToolCalled = self._step("tool_call", message, message.id_given("[]"), time)
        if index:
            event["position"] += index
            event["parent"] = event["position"] - 1
        event["args"] = call.args
        event["status"] = status
        return event

    def _step(self, kind: str, message: Message, message_id: str, time: float | None) -> Any:
        event: dict[str, Any] = {
            "kind": kind,
            **self._place,
            "position": self.next_position,
            "parent": self._links[-1][0],
            "role": message.role,
            "message_id": message_id,
            "text": message.text,
        }
        if time is not None:
            event["time"] = time
        if message.tool_calls:
            event["tool_calls"] = [call.to_json() for call in message.tool_calls]
        if message.tool:
            event["tool"] = message.tool
        if message.tool_call_id:
            event["call_id"] = message.tool_call_id
        if message.images:
            event["images"] = list(message.images)
        if message.provider_data:
            event["provider_data"] = message.provider_data
        return event


def add_cost(event: Decided, reply: Reply, prices: PriceList, asked_model: str | None) -> None:
    """Price a decision. A recorded cost wins, but a recorded 0 beside tokens means unknown."""
    usage = reply.usage
    if usage.input_tokens is not None and not reply.is_uncounted:
        rates = prices.rates(
            reply.model,
            asked_model,
            input_tokens=usage.input_tokens,
            time=event.get("time"),
            tier=usage.service_tier,
        )
        if rates:
            event["input_price"] = rates.input
            event["cached_input_price"] = rates.cached_input
            event["cache_write_price"] = rates.write_rate(usage)
            event["output_price"] = rates.output
            if (cost := rates.cost(usage)) is not None:
                event["cost_usd"], event["price_version"] = cost, rates.version
    if reply.cost_usd:
        event["cost_usd"], event["price_version"] = reply.cost_usd, "recorded"
