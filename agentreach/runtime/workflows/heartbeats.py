"""A state must show a sign of life before its deadline: a finished step, or a `heartbeat()`."""

import asyncio
import time
from collections.abc import Awaitable, Iterable, Mapping
from contextvars import ContextVar
from typing import Any

from agentreach.runtime.run import Run
from agentreach.state.journal import Journal

_BEAT = "beat:"
_SAVED_BEATS_A_DEADLINE = 10

_pulse: ContextVar[Pulse | None] = ContextVar("pulse", default=None)


class Silent(Exception):
    """The deadline passed with no sign of life."""


def heartbeat() -> None:
    """Say, from a workflow's `execute`, that long work is still going. Elsewhere it is a no-op."""
    if pulse := _pulse.get():
        pulse.beat()


def silence(state: str, seconds: float) -> dict[str, Any]:
    reason = f"{state} gave no sign of life for {seconds:g} s"
    return {"reason": reason, "error_code": "ERR_TIME_LIMIT"}


def last_sign_of_life(journal: Journal) -> float:
    """As another process can tell it."""
    beats: list[float] = list(journal.starting(_BEAT).values())
    return max([_last_end(journal.starting("step:").values()), *beats])


def _last_end(steps: Iterable[Mapping[str, Any]]) -> float:
    return max((s.get("time", 0) + s.get("latency_ms", 0) / 1000 for s in steps), default=0.0)


def watched[Value](run: Run, seconds: float | None, work: Awaitable[Value]) -> Awaitable[Value]:
    """`work`, raising `Silent` once it has given no sign of life for `seconds`."""
    return Pulse(run, seconds).watch(work) if seconds else work


class Pulse:
    def __init__(self, run: Run, seconds: float) -> None:
        self._run = run
        self._seconds = seconds
        self._last = self._vouched_until = time.time()

    def beat(self) -> None:
        self._last = now = time.time()
        if now >= self._vouched_until:
            # It vouches for the beats that follow too closely to be saved.
            self._vouched_until = now + self._seconds / _SAVED_BEATS_A_DEADLINE
            self._run.journal.offer(f"{_BEAT}{now}", self._vouched_until)

    async def watch[Value](self, work: Awaitable[Value]) -> Value:
        """A thread cannot be stopped, so a plain function may still go on."""
        loop, token = asyncio.get_running_loop(), _pulse.set(self)
        timer: asyncio.TimerHandle

        def look() -> None:
            nonlocal timer
            left = max(self._last, _last_end(self._run.steps)) + self._seconds - time.time()
            if left > 0:
                timer = loop.call_later(left, look)
            else:
                deadline.reschedule(loop.time())

        timer = loop.call_later(self._seconds, look)
        try:
            async with asyncio.timeout(None) as deadline:
                return await work
        except TimeoutError:
            if deadline.expired():
                raise Silent from None
            raise
        finally:
            timer.cancel()
            _pulse.reset(token)
