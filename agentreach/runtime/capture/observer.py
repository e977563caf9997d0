"""Collect one task's model calls and tool runs, from any thread, into its trace."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from agentreach.protocol.messages import ToolCall
from agentreach.runtime.capture.exchange import Exchange
from agentreach.runtime.capture.guard import harmless
from agentreach.tracing.observed import ObservedTask, ToolRun


class Observer:
    """A subclass says where events go, and what happens around the steps."""

    joins_inner_tasks = False
    """A `with ws.task()` inside it is not a task of its own."""

    def __init__(self, task_id: str) -> None:
        self.id = task_id
        self.model_error: str | None = None
        """Why the latest model call failed, if it did."""
        self.asked: list[ToolCall] = []
        """The calls of the latest reply."""
        self._pid = os.getpid()
        self._lock = threading.RLock()
        self._open: list[Exchange] = []
        self._facts: list[tuple[ToolRun, dict[str, Any]]] = []
        self._held_runs: list[ToolRun] = []
        self._attempts = 1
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
            self._release_runs(regardless=True)
            self._open.append(exchange)

    def ran(self, run: ToolRun, facts: dict[str, Any]) -> None:
        """`facts` are further fields for the run's step."""
        with self._lock:
            self._facts.append((run, facts))
            self._held_runs.append(run)
            self._release_runs()

    def _release_runs(self, *, regardless: bool = False) -> None:
        """A run may answer a reply that is still being read, and must be told after it."""
        if self._held_runs and (regardless or not any(e.chunks for e in self._open)):
            with self._recording() as observed:
                while self._held_runs:
                    observed.tool_run(self._held_runs.pop(0))

    def close(self, then: Callable[[], None], *, wait: bool) -> None:
        """With `wait`, a call that nobody has begun to read may still arrive before `then`."""
        with self._lock:
            for exchange in list(self._open):
                if exchange.chunks or exchange.dropped or not wait:
                    exchange.end()
            self._when_idle = then
            if not self._open:
                then()

    def _ended(self, exchange: Exchange) -> None:
        with self._lock:
            self._open.remove(exchange)
            with self._recording() as observed:
                self._report_failed_tools(exchange)
                reply, self._attempts = exchange.call.reply, exchange.attempts
                broke = reply is None or reply.stop_reason == "error"
                self.model_error = exchange.call.error if broke else None
                self.asked = list(reply.message.tool_calls) if reply else self.asked
                observed.model_call(exchange.call)
                self._after_model_call(exchange)
            self._release_runs()
            if self._when_idle and not self._open:
                self._when_idle()

    def _report_failed_tools(self, exchange: Exchange) -> None:
        """Anthropic's results say whether they are errors."""
        seen = [run.call.name for run, _ in self._facts]
        for call in self.asked:
            if call.id in exchange.failed_calls and call.name not in seen:
                text = next(m.text for m in exchange.messages[::-1] if m.tool_call_id == call.id)
                self._observed.tool_run(ToolRun(call, text, error=text))
        self.asked = [call for call in self.asked if call.id not in exchange.failed_calls]

    @contextmanager
    def _recording(self) -> Iterator[ObservedTask]:
        with self._lock, harmless():
            try:
                yield self._observed
            finally:
                if events := self._observed.take():
                    self._emit([self._completed(event) for event in events])

    def _completed(self, event: Any) -> Any:
        if event["kind"] == "decision":
            event["attempts"] = self._attempts
        elif event["kind"] == "tool_call":
            for place, (run, facts) in enumerate(self._facts):
                if (run.time, run.latency_ms) == (event.get("time"), event.get("latency_ms")):
                    del self._facts[place]
                    return event | facts
        return event
