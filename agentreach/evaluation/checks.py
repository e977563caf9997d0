"""The built-in checks of an attempt against a case's expectations."""

import json
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from agentreach.evaluation.cases import Case
from agentreach.evaluation.expectations import CallPattern, Expectations, is_found
from agentreach.protocol.canonical import canonical_json
from agentreach.protocol.contracts import breaches
from agentreach.protocol.scores import Score as Score
from agentreach.runtime.questions import unfenced


@dataclass(frozen=True, slots=True)
class CallMade:
    tool: str
    args: dict[str, Any]
    status: str
    result: str
    """As the model saw it."""
    is_write: bool
    ran: bool
    """False when the gateway stopped it, or answered it as a repeat."""

    def __str__(self) -> str:
        return f"{self.tool}({canonical_json(self.args)})"


@dataclass(frozen=True, slots=True)
class Attempt:
    """What a scorer is given. Values that the case holds in the clear are in the clear here."""

    case: Case
    output: str
    """The last answer."""
    answers: list[str]
    """The answer to each of the user's turns."""
    tool_calls: list[CallMade]
    steps: int
    """Decisions."""
    cost_usd: float | None


Named = Iterator[tuple[str, Score]]


def _verdict(problem: object) -> Score:
    return Score(False, str(problem)) if problem else Score(True)


def _in_time(scores: Named) -> Named:
    try:
        yield from scores
    except TimeoutError as error:
        yield "patterns", Score(None, str(error))


def check(attempt: Attempt, expect: Expectations) -> Named:
    yield from _in_time(_check_text(attempt, expect))
    yield from _in_time(_check_calls(attempt.tool_calls, expect))
    if (most := expect.max_steps) is not None:
        yield "max_steps", Score(attempt.steps <= most, f"took {attempt.steps}", attempt.steps)
    if (budget := expect.max_cost_usd) is not None:
        cost = attempt.cost_usd
        unknown = Score(None, "the cost is unknown")
        yield (
            "max_cost_usd",
            unknown if cost is None else Score(cost <= budget, f"${cost:.4f}", cost),
        )


def _folded(text: str) -> str:
    """Pasted text may have no-break spaces, or accents as separate characters."""
    return unicodedata.normalize("NFKC", text).casefold()


def _check_text(attempt: Attempt, expect: Expectations) -> Named:
    said, answer = _folded("\n".join(attempt.answers)), f"the answer was {attempt.output!r}"
    for text in expect.contains:
        yield f"contains {text!r}", _verdict(_folded(text) not in said and answer)
    for text in expect.not_contains:
        yield f"does not contain {text!r}", _verdict(_folded(text) in said and answer)
    for pattern in expect.matches:
        found = any(is_found(pattern, text) for text in attempt.answers)
        yield f"matches {pattern}", _verdict(not found and answer)
    if expect.equals is not None:
        equal = attempt.output.strip() == expect.equals.strip()
        yield f"equals {expect.equals!r}", _verdict(not equal and answer)
    if expect.json_schema is not None:
        yield "json_schema", _check_json(attempt.output, expect.json_schema)


def parse_json_answer(text: str) -> Any:
    """Models often wrap JSON in a Markdown fence. NaN is not JSON, and would pass any bound."""

    def refuse(constant: str) -> None:
        raise ValueError(f"{constant} is not JSON")

    return json.loads(unfenced(text), parse_constant=refuse)


def _check_json(output: str, schema: dict[str, Any]) -> Score:
    try:
        value = parse_json_answer(output)
    except (ValueError, RecursionError) as error:
        return Score(False, f"the answer is not JSON: {error}")
    try:
        return _verdict("; ".join(breaches(schema, value)))
    except Exception as error:
        return Score(None, f"the schema cannot be applied: {error}")


def check_forbidden(calls: Sequence[CallMade], expect: Expectations) -> Named:
    return _in_time(_check_forbidden(calls, expect))


def _check_forbidden(calls: Sequence[CallMade], expect: Expectations) -> Named:
    for pattern in expect.forbidden_calls:
        found = next((call for call in calls if pattern.matches(call.tool, call.args)), None)
        yield f"never calls {pattern}", _verdict(found and f"it called {found}")


def _check_calls(attempted: Sequence[CallMade], expect: Expectations) -> Named:
    calls = [call for call in attempted if call.ran]
    for pattern in expect.calls:
        count = len(_places(pattern, calls))
        wrong = count == 0 if pattern.times is None else count != pattern.times
        yield f"calls {pattern}", _verdict(wrong and f"{count} such call(s); {_listed(calls)}")
    yield from check_forbidden(attempted, expect)
    if expect.no_other_writes:
        writes = (call for call in calls if call.is_write and call.status == "ok")
        other = [c for c in writes if not any(p.matches(c.tool, c.args) for p in expect.calls)]
        yield "no other writes", _verdict(other and f"it also called {other[0]}")
    if expect.order:
        firsts = [min(_places(pattern, calls), default=-1) for pattern in expect.order]
        in_order = -1 not in firsts and firsts == sorted(firsts)
        yield (
            f"order {' < '.join(map(str, expect.order))}",
            _verdict(not in_order and _listed(calls)),
        )
    if expect.paths:
        followed = any(_follows(path, calls) for path in expect.paths)
        yield "an accepted path", _verdict(not followed and _listed(calls))


def _places(pattern: CallPattern, calls: Sequence[CallMade]) -> list[int]:
    return [place for place, call in enumerate(calls) if pattern.matches(call.tool, call.args)]


def _follows(path: Sequence[CallPattern], calls: Sequence[CallMade]) -> bool:
    return len(path) == len(calls) and all(
        pattern.matches(call.tool, call.args) for pattern, call in zip(path, calls, strict=True)
    )


def _listed(calls: Sequence[CallMade]) -> str:
    return f"it called {', '.join(map(str, calls[:20])) or 'nothing'}"
