"""The parts that a message consists of, and a line of them that can be charged by prefix."""

import json
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from agentreach.protocol.tokens import estimate_tokens

Source = Literal[
    "instructions", "tool_schema", "user", "assistant", "tool_call", "tool_result", "unattributed"
]

MESSAGE_FRAME = 4
"""Tokens that a provider wraps around each message."""
CALL_FRAME = 8
IMAGE_TOKENS = 800
LARGEST_FIGURE = 10**9

lenient_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode

_SOURCE_OF_ROLE: dict[str, Source] = {
    "system": "instructions",
    "user": "user",
    "assistant": "assistant",
    "tool": "tool_result",
}


class Step(NamedTuple):
    """The columns of `steps` that the ledger reads."""

    tool_calls: list[dict[str, Any]] | None
    position: int
    parent: int
    role: str
    message_id: str
    text: str
    tool: str | None
    images: list[str] | None
    copied: bool | None
    purpose: str | None
    reused: bool | None
    model: str | None
    price_version: str | None
    instructions_hash: str | None
    tools_hash: str | None
    attempts: int | None
    input_tokens: int | None
    cached_input_tokens: int | None
    cache_write_tokens: int | None
    output_tokens: int | None
    reasoning_tokens: int | None
    cost_usd: float | None
    input_price: float | None
    cached_input_price: float | None
    cache_write_price: float | None
    output_price: float | None

    @classmethod
    def of(cls, row: Mapping[str, Any]) -> Step:
        return cls.read([row.get(name) for name in cls._fields])

    @classmethod
    def read(cls, values: list[Any]) -> Step:
        """What cannot be true becomes unknown, since one odd event must not stop a load."""
        if (calls := values[0]) is not None:
            listed = calls if isinstance(calls, list) else ()
            values[0] = [
                c for c in listed if isinstance(c, dict) and isinstance(c.get("name"), str)
            ]
        for index in _FIGURES:
            if values[index] and not 0 < values[index] < LARGEST_FIGURE:
                values[index] = None
        return cls._make(values)


_FIGURES = range(Step._fields.index("attempts"), len(Step._fields))


@dataclass(slots=True)
class Part:
    """A run of tokens with one source."""

    source: Source
    tool: str | None
    """For `tool_schema`, the hash of all the definitions."""
    position: int | None
    """The step that it belongs to. The instructions and schemas have none."""
    tokens: int
    firm: bool = False
    """Its size was reported or measured before, so it is not an estimate."""
    fleeting: bool = False
    """The trace does not show it, and the provider may stop counting it."""
    first: int = 0
    """Of the tokens charged, those sent for the first time."""
    charged: int = 0
    cached: int = 0
    cost: float = 0.0


def apportion(total: int, weights: Sequence[float]) -> list[int]:
    """Whole shares in proportion to the weights, which add up to exactly `total`."""
    if len(weights) == 1:
        return [total]
    if not (whole := sum(weights)):
        return apportion(total, [1] * len(weights)) if weights else []
    shares, given, running = [], 0, 0.0
    for weight in weights[:-1]:
        running += weight
        shares.append(round(total * running / whole) - given)
        given += shares[-1]
    return [*shares, total - given]


def resize(parts: Sequence[Part], total: int) -> None:
    if len(parts) == 1:
        parts[0].tokens = total
        return
    for part, tokens in zip(parts, apportion(total, [p.tokens for p in parts]), strict=True):
        part.tokens = tokens


def size_of(parts: Sequence[Part]) -> int:
    return parts[0].tokens if len(parts) == 1 else sum([part.tokens for part in parts])


def visible_parts(step: Step) -> list[Part]:
    """A message's text and each of its calls, with estimated sizes."""
    parts = []
    if step.text or step.images or not step.tool_calls:
        tokens = estimate_tokens(step.text) + IMAGE_TOKENS * len(step.images or ())
        source = _SOURCE_OF_ROLE.get(step.role, "unattributed")
        tool = step.tool if source == "tool_result" else None
        parts.append(Part(source, tool, step.position, tokens))
    for call in step.tool_calls or ():
        written = f"{call['name']}{call.get('broken_args') or lenient_json(call.get('args'))}"
        tokens = estimate_tokens(written) + CALL_FRAME
        parts.append(Part("tool_call", call["name"], step.position, tokens))
    return parts


def output_parts(decision: Step) -> list[Part]:
    """What a decision wrote. The parts add up to its reported output; reasoning is fleeting."""
    parts = visible_parts(decision)
    if decision.output_tokens is None:
        return parts
    output = decision.output_tokens
    source: Source = "assistant"
    if decision.reasoning_tokens is not None:
        hidden = min(decision.reasoning_tokens, output)
    else:
        # Far more than the trace shows: probably reasoning, but nobody said so.
        expected = size_of(parts)
        hidden = output - expected if output > 1.5 * expected + 30 * len(parts) else 0
        source = "unattributed"
    resize(parts, output - hidden)
    if hidden:
        parts.insert(0, Part(source, None, decision.position, hidden, fleeting=True))
    return parts


class Line:
    """Parts in the order that they are sent.

    Charging a prefix only marks its last part. The marks are handed down as parts are taken off,
    so a decision costs the same work however long its context is.
    """

    def __init__(self, settled: list[Part]) -> None:
        self.parts: list[Part] = []
        self.tokens = 0
        self._ends: list[int] = []
        self._marks: list[list[Any]] = []
        self._settled = settled

    def push(self, part: Part) -> None:
        self.tokens += part.tokens
        self.parts.append(part)
        self._ends.append(self.tokens)
        self._marks.append([0, 0, 0.0])

    def charge(self, length: int, sends: int, hits: int, price: float) -> None:
        """Count each of the first `length` tokens as sent, read from a cache and paid for."""
        if not length:
            return
        index = bisect_left(self._ends, length)
        mark = self._marks[index]
        mark[0] += sends
        mark[1] += hits
        mark[2] += price
        if beyond := self._ends[index] - length:
            part = self.parts[index]
            part.charged -= sends * beyond
            part.cached -= hits * beyond
            part.cost -= price * beyond

    def cut(self, length: int) -> None:
        """Keep the first `length` parts, and settle what the others were charged."""
        if length >= len(self.parts):
            return
        sends, hits, price = 0, 0, 0.0
        while len(self.parts) > length:
            part, mark = self.parts.pop(), self._marks.pop()
            sends, hits, price = sends + mark[0], hits + mark[1], price + mark[2]
            part.charged += sends * part.tokens
            part.cached += hits * part.tokens
            part.cost += price * part.tokens
            if part.charged:
                part.first = min(part.first, part.charged)
                self._settled.append(part)
        del self._ends[length:]
        self.tokens = self._ends[-1] if length else 0
        self.charge(self.tokens, sends, hits, price)
