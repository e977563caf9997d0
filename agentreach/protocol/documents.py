"""Read the YAML and JSON files that people edit, with errors that name the file and the place."""

import difflib
import json
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, TypeVar

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator

from agentreach.protocol.canonical import MAX_DEPTH, plain
from agentreach.protocol.errors import BadInput

MAX_FILE_BYTES = 256 * 2**20
MAX_ALIASED_VALUES = 1_000_000
_CHARACTERS_A_VALUE = 100
"""A long text counts as many values."""
_NUMBER_SIGN = re.compile(r" #[A-Za-z-]{0,3}\d")


class Document(BaseModel):
    """A hand-written record. A misspelt key is an error, never a silently ignored setting."""

    model_config = ConfigDict(
        extra="forbid", use_attribute_docstrings=True, allow_inf_nan=False, defer_build=True
    )

    @model_validator(mode="wrap")
    @classmethod
    def _read_fields(cls, given: Any, build: Callable[[Any], Any]) -> Any:
        if not isinstance(given, dict):
            return build(given)
        document = build(fields := cls._recognise_keys(given))
        for name, value in fields.items():
            # Else `fresh_for: true` would be one second.
            if type(value) is bool and type(getattr(document, name)) in (int, float):
                raise ValueError(f"{name} takes a number, not true or false")
        return document

    @classmethod
    def _recognise_keys(cls, given: dict[Any, Any]) -> dict[str, Any]:
        known, recognised = cls.model_fields, {}
        if type(version := given.get("version")) is int and "version" in known:
            latest = known["version"].default
            if type(latest) is int and version > latest:
                raise ValueError(f"version {version} is for a newer agentreach; upgrade to read it")
        for key, value in given.items():
            name = key if key in known else re.sub(r"[\s-]", "_", str(key).strip().lower())
            if name not in known:
                raise ValueError(f"unknown key {key!r:.100}; {suggest(name, list(known))}")
            if name in recognised:
                raise ValueError(f"the key {key!r} is given twice")
            recognised[name] = value
        # A key with nothing after it, as left by commenting out its entries, takes its default.
        return {name: value for name, value in recognised.items() if value is not None}


def split_names(value: Any) -> Any:
    """`a, b` is two names, although YAML reads it as one."""
    if isinstance(value, str):
        return [name.strip() for name in re.split("[,;|，；、\n]", value) if name.strip()]
    return [value] if isinstance(value, int | float) else value


# Not a `type` statement, which pydantic would name in the published schemas.
Items = TypeVar("Items")
Listed = Annotated[Items, BeforeValidator(split_names, json_schema_input_type=Any)]
"""Names that may also be written without brackets."""


def suggest(name: str, known: Sequence[str]) -> str:
    """The second half of an error about an unknown name."""
    if close := difflib.get_close_matches(name[:400], known, n=1):
        return f"did you mean {close[0]!r}?"
    return f"known: {', '.join(known[:30]) or 'none'}"


class _Loader(yaml.CSafeLoader):
    """YAML with JSON's types, so that `no`, `0042`, `12:30` and dates stay text."""

    yaml_implicit_resolvers = {}


class _Dumper(yaml.CSafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


for _tag, _pattern, _first in (
    ("null", "~|null|Null|NULL|", ["~", "n", "N", ""]),
    ("bool", "true|True|TRUE|false|False|FALSE", list("tTfF")),
    ("int", "-?(0|[1-9][0-9]*)", list("-0123456789")),
    (
        "float",
        r"-?((0|[1-9][0-9]*)?\.[0-9]+([eE][-+]?[0-9]+)?|[0-9]+e[-+][0-9]+)",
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


def read_yaml[Model: BaseModel](
    path: Path, model: type[Model], *, many: bool = False
) -> list[Model]:
    """Each document of the file as a `model`. With `many`, a document may be a list of them."""
    text = read_text(path)
    records = []
    try:
        _check_nodes(text)
        loader = _Loader(text)
        while loader.check_node():
            root = loader.get_node()
            assert root is not None
            for node in root.value if many and isinstance(root, yaml.SequenceNode) else [root]:
                if (value := loader.construct_document(node)) is not None:
                    records.append(_validate_node(path, node, value, model))
    except yaml.MarkedYAMLError as error:
        raise BadInput(f"{path}, {_explain(error, text)}") from None
    except BadInput:
        raise
    except (yaml.YAMLError, ValueError) as error:
        raise BadInput(f"{path}: is not YAML: {str(error).splitlines()[0]}") from None
    return records


def _explain(error: yaml.MarkedYAMLError, text: str) -> str:
    number = error.problem_mark.line if error.problem_mark else 0
    nearby = "\n".join(text.split("\n")[max(number - 1, 0) : number + 1])
    hints = (hint for pattern, hint in _SLIPS if re.search(pattern, nearby))
    hint = next(hints, "") if isinstance(error, _SyntaxErrors) else ""
    return f"line {number + 1}: {error.problem}{hint and f'; {hint}'}"


_SyntaxErrors = yaml.scanner.ScannerError | yaml.parser.ParserError
_SLIPS = (
    (r"(?m)^ *\t", "indent with spaces, not tabs"),
    (r"(?m)^```", "remove the ``` lines"),
    (r"(?m)(^ *|:)[\xa0\u3000]", "replace the no-break or wide space with an ordinary one"),
    (r": [^\n:'\"\[{]++: ", "put quotes around text that holds a colon"),
)


def _refuse(event: yaml.Event, problem: str) -> yaml.MarkedYAMLError:
    mark: Any = event.start_mark
    return yaml.MarkedYAMLError(problem=problem, problem_mark=mark)


@dataclass(slots=True)
class _Collection:
    anchor: str | None
    start: int
    """How many values came before it."""
    keys: set[str] | None
    """None for a list."""
    items: int = 0

    def add(self, event: yaml.NodeEvent) -> None:
        self.items += 1
        if self.keys is not None and self.items % 2 and isinstance(event, yaml.ScalarEvent):
            if event.value in self.keys:
                raise _refuse(event, f"the key {event.value!r:.100} is given twice")
            self.keys.add(event.value)


def _check_nodes(text: str) -> None:
    """Refuse what would be misread, and deep nesting and alias bombs before they are built."""
    around = [_Collection(None, 0, None)]
    sizes: dict[str | None, int] = {}
    values = aliased = 0
    for event in yaml.parse(text, Loader=_Loader):
        if isinstance(event, yaml.CollectionEndEvent):
            ended = around.pop()
            sizes[ended.anchor] = 1 + values + aliased - ended.start
        if not isinstance(event, yaml.NodeEvent):
            continue
        around[-1].add(event)
        if getattr(event, "tag", None) not in (None, "tag:yaml.org,2002:str"):
            raise _refuse(event, "put quotes around text that starts with !")
        if isinstance(event, yaml.ScalarEvent):
            _check_uncut(event, text)
            sizes[event.anchor] = 1 + len(event.value) // _CHARACTERS_A_VALUE
            values += sizes[event.anchor]
        elif isinstance(event, yaml.CollectionStartEvent):
            keys: set[str] | None = set() if isinstance(event, yaml.MappingStartEvent) else None
            around.append(_Collection(event.anchor, values + aliased, keys))
            values += 1
            if len(around) > MAX_DEPTH:
                raise _refuse(event, f"nested more than {MAX_DEPTH} levels deep")
        elif any(event.anchor == collection.anchor for collection in around):
            raise _refuse(event, f"the alias *{event.anchor} is inside what it stands for")
        elif (aliased := aliased + sizes.get(event.anchor, 1)) > MAX_ALIASED_VALUES:
            raise _refuse(event, f"aliases expand to more than {MAX_ALIASED_VALUES:,} values")


def _check_uncut(event: Any, text: str) -> None:
    """YAML reads `Where is order #1042?` as `Where is order`."""
    is_cut = not event.style and _NUMBER_SIGN.match(text, event.end_mark.index)
    if is_cut and any(map(str.isalpha, event.value)):
        problem = "# starts a comment; put quotes around the text, or a space after the #"
        raise _refuse(event, problem)


def _validate_node[Model: BaseModel](
    path: Path, node: yaml.Node, value: Any, model: type[Model]
) -> Model:
    try:
        return _built(model, plain(value))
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
    if isinstance(node, yaml.SequenceNode) and isinstance(key, int) and key < len(node.value):
        return node.value[key]  # type: ignore[no-any-return]
    return node


def parse_json(text: str, place: str | Path) -> Any:
    """Plain values. A key that is given twice is refused, since one of its values would be lost."""
    try:
        return plain(json.loads(text, object_pairs_hook=_each_key_once))
    except json.JSONDecodeError as error:
        line = f", line {error.lineno}" if "\n" in text or isinstance(place, Path) else ""
        raise BadInput(f"{place}{line}, column {error.colno}: not JSON: {error.msg}") from None
    except RecursionError:
        raise BadInput(f"{place}: nested more than {MAX_DEPTH} levels deep") from None
    except ValueError as error:
        raise BadInput(f"{place}: {error}") from None


def _each_key_once(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(fields := dict(pairs)) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {key!r:.100} is given twice")
    return fields


def read_json[Model: BaseModel](path: Path, model: type[Model]) -> list[Model]:
    """One record, or a list of them."""
    value = parse_json(read_text(path), path)
    entries = enumerate(value if isinstance(value, list) else [value], start=1)
    return [validate(model, entry, f"{path}, entry {number}") for number, entry in entries]


def read_json_lines[Model: BaseModel](path: Path, model: type[Model]) -> Iterator[Model]:
    for number, line in enumerate(read_text(path).split("\n"), start=1):
        if line.strip():
            place = f"{path}, line {number}"
            yield validate(model, parse_json(line, place), place)


def validate[Model: BaseModel](model: type[Model], value: Any, place: str) -> Model:
    try:
        return _built(model, value)
    except ValidationError as error:
        raise BadInput(f"{place}: {describe(error)}") from None
    except BadInput as error:
        raise BadInput(f"{place}: {error}") from None


def _built[Model: BaseModel](model: type[Model], value: Any) -> Model:
    try:
        return model.model_validate(value)
    except (OverflowError, RecursionError) as error:
        # As from compiling a regular expression, which pydantic lets through.
        raise BadInput(f"a pattern or a schema is too large: {error}") from None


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
