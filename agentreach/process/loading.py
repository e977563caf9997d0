"""Find the object that a `module:attribute` reference names."""

import sys
from contextlib import suppress
from functools import reduce
from importlib import import_module, invalidate_caches
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from agentreach.protocol.errors import BadInput


def locate(reference: str) -> tuple[str, Path | None]:
    """The module's name, and its folder if that is no package here, as in `../agent.py:support`."""
    path = Path(reference.rpartition(":")[0].removesuffix(".py"))
    if path.anchor or ".." in path.parts:
        return path.name, path.parent.resolve()
    return ".".join(path.parts), None


def load_object(reference: str, folder: Path) -> Any:
    """The module is looked for in `folder` and the current folder, then among installed ones."""
    (module_name, home), attribute = locate(reference), reference.rpartition(":")[2]
    if not module_name or not attribute or "\\" in attribute:
        raise BadInput(f"{reference!r} should be module:attribute, such as agent:support")
    for place in map(str, [home] if home else [Path.cwd(), folder]):
        if place not in sys.path:
            sys.path.insert(0, place)
    invalidate_caches()
    try:
        _drop_stale_bytecode(module_name)
        module = import_module(module_name)
    except Exception as error:
        raise BadInput(f"cannot import {module_name}: {type(error).__name__}: {error}") from error
    if home and not Path(module.__file__ or "").resolve().is_relative_to(home):
        raise BadInput(f"the module {module_name} is {module.__file__}, and not the one in {home}")
    try:
        return reduce(getattr, attribute.split("."), module)
    except AttributeError:
        raise BadInput(f"the module {module_name} has no {attribute!r}") from None


def _drop_stale_bytecode(name: str) -> None:
    """Python trusts it if the file's size and the second of its last change are the same."""
    if name not in sys.modules and (spec := find_spec(name)) and spec.origin and spec.cached:
        source, cached = Path(spec.origin), Path(spec.cached)
        with suppress(OSError):
            if source != cached and source.stat().st_mtime_ns >= cached.stat().st_mtime_ns:
                cached.unlink()
