"""Find the object that a `module:attribute` reference names."""

import sys
from functools import reduce
from importlib import import_module, invalidate_caches
from pathlib import Path
from typing import Any

from agentreach.protocol.errors import BadInput


def load_object(reference: str, folder: Path) -> Any:
    """The module is looked for in `folder` and the current folder, then among installed ones."""
    module_name, _, attribute = reference.rpartition(":")
    if not module_name or not attribute:
        raise BadInput(f"{reference!r} should be module:attribute, such as agent:support")
    module_name = ".".join(Path(module_name.removesuffix(".py")).parts)
    for place in (str(Path.cwd()), str(folder)):
        if place not in sys.path:
            sys.path.insert(0, place)
    invalidate_caches()
    try:
        module = import_module(module_name)
    except Exception as error:
        raise BadInput(f"cannot import {module_name}: {type(error).__name__}: {error}") from error
    try:
        return reduce(getattr, attribute.split("."), module)
    except AttributeError:
        raise BadInput(f"the module {module_name} has no {attribute!r}") from None
