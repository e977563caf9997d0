"""Which task the running code belongs to, also on the threads that it starts.

Python gives a new thread none of its parent's context. A hand-written loop that runs its tools
on a thread pool would leave its task, and a replayed write would really run. So threads and pools
are taught to hand on these variables. Outside a task they work exactly as before.
"""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from functools import cache, wraps
from typing import Any

from agentreach.tools.declaration import direct_calls, rehearsing
lazy from agentreach.runtime.capture.observer import Observer

Place = tuple["Observer", str]
"""A task's observer, and the thread of its trace that model calls go to."""

current_place: ContextVar[Place | None] = ContextVar("current_place", default=None)


_CARRIED: tuple[ContextVar[Any], ...] = (current_place, direct_calls, rehearsing)


def inside(place: Place | None, route: Any) -> AbstractContextManager[None]:
    """Send model calls to `place`, and direct calls of tools to `route`."""
    _follow_threads()
    return _holding({current_place: place, direct_calls: route})


@contextmanager
def _holding(values: dict[ContextVar[Any], Any]) -> Iterator[None]:
    outer = {variable: variable.get() for variable in values}
    for variable, value in values.items():
        variable.set(value)
    try:
        yield
    finally:
        # Not `reset`: a generator can leave the block in another context than it entered it.
        for variable, value in outer.items():
            variable.set(value)


def _carried(function: Callable[..., Any]) -> Callable[..., Any]:
    values = {variable: variable.get() for variable in _CARRIED}

    def carry(*args: Any, **kwargs: Any) -> Any:
        with _holding(values):
            return function(*args, **kwargs)

    return carry


@cache
def _follow_threads() -> None:
    start: Any = threading.Thread.start
    submit: Any = ThreadPoolExecutor.submit

    @wraps(start)
    def start_inside(thread: Any) -> None:
        if current_place.get():
            thread.run = _carried(thread.run)
        start(thread)

    @wraps(submit)
    def submit_inside(pool: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not current_place.get():
            return submit(pool, function, *args, **kwargs)
        function = _carried(function)
        # The pool may start a worker now, which will serve other callers too.
        with _holding(dict.fromkeys(_CARRIED)):
            return submit(pool, function, *args, **kwargs)

    threading.Thread.start = start_inside  # type: ignore[method-assign, assignment]
    ThreadPoolExecutor.submit = submit_inside  # type: ignore[method-assign]
