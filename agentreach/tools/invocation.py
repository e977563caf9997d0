"""Run a tool's function once, within its timeout, without stalling other tasks."""

import asyncio
import inspect
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from typing import Any

from agentreach.process.threads import Job
from agentreach.protocol.failures import OutcomeUnknown, classify
from agentreach.tools.declaration import Partial
from agentreach.tools.results import MAX_RESULT_CHARACTERS


class Invocation:
    """One attempt. A thread cannot be stopped, so after a timeout `straggler` is still running."""

    def __init__(self, function: Callable[..., Any], keywords: dict[str, Any]) -> None:
        self._function = function
        self._keywords = keywords
        self._responded = False
        self.straggler: Job[Any] | None = None

    async def run(self, timeout: float) -> Any:
        try:
            if inspect.iscoroutinefunction(self._function):
                returned = self._function(**self._keywords)
            else:
                returned = await self._on_thread(timeout)
            if inspect.isawaitable(returned):
                async with asyncio.timeout(timeout):
                    return await returned
            if inspect.isasyncgen(returned):
                return await self._gather(returned, timeout)
            return returned
        except TimeoutError as error:
            raise TimeoutError(str(error) or f"no answer within {timeout:g} s") from error
        except asyncio.CancelledError as error:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            raise OutcomeUnknown("something that the tool waited for was cancelled") from error
        except SystemExit as error:
            raise RuntimeError(f"the tool tried to exit with {error.code!r}") from error

    async def _on_thread(self, timeout: float) -> Any:
        job = Job(self._call)
        try:
            return await job.wait(timeout)
        except TimeoutError:
            if job.done:
                return job.result()
            if not self._responded:
                raise
            return await job.wait()
        finally:
            if not job.done:
                self.straggler = job

    def _call(self) -> Any:
        returned = self._function(**self._keywords)
        return self._drain(returned) if inspect.isgenerator(returned) else returned

    def _drain(self, items: Iterator[Any]) -> Any:
        stream = _Stream()
        with self._streaming():
            for item in items:
                self._responded = True
                if not stream.add(item):
                    break
        return stream.whole()

    async def _gather(self, items: AsyncIterator[Any], timeout: float) -> Any:
        stream = _Stream()
        with self._streaming():
            async with asyncio.timeout(timeout) as first_response:
                async for item in items:
                    self._responded = True
                    first_response.reschedule(None)
                    if not stream.add(item):
                        break
        return stream.whole()

    @contextmanager
    def _streaming(self) -> Iterator[None]:
        """Once a stream has begun, no failure proves that nothing happened."""
        try:
            yield
        except Exception as error:
            if self._responded and classify(error).never_left:
                raise OutcomeUnknown(f"the stream broke off: {error}") from error
            raise


class _Stream:
    def __init__(self) -> None:
        self._items: list[Any] = []
        self._characters = 0

    def add(self, item: Any) -> bool:
        """False once there is no room for more."""
        self._items.append(item)
        self._characters += len(str(item)) + 16
        return self._characters <= MAX_RESULT_CHARACTERS // 2

    def whole(self) -> Any:
        is_text = self._items and all(isinstance(item, str) for item in self._items)
        data = "".join(self._items) if is_text else self._items
        if self._characters > MAX_RESULT_CHARACTERS // 2:
            return Partial(data, "the rest of the stream, which is too long")
        return data


async def call_users_function(function: Callable[[Any], Any], argument: Any, timeout: float) -> Any:
    """A hook, a predicate or a scorer: plain or async, and never on the event loop's thread."""
    return await Invocation(lambda: function(argument), {}).run(timeout)
