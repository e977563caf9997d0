"""What counts as passing a case."""

import difflib
import operator
import re
from collections.abc import Callable, Mapping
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
lazy import regex

from agentreach.protocol.canonical import canonical_json
from agentreach.protocol.documents import Document, suggest
lazy from agentreach.protocol.contracts import check_schema

SEARCH_SECONDS = 1.0


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple | set | frozenset) else [value]


def _compiles(pattern: str) -> str:
    try:
        re.compile(pattern)
    except (re.error, TypeError) as error:
        raise ValueError(f"not a regular expression: {error}") from None
    return pattern


def is_found(pattern: str, text: str) -> bool:
    """Raises `TimeoutError`: a pattern such as `(a|aa)+$` can take years, and `re` cannot stop."""
    try:
        return regex.search(pattern, text, timeout=SEARCH_SECONDS) is not None
    except TimeoutError:
        raise TimeoutError(f"the pattern {pattern} takes too long; simplify it") from None
    except regex.error:
        # It has syntax of its own, such as {e<=1}, which is ordinary text to `re`.
        return re.search(pattern, text) is not None


def _not_a_decimal(value: Any) -> Any:
    if isinstance(value, float):
        raise ValueError("put quotes around a decimal number, or its last zeros are lost")
    return value


def _as_names(value: Any) -> Any:
    return re.findall(r"[^\s,]+", value) if isinstance(value, str) else _as_list(value)


AnyText = Annotated[str, Field(coerce_numbers_to_str=True), BeforeValidator(_not_a_decimal)]
Text = Annotated[
    str, Field(coerce_numbers_to_str=True, min_length=1), BeforeValidator(_not_a_decimal)
]
# Not a `type` statement, which pydantic would name in the published schema.
Item = TypeVar("Item")
OneOrMore = Annotated[list[Item], BeforeValidator(_as_list, json_schema_input_type=Any)]


def _as_number(value: Any) -> Any:
    """The gateway reads "500" as 500 and "true" as true, so a check must too."""
    if isinstance(value, str):
        if re.fullmatch(
            r"[-+]?(0|[1-9]\d{0,99})(\.\d*)?([eE][-+]?\d{1,2})?", text := value.strip()
        ):
            return int(text) if text.lstrip("+-").isdigit() else float(text)
        return {"true": True, "false": False}.get(text.lower(), value)
    return value


def _equal(actual: Any, expected: Any) -> bool:
    if isinstance(actual, str) != isinstance(expected, str):
        actual, expected = _as_number(actual), _as_number(expected)
    return canonical_json(actual) == canonical_json(expected)


def _ordered(compare: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def holds(actual: Any, bound: Any) -> Any:
        bound = _as_number(bound)
        return compare(actual if isinstance(bound, str) else float(actual), bound)

    return holds


_MATCHERS: dict[str, Callable[[Any, Any], Any]] = {
    "$eq": _equal,
    "$ne": lambda actual, expected: not _equal(actual, expected),
    "$in": lambda actual, options: any(_equal(actual, option) for option in options),
    "$gt": _ordered(operator.gt),
    "$gte": _ordered(operator.ge),
    "$lt": _ordered(operator.lt),
    "$lte": _ordered(operator.le),
    "$contains": operator.contains,
    "$regex": lambda actual, pattern: is_found(pattern, actual),
    "$any": lambda actual, expected: True,
}


def matches(actual: Any, expected: Any) -> bool:
    """Objects match on the keys that `expected` names; keys that start with `$` are matchers."""
    if isinstance(expected, list):
        same_length = isinstance(actual, list) and len(actual) == len(expected)
        return same_length and all(map(matches, actual, expected, strict=True))
    if not isinstance(expected, dict):
        return _equal(actual, expected)
    try:
        return all(
            _MATCHERS[key](actual, value) if key in _MATCHERS else matches(actual[key], value)
            for key, value in expected.items()
        )
    except KeyError, TypeError, ValueError, OverflowError:
        return False


def _is_a_bound(value: Any) -> bool:
    """`1,200` would be compared as text, and a forbidden call would never be found."""
    if isinstance(value, str):
        return not re.fullmatch(r"[-+$€£¥]*[\d,. _]*[%€]?", value)
    return isinstance(value, int | float) and not isinstance(value, bool)


def _check_matchers(expected: Any) -> Any:
    if isinstance(expected, list):
        for item in expected:
            _check_matchers(item)
    for key, value in expected.items() if isinstance(expected, dict) else ():
        if key == "$regex":
            _compiles(value)
        elif key == "$in" and not isinstance(value, list):
            raise ValueError("$in takes a list")
        elif key in ("$gt", "$gte", "$lt", "$lte") and not _is_a_bound(_as_number(value)):
            raise ValueError(f"{key} takes a plain number such as 1200.5, or text such as a date")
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

    def mistake(self, schemas: Mapping[str, dict[str, Any]]) -> str | None:
        """A slip that would keep this from ever matching a call to tools with these schemas."""
        if self.tool not in schemas:
            close = difflib.get_close_matches(self.tool, schemas, n=1, cutoff=0.85)
            return f"no tool {self.tool!r}; did you mean {close[0]!r}?" if close else None
        fields = schemas[self.tool].get("properties", {})
        for name, expected in self.args.items():
            if fields and name not in fields and not name.startswith("$"):
                return f"{self.tool} has no argument {name!r}; {suggest(name, list(fields))}"
            is_simple = fields.get(name, {}).get("type") in ("number", "integer", "string")
            if is_simple and isinstance(expected, dict) and expected.keys() - _MATCHERS.keys():
                return f"{self.tool}'s {name} is not an object; a matcher starts with $, as in $gt"
        return None


Pattern = Annotated[
    CallPattern,
    BeforeValidator(
        lambda value: {"tool": value} if isinstance(value, str) else value,
        json_schema_input_type=CallPattern | str,
    ),
]
Patterns = Annotated[list[Pattern], BeforeValidator(_as_names, json_schema_input_type=Any)]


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
    calls: Patterns = []
    """Each call is made."""
    forbidden_calls: Patterns = []
    """None is even attempted."""
    no_other_writes: bool = False
    """Every write is one of `calls`."""
    order: Patterns = []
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
        if not isinstance(schema.get("$schema", ""), str):
            raise ValueError("not a JSON Schema: its $schema must be text")
        check_schema(schema)
        return schema
