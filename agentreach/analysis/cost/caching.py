"""Find what kept the start of a context from being read from the provider's cache."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from itertools import pairwise

from agentreach.analysis.cost.contexts import Sample, Thread
from agentreach.analysis.wording import shortened
from agentreach.tracing.ledger.charges import Bill
from agentreach.tracing.store import Row

SHORTEST_CACHED = 1024
"""Providers cache no prefix of fewer tokens."""
CACHE_LIFETIME = timedelta(minutes=5)
BLOCK_TOKENS = 256
"""Caches work in blocks, so a hit may fall this far short without anything being wrong."""

REMEDIES = {
    "tools": ("the tools on offer change within a task", "Offer the same tools at every turn."),
    "instructions": (
        "the instructions change within a task",
        "Move what changes into the latest message.",
    ),
    "model": ("the model changes within a task", "Each model has its own cache; keep to one."),
    "history": ("earlier messages are trimmed or rewritten", "Trim more at a time, less often."),
    "idle": (
        "over five minutes pass between two decisions",
        "Ask the provider for a longer cache lifetime.",
    ),
    "unused": (
        "an unchanged prefix is not read from it",
        "Check that caching is on, and that a task's requests all reach the same cache.",
    ),
    "personal": (
        "the instructions differ from task to task",
        "Put what differs in the first message, after the text that all tasks share.",
    ),
}


@dataclass(frozen=True)
class Miss:
    """Tokens that were sent before, and paid for in full again."""

    cause: str
    task_id: str
    tokens: int
    cost_usd: float
    evidence: str = ""


def find_misses(sample: Sample) -> Iterator[Miss]:
    for thread in sample.threads:
        for earlier, later in pairwise(thread.bills):
            if miss := _miss_between(thread, earlier, later):
                yield miss
    yield from _misses_across_tasks(sample)


def _miss_between(thread: Thread, earlier: Bill, later: Bill) -> Miss | None:
    repeated = min(earlier.input_tokens, later.input_tokens)
    lost = repeated - later.cached_tokens
    if repeated < SHORTEST_CACHED or lost <= BLOCK_TOKENS:
        return None
    before, after = (thread.steps[bill.decision.position] for bill in (earlier, later))
    cause = _cause(thread, before, after)
    implied = after.get("price_version") == "recorded" and "input_price" in after
    if "cached_input_tokens" not in after and not implied:
        if cause in ("idle", "unused"):
            return None
        if cause == "history":
            # Nothing says what was read, but the instructions and schemas were unchanged.
            lost -= max(part.tokens for part in thread.parts[None]) if None in thread.parts else 0
    texts = [thread.trace.definitions.get(s.get("instructions_hash", "")) for s in (before, after)]
    evidence = _first_difference(texts) if cause == "instructions" else ""
    return _miss(cause, thread, later, lost, evidence) if lost > 0 else None


def _miss(cause: str, thread: Thread, bill: Bill, tokens: int, evidence: str) -> Miss:
    paid = bill.write_price if bill.written_tokens >= tokens else bill.input_price
    return Miss(cause, thread.trace.id, tokens, tokens * (paid - bill.cached_price), evidence)


def _cause(thread: Thread, before: Row, after: Row) -> str:
    for column in ("model", "tools_hash", "instructions_hash"):
        if before.get(column) != after.get(column):
            return column.removesuffix("_hash")
    position = after["parent"]
    while position > before["parent"] and position in thread.steps:
        position = min(thread.steps[position]["parent"], position - 1)
    if position != before["parent"]:
        return "history"
    timed = "time" in before and "time" in after
    return "idle" if timed and after["time"] - before["time"] > CACHE_LIFETIME else "unused"


def _misses_across_tasks(sample: Sample) -> Iterator[Miss]:
    """A time or a name near the top of the instructions spoils all that follows it."""
    openings = [
        (thread, text)
        for thread in sample.threads
        if thread.bills[0].decision.purpose == "agent"
        and (text := thread.trace.definitions.get(thread.bills[0].decision.instructions_hash or ""))
    ]
    seen: set[str] = set()
    for (other, earlier), (thread, text) in pairwise(openings):
        seen.add(earlier)
        if text in seen or other.trace is thread.trace:
            continue
        lines = set(earlier.splitlines())
        spoilt = text[_common_start(earlier, text) :]
        shared = sum(len(line) for line in spoilt.splitlines() if line in lines)
        shared = max(shared, _common_start(earlier[::-1], spoilt[::-1]))
        sizes = [
            part.tokens for part in thread.parts.get(None, ()) if part.source == "instructions"
        ]
        bill = thread.bills[0]
        lost = min(sum(sizes[:1]) * shared // len(text), bill.input_tokens - bill.cached_tokens)
        if bill.input_tokens >= SHORTEST_CACHED and lost > BLOCK_TOKENS:
            yield _miss("personal", thread, bill, lost, _first_difference([earlier, text]))


def _common_start(a: str, b: str) -> int:
    differences = (at for at, (x, y) in enumerate(zip(a, b, strict=False)) if x != y)
    return next(differences, min(len(a), len(b)))


def _first_difference(texts: list[str | None]) -> str:
    if not (texts[0] and texts[1]):
        return ""
    at = _common_start(texts[0], texts[1])
    excerpt = shortened(" ".join(texts[1][max(at - 30, 0) : at + 40].split()), 70)
    return f"They first differ at character {at:,}, in “{excerpt}”."
