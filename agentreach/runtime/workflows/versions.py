"""Find the version of a workflow that a task is pinned to, and load new ones while running."""

import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

from agentreach.process.loading import load_object, locate
from agentreach.protocol.errors import BadInput
from agentreach.runtime import versions
from agentreach.runtime.engine import Staged
from agentreach.runtime.run import Parts
from agentreach.runtime.workflows.place import Place
from agentreach.state.store import TaskRecord
lazy from agentreach.runtime.workflows.workflow import Workflow

_loading = threading.RLock()
_sources: dict[str, bytes] = {}
"""By module, the source that it was last loaded from."""


def pinned_version(given: Workflow, record: TaskRecord, parts: Parts) -> Workflow:
    Place.of(record)
    pin, reference = record.context["workflow"], record.context["agent_reference"]
    remember(given, parts)
    if given.pin["key"] == pin["key"]:
        return given
    if pin["key"] not in parts.definitions and reference:
        with suppress(BadInput):
            load_workflow(reference, parts)
    if pin["key"] not in parts.definitions:
        same_name = pin["version"] == given.pin["version"]
        this = (
            "its definition has changed since" if same_name else f"this is {given.pin['version']}"
        )
        raise BadInput(
            f"task {record.id} is pinned to version {pin['version']} of {given.name}, and {this}. "
            "List that version in previous=, or move the task with `agentreach workflow migrate`."
        )
    found: Workflow = parts.definitions[pin["key"]]
    return found


def remember(workflow: Workflow, parts: Parts) -> None:
    for earlier in workflow.previous:
        remember(earlier, parts)
    parts.definitions[workflow.pin["key"]] = workflow


def load_workflow(reference: str, parts: Parts) -> Workflow:
    """As its file defines it now. If that fails, the process keeps what it had."""
    name, _ = locate(reference)
    with _loading:
        old = sys.modules.get(name)
        source = _source_of(old)
        if old is None or source is None or _sources.get(name) == source:
            workflow = _workflow(reference, parts)
        else:
            with suppress(BadInput):
                _workflow(reference, parts)
            workflow = _load_afresh(name, reference, parts)
        if source := source or _source_of(sys.modules.get(name)):
            _sources[name] = source
        return workflow


def _source_of(module: Any) -> bytes | None:
    file = getattr(module, "__file__", None)
    if not file or module.__name__ == "__main__" or not Path(file).is_file():
        return None
    return Path(file).read_bytes()


def _load_afresh(name: str, reference: str, parts: Parts) -> Workflow:
    """Into a new module, so that the old version's functions keep their own globals."""
    old = sys.modules.pop(name)
    versions._file_version.cache_clear()
    try:
        return _workflow(reference, parts)
    except BaseException:
        sys.modules[name] = old
        raise


def _workflow(reference: str, parts: Parts) -> Workflow:
    found: Workflow = load_object(reference, parts.folder)
    if not isinstance(found, Staged):
        raise BadInput(f"{reference} is not an ar.Workflow")
    remember(found, parts)
    return found
