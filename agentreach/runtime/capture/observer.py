"""Collect one task's model calls and tool runs, from any thread, into its trace."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from agentreach.privacy.redactor import Vault
from agentreach.protocol.messages import ToolCall
from agentreach.runtime.capture.exchange import Exchange
from agentreach.runtime.capture.guard import harmless
from agentreach.runtime.capture.returns import keep_only_if_lost
from agentreach.tracing.observed import ObservedTask, ToolRun


class Observer:
    """A subclass says where events go, and what happens around the steps."""

    joins_inner_tasks = False
    """A `with ws.task()` inside it is not a task of its own."""

    def __init__(self, task_id: str, vault: Vault) -> None:
        self.id = task_id
        self.vault = vault
        self._model_error: str | None = None
        """Why the latest model call failed, if it did."""
        self._pid = os.getpid()
        self._lock = threading.RLock()
        self._open: list[Exchange] = []
        self._held_runs: list[ToolRun] = []
        self._asked: list[ToolCall] = []
        """The calls of the latest reply whose runs have not been seen."""
        self._when_idle: Callable[[], None] | None = None

    @cached_property
    def _observed(self) -> ObservedTask:
        raise NotImplementedError

    def _emit(self, events: list[Any]) -> None:
        raise NotImplementedError

    def _after_model_call(self, exchange: Exchange) -> None:
        pass

    @property
    def is_open(self) -> bool:
        """A forked child must not add to it: its steps would take the same places as ours."""
        return self._when_idle is None and self._pid == os.getpid()

    def began(self, exchange: Exchange, thread: str = "") -> None:
        exchange.call.thread, exchange.on_end = thread, self._ended
        with self._lock:
            for earlier in list(self._open):
                with harmless():
                    if earlier.dropped or earlier.is_continued_by(exchange):
                        earlier.end()
            self._release_runs()
            self._open.append(exchange)

    def ran(self, run: ToolRun) -> None:
        with self._lock:
            self._held_runs.append(run)
            # It may answer a reply that is still being read, and must be told after that reply.
            if not any(exchange.chunks for exchange in self._open):
                self._release_runs()

    def close(self, then: Callable[[], None], *, wait: bool) -> None:
        """With `wait`, a call that nobody has begun to read may still arrive before `then`."""
        with self._lock:
            for exchange in list(self._open):
                if exchange.chunks or exchange.dropped or not wait:
                    exchange.end()
            self._release_runs()
            self._when_idle = then
            if not self._open:
                then()

    def _release_runs(self) -> None:
        while self._held_runs:
            run = self._held_runs.pop(0)
            self._asked = [call for call in self._asked if call.name != run.call.name]
            with self._recording() as observed:
                observed.tool_run(run)

    def _ended(self, exchange: Exchange) -> None:
        with self._lock:
            self._open.remove(exchange)
            call, reply = exchange.call, exchange.call.reply
            self._model_error = call.error if not reply or reply.stop_reason == "error" else None
            with self._recording() as observed:
                for asked in self._asked:
                    if (error := exchange.error_of(asked)) is not None:
                        observed.tool_run(ToolRun(asked, error, error))
                self._asked = list(reply.message.tool_calls) if reply else []
                call.fields = {"attempts": exchange.attempts}
                observed.model_call(call)
                self._after_model_call(exchange)
            self._release_runs()
            if self._when_idle and not self._open:
                self._when_idle()

    @contextmanager
    def _recording(self) -> Iterator[ObservedTask]:
        with self._lock, harmless():
            try:
                yield self._observed
            finally:
                if events := self._observed.take():
                    self._emit([keep_only_if_lost(event) for event in events])
