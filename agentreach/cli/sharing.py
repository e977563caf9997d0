"""Declare a group of options once, for several commands."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any

Command = Callable[..., Any]
Group = Callable[..., dict[str, Any]]
"""Its parameters are options, which it turns into keywords of the Python API."""


def taking(*groups: Group) -> Callable[[Command], Command]:
    """Give a command the options of `groups`. Its `**options` are what they make of them."""
    shared = {group: inspect.signature(group).parameters for group in groups}

    def extend(function: Command) -> Command:
        @wraps(function)
        def run(ws: Any, **arguments: Any) -> Any:
            for group, names in shared.items():
                arguments |= group(**{name: arguments.pop(name) for name in names})
            return function(ws, **arguments)

        *own, _ = inspect.signature(function).parameters.values()
        added = [parameter for parameters in shared.values() for parameter in parameters.values()]
        run.__signature__ = inspect.Signature([*own, *added])  # type: ignore[attr-defined]
        return run

    return extend
