"""One decision: exactly what the model saw, what of that was new, and what it chose."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from agentreach.analysis import wording as say
from agentreach.analysis.cost.contexts import context_tokens
from agentreach.analysis.result import Result
from agentreach.analysis.trace.timeline import Entry, place_name
from agentreach.protocol.canonical import dump_json
from agentreach.tracing.reading import TaskTrace
from agentreach.tracing.store import Row

_NOT_RECORDED = "not recorded"


class Seen(NamedTuple):
    """A part of a context: the instructions, the tool definitions or a message."""

    position: int | None
    role: str
    tool: str | None
    text: str
    tool_calls: list[Row]
    images: list[str]
    tokens: int
    """Its share of the decision's input, by estimated size."""
    new: bool
    """The thread's previous decision did not see it."""

    @property
    def content(self) -> str:
        calls = [
            f"{call['name']}({call.get('broken_args') or dump_json(call.get('args', {}))})"
            for call in self.tool_calls
        ]
        images = [f"[image {say.shortened(url, 120)}]" for url in self.images]
        return "\n".join(filter(None, [self.text, *calls, *images]))


@dataclass(frozen=True, repr=False)
class Decision(Result):
    html_view = "decision.decision"

    trace: TaskTrace
    entry: Entry

    @cached_property
    def _previous(self) -> Row | None:
        step = self.entry.step
        earlier = (
            other
            for other in reversed(self.trace.steps)
            if other["thread"] == step["thread"] and other["position"] < step["position"]
        )
        return next((other for other in earlier if other.get("purpose") == step["purpose"]), None)

    @cached_property
    def _seen_before(self) -> Counter[str]:
        """By content, since a context that was rebuilt holds copies at other positions."""
        history = self.trace.history(self._previous) if self._previous else []
        return Counter(message["message_id"] for message in history)

    @cached_property
    def context(self) -> list[Seen]:
        """In the order sent. The tokens add up to the input, where that was reported."""
        step, tokens = self.entry.step, Counter[int | str]()
        for part in context_tokens(self.trace, step):
            tokens[part.source if part.position is None else part.position] += part.tokens
        parts = []
        for role, source, key in (
            ("instructions", "instructions", "instructions_hash"),
            ("tool definitions", "tool_schema", "tools_hash"),
        ):
            if text := self.trace.definitions.get(step.get(key, "")):
                new = self._previous is None or self._previous.get(key) != step[key]
                parts.append(Seen(None, role, None, text, [], [], tokens.pop(source, 0), new))
        unmatched = self._seen_before.copy()
        for message in self.trace.history(step):
            unmatched[message["message_id"]] -= 1
            new = unmatched[message["message_id"]] < 0
            parts.append(seen(message, tokens.pop(message["position"], 0), new))
        if rest := tokens.total():
            why = "Input that the trace does not hold, such as tool definitions."
            parts.append(Seen(None, _NOT_RECORDED, None, why, [], [], rest, False))
        return parts

    @property
    def dropped(self) -> int:
        """How many messages the previous decision saw and this one did not."""
        now = Counter(message["message_id"] for message in self.trace.history(self.entry.step))
        return (self._seen_before - now).total()

    @property
    def reply(self) -> Seen:
        return seen(self.entry.step, self.entry.step.get("output_tokens", 0), True)

    @property
    def title(self) -> str:
        step = place_name(self.entry.place)
        return f"{self.entry.name.capitalize()} (step {step}) of task {self.trace.id}"

    @property
    def overview(self) -> str:
        step = self.entry.step
        total = sum(part.tokens for part in self.context)
        new = sum(part.tokens for part in self.context if part.new)
        text = f"{total:,} input tokens" + " (estimated)" * ("input_tokens" not in step)
        text += f", about {new:,} of them new"
        if "cached_input_tokens" in step:
            text += f" and {step['cached_input_tokens']:,} cached"
        text += f". Output {say.number(step.get('output_tokens'))}"
        text += f", cost {say.dollars(step.get('cost_usd'))}"
        text += "".join(f", {step[name]}" for name in ("model",) if name in step) + "."
        if dropped := self.dropped:
            text += f" {say.counted(dropped, 'earlier message')} left the context."
        return text

    def _records(self) -> list[Row]:
        return [part._asdict() for part in self.context]

    def to_json(self) -> dict[str, Any]:
        calls = self.entry.step.get("tool_calls", [])
        own = {"task_id": self.trace.id, **self.entry.record(), "tool_calls": calls}
        return own | {"dropped_messages": self.dropped, "context": self._records()}

    def __str__(self) -> str:
        blocks = [f"{self.title}\n{self.overview}"]
        for part in self.context:
            name = " ".join(str(word) for word in part[:3] if word is not None)
            blocks.append(f"-- {name}: {part.tokens:,} tokens{', new' * part.new}\n{part.content}")
        return "\n\n".join([*blocks, f"== It chose\n{self.reply.content}"])


def seen(message: Row, tokens: int = 0, new: bool = False) -> Seen:
    return Seen(
        message["position"],
        message["role"],
        message.get("tool"),
        message["text"],
        message.get("tool_calls", []),
        message.get("images", []),
        tokens,
        new,
    )
