"""What counts as passing a case."""

import operator
import re
from collections.abc import Callable
from typing import Annotated, Any, TypeVar

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveInt,
    field_validator,
)

from agentreach.protocol.canonical import canonical_json
from agentreach.protocol.documents import Document, suggest

Item = TypeVar("Item")


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple | set | frozenset) else [value]


def _compiles(pattern: str) -> str:
    try:
        re.compile(pattern)
    except (re.error, TypeError) as error:
        raise ValueError(f"not a regular expression: {error}") from None
    return pattern


Text = Annotated[str, Field(coerce_numbers_to_str=True, min_length=1)]
OneOrMore = Annotated[list[Item], BeforeValidator(_as_list, json_schema_input_type=Any)]


def _equal(actual: Any, expected: Any) -> bool:
    return canonical_json(actual) == canonical_json(expected)


_MATCHERS: dict[str, Callable[[Any, Any], Any]] = {
    "$eq": _equal,
    "$ne": lambda actual, expected: not _equal(actual, expected),
    "$in": lambda actual, options: any(_equal(actual, option) for option in options),
    "$gt": operator.gt,
    "$gte": operator.ge,
    "$lt": operator.lt,
    "$lte": operator.le,
    "$contains": operator.contains,
    "$regex": lambda actual, pattern: re.search(pattern, actual),
    "$any": lambda actual, expected: True,
}


def matches(actual: Any, expected: Any) -> bool:
    """Objects match on the keys that `expected` names; keys that start with `$` are matchers."""
    if isinstance(expected, list):
        same_length = isinstance(actual, list) and len(actual) == len(expected)
        return same_length and all(map(matches, actual, expected))
    if not isinstance(expected, dict):
        return _equal(actual, expected)
    try:
        return all(
            _MATCHERS[key](actual, value) if key in _MATCHERS else matches(actual[key], value)
            for key, value in expected.items()
        )
    except (KeyError, TypeError):
        return False


def _check_matchers(expected: Any) -> Any:
    if isinstance(expected, list):
        for item in expected:
            _check_matchers(item)
    for key, value in expected.items() if isinstance(expected, dict) else ():
        if key == "$regex":
            _compiles(value)
        elif key == "$in" and not isinstance(value, list):
            raise ValueError("$in takes a list")
        elif not key.startswith("$"):
            _check_matchers(value)
        elif key not in _MATCHERS:
            raise ValueError(f"unknown matcher {key!r}; {suggest(key, list(_MATCHERS))}")
    return expected


class CallPattern(Document):
    """A tool's name alone is short for a pattern with no `args`."""

    tool: Text
    args: Annotated[dict[str, Any], AfterValidator(_check_matchers)] = {}
    """The arguments that matter, as values or matchers such as `{$lte: 100}`."""
    times: NonNegativeInt | None = None
    """For a required call: exactly this often. By default, at least once."""

    def __str__(self) -> str:
        return f"{self.tool}({canonical_json(self.args)})" if self.args else self.tool

    def matches(self, tool: str, args: dict[str, Any]) -> bool:
        return tool == self.tool and matches(args, self.args)


Pattern = Annotated[
    CallPattern,
    BeforeValidator(
        lambda value: {"tool": value} if isinstance(value, str) else value,
        json_schema_input_type=CallPattern | str,
    ),
]


class Expectations(Document):
    """All that are given must hold. A case with none is unscored."""

    contains: OneOrMore[Text] = []
    """Each is in one of the agent's answers, in any letter case."""
    not_contains: OneOrMore[Text] = []
    """None is in any answer."""
    matches: OneOrMore[Annotated[Text, AfterValidator(_compiles)]] = []
    """Each regular expression is found in one of the answers."""
    equals: Text | None = None
    """The last answer, apart from surrounding space."""
    json_schema: dict[str, Any] | None = None
    """The last answer is JSON that fits this schema."""
    calls: OneOrMore[Pattern] = []
    """Each call is made."""
    forbidden_calls: OneOrMore[Pattern] = []
    """None is even attempted."""
    no_other_writes: bool = False
    """Every write is one of `calls`."""
    order: list[Pattern] = []
    """The first call of each comes in this order. Other calls may come between."""
    paths: list[list[Pattern]] = []
    """The calls are exactly one of these sequences."""
    max_steps: PositiveInt | None = None
    """At most this many decisions."""
    max_cost_usd: NonNegativeFloat | None = None
    python: OneOrMore[Annotated[str, Field(pattern=r"^[\w.]+:[\w.]+$")]] = []
    """Scorer functions, as `module:function`."""
    judge: OneOrMore[Text] = []
    """Statements that a judge model must find true."""

    @field_validator("json_schema")
    @classmethod
    def _is_a_schema(cls, schema: dict[str, Any]) -> dict[str, Any]:
        from agentreach.protocol.contracts import check_schema

        check_schema(schema)
        return schema
