"""Write a renamed field under all its names, so that old and new agents can work together."""

from collections.abc import Collection, Iterable
from typing import Any

from agentreach.protocol.canonical import canonical_json
from agentreach.protocol.errors import ErrorCode
from agentreach.protocol.stops import TaskFailed

RENAMED_FROM = "x-renamed-from"
ITEM = "[]"

FieldPath = tuple[str, ...]
"""The names that lead to a value. `ITEM` stands for each item of a list."""


def dotted(path: FieldPath) -> str:
    return ".".join(path).replace(f".{ITEM}", ITEM)


class Renames:
    def __init__(self, renamed: Iterable[tuple[FieldPath, str, str]] = ()) -> None:
        """Each is the path of an object, the old name of one of its fields, and the new name."""
        self._groups: dict[FieldPath, list[list[str]]] = {}
        for path, old, new in renamed:
            groups = self._groups.get(path, [])
            joined = {old, new}.union(*(group for group in groups if {old, new} & set(group)))
            apart = [group for group in groups if not joined & set(group)]
            self._groups[path] = [*apart, sorted(joined)]
        self._depth = max(map(len, self._groups), default=-1)

    def names_of(self, path: FieldPath, name: str) -> list[str]:
        """The field's own name first."""
        group = next((group for group in self._groups.get(path, ()) if name in group), [])
        return [name, *(other for other in group if other != name)]

    def under_all_names(self, value: Any, before: Any = None, path: FieldPath = ()) -> Any:
        """`before` is what the writer was given: a name that it only echoed does not count."""
        if len(path) > self._depth:
            return value
        if isinstance(value, list):
            earlier = dict(enumerate(before)) if isinstance(before, list) else {}
            inner = (*path, ITEM)
            return [self.under_all_names(v, earlier.get(i), inner) for i, v in enumerate(value)]
        if not isinstance(value, dict):
            return value
        before, written = before if isinstance(before, dict) else {}, {}
        for name, item in value.items():
            for alias in self.names_of(path, name):
                item = self.under_all_names(item, before.get(name), (*path, alias))
            written[name] = item
        for group in self._groups.get(path, ()):
            if present := [name for name in group if name in written]:
                written |= dict.fromkeys(group, _meant(written, before, present, path))
        return written

    def under_own_names(
        self, value: Any, declared: Collection[FieldPath], path: FieldPath = ()
    ) -> Any:
        """As one version sees it, without the names that only other versions use."""
        if len(path) > self._depth:
            return value
        if isinstance(value, list):
            return [self.under_own_names(item, declared, (*path, ITEM)) for item in value]
        if not isinstance(value, dict):
            return value
        return {
            name: self.under_own_names(item, declared, (*path, name))
            for name, item in value.items()
            if (*path, name) in declared
            or not any((*path, other) in declared for other in self.names_of(path, name))
        }


def _meant(value: dict[str, Any], before: dict[str, Any], names: list[str], path: FieldPath) -> Any:
    # Compared as JSON, in which 0 is not false.
    texts = {name: canonical_json(value[name]) for name in names}
    changed = [n for n in names if n not in before or texts[n] != canonical_json(before[n])]
    if len({texts[name] for name in changed}) > 1:
        both = " and ".join(dotted((*path, name)) for name in changed)
        raise TaskFailed(ErrorCode.ERR_PROTOCOL_VIOLATION, f"{both} are one field, but differ")
    return value[(changed or names)[0]]


NO_RENAMES = Renames()
