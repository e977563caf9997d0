"""Cross between blocking and async code, in both directions."""

import asyncio
import contextvars
import os
import queue
import threading
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

IDLE_SECONDS = 30.0
# Waking the event loop costs more than a quick function takes, so the loop waits this long first.
QUICK_SECONDS = 0.0005

_idle: list[queue.SimpleQueue[Job[Any]]] = []
_loops = threading.local()


class Job[Value]:
    """A function running on a daemon thread. The pool grows, so a stuck job delays no other."""

    def __init__(self, function: Callable[[], Value]) -> None:
        self._function = function
        self._context = contextvars.copy_context()
        self._running = threading.Lock()
        self._running.acquire()
        self._callbacks: list[Callable[[], object]] = []
        self._error: BaseException | None = None
        self.done = False
        try:
            jobs = _idle.pop()
        except IndexError:
            jobs = queue.SimpleQueue()
            threading.Thread(target=_work, args=(jobs,), name="agentreach", daemon=True).start()
        jobs.put(self)

    def run(self, jobs: queue.SimpleQueue[Job[Any]]) -> None:
        try:
            self._value = self._context.run(self._function)
        except BaseException as error:
            self._error = error
        self.done = True
        stays = not self._callbacks
        if stays:
            _idle.append(jobs)
        self._running.release()
        self._call_back()
        if not stays:
            _idle.append(jobs)

    def when_done(self, callback: Callable[[], object]) -> None:
        self._callbacks.append(callback)
        if self.done:
            self._call_back()

    def _call_back(self) -> None:
        while self._callbacks:
            # Popping is atomic, so each callback runs once even when two threads get here.
            with suppress(IndexError):
                self._callbacks.pop()()

    def join(self, seconds: float) -> bool:
        return self.done or self._running.acquire(timeout=seconds)

    def result(self) -> Value:
        if isinstance(self._error, StopIteration):
            raise RuntimeError("the function raised StopIteration") from self._error
        if self._error is not None:
            raise self._error
        return self._value

    async def wait(self, timeout: float | None = None) -> Value:
        """The result. After a timeout the thread goes on, since nothing can stop it."""
        if not self.join(QUICK_SECONDS):
            finished = asyncio.Event()
            loop = asyncio.get_running_loop()
            self.when_done(lambda: wake(loop, finished.set))
            async with asyncio.timeout(timeout):
                await finished.wait()
        return self.result()


def _work(jobs: queue.SimpleQueue[Job[Any]]) -> None:
    while True:
        try:
            jobs.get(timeout=IDLE_SECONDS).run(jobs)
        except queue.Empty:
            # If it is no longer listed as idle, a job is on its way.
            with suppress(ValueError):
                _idle.remove(jobs)
                return


def wake(loop: asyncio.AbstractEventLoop, callback: Callable[[], object]) -> None:
    """Run `callback` on `loop` from any thread, unless the loop has closed."""
    with suppress(RuntimeError):
        loop.call_soon_threadsafe(callback)


class _OwnLoop:
    """A thread's event loop. It outlives each call, so that connections are reused."""

    def __init__(self) -> None:
        self.loop = asyncio.new_event_loop()
        self._pid = os.getpid()

    def __del__(self, getpid: Callable[[], int] = os.getpid) -> None:
        # Closing it in a forked child would unregister the parent's sockets too.
        if getpid() != self._pid:
            _inherited.append(self.loop)
        elif not self.loop.is_running():
            self.loop.close()


_inherited: list[asyncio.AbstractEventLoop] = []


def block_on[Value](coroutine: Coroutine[Any, Any, Value]) -> Value:
    """Run a coroutine to its end, also inside a running loop such as Jupyter's."""
    if asyncio._get_running_loop() is not None:
        return _block_on_another_thread(coroutine)
    if not hasattr(_loops, "own"):
        _loops.own = _OwnLoop()
    loop: asyncio.AbstractEventLoop = _loops.own.loop
    task = loop.create_task(coroutine)
    try:
        return loop.run_until_complete(task)
    finally:
        if not task.done():
            task.cancel()
            loop.run_until_complete(asyncio.wait([task]))


def _block_on_another_thread[Value](coroutine: Coroutine[Any, Any, Value]) -> Value:
    started: queue.SimpleQueue[asyncio.Task[Any]] = queue.SimpleQueue()

    async def announced() -> Value:
        if task := asyncio.current_task():
            started.put(task)
        return await coroutine

    job = Job(lambda: block_on(announced()))
    try:
        while not job.join(0.1):
            pass
    except KeyboardInterrupt:
        task = started.get()
        wake(task.get_loop(), task.cancel)
        job.join(5)
        raise
    return job.result()


def after_fork(reset: Callable[[], object]) -> None:
    """A forked child has none of its parent's threads, and must not share its files."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=reset)


after_fork(_idle.clear)
after_fork(lambda: vars(_loops).clear())
