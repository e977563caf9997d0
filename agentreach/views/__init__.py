"""Charts, HTML and reports."""

from collections.abc import Callable
from importlib import import_module
from typing import Any


def find_view(name: str) -> Callable[..., Any]:
    """The function that a result names as `module.function`, loaded on first use."""
    module, _, function = name.rpartition(".")
    view: Callable[..., Any] = getattr(import_module(f"{__name__}.{module}"), function)
    return view
