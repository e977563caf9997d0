"""How a node names the values that it needs: `{customer.tier}`, and conditions on such values."""

import ast
import operator
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from agentreach.privacy.redactor import Vault
from agentreach.protocol.canonical import dump_json, plain
from agentreach.protocol.errors import BadInput

_PATH = r"([^\W\d]\w*)((?:\.[\w-]+)*)(\??)"
_REFERENCE = re.compile(rf"\{{{_PATH}\}}")
_ESCAPE_OR_REFERENCE = re.compile(rf"\{{(\{{[\w.?-]+\}})\}}|{_REFERENCE.pattern}")
_CONDITION = re.compile(rf"(not\s+)?{_PATH}(?:\s*(==|!=|<=|>=|<|>|in\b|not in\b)\s*(.+))?")
_WORDS = {"true": True, "false": False, "null": None}
_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "in": lambda value, among: value in among,
    "not in": lambda value, among: value not in among,
}

UNKNOWN: Any = object()
"""The result of a write that a shadow did not make. Every field of it is None."""

Lookup = Callable[[str], Any]


@dataclass(frozen=True, slots=True)
class Reference:
    name: str
    """A node, a slot, or the item of a fan-out."""
    path: tuple[str, ...] = ()
    optional: bool = False
    """A value that is not there is None, and does not stop the node."""

    @classmethod
    def of(cls, name: str, dotted: str, mark: str) -> Reference:
        return cls(name, tuple(dotted.split(".")[1:]), bool(mark))

    def __str__(self) -> str:
        return ".".join([self.name, *self.path])

    def read(self, lookup: Lookup) -> Any:
        """Raises `LookupError` for a field that the value lacks."""
        value = lookup(self.name)
        for key in self.path:
            if isinstance(value, dict) and key in value:
                value = value[key]
            elif (
                isinstance(value, list) and re.fullmatch(r"\d{1,18}", key) and int(key) < len(value)
            ):
                value = value[int(key)]
            elif self.optional or value is UNKNOWN:
                return None
            else:
                found = (
                    f"fields {', '.join(value)}" if isinstance(value, dict) else dump_json(value)
                )
                raise LookupError(f"{{{self}}} is not there: looked for {key!r} in {found:.200}")
        return None if value is UNKNOWN else value


def references_in(template: Any) -> Iterator[Reference]:
    if isinstance(template, str):
        found = _ESCAPE_OR_REFERENCE.finditer(template)
        yield from (Reference.of(*match.groups()[1:]) for match in found if not match[1])
    elif isinstance(template, dict | list):
        for item in template.values() if isinstance(template, dict) else template:
            yield from references_in(item)


def fill(template: Any, read: Callable[[Reference], Any]) -> Any:
    """A reference that is a whole string keeps its type. What is filled in is never read again."""
    if isinstance(template, dict):
        return {key: fill(item, read) for key, item in template.items()}
    if isinstance(template, list):
        return [fill(item, read) for item in template]
    if not isinstance(template, str):
        return template
    if whole := _REFERENCE.fullmatch(template):
        return read(Reference.of(*whole.groups()))
    return _ESCAPE_OR_REFERENCE.sub(
        lambda match: match[1] or as_words(read(Reference.of(*match.groups()[1:]))), template
    )


def as_words(value: Any) -> str:
    return value if isinstance(value, str) else "" if value is None else dump_json(value)


@dataclass(frozen=True)
class Condition:
    """Data and not code, so that it can be drawn, and run in any mode."""

    text: str
    subject: Reference
    negated: bool
    comparison: str | None
    literal: Any

    @classmethod
    def parse(cls, text: str) -> Condition:
        try:
            found = _CONDITION.fullmatch(str(text).strip())
            if not found:
                raise ValueError(text)
            negated, name, dotted, mark, comparison, written = found.groups()
            literal = _WORDS[written] if written in _WORDS else ast.literal_eval(written or "None")
        except ValueError, SyntaxError, TypeError, OverflowError, MemoryError, RecursionError:
            raise BadInput(
                f"{text!r} is not a condition. Write `order.paid`, `not order.paid` or "
                "`order.status == 'open'`; work out anything more in a function node."
            ) from None
        return cls(
            text, Reference.of(name, dotted, mark), bool(negated), comparison, plain(literal)
        )

    def holds(self, lookup: Lookup, vault: Vault) -> bool:
        value = self.subject.read(lookup)
        if self.comparison:
            # The literal gets the pseudonym that the value has, so that every mode agrees.
            field = (self.subject.name, *self.subject.path)[-1]
            (literal,) = vault.value({field: self.literal}).values()
            unordered = value is None and self.comparison[0] in "<>"
            value = not unordered and _OPERATORS[self.comparison](value, literal)
        return bool(value) != self.negated
