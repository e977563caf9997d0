"""A limit on concurrent work that holds across threads and event loops."""

import asyncio
import threading
from collections import deque

from agentreach.process.threads import wake


class Slots:
    """Like `asyncio.Semaphore`, which is tied to one loop. First come, first served."""

    def __init__(self, count: int) -> None:
        self._free = count
        self._lock = threading.Lock()
        self._waiting: deque[tuple[asyncio.AbstractEventLoop, asyncio.Event]] = deque()

    async def __aenter__(self) -> None:
        with self._lock:
            if self._free:
                self._free -= 1
                return
            waiter = (asyncio.get_running_loop(), asyncio.Event())
            self._waiting.append(waiter)
        try:
            await waiter[1].wait()
        except BaseException:
            with self._lock:
                if waiter in self._waiting:
                    self._waiting.remove(waiter)
                    raise
            self._pass_on()
            raise

    async def __aexit__(self, *error: object) -> None:
        self._pass_on()

    def _pass_on(self) -> None:
        with self._lock:
            if self._waiting:
                loop, turn = self._waiting.popleft()
                wake(loop, turn.set)
            else:
                self._free += 1
