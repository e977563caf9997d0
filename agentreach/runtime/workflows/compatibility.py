"""Whether everything that fits one version of a contract also fits another.

It errs on the safe side: a change that it cannot judge counts as a break. The one exception is
the usual one, that a new optional field breaks nothing in an object that allows other fields.
"""

from collections.abc import Iterator
from itertools import count
from typing import Any

from agentreach.protocol.canonical import canonical_json, dump_json
from agentreach.runtime.workflows.contracts import Contract, Part, take_step
from agentreach.runtime.workflows.renames import ITEM, FieldPath, dotted

_TYPES = {"null", "boolean", "object", "array", "number", "string"}
_BOUNDS = {
    "minimum": ("number", 1),
    "exclusiveMinimum": ("number", 1),
    "maximum": ("number", -1),
    "exclusiveMaximum": ("number", -1),
    "minLength": ("string", 1),
    "maxLength": ("string", -1),
    "minItems": ("array", 1),
    "maxItems": ("array", -1),
    "minProperties": ("object", 1),
    "maxProperties": ("object", -1),
}
"""The type that each applies to, and the direction in which it tightens."""
_JUDGED = {"type", "anyOf", "properties", "required", "additionalProperties", "items", *_BOUNDS}
# A format only describes a value, unless a validator is asked to check it.
_UNCHECKED = {"format"}
_ALSO_CHECKED = {"then", "else", "minContains", "maxContains"}


def misfits(given: Contract, wanted: Contract) -> list[str]:
    """The ways in which a value that fits `given` could fail `wanted`."""
    return list(dict.fromkeys(_Comparison(given, wanted).parts(given.root, wanted.root, ())))


class _Comparison:
    def __init__(self, given: Contract, wanted: Contract) -> None:
        self._given, self._wanted = given, wanted
        self._steps = count()
        self._open: set[tuple[int, int]] = set()
        keywords = wanted.validator.VALIDATORS.keys() | _ALSO_CHECKED
        self._others = keywords - _JUDGED - _UNCHECKED

    def parts(self, given: Part, wanted: Part, path: FieldPath) -> list[str]:
        pair = (id(given.schema), id(wanted.schema))
        if given.schema is False or wanted.schema is True or pair in self._open:
            return []
        if wanted.schema is False:
            return [self._says(path, "is not allowed")]
        self._open.add(pair)
        found = list(self._followed(given.followed(), wanted.followed(), path))
        self._open.remove(pair)
        return found

    def _says(self, path: FieldPath, what: str) -> str:
        return f"{dotted(path) or 'the whole'} {what} in {self._wanted.label}"

    def _followed(self, given: Part, wanted: Part, path: FieldPath) -> Iterator[str]:
        take_step(self._steps, len(self._open))
        ours, theirs = given.schema, wanted.schema
        if "enum" in ours or "const" in ours:
            fits = self._wanted.validator.evolve(schema=theirs).is_valid
            for value in [ours["const"]] if "const" in ours else ours["enum"]:
                if not fits(value):
                    yield self._says(path, f"cannot be {dump_json(value)}")
        elif "anyOf" in ours:
            beside = {key: value for key, value in ours.items() if key != "anyOf"}
            for branch in ours["anyOf"]:
                inner = given.within(branch).followed()
                pair = (id(branch), id(theirs))
                if pair not in self._open:
                    self._open.add(pair)
                    yield from self._followed(inner.within(beside | inner.schema), wanted, path)
                    self._open.remove(pair)
        else:
            yield from self._keywords(given, wanted, path)

    def _keywords(self, given: Part, wanted: Part, path: FieldPath) -> Iterator[str]:
        ours, theirs = given.schema, wanted.schema
        types, allowed = _types(ours), _types(theirs)
        if lost := types - allowed - ({"integer"} if "number" in allowed else set()):
            yield self._says(path, f"must be {' or '.join(sorted(allowed))}, not {min(lost)},")
        for keyword, (kind, direction) in _BOUNDS.items():
            applies = kind in types or (kind == "number" and "integer" in types)
            if applies and keyword in theirs and not _is_within(ours, theirs, keyword, direction):
                yield self._says(path, f"must have {keyword} {theirs[keyword]}")
        for keyword in sorted(self._others & theirs.keys()):
            text = canonical_json(theirs[keyword])
            # The same reference may lead to something else in the other version.
            if keyword not in ours or text != canonical_json(ours[keyword]) or '"$ref"' in text:
                yield self._says(path, f"may not meet the {keyword}")
        options = [wanted.within(branch) for branch in theirs.get("anyOf", ())]
        if options and all(self.parts(given, option, path) for option in options):
            yield self._says(path, "may fit none of the choices")
        if "array" in types and "items" in theirs:
            items = given.within(ours.get("items", True))
            yield from self.parts(items, wanted.within(theirs["items"]), (*path, ITEM))
        if "object" in types:
            yield from self._objects(given, wanted, path)

    def _objects(self, given: Part, wanted: Part, path: FieldPath) -> Iterator[str]:
        ours, theirs = given.schema.get("properties", {}), wanted.schema.get("properties", {})
        our_rest = given.within(given.schema.get("additionalProperties", True))
        their_rest = wanted.within(wanted.schema.get("additionalProperties", True))
        matched = set()
        for name in wanted.schema.get("required", ()):
            if not set(self._names(path, name)) & set(given.schema.get("required", ())):
                yield self._says((*path, name), "is required")
        for name, schema in ours.items():
            twin = next((other for other in self._names(path, name) if other in theirs), None)
            matched.add(twin)
            counterpart = their_rest if twin is None else wanted.within(theirs[twin])
            yield from self.parts(given.within(schema), counterpart, (*path, twin or name))
        for name in sorted(theirs.keys() - matched) if our_rest.schema is not True else ():
            yield from self.parts(our_rest, wanted.within(theirs[name]), (*path, name))
        for schema in given.schema.get("patternProperties", {}).values():
            if given.schema["patternProperties"] != wanted.schema.get("patternProperties"):
                yield from self.parts(given.within(schema), their_rest, (*path, "(a pattern)"))
        yield from self.parts(our_rest, their_rest, (*path, "(any other field)"))

    def _names(self, path: FieldPath, name: str) -> list[str]:
        return self._given.renames.names_of(path, name)


def _types(schema: dict[str, Any]) -> set[str]:
    types = schema.get("type", _TYPES)
    return {types} if isinstance(types, str) else set(types)


def _is_within(ours: dict[str, Any], theirs: dict[str, Any], keyword: str, direction: int) -> bool:
    exclusive = f"exclusive{keyword.capitalize()}"
    limits = [ours[name] for name in (keyword, exclusive) if name in ours]
    return any(direction * (limit - theirs[keyword]) >= 0 for limit in limits)
