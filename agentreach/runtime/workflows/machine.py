"""Choose a workflow's next state, and remember which conditions held."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from transitions import Machine

from agentreach.protocol.errors import BadInput, ErrorCode
from agentreach.protocol.failures import classify
from agentreach.protocol.stops import TaskFailed

Condition = Callable[[dict[str, Any]], Any]
Conditions = Condition | Sequence[Condition] | Mapping[str, Condition] | None


class Way(NamedTuple):
    """A transition. It is taken if all its conditions hold, and no earlier one was."""

    source: str
    target: str
    conditions: dict[str, Condition]


def named_conditions(given: Conditions) -> dict[str, Condition]:
    pairs: list[tuple[str, Any]]
    if isinstance(given, Mapping):
        pairs = list(given.items())
    else:
        listed = given if isinstance(given, list | tuple) else [] if given is None else [given]
        pairs = [(getattr(test, "__name__", "<lambda>"), test) for test in listed]
    for name, test in pairs:
        if not callable(test) or inspect.iscoroutinefunction(test):
            raise BadInput(f"a condition is a plain function of the data, not {test!r}")
        if name == "<lambda>":
            raise BadInput('a condition needs a name: use def, or {"confident": lambda data: ...}')
    if len(dict(pairs)) < len(pairs):
        raise BadInput("two conditions of one transition have the same name")
    return dict(pairs)


@dataclass(slots=True)
class Choice:
    """The model that the machine moves. One is made for each choice, so no task shares it."""

    state: str
    data: dict[str, Any]
    tested: list[tuple[str, bool]] = field(default_factory=list)
    """The machine itself says nothing of a condition that failed."""
    moved: bool = False

    def __str__(self) -> str:
        return "; ".join(f"{name} {'held' if held else 'failed'}" for name, held in self.tested)


class Chooser:
    """Hooks stay outside the machine: it would run them before the move had been saved."""

    def __init__(self, states: Sequence[str], ways: Sequence[Way]) -> None:
        # Automatic transitions are off, since they would skip the conditions.
        machine = Machine(
            model=None,
            states=list(states),
            initial=states[0],
            auto_transitions=False,
            ignore_invalid_triggers=True,
        )
        for way in ways:
            tests: Any = [partial(_test, *named) for named in way.conditions.items()]
            machine.add_transition("advance", way.source, way.target, conditions=tests)
        self._advance = machine.events.get("advance")
        self._sources = {way.source for way in ways}

    def choose(self, state: str, data: dict[str, Any]) -> Choice:
        choice = Choice(state, data)
        if self._advance and state in self._sources:
            choice.moved = self._advance.trigger(choice, choice)
        return choice


def _test(name: str, condition: Condition, choice: Choice) -> bool:
    try:
        # The machine compares with True, so anything else that is true would count as false.
        held = bool(condition(dict(choice.data)))
    except Exception as error:
        reason = f"the condition {name} raised {classify(error).message}"
        raise TaskFailed(ErrorCode.ERR_EXECUTION_FAILED, reason) from error
    choice.tested.append((name, held))
    return held
