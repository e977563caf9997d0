"""Put a change into words that other cases with the same change will share."""

from collections.abc import Sequence

from agentreach.analysis import wording as say
from agentreach.analysis.diff.changes import Arguments
from agentreach.analysis.diff.steps import Step
from agentreach.analysis.fields import ABSENT, Rules
from agentreach.protocol.canonical import canonical_json
from agentreach.protocol.messages import ToolCall

REWORDED = "makes the same calls but words its reply differently"


def describe(
    rest_a: Sequence[Step], rest_b: Sequence[Step], rules: Rules
) -> tuple[str, list[Arguments]]:
    """The pattern of a split, from each side's decisions from there on, and the edited calls."""
    if not (rest_a and rest_b):
        return "stops earlier" if rest_a else "goes on where the baseline stopped", []
    calls_a, calls_b = (_masked(rest[0].calls, rules) for rest in (rest_a, rest_b))
    edited = [
        (a.name, a.args, b.args)
        for a, b in zip(calls_a, calls_b, strict=False)
        if a.name == b.name and a.signature != b.signature
    ]
    if calls_a and calls_b and _signatures(calls_a) == _signatures(calls_b):
        return "makes the same calls at once, in another order", []
    index = 0
    for a, b in zip(calls_a, calls_b, strict=False):
        if a.name != b.name or a.signature != b.signature:
            break
        index += 1
    later_a, later_b = (
        [name for step in rest for name in step.called or ()][index:] for rest in (rest_a, rest_b)
    )
    if index < min(len(calls_a), len(calls_b)) and later_a[0] == later_b[0]:
        return _other_arguments(calls_a[index], calls_b[index]), edited
    if index and later_a[:1] == later_b[:1]:
        if len(calls_b) < len(calls_a):
            return "makes calls one after another that were made at once", edited
        return "makes calls at once that were made one after another", edited
    if not calls_a:
        return _instead_of_replying(later_b[0], later_a), edited
    if not calls_b:
        verb = "before" if later_a[0] in later_b else "instead of"
        return f"replies {verb} calling {say.named(later_a[0])}", edited
    return _other_tool(later_a, later_b), edited


def _masked(calls: list[ToolCall], rules: Rules) -> list[ToolCall]:
    return [ToolCall(c.name, rules.mask(c.args, c.name), None, c.broken_args) for c in calls]


def _signatures(calls: list[ToolCall]) -> list[str]:
    return sorted(call.signature for call in calls)


def _other_arguments(a: ToolCall, b: ToolCall) -> str:
    names = [
        name
        for name in sorted(a.args | b.args)
        if canonical_json(a.args.get(name, ABSENT)) != canonical_json(b.args.get(name, ABSENT))
    ]
    if b.broken_args is not None or not names:
        return f"calls {say.named(b.name)} with arguments that are not JSON"
    return f"calls {say.named(b.name)} with another {say.listed(names)}"


def _instead_of_replying(tool: str, later_a: list[str]) -> str:
    if tool in later_a:
        return f"calls {say.named(tool)} without replying first"
    return f"calls {say.named(tool)} instead of replying"


def _other_tool(later_a: list[str], later_b: list[str]) -> str:
    if not later_a:
        return f"also calls {say.named(later_b[0])}"
    if not later_b:
        return f"skips {say.named(later_a[0])}"
    old, new = say.named(later_a[0]), say.named(later_b[0])
    old_stays, new_was_there = later_a[0] in later_b, later_b[0] in later_a
    if old_stays and new_was_there:
        return f"{new} now comes before {old}"
    if old_stays:
        return f"adds {new} before {old}"
    return f"skips {old} and goes on to {new}" if new_was_there else f"calls {new} instead of {old}"
