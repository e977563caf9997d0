"""Tracing must never break or hang the program that it traces."""

import gc
import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from agentreach.protocol.errors import StoreError

_reported: set[type] = set()
_collector: int | None = None


@contextmanager
def harmless() -> Iterator[None]:
    """Swallow a failure, and log the first of each kind. Its text may hold private values."""
    try:
        yield
    except Exception as error:
        if type(error) not in _reported:
            _reported.add(type(error))
            why = error if isinstance(error, StoreError) else type(error).__name__
            logging.getLogger("agentreach").warning("agentreach could not trace a step: %s", why)


def is_collecting_garbage() -> bool:
    """The collector can close a dropped stream at any point, even while this thread has a lock."""
    return _collector == threading.get_ident()


def _watch_collector(phase: str, info: Any) -> None:
    global _collector
    _collector = threading.get_ident() if phase == "start" else None


gc.callbacks.append(_watch_collector)
