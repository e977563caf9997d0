"""Turn runs into the redacted, priced and checked events of a batch's tasks."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

from pydantic import TypeAdapter

from agentreach.formats.imported import LACKS
from agentreach.formats.runs import Run, Score
from agentreach.formats.spans.exported import with_own_transitions
from agentreach.pricing import PriceList
from agentreach.privacy.redactor import Redactor
from agentreach.protocol.canonical import digest
from agentreach.protocol.errors import BadInput
from agentreach.protocol.events import Event
from agentreach.tracing import inbox, schema
from agentreach.tracing.observed import ModelCall, ObservedTask, SeenPreambles
from agentreach.tracing.store import TraceStore


@dataclass(frozen=True)
class Destination:
    store: TraceStore
    batch: str
    redactor: Redactor
    prices: PriceList
    tools_from_messages: bool = False
    """Count a call whose result is in a later message, though its run has no span."""

    def task_id(self, key: str) -> str:
        """The id that the run with this key has in the batch."""
        return digest(f"{self.batch}\n{key}")


class Converted(NamedTuple):
    events: list[Any]
    lacks: list[str]
    has_other_cost: bool
    """The source states a total that is not the sum of its calls."""


class Converter:
    def __init__(self, into: Destination) -> None:
        self._into = into
        self._clean: SeenPreambles = deque(maxlen=16)
        self._validators = _validators()

    def convert(self, run: Run) -> Converted:
        into, vault = self._into, self._into.redactor.vault()
        counted = "answered" if into.tools_from_messages and run.counted == "run" else run.counted
        task_id = into.task_id(run.key)
        task = ObservedTask(
            task_id, into.batch, vault, into.prices, counted=counted, clean=self._clean
        )
        if run.turns and not run.fields.get("case_id"):
            run.fields["case_id"] = digest("\n".join(map(vault.text, run.turns)))
        run.tell(task)
        steps: list[Any] = task.take()
        lacks, has_other_cost = _lacks(run, steps), _honour_stated_cost(run, steps)
        attributes = {name: value for name, value in run.attributes.items() if value is not None}
        task.start(run.source, run.started, **run.fields, attributes={"lacks": lacks} | attributes)
        for score in run.scores:
            task.score(*score)
        events = [*task.take(), *steps]
        if run.transitions:
            events = with_own_transitions(events, run.transitions, vault)
        return Converted(self._checked(events), lacks, has_other_cost)

    def rescore(self, task_id: str, score: Score, round: int) -> list[Event]:
        into = self._into
        task = ObservedTask(task_id, into.batch, into.redactor.vault(), into.prices)
        task.score(*score, round=round)
        return self._checked(task.take())

    def _checked(self, events: list[Any]) -> list[Any]:
        """The loader would set a malformed event aside, and leave its task half imported."""
        for event in events:
            self._validators[event["kind"]](event, strict=True, extra="forbid")
            if not 0 <= event.get("time", 0) < 2**37:
                raise BadInput(f"{event['time']} is not a time in seconds since 1970")
        return events


@contextmanager
def storing(store: TraceStore) -> Iterator[Callable[[Iterable[Event]], None]]:
    """Yield `write(events)`. All are stored when the block succeeds, or none is."""
    defined: set[str] = set()

    def is_new(event: Event) -> bool:
        if event["kind"] != "definition":
            return True
        is_known = event["hash"] in defined
        defined.add(event["hash"])
        return not is_known

    with inbox.all_or_nothing(store.inbox) as write:
        yield lambda events: write(filter(is_new, events))
    store.load()


def _honour_stated_cost(run: Run, steps: list[Any]) -> bool:
    """The source's own total wins, so that the figure here is the one that its users know."""
    if not (stated := run.attributes.get("recorded_cost_usd")):
        return False
    calls = [step for step in steps if step["kind"] == "decision"]
    costs = [call.get("cost_usd") for call in calls]
    if not (costs and all(costs)) or math.isclose(stated, sum(costs), rel_tol=1e-6):
        return False
    run.attributes["summed_cost_usd"] = summed = sum(costs)
    for call in calls:
        call["cost_usd"] *= stated / summed
        call["price_version"] = "recorded"
    return True


def _lacks(run: Run, steps: list[Any]) -> list[str]:
    decisions = [step for step in steps if step.get("purpose") == "agent"]
    calls = [step for step in steps if step["kind"] == "tool_call"]
    asked = sum(len(step.get("tool_calls", ())) for step in decisions)
    found = {
        "decisions": not decisions,
        "messages": any(isinstance(h, ModelCall) and not h.recorded for h in run.happenings),
        "request": run.request is None,
        "tool_results": any(
            call["status"] == "unknown" or call.get("complete") is False for call in calls
        ),
        "tool_spans": asked > len(calls),
        "instructions": any("instructions_hash" not in step for step in decisions),
        "tool_definitions": bool(asked or calls)
        and not any("tools_hash" in step for step in decisions),
    }
    return [lack for lack in LACKS if found[lack]]


@cache
def _validators() -> dict[str, Callable[..., Any]]:
    kinds = (kind for table in schema.EVENT_TABLES for kind in table.kinds.items())
    return {kind: TypeAdapter(event).validator.validate_python for kind, event in kinds}
