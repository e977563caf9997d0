"""Run tool-calling agents durably, trace every step, and learn whether a change may ship."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from agentreach.models.function import FunctionModel as FunctionModel
    from agentreach.protocol.errors import AgentreachError as AgentreachError
    from agentreach.protocol.errors import BadInput as BadInput
    from agentreach.protocol.messages import Message as Message
    from agentreach.protocol.messages import ToolCall as ToolCall
    from agentreach.protocol.users import User as User
    from agentreach.workspace import Workspace as Workspace

__version__ = "0.1.0"

# Loaded on first use, so that a command or an agent process pays only for what it needs.
_MODULES = {
    "AgentreachError": "protocol.errors",
    "BadInput": "protocol.errors",
    "FunctionModel": "models.function",
    "Message": "protocol.messages",
    "ToolCall": "protocol.messages",
    "User": "protocol.users",
    "Workspace": "workspace",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'agentreach' has no attribute {name!r}")
    globals()[name] = value = getattr(import_module(f"agentreach.{_MODULES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
