"""Cases from a CSV or Excel sheet: one row for each case, one column for each field."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from agentreach.evaluation.cases import Case
from agentreach.evaluation.expectations import Expectations
from agentreach.protocol.canonical import digest
from agentreach.protocol.documents import parse_json, suggest, validate
from agentreach.protocol.errors import BadInput
from agentreach.protocol.sheets import read_sheet

_REQUEST = ("request", "input", "question", "prompt")
_OTHER_NAMES = {"case_id": "id", "case": "id", "user_id": "user"} | dict.fromkeys(
    _REQUEST, "request"
)
_FOR_PEOPLE = ("note", "notes", "comment", "comments", "remark", "remarks", "description")
_FORMULA_ERRORS = ("#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#SPILL!", "#ERROR!")


def _json(text: str) -> Any:
    return parse_json(text, "its text")


def _lines(text: str) -> list[str]:
    return [line.strip() for line in text.splitlines() if line.strip()]


def _names(text: str) -> Any:
    return _json(text) if text[0] in "[{" else re.findall(r"[^\s,;|，；、]+", text)


def _turns(text: str) -> Any:
    return _json(text) if re.match(r'\[\s*["{].*\]$', text, re.DOTALL) else text


def _amount(text: str) -> str:
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", number := text.strip("$ ")):
        raise ValueError(f"{number} could have a decimal or a thousands comma; write it without")
    return number.replace(",", ".")


def _count(text: str) -> str:
    if re.fullmatch(r"\d+[.,]\d{3}", text):
        raise ValueError(f"write {text} as digits alone")
    return _amount(text)


_READERS: dict[str, Callable[[str], Any]] = {
    **dict.fromkeys(("id", "user", "equals", "no_other_writes", "tags"), str),
    **dict.fromkeys(("contains", "not_contains", "matches", "judge", "python"), _lines),
    **dict.fromkeys(("roles", "calls", "forbidden_calls", "order"), _names),
    **dict.fromkeys(("recorded", "json_schema", "paths"), _json),
    "max_steps": _count,
    "max_cost_usd": _amount,
    "request": _turns,
}


def read_case_sheet(path: Path) -> Iterator[Case]:
    for row in read_sheet(path, [_REQUEST]):
        place = f"{path}, line {row.line}"
        fields = _fields(row.cells, place)
        if "request" not in fields:
            raise BadInput(f"{place}: the request is empty")
        expect = {name: fields.pop(name) for name in Expectations.model_fields if name in fields}
        user = {"id": fields.pop("user", None), "roles": fields.pop("roles", None)}
        fields.setdefault("id", digest(f"{user['id']}/{fields['request']}"))
        fields |= {"expect": expect, "user": user if any(user.values()) else None}
        yield validate(Case, fields, place)


def _fields(cells: dict[str, str], place: str) -> dict[str, Any]:
    fields = {}
    for column, text in cells.items():
        name = _OTHER_NAMES.get(column, column)
        if name in _FOR_PEOPLE or not text.strip():
            continue
        # A misspelt expectation would otherwise never be checked.
        if name not in _READERS:
            known = suggest(column, [*_READERS, "notes"])
            raise BadInput(f"{place}: unknown column {column!r}; {known}")
        if text in _FORMULA_ERRORS:
            raise BadInput(f"{place}, column {column}: {text} is what a broken formula leaves")
        if name in fields:
            raise BadInput(f"{place}: two columns give the {name}")
        try:
            fields[name] = _READERS[name](text.strip())
        except ValueError as error:
            raise BadInput(f"{place}, column {column}: {error}") from None
    return fields
