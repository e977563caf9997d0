"""Tools that a program calls itself, as Python functions."""

import inspect
import time
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager
from typing import Any

from agentreach.process.signatures import signature_of
from agentreach.protocol.failures import classify
from agentreach.protocol.messages import ToolCall
from agentreach.runtime.capture.guard import harmless
from agentreach.runtime.capture.observer import Observer
from agentreach.runtime.capture.returns import as_text, fields_for
from agentreach.runtime.capture.scope import inside
from agentreach.tools.declaration import Tool
from agentreach.tools.results import Result
from agentreach.tracing.observed import ToolRun


def as_call(tool: Tool, args: tuple[Any, ...], kwargs: dict[str, Any]) -> ToolCall:
    """The call as a model would have written it. Raises `TypeError` as the function would."""
    signature, context = signature_of(tool.function), tool.parameters.context_name or ""
    if context in signature.parameters and context not in signature.bind_partial(*args).arguments:
        kwargs = {**kwargs, context: None}
    given = dict(signature.bind(*args, **kwargs).arguments)
    given.pop(context, None)
    if len(given) == 1 and not given.keys() & tool.parameters.schema.get("properties", {}).keys():
        # A lone pydantic model, or the `**_arguments` of an MCP tool, holds the real parameters.
        (whole,) = given.values()
        dump = getattr(whole, "model_dump", None)
        given = dump(by_alias=True, exclude_unset=True) if dump else whole
    return ToolCall.parse(tool.name, given)


def answered(run: ToolRun, tool: Tool, result: Result) -> ToolRun:
    """The run, with its redacted result."""
    run.result = result.verbatim or result.error or as_text(result.data)
    run.error = (result.error or "") if result.code else None
    run.fields = fields_for(result) | {
        "effect": tool.contract.effect,
        "answered_by": result.answered_by,
    }
    if result.attempts:
        run.fields["attempts"] = result.attempts
    if result.idempotency_key:
        run.fields["idempotency_key"] = result.idempotency_key
    return run


class Watcher:
    """A route for direct calls that only looks on: the function runs as if nobody did."""

    def __init__(self, observer: Observer, outer: Any) -> None:
        self._observer = observer
        self._outer: Any = outer._outer if isinstance(outer, Watcher) else outer

    def __call__(self, tool: Tool, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        run = None
        with harmless():
            run = ToolRun(as_call(tool, args, kwargs), time=time.time())
        if run is None or not self._observer.is_open:
            return self._call(tool, args, kwargs)
        with self._watching(tool, run):
            returned = self._call(tool, args, kwargs)
        if inspect.iscoroutine(returned):
            return self._awaited(tool, run, returned)
        if not (inspect.isgenerator(returned) or inspect.isasyncgen(returned)):
            self._report(tool, run, Result.of(returned))
        return returned

    def _call(self, tool: Tool, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return self._outer(tool, args, kwargs) if self._outer else tool.function(*args, **kwargs)

    async def _awaited(self, tool: Tool, run: ToolRun, work: Coroutine[Any, Any, Any]) -> Any:
        with self._watching(tool, run):
            returned = await work
        self._report(tool, run, Result.of(returned))
        return returned

    @contextmanager
    def _watching(self, tool: Tool, run: ToolRun) -> Iterator[None]:
        """What a tool calls is its own affair, but what it asks of a model is the task's cost."""
        try:
            with inside((self._observer, tool.name), self._outer):
                yield
        except Exception as error:
            failure = classify(error)
            self._report(tool, run, Result(code=failure.code, error=failure.message))
            raise

    def _report(self, tool: Tool, run: ToolRun, result: Result) -> None:
        with harmless():
            run.latency_ms = 1000 * (time.time() - (run.time or 0))
            self._observer.ran(answered(run, tool, result.redacted(self._observer.vault)))
