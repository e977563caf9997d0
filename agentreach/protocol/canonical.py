"""Strict JSON for any Python value, and hashes that ignore key order."""

import dataclasses
import json
import math
from collections.abc import Mapping, Set
from enum import Enum
from hashlib import sha256
from typing import Any

lazy from pydantic_core import to_jsonable_python

from agentreach.protocol.errors import BadInput

MAX_DEPTH = 100
HASH_LENGTH = 20

dump_json = json.JSONEncoder(
    ensure_ascii=False, separators=(",", ":"), allow_nan=False, check_circular=False
).encode
"""Compact, readable JSON of a value that `plain` has returned. Key order is kept."""

_dump_sorted = json.JSONEncoder(
    ensure_ascii=False, separators=(",", ":"), sort_keys=True, check_circular=False
).encode


def clean_text(text: str) -> str:
    """Replace halves of surrogate pairs, which no store or provider accepts."""
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def plain(value: Any, depth: int = 0) -> Any:
    """A copy of `value` made of what strict JSON can hold. NaN and infinity become text."""
    if type(value) is str:
        return clean_text(value)
    if value is None or type(value) in (int, bool):
        return value
    if depth > MAX_DEPTH:
        raise BadInput(f"a value is nested more than {MAX_DEPTH} levels deep, or contains itself")
    if isinstance(value, dict | Mapping):
        return {_plain_key(key): plain(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item, depth + 1) for item in value]
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else json.dumps(value)
    if isinstance(value, Set):
        return sorted((plain(item, depth + 1) for item in value), key=_dump_sorted)
    return plain(_simpler(value), depth + 1)


def _plain_key(key: Any) -> str:
    key = plain(key)
    return key if isinstance(key, str) else dump_json(key)


def _simpler(value: Any) -> Any:
    if isinstance(value, Enum):
        return value.value
    if hasattr(value, "model_dump"):
        return value.model_dump()
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if hasattr(value, "columns") and hasattr(value, "to_dict"):
        return value.to_dict("records")
    if hasattr(value, "tolist"):
        return value.tolist()
    if hasattr(value, "keys") and hasattr(value, "__getitem__"):
        return dict(value)
    if isinstance(value, bytes | bytearray):
        return value.decode(errors="replace")
    return to_jsonable_python(value, fallback=str)


def canonical_json(value: Any) -> str:
    """One spelling for equal plain values: keys are sorted, and 1.0 is 1."""
    text = _dump_sorted(value)
    return _dump_sorted(_whole_numbers(value)) if ".0" in text or "e+" in text else text


def _whole_numbers(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _whole_numbers(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_whole_numbers(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def digest(text: str) -> str:
    return sha256(text.encode(errors="surrogatepass")).hexdigest()[:HASH_LENGTH]


def fingerprint(value: Any) -> str:
    return digest(canonical_json(value))
