"""What a tool returned to a hand-written loop, kept so that a replay can return it again.

A step's text is what the loop showed the model. Most loops show the value as JSON, from which it
can be read back. When it cannot, the step's `provider_data` holds the result under `RETURNED`.
"""

import ast
import builtins
import inspect
import json
from contextlib import suppress
from typing import Any

lazy from pydantic import TypeAdapter

from agentreach.protocol.canonical import dump_json, plain
from agentreach.protocol.failures import ToolError
from agentreach.tools.declaration import Partial, Tool
from agentreach.tools.results import Result

RETURNED = "returned"


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else dump_json(plain(value))


def fields_for(result: Result) -> dict[str, Any]:
    """The step's fields for a redacted result."""
    if result.code:
        return {"status": result.status, "error_code": result.code.name}
    fields: dict[str, Any] = {} if result.missing is None else {"complete": False}
    if result.verbatim is None:
        fields["provider_data"] = {RETURNED: {"result": result.data, "missing": result.missing}}
    return fields


def keep_only_if_lost(event: Any) -> Any:
    kept = event["kind"] == "tool_call" and event.get("provider_data", {}).get(RETURNED)
    if kept and kept["missing"] is None and _read_back(event["text"]) == kept["result"]:
        del event["provider_data"]
    return event


def revived(tool: Tool, result: Result) -> Any:
    """Return or raise what the tool's function did, as nearly as its record allows."""
    if result.code:
        raise _exception(tool, result.error or result.verbatim or result.code.name)
    hint, data = _return_type(tool), result.data
    if result.verbatim is not None:
        data = result.verbatim if hint is str else _read_back(result.verbatim)
    if hint not in (Any, str, dict, list, Partial):
        # A pseudonym may not fit its field's type, and then plain data has to do.
        with suppress(Exception):
            data = TypeAdapter(hint).validate_python(data)
    return data if result.missing is None else Partial(data, result.missing)


def _return_type(tool: Tool) -> Any:
    with suppress(NameError, ImportError):
        return inspect.get_annotations(tool.function, eval_str=True).get("return", Any)
    return Any


def _read_back(text: str) -> Any:
    """The value that `json.dumps` or `str` made this text of."""
    with suppress(ValueError, RecursionError):
        return plain(json.loads(text))
    if text.startswith(("{", "[")) or text in ("None", "True", "False"):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return plain(ast.literal_eval(text))
    return text


def _exception(tool: Tool, error: str) -> Exception:
    """The loop may catch errors by their class, so use the one that the record names."""
    name, _, message = error.partition(": ")
    kind = getattr(tool.function, "__globals__", {}).get(name) or getattr(builtins, name, None)
    if not (isinstance(kind, type) and issubclass(kind, Exception)):
        return ToolError(error)
    # Its `__init__` may want more than a message. A KeyError adds its own quotes.
    made: Exception = kind.__new__(kind)
    made.args = (message.strip("'") if issubclass(kind, KeyError) else message,)
    return made
