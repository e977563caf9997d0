"""Run tool-calling agents durably, trace every step, and learn whether a change may ship."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from agentreach.evaluation.cases import Case as Case
    from agentreach.evaluation.checks import Score as Score
    from agentreach.models.function import FunctionModel as FunctionModel
    from agentreach.models.providers import AnthropicModel as AnthropicModel
    from agentreach.models.providers import OpenAIChatModel as OpenAIChatModel
    from agentreach.models.providers import OpenAIResponsesModel as OpenAIResponsesModel
    from agentreach.protocol.errors import AgentreachError as AgentreachError
    from agentreach.protocol.errors import BadInput as BadInput
    from agentreach.protocol.errors import TaskBusy as TaskBusy
    from agentreach.protocol.failures import NotSent as NotSent
    from agentreach.protocol.failures import OutcomeUnknown as OutcomeUnknown
    from agentreach.protocol.failures import ToolError as ToolError
    from agentreach.protocol.messages import Message as Message
    from agentreach.protocol.messages import Reply as Reply
    from agentreach.protocol.messages import ToolCall as ToolCall
    from agentreach.protocol.messages import Usage as Usage
    from agentreach.protocol.users import User as User
    from agentreach.runtime.agent import Agent as Agent
    from agentreach.runtime.callables import FunctionAgent as FunctionAgent
    from agentreach.runtime.context.budget import Budget as Budget
    from agentreach.runtime.graphs.graph import Graph as Graph
    from agentreach.runtime.graphs.nodes import Node as Node
    from agentreach.runtime.graphs.slots import Slot as Slot
    from agentreach.runtime.graphs.templates import Templates as Templates
    from agentreach.runtime.rollout import Rollout as Rollout
    from agentreach.runtime.routing import Router as Router
    from agentreach.runtime.shadow import Shadow as Shadow
    from agentreach.runtime.task import Task as Task
    from agentreach.runtime.workflows.heartbeats import heartbeat as heartbeat
    from agentreach.runtime.workflows.states import State as State
    from agentreach.runtime.workflows.workflow import Workflow as Workflow
    from agentreach.tools.declaration import Partial as Partial
    from agentreach.tools.declaration import Tool as Tool
    from agentreach.tools.declaration import ToolContext as ToolContext
    from agentreach.tools.declaration import tool as tool
    from agentreach.tools.mcp import mcp_tools as mcp_tools
    from agentreach.workspace import Workspace as Workspace

__version__ = "0.1.0"

# Loaded on first use, so that a command or an agent process pays only for what it needs.
_MODULES = {
    "Agent": "runtime.agent",
    "AgentreachError": "protocol.errors",
    "AnthropicModel": "models.providers",
    "BadInput": "protocol.errors",
    "Budget": "runtime.context.budget",
    "Case": "evaluation.cases",
    "FunctionAgent": "runtime.callables",
    "FunctionModel": "models.function",
    "Graph": "runtime.graphs.graph",
    "Message": "protocol.messages",
    "Node": "runtime.graphs.nodes",
    "NotSent": "protocol.failures",
    "OpenAIChatModel": "models.providers",
    "OpenAIResponsesModel": "models.providers",
    "OutcomeUnknown": "protocol.failures",
    "Partial": "tools.declaration",
    "Reply": "protocol.messages",
    "Rollout": "runtime.rollout",
    "Router": "runtime.routing",
    "Score": "evaluation.checks",
    "Shadow": "runtime.shadow",
    "Slot": "runtime.graphs.slots",
    "State": "runtime.workflows.states",
    "Task": "runtime.task",
    "TaskBusy": "protocol.errors",
    "Templates": "runtime.graphs.templates",
    "Tool": "tools.declaration",
    "ToolCall": "protocol.messages",
    "ToolContext": "tools.declaration",
    "ToolError": "protocol.failures",
    "Usage": "protocol.messages",
    "User": "protocol.users",
    "Workflow": "runtime.workflows.workflow",
    "Workspace": "workspace",
    "heartbeat": "runtime.workflows.heartbeats",
    "mcp_tools": "tools.mcp",
    "tool": "tools.declaration",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'agentreach' has no attribute {name!r}")
    globals()[name] = value = getattr(import_module(f"agentreach.{_MODULES[name]}"), name)
    return value


def load_ipython_extension(shell: Any) -> None:
    """`%load_ext agentreach` adds `%%agentreach`, which runs a cell's SQL on the traces."""
    magic = import_module("agentreach.views.magic")
    magic.register(shell, __getattr__("Workspace").for_notebook)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
