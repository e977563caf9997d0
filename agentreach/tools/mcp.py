"""The tools of an MCP server, as tools that pass through the gateway like any other."""

import json
import os
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Self

from agentreach.dialects.calls import safe_name
from agentreach.protocol.documents import suggest
from agentreach.protocol.errors import BadInput
from agentreach.protocol.failures import NotSent, ToolError
from agentreach.protocol.users import name_set
from agentreach.tools.declaration import Partial, Tool, ToolContext, tool
from agentreach.tools.schemas import SchemaParameters
lazy from agentreach.tools.mcp_connection import Connection

IDEMPOTENCY_KEY = "agentreach/idempotencyKey"
USER = "agentreach/user"
# The gateway stops waiting at the tool's timeout, but a late answer still settles a write.
LATEST_ANSWER_SECONDS = 900.0

_CONTEXT = "_agentreach_context"


class McpTools(list[Tool]):
    """A list of tools. The server is stopped by `close`, by a `with` block, or at exit."""

    def __init__(self, tools: Iterable[Tool], connection: Connection) -> None:
        super().__init__(tools)
        self._connection = connection

    def close(self) -> None:
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()


def mcp_tools(
    server: str | Sequence[str | os.PathLike[str]],
    *,
    reads: str | Iterable[str] = (),
    only: str | Iterable[str] | None = None,
    prefix: str = "",
    options: Mapping[str, Mapping[str, Any]] | None = None,
    env: Mapping[str, str] | None = None,
    cwd: str | os.PathLike[str] | None = None,
    headers: Mapping[str, str] | None = None,
    send_user: bool = False,
    connect_timeout: float = 60.0,
    **contract: Any,
) -> McpTools:
    """Connect to a server, given as a URL or as a command, and declare its tools.

    reads: the tools that change nothing. All others are writes, whatever the server hints.
    only: the tools to take; by default, all.
    prefix: goes before each name, to keep the tools of two servers apart.
    options: by the server's name for a tool, any keywords of `@tool`.
    env, cwd: for a command. It inherits only a few harmless variables, such as PATH.
    headers: for a URL.
    send_user: tell the server the user's id and roles with each call.
    contract: keywords of `@tool` for every tool, such as `domain` or `timeout`.
    """
    if "effect" in contract:
        raise BadInput("name the tools that only read in `reads`; all others are writes")
    connection = _connection(server, env, cwd, headers, connect_timeout)
    reads, options = name_set(reads), options or {}
    try:
        listed = _listed(connection)
        wanted = listed.keys() if only is None else name_set(only)
        if unknown := (reads | set(wanted) | set(options)) - listed.keys():
            label, name = connection.address.label, min(unknown)
            raise BadInput(f"{label} has no tool {name!r}; {suggest(name, list(listed))}")
        tools = []
        for name in filter(wanted.__contains__, listed):
            own = {"name": safe_name(prefix + name), "effect": "read" if name in reads else "write"}
            keywords = contract | own | dict(options.get(name, {}))
            tools.append(_declare(connection, listed[name], keywords, send_user))
    except BaseException:
        connection.close()
        raise
    return McpTools(tools, connection)


def _connection(server: Any, env: Any, cwd: Any, headers: Any, seconds: float) -> Connection:
    try:
        from agentreach.tools.mcp_connection import Address, Connection
    except ModuleNotFoundError as error:
        raise BadInput("MCP needs the mcp package: pip install 'agentreach[mcp]'") from error
    if isinstance(server, str) and re.match("https?://", server, re.IGNORECASE):
        if env or cwd:
            raise BadInput("`env` and `cwd` are for a command; a URL takes `headers`")
        return Connection(Address(server, None, None, headers), seconds)
    if headers:
        raise BadInput("`headers` are for a URL; a command takes `env`")
    command = _words(server) if isinstance(server, str) else server
    if not command:
        raise BadInput("an MCP server is a URL, or a command such as ['python', 'server.py']")
    return Connection(Address(list(map(os.fspath, command)), env, cwd, None), seconds)


def _words(command: str) -> list[str]:
    try:
        words = shlex.split(command, posix=os.name != "nt")
    except ValueError as error:
        raise BadInput(f"the MCP server's command cannot be read: {error}") from None
    # Windows' way of splitting keeps backslashes, and the quotes with them.
    return [word.strip('"') for word in words] if os.name == "nt" else words


def _listed(connection: Connection) -> dict[str, Any]:
    try:
        return {listed.name: listed for listed in connection.list_tools()}
    except (NotSent, BadInput) as error:
        raise BadInput(str(error)) from None
    except Exception as error:
        problem = str(error) or type(error).__name__
        raise BadInput(f"{connection.address.label} did not list its tools: {problem}") from None


def _declare(connection: Connection, listed: Any, keywords: Any, send_user: bool) -> Tool:
    def call(**_arguments: Any) -> Any:
        context: ToolContext | None = _arguments.pop(_CONTEXT, None)
        meta: dict[str, Any] = {}
        if context and context.idempotency_key:
            meta[IDEMPOTENCY_KEY] = context.idempotency_key
        if context and send_user:
            meta[USER] = {"id": context.user.id, "roles": sorted(context.user.roles)}
        writes = contract.effect == "write"
        seconds = max(LATEST_ANSWER_SECONDS, 2 * contract.timeout)
        return _data(connection.call(listed.name, _arguments, meta, writes=writes, seconds=seconds))

    # `tool` checks the keywords, but would refuse a function with no named parameters.
    declared = tool(**{"description": listed.description or listed.title, **keywords})(lambda: None)
    contract = declared.contract
    remote = Tool(call, contract, declared.name, declared.description)
    remote.parameters = SchemaParameters(listed.input_schema, _CONTEXT)
    return remote


def _data(result: Any) -> Any:
    parts = [_part(block) for block in result.content]
    found = [part for part in parts if part is not None]
    if result.is_error:
        raise ToolError("\n".join(map(str, found)) or "the tool failed without saying why")
    data = result.structured_content
    if data is None:
        found = [_parsed(part) for part in found]
        data = found[0] if len(found) == 1 else found or None
    elif isinstance(data, dict) and list(data) == ["result"]:
        # The official SDK wraps whatever is not an object.
        data = data["result"]
    pairs = zip(result.content, parts, strict=True)
    unseen = [f"{block.type} content, which is not text" for block, part in pairs if part is None]
    return Partial(data, unseen) if unseen else data


def _part(block: Any) -> Any:
    if block.type == "resource_link":
        return {"name": block.name, "uri": str(block.uri)}
    return getattr(block.resource if block.type == "resource" else block, "text", None)


def _parsed(part: Any) -> Any:
    if isinstance(part, str) and part.lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            return json.loads(part)
    return part
