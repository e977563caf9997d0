"""A version for code that declares none."""

import dis
import inspect
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from types import CodeType
from typing import Any

from agentreach.protocol.canonical import digest
from agentreach.protocol.messages import ToolCall

_LOADS = ("LOAD_CONST", "LOAD_SMALL_INT", "LOAD_COMMON_CONSTANT")


def code_version(functions: Iterable[Callable[..., Any]]) -> str:
    """The hash of the functions' source files, their own code and the constants they close over."""
    return digest("".join(sorted({_version(function) for function in functions})))[:12]


def _version(function: Callable[..., Any], depth: int = 0) -> str:
    function = inspect.unwrap(getattr(function, "func", function))
    code = getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)
    if code is None:
        return type(function).__qualname__
    captured = list(getattr(function, "__defaults__", None) or ())
    for cell in getattr(function, "__closure__", None) or ():
        with suppress(ValueError):
            captured.append(cell.cell_contents)
    parts = [_file_version(code.co_filename), _code_text(code), _constant(tuple(captured), depth)]
    return digest("\n".join(parts))


def _constant(value: Any, depth: int) -> str:
    """Lists, dicts and other objects are left out: they are usually state, not behaviour."""
    if isinstance(value, str | int | float | ToolCall):
        return repr(value)
    if isinstance(value, tuple):
        return str([_constant(item, depth) for item in value])
    return _version(value, depth + 1) if inspect.isfunction(value) and depth < 3 else ""


def _code_text(code: CodeType) -> str:
    """Names and constants, not bytecode, which differs between Python versions."""
    constants = [
        value if isinstance(value, str) else _code_text(code.co_consts[value])
        for value in _constants(code)
    ]
    return f"{code.co_qualname}{code.co_names}{constants}"


@lru_cache(maxsize=256)
def _constants(code: CodeType) -> list[str | int]:
    """Each as text, or inner code as its index, since code that is equal can differ in its name."""
    # Small numbers and the commonest constants are in the instructions, not in `co_consts`.
    return [
        step.arg or 0 if isinstance(step.argval, CodeType) else repr(step.argval)
        for step in dis.get_instructions(code)
        if step.opname in _LOADS and isinstance(step.argval, CodeType | str | int | float)
    ]


@lru_cache(maxsize=256)
def _file_version(name: str) -> str:
    try:
        return digest(Path(name).read_text(encoding="utf-8", errors="replace"))
    except OSError:
        # A notebook cell has no file, but its name holds a hash of its source.
        return Path(name).name
