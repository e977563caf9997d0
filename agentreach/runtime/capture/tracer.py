"""`ws.wrap`: give each model call to the task that it is made in, or to one of its own."""

import threading
import time
from collections.abc import Sequence
from typing import Any

from agentreach.process.threads import after_fork
from agentreach.protocol.messages import Message
from agentreach.runtime.assignment import check_name
from agentreach.runtime.capture.exchange import Exchange
from agentreach.runtime.capture.scope import current_place
from agentreach.runtime.capture.task import CapturedTask, Destination

MOST_AWAITED = 1000
AWAITED_SECONDS = 600.0

_Key = tuple[Any, ...]

_awaiting: dict[_LoneTask, _Key] = {}
"""The tasks whose model has asked for tools, oldest first, and what their next call will hold."""
_lock = threading.Lock()


class Tracer:
    def __init__(self, destination: Destination, batch: str, agent: str | None) -> None:
        check_name("a batch's name", batch)
        self._destination, self._batch, self._agent = destination, batch, agent

    def __call__(self, exchange: Exchange) -> None:
        observer, thread = current_place.get() or (None, "")
        if observer is None or not observer.is_open:
            observer, thread = self._lone_task(exchange, observer.id if observer else None), ""
        exchange.batch, exchange.agent = self._batch, self._agent
        observer.began(exchange, thread)

    def _lone_task(self, exchange: Exchange, parent: str | None) -> CapturedTask:
        place = (self._destination.recorder.folder, self._batch)
        key, found, stale = _key(place, exchange.messages), None, []
        with _lock:
            for number, (task, awaited) in enumerate(list(_awaiting.items()), -len(_awaiting)):
                if found is None and awaited == key:
                    found = task
                elif -number > MOST_AWAITED or task.last_heard < time.time() - AWAITED_SECONDS:
                    stale.append(task)
                else:
                    continue
                del _awaiting[task]
        for task in stale:
            task.finish()
        return found or _LoneTask(self._destination, self._batch, parent_task_id=parent)


class _LoneTask(CapturedTask):
    """A call outside `with ws.task()`, with the calls that bring its tools' results."""

    last_heard = 0.0

    def _ended(self, exchange: Exchange) -> None:
        self.last_heard = time.time()
        super()._ended(exchange)
        reply = exchange.call.reply
        if not self.is_open:
            return
        if reply and reply.message.tool_calls:
            place = (self._destination.recorder.folder, self._batch)
            with _lock:
                _awaiting[self] = _key(place, [*exchange.messages, reply.message])
        else:
            self.finish()

    def _end_time(self) -> float:
        return self.last_heard or time.time()


def _key(place: Any, messages: Sequence[Message]) -> _Key:
    """The last reply's calls and the turn before them, which survive the trimming of a history."""
    last = next((n for n in reversed(range(len(messages))) if messages[n].role == "assistant"), 0)
    turn = next((m.text for m in reversed(messages[:last]) if m.role == "user"), None)
    calls = messages[last].tool_calls if messages else ()
    return place, turn, [call.id for call in calls], [call.signature for call in calls]


def _forget_parent() -> None:
    global _lock
    _lock = threading.Lock()
    _awaiting.clear()


after_fork(_forget_parent)
