"""Print a command's result, for programs or for people."""

import re
import sys
from decimal import Decimal
from math import isfinite
from typing import Any

lazy from rich.cells import cell_len

from agentreach.protocol.canonical import dump_json, plain

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def without_controls(text: str) -> str:
    """Traces hold strangers' text, which must not steer the terminal."""
    return _CONTROLS.sub("\ufffd", text)


def _as_data(value: Any) -> Any:
    if hasattr(value, "to_json"):
        return _as_data(value.to_json())
    if isinstance(value, dict):
        return {key: _as_data(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_data(item) for item in value]
    if isinstance(value, float | Decimal):
        return float(value) if isfinite(value) else None
    return value


def print_json(result: Any) -> None:
    """Print `result.to_json()`, or the result itself if it has no such method."""
    sys.stdout.flush()
    sys.stdout.buffer.write(f"{dump_json(plain(_as_data(result)))}\n".encode())
    sys.stdout.buffer.flush()


def print_readable(result: Any) -> None:
    """A list of rows becomes a table, a mapping one line for each key, and all else its `str`."""
    if result is None:
        return
    if isinstance(result, list):
        text = _table(plain(_as_data(result)))
    elif type(result) is dict:
        text = "\n".join(_field(key, value) for key, value in plain(_as_data(result)).items())
    else:
        text = str(result)
    encoding = sys.stdout.encoding or "utf-8"
    print(without_controls(text).encode(encoding, "backslashreplace").decode(encoding))


def _field(key: str, value: Any) -> str:
    if not isinstance(value, list):
        return f"{key}: {_cell(value)}"
    return "\n  ".join([f"{key}:", *map(_cell, value)]) if value else f"{key}: (none)"


def _cell(value: Any) -> str:
    if value is None:
        return "-"
    return f"{value:.6g}" if isinstance(value, float) and abs(value) < 1e6 else _text(value)


def _text(value: Any) -> str:
    return value if isinstance(value, str) else dump_json(value)


def _table(rows: list[dict[str, Any]]) -> str:
    if not rows:
        return "(none)"
    lines = [list(rows[0]), *([_cell(value) for value in row.values()] for row in rows)]
    lines = [[cell.replace("\n", " ") for cell in line] for line in lines]
    widths = [min(60, max(map(cell_len, column))) for column in zip(*lines, strict=True)]
    return "\n".join(
        "  ".join(
            cell + " " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True)
        ).rstrip()
        for line in lines
    )
