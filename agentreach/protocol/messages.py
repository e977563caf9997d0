"""What passes between an agent and a model, in one shape for every provider."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from agentreach.protocol.canonical import canonical_json, digest, plain

Role = Literal["system", "user", "assistant", "tool"]
StopReason = Literal["stop", "tool_calls", "length", "refusal", "pause", "error"]

EMPTY_HISTORY = digest("")


@dataclass(slots=True)
class ToolCall:
    """A model's request to run a tool."""

    name: str
    args: dict[str, Any] = field(default_factory=dict)
    id: str | None = None
    broken_args: str | None = None
    """What the model wrote, when that was not a JSON object. `args` is then empty."""

    @classmethod
    def parse(cls, name: str, arguments: Any, id: str | None = None) -> ToolCall:
        """Build a call from arguments as providers give them: JSON text, an object or nothing."""
        if isinstance(arguments, str):
            try:
                args = plain(json.loads(arguments.strip() or "{}"))
            except ValueError, RecursionError:
                return cls(name, {}, id, arguments)
        else:
            args = plain(arguments)
        if isinstance(args, dict | None):
            return cls(name, args or {}, id)
        return cls(name, {}, id, arguments if isinstance(arguments, str) else json.dumps(args))

    @property
    def signature(self) -> str:
        """Equal for equal calls, whatever their ids and key order."""
        arguments = self.args if self.broken_args is None else self.broken_args
        return canonical_json([self.name, arguments])

    def to_json(self) -> dict[str, Any]:
        fields = {"name": self.name, "args": self.args, "id": self.id}
        return fields if self.broken_args is None else {**fields, "broken_args": self.broken_args}


@dataclass(slots=True)
class Message:
    """One message of a conversation."""

    role: Role
    text: str = ""
    tool_calls: Sequence[ToolCall] = ()
    tool_call_id: str | None = None
    """On a tool's result: the call that it answers."""
    tool: str | None = None
    """On a tool's result: the tool's name."""
    images: Sequence[str] = ()
    """URLs, which may be `data:` URLs."""
    provider_data: dict[str, Any] | None = None
    """What a provider wants back unchanged, such as signed reasoning. It is never hashed."""

    @property
    def action(self) -> str:
        """The calls as canonical JSON. All text-only replies are the same action."""
        return f"[{','.join([call.signature for call in self.tool_calls])}]"

    @property
    def id(self) -> str:
        """The hash of what the message says. Generated ids and key order are left out."""
        return self.id_given(self.action)

    def id_given(self, action: str) -> str:
        images = canonical_json(self.images) if self.images else ""
        return digest(f"{self.role}\n{action}\n{images}\n{self.text}")


@dataclass(frozen=True, slots=True)
class ToolDefinition:
    """A tool as a model is told of it."""

    name: str
    description: str
    parameters: dict[str, Any]

    def to_json(self) -> dict[str, Any]:
        return {"name": self.name, "description": self.description, "parameters": self.parameters}


@dataclass(frozen=True, slots=True)
class Usage:
    """Token counts as the provider reported them. None means unknown, which is not zero."""

    input_tokens: int | None = None
    """Includes tokens read from and written to a cache."""
    output_tokens: int | None = None
    """Includes reasoning."""
    cached_input_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None
    cache_write_1h_tokens: int | None = None
    """The part of the cache writes that is kept for an hour."""
    service_tier: str | None = None
    """The tier that the tokens are billed at, unless it is the standard one."""


NO_USAGE = Usage()


@dataclass(slots=True)
class Reply:
    """A model's answer to one request."""

    message: Message
    usage: Usage = NO_USAGE
    stop_reason: StopReason | None = None
    model: str | None = None
    """The exact version that answered, when the provider names it."""
    cost_usd: float | None = None
    """The cost, when the provider or the imported log states it."""

    @property
    def is_uncounted(self) -> bool:
        """Servers that do not count report zeros, but no answer is made of no tokens."""
        is_blank = self.usage.input_tokens == 0 and not self.usage.output_tokens
        return is_blank and bool(self.message.text or self.message.tool_calls)


def extend_history(history_hash: str, message_id: str) -> str:
    return digest(history_hash + message_id)


def hash_history(messages: Iterable[Message]) -> str:
    history_hash = EMPTY_HISTORY
    for message in messages:
        history_hash = extend_history(history_hash, message.id)
    return history_hash
