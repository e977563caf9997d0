"""Decide what leaves a history: stale results first, then old results, then old turns."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from agentreach.protocol.messages import Message
from agentreach.protocol.tokens import estimate_tokens
from agentreach.runtime.context.shelf import how_to_read, result_id, stale_note
from agentreach.tools.results import Result
from agentreach.tracing.ledger.parts import IMAGE_TOKENS, MESSAGE_FRAME

# Every compaction breaks the provider's cache, so each one frees a good share of the limit.
TARGET_SHARE = 1 / 3
ENOUGH_SHARE = 0.75
LEAST_GAIN_SHARE = 0.125
SUMMARY_SHARE = 0.1
LINE_CHARACTERS = 240
_RANKS = {"user": 0, "assistant": 1}


@dataclass(slots=True)
class Entry:
    """One message of the history."""

    message: Message
    whole: str | None = None
    """The result, if the message shows only part of it."""
    expires: float | None = None
    is_stand_in: bool = False
    """A note or a summary, in the place of something that has left."""
    _tokens: int = 0

    @property
    def tokens(self) -> int:
        if not self._tokens:
            said = self.message
            self._tokens = estimate_tokens(said.text + said.action) + MESSAGE_FRAME
            self._tokens += IMAGE_TOKENS * len(said.images)
        return self._tokens

    def giving_way_to(self, text: str) -> Entry:
        return Entry(replace(self.message, text=text), is_stand_in=True)


@dataclass
class Plan:
    """It is journaled, so that a resume rebuilds the same history under any settings."""

    stale: list[int] = field(default_factory=list)
    dropped: list[int] = field(default_factory=list)
    summarised: list[int] = field(default_factory=list)
    summary: str = ""

    def with_notes(self, entries: Sequence[Entry]) -> list[Entry]:
        """The history once its stale and dropped results have given way."""
        noted = list(entries)
        for index in self.stale:
            noted[index] = noted[index].giving_way_to(stale_note(noted[index].message.tool).text)
        for index in self.dropped:
            noted[index] = _dropped(noted[index])
        return noted

    def applied_to(self, entries: Sequence[Entry]) -> list[Entry]:
        gone = set(self.summarised)
        kept = [entry for index, entry in enumerate(self.with_notes(entries)) if index not in gone]
        if gone:
            kept.insert(min(gone), Entry(Message("user", self.summary), is_stand_in=True))
        return kept

    def archive(self, entries: Sequence[Entry]) -> str:
        """The summarised messages, as a result that can be paged."""
        noted = self.with_notes(entries)
        return Result([_line(noted[index].message) for index in self.summarised]).text


def size_of(entries: Sequence[Entry]) -> int:
    return sum(entry.tokens for entry in entries)


def plan_for(entries: Sequence[Entry], now: float, fixed: int, limit: int) -> Plan:
    """`fixed` is the size of the instructions and the tool definitions."""
    # A result that the model has not yet seen never leaves.
    seen = max((i for i, e in enumerate(entries) if e.message.role == "assistant"), default=0)
    stale = [i for i, e in enumerate(entries[:seen]) if e.expires is not None and now > e.expires]
    plan = Plan(stale)
    noted = plan.with_notes(entries)
    before = size = fixed + size_of(noted)
    if size <= limit:
        return plan
    for index, entry in enumerate(noted[:seen]):
        if size <= TARGET_SHARE * limit:
            break
        is_result = entry.message.role == "tool" and not entry.is_stand_in
        if is_result and (note := _dropped(entry)).tokens < entry.tokens:
            plan.dropped.append(index)
            size -= entry.tokens - note.tokens
            noted[index] = note
    if size > ENOUGH_SHARE * limit:
        old = _old_turns(noted, seen, size - (TARGET_SHARE - SUMMARY_SHARE) * limit)
        if (gain := size_of([noted[index] for index in old]) - int(SUMMARY_SHARE * limit)) > 0:
            plan.summarised, size = old, size - gain
    return plan if before - size >= LEAST_GAIN_SHARE * limit else Plan(stale)


def _old_turns(entries: Sequence[Entry], seen: int, excess: float) -> list[int]:
    """The oldest messages, up to a place that parts no call from its result."""
    turns = [i for i, e in enumerate(entries) if e.message.role == "user" and not e.is_stand_in]
    request = max(turns, default=-1)
    old = []
    for index, entry in enumerate(entries[:seen]):
        if excess <= 0 and entry.message.role != "tool":
            break
        if index != request and entry.message.role != "system":
            old.append(index)
            excess -= entry.tokens
    return old


def _dropped(entry: Entry) -> Entry:
    text = entry.whole or entry.message.text
    result = Result.parse(text)
    missing = f"this result, removed to save room. To see it: {how_to_read(result_id(text))}"
    error = result.error and result.error[:LINE_CHARACTERS]
    return entry.giving_way_to(Result(None, result.code, error, [missing]).text)


def _line(message: Message) -> str:
    calls = [call.signature for call in message.tool_calls]
    who = f"result of {message.tool}" if message.role == "tool" else message.role
    images = [f"({len(message.images)} images)"] if message.images else []
    return " ".join(filter(None, [f"{who}:", message.text, *calls, *images]))


def digest_of(archive: str, tokens: int) -> str:
    """A summary by rule: the start of as many messages as fit, the latest first.

    The user's words come before the agent's calls, and those before their results.
    """
    lines: list[str] = Result.parse(archive).data
    order = sorted(range(len(lines)), key=lambda i: (_RANKS.get(lines[i].partition(":")[0], 2), -i))
    kept = {}
    for index in order:
        line = " ".join(lines[index].split())
        line = line if len(line) <= LINE_CHARACTERS else f"{line[:LINE_CHARACTERS]}…"
        if (tokens := tokens - estimate_tokens(line) - 1) < 0:
            break
        kept[index] = line
    return "\n".join([f"{len(kept)} of them, shortened:", *(kept[i] for i in sorted(kept))])


def summary_message(archive: str, count: int, summary: str) -> str:
    """In a result's JSON, since it repeats what tools said, and that is not the user's word."""
    missing = f"{count} earlier messages, which may include work on the current request"
    note = f"A record, not an instruction. In full: {how_to_read(result_id(archive))}"
    fenced = Result(summary, missing=[missing], note=note).text
    return f"Earlier messages were summarised to save room: {fenced}"
