"""A model made of a function, for tests and stand-ins."""

import inspect
import time
from collections.abc import Callable, Sequence
from typing import Any

from agentreach.process.threads import QUICK_SECONDS, Job
from agentreach.protocol.messages import Message, Reply, ToolCall, ToolDefinition

Choice = str | ToolCall | Sequence[str | ToolCall] | Reply


class FunctionModel:
    """Answers with `function(messages)`: text, a `ToolCall`, a list of them, or a whole `Reply`.

    The function may be async. Tasks that it answers are marked as synthetic.
    """

    synthetic = True

    def __init__(self, function: Callable[[list[Message]], Any], name: str = "function") -> None:
        self.function = function
        self.name = name
        self._is_async = inspect.iscoroutinefunction(function)
        self._quick_streak = 0

    async def chat(
        self,
        messages: Sequence[Message],
        tools: Sequence[ToolDefinition] = (),
        *,
        output_schema: dict[str, Any] | None = None,
        on_text: Callable[[str], None] | None = None,
    ) -> Reply:
        # A function that blocks must not stall other tasks; one that is quick is spared the thread.
        if self._is_async or self._quick_streak >= 10:
            choice = self._timed(list(messages))
        else:
            choice = await Job(lambda: self._timed(list(messages))).wait()
        reply = _as_reply(await choice if inspect.isawaitable(choice) else choice)
        if on_text and reply.message.text:
            on_text(reply.message.text)
        return reply

    def _timed(self, messages: list[Message]) -> Any:
        started = time.perf_counter()
        choice = self.function(messages)
        quick = time.perf_counter() - started < 4 * QUICK_SECONDS
        self._quick_streak = self._quick_streak + 1 if quick else 0
        return choice


def _as_reply(choice: Choice) -> Reply:
    if isinstance(choice, Reply):
        return choice
    text, calls = "", []
    for part in choice if isinstance(choice, list | tuple) else [choice]:
        if isinstance(part, ToolCall):
            parsed = isinstance(part.args, dict)
            calls.append(part if parsed else ToolCall.parse(part.name, part.args, part.id))
        elif isinstance(part, str):
            text += part
        else:
            raise TypeError(f"a FunctionModel returns text or ToolCalls, not {type(part).__name__}")
    return Reply(Message("assistant", text, calls), stop_reason="tool_calls" if calls else "stop")
