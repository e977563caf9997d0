"""Read the YAML and JSON files that people edit, with errors that name the file and the place."""

import difflib
import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from agentreach.protocol.canonical import MAX_DEPTH, plain
from agentreach.protocol.errors import BadInput

MAX_FILE_BYTES = 256 * 2**20
MAX_ALIASED_VALUES = 1_000_000

Model = TypeVar("Model", bound=BaseModel)


class Document(BaseModel):
    """A hand-written record. A misspelt key is an error, never a silently ignored setting."""

    model_config = ConfigDict(
        extra="forbid", use_attribute_docstrings=True, allow_inf_nan=False, defer_build=True
    )

    @model_validator(mode="before")
    @classmethod
    def _recognise_keys(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            return fields
        recognised = {}
        for key, value in fields.items():
            name = re.sub(r"[ -]", "_", str(key).strip().lower())
            if name not in cls.model_fields:
                raise ValueError(f"unknown key {key!r}; {suggest(name, list(cls.model_fields))}")
            if name in recognised:
                raise ValueError(f"the key {key!r} is given twice")
            recognised[name] = value
        # A key with nothing after it, as left by commenting out its entries, takes its default.
        return {name: value for name, value in recognised.items() if value is not None}


def suggest(name: str, known: Sequence[str]) -> str:
    """The second half of an error about an unknown name."""
    if close := difflib.get_close_matches(name, known, n=1):
        return f"did you mean {close[0]!r}?"
    return f"known: {', '.join(known[:30]) or 'none'}"


class _Loader(yaml.CSafeLoader):
    """YAML with JSON's types, so that `no`, `0042`, `12:30` and dates stay text."""

    yaml_implicit_resolvers = {}

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    problem = f"the key {key.value!r} is given twice"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


class _Dumper(yaml.CSafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


for _tag, _pattern, _first in (
    ("null", "~|null|Null|NULL|", ["~", "n", "N", ""]),
    ("bool", "true|True|TRUE|false|False|FALSE", list("tTfF")),
    ("int", "-?(0|[1-9][0-9]*)", list("-0123456789")),
    (
        "float",
        r"-?((0|[1-9][0-9]*)?\.[0-9]+([eE][-+]?[0-9]+)?|[0-9]e-[0-9]+)",
        list("-.0123456789"),
    ),
    ("merge", "<<", ["<"]),
):
    for _dialect in (_Loader, _Dumper):
        _dialect.add_implicit_resolver(
            f"tag:yaml.org,2002:{_tag}", re.compile(f"(?:{_pattern})$"), _first
        )


def dump_yaml(value: Any) -> str:
    return yaml.dump(value, Dumper=_Dumper, allow_unicode=True, sort_keys=False, width=100)


def read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise BadInput(f"{path}: is over {MAX_FILE_BYTES >> 20} MB; split it")
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise BadInput(f"{path}: byte {error.start} is not UTF-8; save it as UTF-8") from None
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}") from None


def read_yaml(path: Path, model: type[Model], *, many: bool = False) -> list[Model]:
    """Each document of the file as a `model`. With `many`, a document may be a list of them."""
    text = read_text(path)
    records = []
    try:
        _check_extent(text)
        loader = _Loader(text)
        while loader.check_node():
            root = loader.get_node()
            assert root is not None
            for node in root.value if many and isinstance(root, yaml.SequenceNode) else [root]:
                if (value := loader.construct_document(node)) is not None:
                    records.append(_validate_node(path, node, value, model))
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise BadInput(f"{path}, line {line}: {error.problem}") from None
    except BadInput:
        raise
    except (yaml.YAMLError, ValueError) as error:
        raise BadInput(f"{path}: is not YAML: {str(error).splitlines()[0]}") from None
    return records


def _check_extent(text: str) -> None:
    """Refuse deep nesting and alias bombs before anything recurses into them."""
    open_nodes: list[tuple[str | None, int]] = []
    sizes: dict[str | None, int] = {}
    values = aliased = 0
    for event in yaml.parse(text, Loader=_Loader):
        values += 1
        if isinstance(event, yaml.CollectionStartEvent):
            open_nodes.append((event.anchor, values + aliased))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = open_nodes.pop()
            sizes[anchor] = values + aliased - start
        elif isinstance(event, yaml.AliasEvent):
            aliased += sizes.get(event.anchor, 1)
        if len(open_nodes) > MAX_DEPTH:
            problem = f"nested more than {MAX_DEPTH} levels deep"
        elif aliased > MAX_ALIASED_VALUES:
            problem = f"aliases expand to more than {MAX_ALIASED_VALUES:,} values"
        else:
            continue
        mark: Any = event.start_mark
        raise yaml.MarkedYAMLError(problem=problem, problem_mark=mark)


def _validate_node(path: Path, node: yaml.Node, value: Any, model: type[Model]) -> Model:
    try:
        return model.model_validate(plain(value))
    except ValidationError as error:
        first = error.errors()[0]
        unknown = re.search("unknown key '(.*?)'", first["msg"])
        for key in [*first["loc"], *(unknown.groups() if unknown else ())]:
            node = _child(node, key)
        raise BadInput(f"{path}, line {node.start_mark.line + 1}: {describe(error)}") from None
    except BadInput as error:
        raise BadInput(f"{path}, line {node.start_mark.line + 1}: {error}") from None


def _child(node: yaml.Node, key: int | str) -> yaml.Node:
    if isinstance(node, yaml.MappingNode):
        return next((value for name, value in node.value if name.value == key), node)
    if isinstance(node, yaml.SequenceNode) and isinstance(key, int):
        return node.value[key]  # type: ignore[no-any-return]
    return node


def read_json_lines(path: Path, model: type[Model]) -> Iterator[Model]:
    for number, line in enumerate(read_text(path).split("\n"), start=1):
        if line.strip():
            place = f"{path}, line {number}"
            try:
                value = plain(json.loads(line))
            except json.JSONDecodeError as error:
                raise BadInput(f"{place}, column {error.colno}: not JSON: {error.msg}") from None
            except (RecursionError, ValueError) as error:
                raise BadInput(f"{place}: {error}") from None
            yield validate(model, value, place)


def validate(model: type[Model], value: Any, place: str) -> Model:
    try:
        return model.model_validate(value)
    except ValidationError as error:
        raise BadInput(f"{place}: {describe(error)}") from None


def describe(error: ValidationError, most: int = 3) -> str:
    """A validation error on one line. It never repeats the value, which may be personal."""
    problems = []
    for problem in error.errors()[:most]:
        message = problem["msg"].removeprefix("Value error, ")
        if problem["type"] == "model_type":
            message = "expected keys with values"
        field = ".".join(str(part) for part in problem["loc"])
        problems.append(f"{field}: {message}" if field else message)
    return "; ".join(problems)
