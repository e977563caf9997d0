"""A lasting connection to an MCP server, for callers on any thread.

The SDK's client must be entered and left by one asyncio task, so each session has its own thread.
"""

import asyncio
import atexit
import os
import re
import sys
import threading
from collections.abc import Awaitable, Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import httpx2
from mcp import Client, MCPError, StdioServerParameters, types
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError

from agentreach.process.threads import after_fork, wake
from agentreach.protocol.errors import BadInput
from agentreach.protocol.failures import NotSent, OutcomeUnknown, ToolError, classify

MOST_PAGES = 1000
SECONDS_TO_CLOSE = 10.0

# With these a server says that it did not begin the call.
_REFUSALS = {types.PARSE_ERROR, types.INVALID_REQUEST, types.METHOD_NOT_FOUND, types.INVALID_PARAMS}
# The first SDK that speaks this version is also the first to word a crash unlike a refusal.
_TELLS_CRASHES_APART = "2026-07-28"
_INNER_CRASH = re.compile("Error (executing tool|reading resource|creating resource)")

_sessions: set[_Session] = set()
_connecting: dict[Connection, threading.Lock] = {}


@dataclass(frozen=True, repr=False)
class Address:
    """A URL or a command. Either may hold a secret, so messages show only `label`."""

    target: str | Sequence[str]
    env: Mapping[str, str] | None
    cwd: str | os.PathLike[str] | None
    headers: Mapping[str, str] | None

    @property
    def label(self) -> str:
        if isinstance(self.target, str):
            return f"the MCP server at {urlsplit(self.target).netloc.rpartition('@')[2]}"
        return f"the MCP server {Path(self.target[0]).name}"

    async def transport(self, stack: AsyncExitStack) -> Any:
        if isinstance(self.target, str):
            timeout = httpx2.Timeout(None, connect=10)
            http = httpx2.AsyncClient(headers=self.headers, timeout=timeout)
            await stack.enter_async_context(http)
            return streamable_http_client(
                self.target, http_client=http, keep_open_on_network_error=True
            )
        command, *arguments = self.target
        environment = None if self.env is None else dict(self.env)
        folder = None if self.cwd is None else Path(self.cwd)
        server = StdioServerParameters(command=command, args=arguments, env=environment, cwd=folder)
        # A notebook's `sys.stderr` is no file that a process could be given.
        return stdio_client(server, errlog=sys.__stderr__ or sys.stderr)


class _Session:
    def __init__(self, address: Address, seconds: float) -> None:
        """Raises whatever kept it from connecting."""
        self._ready: Future[Client] = Future()
        self._thread = threading.Thread(
            target=lambda: asyncio.run(self._hold(address, seconds)), name="mcp", daemon=True
        )
        self._thread.start()
        self._client = self._ready.result()
        self.protocol_version: str = self._client.protocol_version
        _sessions.add(self)

    async def _hold(self, address: Address, seconds: float) -> None:
        self._loop, self._closing = asyncio.get_running_loop(), asyncio.Event()
        try:
            async with asyncio.timeout(seconds) as connecting, AsyncExitStack() as stack:
                # A result that breaks its own schema must not make a finished write look failed.
                client = Client(await address.transport(stack), validate_tool_results=False)
                await stack.enter_async_context(client)
                connecting.reschedule(None)
                self._ready.set_result(client)
                await self._closing.wait()
        except BaseException as error:
            if not self._ready.done():
                self._ready.set_exception(error)
        finally:
            _sessions.discard(self)

    def ask(self, request: Callable[[Client], Awaitable[Any]], seconds: float) -> Any:
        async def asking() -> Any:
            try:
                async with asyncio.timeout(seconds):
                    return await request(self._client)
            except asyncio.CancelledError:
                raise ConnectionClosedError(types.CONNECTION_CLOSED, "closed") from None

        future = asyncio.run_coroutine_threadsafe(asking(), self._loop)
        return future.result(seconds + SECONDS_TO_CLOSE)

    def close(self) -> None:
        _sessions.discard(self)
        wake(self._loop, self._closing.set)
        self._thread.join(SECONDS_TO_CLOSE)


class Connection:
    """Connects when it is needed: at first, after the server has gone, and in a forked child."""

    def __init__(self, address: Address, connect_timeout: float) -> None:
        self.address = address
        self._connect_timeout = connect_timeout
        self._session: _Session | None = None

    def list_tools(self) -> list[types.Tool]:
        tools: list[types.Tool] = []
        cursor = None
        for _ in range(MOST_PAGES):
            page = self._page(self._connected(), cursor)
            tools += page.tools
            if not (cursor := page.next_cursor):
                return tools
        raise BadInput(f"{self.address.label} lists more than {MOST_PAGES} pages of tools")

    def call(
        self, name: str, arguments: dict[str, Any], meta: Any, *, writes: bool, seconds: float
    ) -> types.CallToolResult:
        """Failures say whether the call may have happened, in the gateway's terms."""
        session = self._answering() if writes else self._connected()
        label = self.address.label
        try:
            result: types.CallToolResult = session.ask(
                lambda client: client.call_tool(name, arguments, meta=meta), seconds
            )
        except SessionNotFoundError:
            session.close()
            raise NotSent(f"{label} had ended the session") from None
        except ConnectionClosedError as error:
            if classify(error).never_left:
                raise NotSent(f"{label} cannot be reached") from None
            if not isinstance(self.address.target, str):
                session.close()
            raise OutcomeUnknown(f"{label} went away before it answered") from None
        except MCPError as error:
            if error.code in _REFUSALS:
                raise ToolError(error.message) from None
            raise OutcomeUnknown(f"{label} failed: {error.message}") from None
        except TimeoutError:
            raise
        except Exception as error:
            raise OutcomeUnknown(f"{label} gave an answer that cannot be read") from error
        if writes and result.is_error:
            said = "\n".join(getattr(block, "text", "") for block in result.content)
            if not _is_refusal(said, name, session.protocol_version):
                raise OutcomeUnknown(f"{label} failed, perhaps after the write: {said}")
        return result

    def close(self) -> None:
        if self._session is not None and self._session in _sessions:
            self._session.close()

    def _page(self, session: _Session, cursor: str | None) -> Any:
        return session.ask(
            lambda client: client.list_tools(cursor=cursor, cache_mode="bypass"),
            self._connect_timeout,
        )

    def _connected(self) -> _Session:
        with _connecting.setdefault(self, threading.Lock()):
            if self._session is None or self._session not in _sessions:
                try:
                    self._session = _Session(self.address, self._connect_timeout)
                except Exception as error:
                    raise NotSent(f"cannot reach {self.address.label}: {_why(error)}") from None
            return self._session

    def _answering(self) -> _Session:
        """A process that died since the last call must not put this write in doubt."""
        session = self._connected()
        if not isinstance(self.address.target, str):
            try:
                self._page(session, None)
            except ConnectionClosedError:
                session.close()
                return self._connected()
            except (MCPError, TimeoutError) as error:
                raise NotSent(f"{self.address.label} does not answer: {_why(error)}") from None
        return session


def _is_refusal(said: str, tool: str, protocol_version: str) -> bool:
    """MCP has one mark for all errors, so only the official Python SDK's wording can tell.

    It gives a reason for invalid arguments and for a deliberate `ToolError`, and none for a crash.
    """
    reason = said.removeprefix(f"Error executing tool {tool}: ")
    has_reason = reason != said and not _INNER_CRASH.match(reason)
    return has_reason and protocol_version >= _TELLS_CRASHES_APART


def _why(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, TimeoutError):
        return "no answer in time"
    return str(error.__cause__ or error) or type(error).__name__


@atexit.register
def _close_all() -> None:
    for session in list(_sessions):
        session.close()


after_fork(_sessions.clear)
after_fork(_connecting.clear)
