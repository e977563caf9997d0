"""Agents over HTTP, an OTLP receiver and Prometheus metrics. Needs the extra `service`."""

from importlib.util import find_spec
from typing import Any

from agentreach.protocol.documents import validate
from agentreach.protocol.errors import BadInput
from agentreach.service.options import Options
lazy from agentreach.service.server import run_server
lazy from agentreach.workspace import Workspace

_MODULES = ("fastapi", "uvicorn", "prometheus_client")


def serve(ws: Workspace, *agents: Any, **options: Any) -> None:
    """Serve agents, or their `module:attribute` names, until SIGTERM or Ctrl-C. See `Options`."""
    if lacking := [name for name in _MODULES if not find_spec(name)]:
        raise BadInput(
            f"the service needs `pip install 'agentreach[service]'`: {lacking[0]} is not installed"
        )
    checked = validate(Options, options, "the service's options")
    run_server(ws, agents, checked)
