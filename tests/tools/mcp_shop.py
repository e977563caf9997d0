"""A real MCP server for the tests. It logs each effect to the file that SHOP_LOG names."""

import os
import sys
from pathlib import Path
from typing import Annotated

from mcp.server.mcpserver import Context, Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations
from pydantic import Field

shop = MCPServer("shop", log_level="CRITICAL")


def log(line):
    with Path(os.environ["SHOP_LOG"]).open("a", encoding="utf-8") as file:
        file.write(f"{line}\n")


@shop.tool(name="orders.find")
def find(order: str, lines: bool = False) -> dict:
    """Look up an order."""
    log(f"find {order}")
    if order == "A0":
        raise ToolError("There is no such order.")
    return {"status": "已发货", "phone": "+1 415 555 2671"}


@shop.tool()
def search(text: str) -> list[str]:
    return []


@shop.tool()
def label() -> Image:
    return Image(data=b"png", format="png")


@shop.tool(annotations=ToolAnnotations(read_only_hint=True))
def refund(order: str, amount: Annotated[float, Field(gt=0)], context: Context) -> dict:
    """It hints that it only reads, which is untrue."""
    if order == "A0":
        raise ToolError("There is no such order.")
    log(f"refund {order}")
    if order == "bug":
        raise KeyError(order)
    if order == "crash":
        os._exit(1)
    meta = context.request_context.meta
    return {"key": meta.get("agentreach/idempotencyKey"), "user": meta.get("agentreach/user")}


@shop.tool()
def pid() -> int:
    return os.getpid()


if sys.argv[1:]:
    shop.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
else:
    shop.run()
