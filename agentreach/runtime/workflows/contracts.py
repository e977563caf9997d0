"""The JSON Schemas in `schemas/`, against which hand-offs are checked."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import count, islice
from pathlib import Path
from typing import Any, NamedTuple

lazy from referencing import Registry
lazy from referencing.exceptions import Unresolvable
lazy from referencing.jsonschema import DRAFT202012

from agentreach.privacy.redactor import PSEUDONYM
from agentreach.protocol.canonical import MAX_DEPTH, dump_json, fingerprint
from agentreach.protocol.contracts import validator_of
from agentreach.protocol.documents import parse_json, read_text, suggest
from agentreach.protocol.errors import BadInput
from agentreach.runtime.workflows.renames import ITEM, RENAMED_FROM, FieldPath, Renames

DIALECT = "https://json-schema.org/draft/2020-12/schema"
MOST_PARTS = 20_000
"""Fields and branches, each as often as references lead to it."""
MOST_BREACHES = 5

_VERSIONED_ID = re.compile(
    r"(?P<name>[^:/]+?)[:/._-][vV]?(?P<version>\d+(\.\d+)*)(\.schema)?(\.json)?#?$"
)
# The other messages of jsonschema repeat the value, which may be personal.
_ABOUT_NAMES = ("required", "dependentRequired", "additionalProperties", "unevaluatedProperties")


class Part(NamedTuple):
    """A schema within a contract, and what its references are relative to."""

    schema: Any
    resolver: Any

    def within(self, schema: Any) -> Part:
        return Part(schema, self.resolver)

    def followed(self) -> Part:
        """With the keywords that `$ref` leads to beside its own."""
        schema, resolver, seen = self.schema, self.resolver, set()
        while isinstance(schema, dict) and "$ref" in schema:
            found = resolver.lookup(schema["$ref"])
            if id(found.contents) in seen:
                raise BadInput(f"the $ref {schema['$ref']!r} leads back to itself")
            if not isinstance(found.contents, dict | bool):
                raise BadInput(f"the $ref {schema['$ref']!r} leads to what is not a JSON Schema")
            seen.add(id(found.contents))
            own = {key: value for key, value in schema.items() if key != "$ref"}
            schema, resolver = _spelt_out(found.contents) | own, found.resolver
        return Part(_spelt_out(schema), resolver)


def _spelt_out(schema: Any) -> dict[str, Any]:
    return schema if isinstance(schema, dict) else {} if schema else {"not": {}}


class Field(NamedTuple):
    path: FieldPath
    schema: dict[str, Any]
    required: bool


@dataclass(frozen=True, eq=False)
class Contract:
    file: Path
    schema: dict[str, Any]
    name: str
    version: tuple[int, ...]
    catalogue: Catalogue

    @property
    def id(self) -> str:
        return str(self.schema["$id"])

    @cached_property
    def label(self) -> str:
        return f"{self.name}.v{'.'.join(map(str, self.version))}"

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint(self.schema)

    @property
    def is_generated(self) -> bool:
        """It describes one of agentreach's own files, and changes with agentreach."""
        return self.id.startswith("urn:agentreach:")

    @property
    def root(self) -> Part:
        return Part(self.schema, self.catalogue.registry.resolver(self.id))

    @cached_property
    def validator(self) -> Any:
        """Raises `BadInput` unless the schema is sound and all its references lead somewhere."""
        try:
            validator = validator_of(self.schema, self.catalogue.registry)
            _follow_all(DRAFT202012.create_resource(self.schema), self.root.resolver, count())
        except Unresolvable as error:
            problem = f"the $ref {error.ref!r} leads to nothing in {self.file.parent.name}/"
            raise BadInput(f"{self.file}: {problem}") from None
        except (OverflowError, RecursionError) as error:
            raise BadInput(f"{self.file}: a pattern or its nesting is too large: {error}") from None
        except BadInput as error:
            raise BadInput(f"{self.file}: {error}") from None
        except (TypeError, ValueError) as error:
            raise BadInput(f"{self.file}: a $ref or an $id cannot be followed: {error}") from None
        return validator

    @cached_property
    def fields(self) -> list[Field]:
        _ = self.validator
        try:
            return list(_fields(self.root, (), frozenset(), count()))
        except BadInput as error:
            raise BadInput(f"{self.file}: {error}") from None

    @cached_property
    def renames(self) -> Renames:
        return self.catalogue.renames([self.name])

    @cached_property
    def _declared(self) -> set[FieldPath]:
        return {field.path for field in self.fields}

    @cached_property
    def _is_closed(self) -> bool:
        top = self.root.followed().schema
        closed = False in (top.get("additionalProperties"), top.get("unevaluatedProperties"))
        return closed and "patternProperties" not in top

    def share_of(self, data: dict[str, Any]) -> dict[str, Any]:
        """What a state that takes this is handed: if it allows no other fields, only its own."""
        data = self.renames.under_all_names(data)
        return {k: v for k, v in data.items() if not self._is_closed or (k,) in self._declared}

    def breaches(self, value: Any, *, pseudonyms_fit: bool = False) -> list[str]:
        """In a replay a pseudonym stands for a value that is not there to be checked."""
        errors = self.validator.iter_errors(self.renames.under_own_names(value, self._declared))
        if pseudonyms_fit:
            errors = (error for error in errors if not _is_about_a_pseudonym(error))
        return [_described(error) for error in islice(errors, MOST_BREACHES)]


def take_step(steps: Iterator[int], depth: int) -> None:
    """References can make a small file stand for a huge schema."""
    if next(steps) > MOST_PARTS or depth > MAX_DEPTH:
        raise BadInput(f"has too many parts: over {MOST_PARTS:,}, or over {MAX_DEPTH} levels")


def _follow_all(resource: Any, resolver: Any, steps: Iterator[int]) -> None:
    if isinstance(resource.contents, dict) and "$ref" in resource.contents:
        _require_an_end(Part(resource.contents, resolver), (), steps)
    for inner in resource.subresources():
        _follow_all(inner, resolver.in_subresource(inner), steps)


def _require_an_end(part: Part, around: tuple[int, ...], steps: Iterator[int]) -> None:
    """A schema may use itself for a part of a value, but not for the same value."""
    if id(part.schema) in around:
        raise BadInput("a $ref leads back to itself")
    take_step(steps, len(around))
    around, part = (*around, id(part.schema)), part.followed()
    branches = [part.schema[key] for key in ("not", "if", "then", "else") if key in part.schema]
    for branch in [*branches, *_branches(part.schema)]:
        _require_an_end(part.within(branch), around, steps)


def _branches(schema: dict[str, Any]) -> list[Any]:
    return [branch for key in ("allOf", "anyOf", "oneOf") for branch in schema.get(key, ())]


def _fields(
    part: Part, path: FieldPath, around: frozenset[int], steps: Iterator[int]
) -> Iterator[Field]:
    if id(part.schema) in around:
        return
    take_step(steps, len(around))
    around, part = around | {id(part.schema)}, part.followed()
    schema = part.schema
    for name, inner in schema.get("properties", {}).items():
        required = name in schema.get("required", ())
        yield Field((*path, name), part.within(inner).followed().schema, required)
        yield from _fields(part.within(inner), (*path, name), around, steps)
    if "items" in schema:
        yield from _fields(part.within(schema["items"]), (*path, ITEM), around, steps)
    for branch in _branches(schema):
        yield from _fields(part.within(branch), path, around, steps)


def _is_about_a_pseudonym(error: Any) -> bool:
    return isinstance(error.instance, str) and PSEUDONYM.search(error.instance) is not None


def _described(error: Any) -> str:
    rule = f"must have {error.validator} {dump_json(error.validator_value)}"
    rule = rule if error.validator else "is not allowed"
    return f"{error.json_path}: {error.message if error.validator in _ABOUT_NAMES else rule}"[:300]


class Catalogue:
    """The contracts of a folder. A broken file stops only those who need it."""

    def __init__(self, folder: Path, files: Iterable[str]) -> None:
        self.folder = folder
        self.problems: dict[str, str] = {}
        """By the name of the file that cannot be used."""
        self._by_label: dict[str, Contract] = {}
        for name in files:
            try:
                self._add(folder / name)
            except BadInput as error:
                self.problems[name] = str(error)
        self.contracts = sorted(self._by_label.values(), key=lambda c: (c.name, c.version))

    def _add(self, file: Path) -> None:
        schema = read_json_object(file)
        if str(schema.get("$schema", DIALECT)).rstrip("#") != DIALECT:
            raise BadInput(f"{file}: its $schema must be {DIALECT}")
        if not (found := _VERSIONED_ID.search(str(schema.get("$id", "")))):
            raise BadInput(
                f"{file}: needs an $id that ends in a version, such as urn:shop:order:v1"
            )
        version = tuple(map(int, found["version"].split(".")))
        contract = Contract(file, schema, found["name"], version, self)
        if (other := self._by_label.setdefault(contract.label, contract)) is not contract:
            raise BadInput(
                f"{file}: its $id says {contract.label}, as that of {other.file.name} does"
            )

    def get(self, reference: str) -> Contract:
        """By label (`analysis.v1`), `$id` or file name."""
        files = (reference, f"{reference}.json")
        if problem := next((self.problems[name] for name in files if name in self.problems), None):
            raise BadInput(problem)
        for contract in self.contracts:
            if reference in (contract.label, contract.id) or contract.file.name in files:
                _ = contract.renames, contract.fields
                return contract
        known = suggest(reference, list(self._by_label))
        broken = "".join(f"\n{problem}" for problem in self.problems.values())
        raise BadInput(f"no schema {reference!r} in {self.folder}; {known}{broken}")

    def renames(self, names: Iterable[str]) -> Renames:
        """Those that any version of these contracts declares."""
        wanted = set(names)
        return Renames(
            (field.path[:-1], str(field.schema[RENAMED_FROM]), field.path[-1])
            for contract in self.contracts
            if contract.name in wanted
            for field in contract.fields
            if RENAMED_FROM in field.schema
        )

    @cached_property
    def registry(self) -> Any:
        resources = ((c.id, DRAFT202012.create_resource(c.schema)) for c in self.contracts)
        return Registry().with_resources(resources)


def read_json_object(file: Path) -> dict[str, Any]:
    value = parse_json(read_text(file), file)
    if not isinstance(value, dict):
        raise BadInput(f"{file}: must hold one JSON object")
    return value


def catalogue_of(workspace: Path) -> Catalogue:
    """Read again whenever a file has changed, so that a worker needs no restart."""
    folder = workspace / "schemas"
    entries = list(os.scandir(folder)) if folder.is_dir() else []
    files = [e for e in entries if e.name.lower().endswith(".json") and e.name[0] != "."]
    stamps = [(e.name, e.stat().st_mtime_ns, e.stat().st_size) for e in files if e.is_file()]
    return _read(folder, tuple(sorted(stamps)))


@lru_cache(maxsize=16)
def _read(folder: Path, stamps: tuple[tuple[str, int, int], ...]) -> Catalogue:
    return Catalogue(folder, [name for name, _, _ in stamps])
