"""Contracts as a Markdown page."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from agentreach.protocol.canonical import dump_json
from agentreach.runtime.workflows.contracts import Contract, Field
from agentreach.runtime.workflows.renames import RENAMED_FROM, dotted

_MARK = "<!-- Written by `agentreach schemas docs`. Edit the schemas, not this page. -->"
_RULES = (
    *("enum", "const", "minimum", "exclusiveMinimum", "maximum", "exclusiveMaximum", "multipleOf"),
    *("minLength", "maxLength", "pattern", "format", "minItems", "maxItems", "default"),
)


def markdown(contracts: Sequence[Contract]) -> str:
    own_first = sorted(contracts, key=lambda contract: contract.is_generated)
    blocks = [_MARK, "# Schemas", *(block for c in own_first for block in _section(c))]
    return "\n\n".join(blocks) + "\n"


def _section(contract: Contract) -> Iterator[str]:
    schema = contract.schema
    yield f"## {_text(contract.label)}"
    yield f"{_text(contract.id)}, in {_text(contract.file.name)}."
    if contract.is_generated:
        yield "One of agentreach's own formats."
    yield from (_text(schema[key]) for key in ("title", "description") if schema.get(key))
    if rows := list(dict.fromkeys(map(_row, contract.fields))):
        header = ["| Field | Type | Required | Rules | Description |", "| --- " * 5 + "|"]
        yield "\n".join([*header, *rows])
    if schema.get("additionalProperties") is False:
        yield "No other field is allowed."


def _row(field: Field) -> str:
    schema = field.schema
    rules = [f"{rule} {dump_json(schema[rule])}" for rule in _RULES if rule in schema]
    if RENAMED_FROM in schema:
        rules.append(f"was {schema[RENAMED_FROM]}")
    required = "yes" if field.required else "no"
    cells = [dotted(field.path), _type(schema), required, "; ".join(rules)]
    return f"| {' | '.join(map(_text, [*cells, schema.get('description', '')]))} |"


def _type(schema: Any) -> str:
    if not isinstance(schema, dict):
        return "any"
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        return " or ".join(dict.fromkeys(map(_type, choices)))
    kind = schema.get("type") or schema.get("$ref", "any").rpartition("/")[2]
    if kind == "array" and "items" in schema:
        return f"array of {_type(schema['items'])}"
    return kind if isinstance(kind, str) else " or ".join(kind)


def _text(text: str) -> str:
    """On one line, where it can neither end a cell nor start a tag, a link or a heading."""
    return re.sub(r"[\\|<*&]|\](?=\()|^#|(?<!\w)_", r"\\\g<0>", " ".join(text.split()))
