"""SDK clients, shared by every model. A client's connections belong to one loop of one process."""

import asyncio
import atexit
import os
import sys
from collections.abc import AsyncGenerator, Callable, Hashable
from contextlib import suppress
from importlib import import_module
from typing import Any

from agentreach.process.threads import Job
from agentreach.protocol.errors import BadInput

_Key = tuple[asyncio.AbstractEventLoop, int, Hashable]

_sdks: dict[str, Any] = {}
_clients: dict[_Key, tuple[Any, AsyncGenerator[None]]] = {}


async def load_sdk(package: str) -> Any:
    """Import on another thread: it takes long enough to make other tasks' tools time out."""
    if package not in _sdks:
        try:
            _sdks[package] = await Job(lambda: import_module(package)).wait()
        except ModuleNotFoundError as error:
            install = f"pip install 'agentreach[{package}]'"
            raise BadInput(f"this model needs the {package} package: {install}") from error
    return _sdks[package]


async def client_for(settings: Hashable, make: Callable[[], Any]) -> Any:
    key = (asyncio.get_running_loop(), os.getpid(), settings)
    if key not in _clients:
        for other in list(_clients):
            if other[0].is_closed():
                _clients.pop(other, None)
        client = make()
        _clients[key] = (client, closer := _close_with_loop(key, client))
        await anext(closer)
    return _clients[key][0]


async def _close_with_loop(key: _Key, client: Any) -> AsyncGenerator[None]:
    """`asyncio.run` ends unfinished generators, which is the only word that a loop is closing."""
    try:
        yield
    finally:
        if not sys.is_finalizing() and asyncio._get_running_loop() is key[0]:
            _clients.pop(key, None)
            await client.close()


@atexit.register
def _end_closers() -> None:
    """Else each is handed to a loop that will not run again, which warns as it is closed."""
    for _, closer in list(_clients.values()):
        with suppress(StopIteration, RuntimeError):
            closer.aclose().send(None)
