"""Compare JSON values field by field, leaving out what the rules say does not count."""

import json
import re
from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple

lazy from deepdiff import DeepDiff
lazy from deepdiff.helper import notpresent

from agentreach.analysis import wording as say
from agentreach.analysis.settings import DiffSettings
from agentreach.protocol.canonical import canonical_json, dump_json, plain

ABSENT = "(absent)"
_ENVELOPE = '{"status":'


def parsed(text: str) -> Any:
    """The object or list that a text holds as JSON, or else the text."""
    if text.lstrip()[:1] in ("{", "["):
        try:
            value = json.loads(text, parse_constant=str)
            # Only a text with many brackets can be nested too deeply to walk.
            return plain(value) if text.count("[") + text.count("{") > 100 else value
        except ValueError, RecursionError:
            pass
    return text


def tool_result(text: str) -> Any:
    """A result as its tool returned it: a native one is taken out of its envelope."""
    value = parsed(text)
    if text.startswith(_ENVELOPE) and isinstance(value, dict) and len(value) == 3:
        is_plain_success = value["status"] == "ok" and value.get("error", True) is None
        return value.get("data", value) if is_plain_success else value
    return value


def leaves(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    """Each plain value with its dotted path. The items of a list share one path."""
    if isinstance(value, dict) and value:
        for key, item in value.items():
            yield from leaves(item, f"{path}.{key}")
    elif isinstance(value, list) and value:
        for item in value:
            yield from leaves(item, path)
    else:
        yield path, value


@lru_cache(maxsize=2**14)
def _matches(path: str, rule: str) -> bool:
    """A rule names a path's end, and may name its start too: `refund.at` fits `refund.x.at`."""
    first, _, rest = rule.partition(".")
    forms = (rule, f"*.{rule}", *([f"{first}.*.{rest}"] if rest else []))
    return path == rule or any(fnmatchcase(path, form) for form in forms)


class FieldChange(NamedTuple):
    field: str
    a: Any
    b: Any

    def __str__(self) -> str:
        return f"{self.field}: {shown(self.a)} → {shown(self.b)}"


def shown(value: Any, most: int = 120) -> str:
    return ABSENT if value is ABSENT else say.shortened(dump_json(value), most)


class Rules:
    """The `diff` settings, applied."""

    def __init__(self, settings: DiffSettings) -> None:
        self._fields = settings.ignore_fields
        self._patterns = [re.compile(pattern) for pattern in settings.ignore_patterns]
        self._tolerances: Mapping[str, float] = settings.tolerances
        self.ignores_anything = bool(self._fields or self._patterns)

    def mask(self, value: Any, path: str = "") -> Any:
        if not self.ignores_anything:
            return value
        if isinstance(value, dict):
            places = ((key, f"{path}.{key}", item) for key, item in value.items())
            return {
                key: self.mask(item, place)
                for key, place, item in places
                if not any(_matches(place, rule) for rule in self._fields)
            }
        if isinstance(value, list):
            return [self.mask(item, path) for item in value]
        if isinstance(value, str):
            for pattern in self._patterns:
                value = pattern.sub("…", value)
        return value

    def changes(self, a: Any, b: Any, path: str) -> list[FieldChange]:
        """The fields that differ by more than their tolerance."""
        return [
            change
            for change in field_changes(self.mask(a, path), self.mask(b, path))
            if not self._tolerates(change, path)
        ]

    def agree(self, a: Any, b: Any, path: str) -> bool:
        if self._tolerances:
            return not self.changes(a, b, path)
        return canonical_json(self.mask(a, path)) == canonical_json(self.mask(b, path))

    def _tolerates(self, change: FieldChange, root: str) -> bool:
        if not all(type(value) in (int, float) for value in (change.a, change.b)):
            return False
        path = re.sub(r"\[\d+\]", "", f"{root}.{change.field}").replace("..", ".").rstrip(".")
        allowed = [limit for rule, limit in self._tolerances.items() if _matches(path, rule)]
        return bool(allowed) and round(abs(change.a - change.b), 12) <= min(allowed)


def field_changes(a: Any, b: Any) -> list[FieldChange]:
    """The fields that differ. As in hashes, 1.0 is 1 and key order is nothing."""
    first, second = canonical_json(a), canonical_json(b)
    if first == second:
        return []
    if not (isinstance(a, dict | list) and isinstance(b, dict | list)):
        return [FieldChange("", a, b)]
    changes = _changes(json.loads(first), json.loads(second), [])
    return sorted(changes, key=lambda change: change.field)


def _changes(a: Any, b: Any, keys: list[str | int]) -> Iterator[FieldChange]:
    """Lists have to be lined up, which deepdiff does. It is too slow to load and run for less."""
    if isinstance(a, dict) and isinstance(b, dict):
        for key in a | b:
            yield from _changes(a.get(key, ABSENT), b.get(key, ABSENT), [*keys, key])
    elif a is not ABSENT is not b and canonical_json(a) == canonical_json(b):
        return
    elif isinstance(a, list) and isinstance(b, list):
        options: Any = {"threshold_to_diff_deeper": 0, "ignore_private_variables": False}
        for level in chain.from_iterable(DeepDiff(a, b, view="tree", **options).values()):
            sides = (ABSENT if side is notpresent else side for side in (level.t1, level.t2))
            yield FieldChange(_dotted(keys + level.path(output_format="list")), *sides)
    else:
        yield FieldChange(_dotted(keys), a, b)


def _dotted(keys: list[str | int]) -> str:
    path = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in keys)
    return path.removeprefix(".")
