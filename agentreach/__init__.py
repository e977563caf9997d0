"""Run tool-calling agents durably, trace every step, and learn whether a change may ship."""

from typing import Any

# Each is loaded on first use, so that a command or an agent process pays only for what it needs.
lazy from agentreach.evaluation.cases import Case
lazy from agentreach.evaluation.checks import Score
lazy from agentreach.models.function import FunctionModel
lazy from agentreach.models.providers import AnthropicModel, OpenAIChatModel, OpenAIResponsesModel
lazy from agentreach.protocol.errors import AgentreachError, BadInput, TaskBusy
lazy from agentreach.protocol.failures import NotSent, OutcomeUnknown, ToolError
lazy from agentreach.protocol.messages import Message, Reply, ToolCall, Usage
lazy from agentreach.protocol.users import User
lazy from agentreach.runtime.agent import Agent
lazy from agentreach.runtime.callables import FunctionAgent
lazy from agentreach.runtime.context.budget import Budget
lazy from agentreach.runtime.graphs.graph import Graph
lazy from agentreach.runtime.graphs.nodes import Node
lazy from agentreach.runtime.graphs.slots import Slot
lazy from agentreach.runtime.graphs.templates import Templates
lazy from agentreach.runtime.rollout import Rollout
lazy from agentreach.runtime.routing import Router
lazy from agentreach.runtime.shadow import Shadow
lazy from agentreach.runtime.task import Task
lazy from agentreach.runtime.workflows.heartbeats import heartbeat
lazy from agentreach.runtime.workflows.states import State
lazy from agentreach.runtime.workflows.workflow import Workflow
lazy from agentreach.tools.declaration import Partial, Tool, ToolContext, tool
lazy from agentreach.tools.mcp import mcp_tools
lazy from agentreach.views import magic as _magic
lazy from agentreach.workspace import Workspace

__version__ = "0.1.0"
__all__ = [
    "Agent",
    "AgentreachError",
    "AnthropicModel",
    "BadInput",
    "Budget",
    "Case",
    "FunctionAgent",
    "FunctionModel",
    "Graph",
    "Message",
    "Node",
    "NotSent",
    "OpenAIChatModel",
    "OpenAIResponsesModel",
    "OutcomeUnknown",
    "Partial",
    "Reply",
    "Rollout",
    "Router",
    "Score",
    "Shadow",
    "Slot",
    "State",
    "Task",
    "TaskBusy",
    "Templates",
    "Tool",
    "ToolCall",
    "ToolContext",
    "ToolError",
    "Usage",
    "User",
    "Workflow",
    "Workspace",
    "heartbeat",
    "mcp_tools",
    "tool",
]


def load_ipython_extension(shell: Any) -> None:
    """`%load_ext agentreach` adds `%%agentreach`, which runs a cell's SQL on the traces."""
    _magic.register(shell, Workspace.for_notebook)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
