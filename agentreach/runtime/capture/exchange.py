"""One call of an SDK to a model, read from the bytes that went over the wire."""

import json
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace

from agentreach.dialects import Dialect, Wire, anthropic, openai_responses
from agentreach.dialects.parts import error_in
from agentreach.protocol.canonical import dump_json
from agentreach.protocol.failures import classify
from agentreach.protocol.messages import Message, Reply, ToolCall
from agentreach.runtime.capture.guard import harmless, is_collecting_garbage
from agentreach.tracing.observed import ModelCall

MOST_STORED_CONVERSATIONS = 1000

_stored: dict[str, list[Message]] = {}
"""Conversations that the Responses API keeps for the caller, by the id that continues each."""


class Exchange:
    def __init__(self, dialect: Dialect, body: Wire, model: str | None) -> None:
        self.dialect = dialect
        self.attempts = 0
        self.batch: str | None = None
        self.agent: str | None = None
        """The client's batch and agent, which hold for a task that names none."""
        self.chunks: list[bytes] = []
        """The body of the successful response, as far as the program has read it."""
        self._failed_calls = (
            anthropic.failed_calls(body.get("messages")) if dialect is anthropic else set()
        )
        self.on_end: Callable[[Exchange], None] = lambda exchange: None
        self.dropped = False
        """The program has let go of it, but it could not be recorded at that moment."""
        self._started = time.perf_counter()
        self._ended = threading.Lock()
        self._conversation = _conversation_id(body)
        continued = body.get("previous_response_id") or self._conversation
        earlier = _stored.get(continued) if continued else []
        messages = dialect.read_request(body)
        self._opening = int(dialect is openai_responses and bool(body.get("instructions")))
        messages[self._opening : self._opening] = earlier or []
        self.messages = messages
        self.call = ModelCall(
            messages,
            None,
            instructions="",
            tools=dialect.read_tools(body.get("tools") or body.get("functions")),
            model=body.get("model") or model,
            time=time.time(),
            recorded=earlier is not None or not body.get("previous_response_id"),
        )

    def received(self, chunk: bytes) -> None:
        self.chunks.append(chunk)
        self.call.latency_ms = (time.perf_counter() - self._started) * 1000

    def end(self, error: BaseException | None = None) -> None:
        if is_collecting_garbage():
            self.dropped = True
        elif self._ended.acquire(blocking=False):
            try:
                with harmless():
                    self._read(classify(error).message if error else None)
            finally:
                with harmless():
                    self.on_end(self)

    def is_continued_by(self, later: Exchange) -> bool:
        """The program has used this reply, though it never read the stream to its end."""
        said = later.messages[len(self.messages) : len(self.messages) + 1]
        if not (self.chunks and said and said[0].role == "assistant"):
            return False
        return self.dialect.read_reply(self._body()[0]).message.id == said[0].id

    def error_of(self, call: ToolCall) -> str | None:
        """The call's result, if this request marks it as an error, as Anthropic's can."""
        if call.id not in self._failed_calls:
            return None
        return next(m.text for m in reversed(self.messages) if m.tool_call_id == call.id)

    def _read(self, error: str | None) -> None:
        self.call.error = error or "the reply could not be read"
        if not self.chunks:
            return
        body, finished = self._body()
        if reported := error_in(body):
            error, finished = dump_json(reported), False
        if not finished and not body.keys() & {"choices", "content", "output"}:
            self.call.error = error or self.call.error
            return
        reply = self.dialect.read_reply(body)
        if finished:
            self._store(body, reply)
            self.call.reply, self.call.error = reply, None
            return
        self.call.error = error or "the stream was closed before its end"
        if error:
            reply = replace(reply, stop_reason="error")
            reply.message.tool_calls = ()
        if not error or reply.message.text or reply.usage.input_tokens:
            self.call.reply = reply

    def _body(self) -> tuple[Wire, bool]:
        """The reply so far, and whether it is whole."""
        data = b"".join(self.chunks)
        if data.lstrip().startswith(b"{"):
            try:
                return json.loads(data), True
            except ValueError:
                return {}, False
        stream = self.dialect.start_stream()
        for event in _events(data):
            stream.add(event)
        return stream.body(), stream.finished

    def _store(self, body: Wire, reply: Reply) -> None:
        if self.dialect is openai_responses and self.call.recorded:
            history = [*self.messages[self._opening :], reply.message]
            for key in filter(None, (body.get("id"), self._conversation)):
                _stored.pop(key, None)
                _stored[key] = history
            for key in list(_stored)[:-MOST_STORED_CONVERSATIONS]:
                _stored.pop(key, None)


def _conversation_id(body: Wire) -> str | None:
    conversation = body.get("conversation")
    return conversation.get("id") if isinstance(conversation, dict) else conversation


def _events(data: bytes) -> Iterator[Wire]:
    """The JSON of server-sent events. `[DONE]`, and an event that was cut short, are not JSON."""
    for block in b"\n".join(data.splitlines()).split(b"\n\n"):
        lines = [line[5:] for line in block.split(b"\n") if line.startswith(b"data:")]
        with suppress(ValueError):
            yield json.loads(b"\n".join(lines))
