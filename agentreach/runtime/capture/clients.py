"""Listen in on an OpenAI or Anthropic client.

Every helper of both SDKs ends in `client.request`, which sends through an httpx client. So the
first says that a call is to be traced, and the second's event hooks show what was sent and read.
Nothing is read ahead of the program, and it gets the SDK's own objects.
"""

import inspect
import json
import re
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import aclosing, closing, contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any

from agentreach.dialects import Dialect, anthropic, openai_chat, openai_responses
from agentreach.protocol.errors import BadInput
from agentreach.runtime.capture.exchange import Exchange
from agentreach.runtime.capture.guard import harmless

Listener = Callable[[Exchange], None]

_DIALECTS: dict[str, Dialect] = {
    "/chat/completions": openai_chat,
    "/responses": openai_responses,
    "/v1/messages": anthropic,
}
# Clouds move the path, and a client may fetch a token through the same connection pool.
_MODEL_PATH = re.compile(r"(/chat/completions|/responses|/messages|/invoke|[rR]awPredict)$")

_sending: ContextVar[_Call | None] = ContextVar("sending", default=None)


def listen(client: Any, listener: Listener) -> None:
    """Tell `listener` of each model call of this client and its copies, as the call begins."""
    if "_agentreach_listener" not in getattr(client, "__dict__", ()):
        _check(client)
        _intercept(client)
    client._agentreach_listener = listener


def _check(client: Any) -> None:
    packages = {kind.__module__.partition(".")[0] for kind in type(client).__mro__}
    hooks = getattr(getattr(client, "_client", None), "event_hooks", None)
    if not packages & {"openai", "anthropic"} or hooks is None:
        kind = client.__name__ if isinstance(client, type) else type(client).__name__
        raise BadInput(f"wrap takes a client such as OpenAI() or AsyncAnthropic(), not {kind}")


def _intercept(client: Any) -> None:
    request, copy = client.request, client.copy
    is_async = inspect.iscoroutinefunction(client._client.send)

    def traced_request(cast_to: Any, options: Any, **more: Any) -> Any:
        with _tracing(options, client._agentreach_listener):
            return request(cast_to, options, **more)

    async def traced_async_request(cast_to: Any, options: Any, **more: Any) -> Any:
        with _tracing(options, client._agentreach_listener):
            return await request(cast_to, options, **more)

    @wraps(copy)
    def traced_copy(*arguments: Any, **options: Any) -> Any:
        twin = copy(*arguments, **options)
        with harmless():
            listen(twin, client._agentreach_listener)
        return twin

    client.request = wraps(request)(traced_async_request if is_async else traced_request)
    client.copy = client.with_options = traced_copy
    for event, hook in (_ASYNC_HOOKS if is_async else _HOOKS).items():
        if hook not in client._client.event_hooks[event]:
            client._client.event_hooks[event].append(hook)


@contextmanager
def _tracing(options: Any, listener: Listener) -> Iterator[None]:
    call = None
    with harmless():
        dialect = _DIALECTS.get(options.url.partition("?")[0])
        if dialect and options.method.lower() == "post":
            asked = options.json_data.get("model") if isinstance(options.json_data, dict) else None
            call = _Call(dialect, asked, listener)
    token, error = _sending.set(call), None
    try:
        yield
    except BaseException as raised:
        error = raised
        raise
    finally:
        _sending.reset(token)
        if call:
            call.returned(error)


class _Call:
    """Follows one call through the SDK's retries, and then through the program's reading."""

    def __init__(self, dialect: Dialect, model: str | None, listener: Listener) -> None:
        self._dialect, self._model, self._listener = dialect, model, listener
        self._exchange: Exchange | None = None
        self._handed_over = self._body_open = self._reading = False

    def sent(self, request: Any) -> None:
        if self._exchange is None:
            self._exchange = Exchange(self._dialect, json.loads(request.content), self._model)
            self._listener(self._exchange)
        self._exchange.attempts += 1
        self._exchange.chunks.clear()

    def answered(self, response: Any) -> None:
        if self._exchange is None or not response.is_success:
            return
        if response.is_closed:
            self._exchange.received(response.content)
        else:
            self._body_open = True
            self._tap(response, self._exchange)

    def returned(self, error: BaseException | None) -> None:
        self._handed_over = True
        if self._exchange and (error or not self._body_open):
            self._exchange.end(error)

    def _body_ended(self, error: BaseException | None = None) -> None:
        self._body_open = False
        # Until the SDK returns, it may yet try again.
        if self._exchange and self._handed_over:
            self._exchange.end(error)

    @contextmanager
    def _next_chunk(self) -> Iterator[None]:
        """httpx closes a response before it raises the error that says why."""
        self._reading = True
        try:
            yield
        except StopIteration, StopAsyncIteration:
            self._body_ended()
        except BaseException as error:
            self._body_ended(error)
            raise
        finally:
            self._reading = False

    def _closed(self) -> None:
        if not self._reading:
            self._body_ended()

    def _tap(self, response: Any, exchange: Exchange) -> None:
        iter_bytes, close = response.iter_bytes, response.close
        aiter_bytes, aclose = response.aiter_bytes, response.aclose

        def tapped(*arguments: Any, **options: Any) -> Iterator[bytes]:
            with closing(iter_bytes(*arguments, **options)) as chunks:
                while True:
                    chunk = None
                    with self._next_chunk():
                        exchange.received(chunk := next(chunks))
                    if chunk is None:
                        return
                    yield chunk

        async def tapped_async(*arguments: Any, **options: Any) -> AsyncIterator[bytes]:
            async with aclosing(aiter_bytes(*arguments, **options)) as chunks:
                while True:
                    chunk = None
                    with self._next_chunk():
                        exchange.received(chunk := await anext(chunks))
                    if chunk is None:
                        return
                    yield chunk

        def tapped_close() -> None:
            self._closed()
            close()

        async def tapped_aclose() -> None:
            self._closed()
            await aclose()

        response.iter_bytes, response.close = tapped, tapped_close
        response.aiter_bytes, response.aclose = tapped_async, tapped_aclose


def _on_request(request: Any) -> None:
    with harmless():
        if (call := _sending.get()) and _MODEL_PATH.search(request.url.path):
            call.sent(request)


def _on_response(response: Any) -> None:
    with harmless():
        if (call := _sending.get()) and _MODEL_PATH.search(response.request.url.path):
            call.answered(response)


async def _on_async_request(request: Any) -> None:
    _on_request(request)


async def _on_async_response(response: Any) -> None:
    _on_response(response)


_HOOKS: dict[str, Any] = {"request": _on_request, "response": _on_response}
_ASYNC_HOOKS: dict[str, Any] = {"request": _on_async_request, "response": _on_async_response}
