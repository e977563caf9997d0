"""The `agentreach` command. A command parses, calls one function and returns what to print."""

import warnings
from importlib import import_module

import typer

from agentreach.cli.app import app
from agentreach.cli.output import without_controls

# In the order of `--help`.
_GROUPS = (
    "starting",
    "running",
    "workflows",
    "graphs",
    "evaluating",
    "exchange",
    "explaining",
    "costs",
    "reporting",
    "exploring",
    "serving",
    "query",
    "operating",
)


def load_commands() -> typer.Typer:
    for group in _GROUPS:
        import_module(f"agentreach.cli.{group}")
    return app


def _plain_warning(message: Warning | str, *_: object, **__: object) -> str:
    return f"agentreach: warning: {without_controls(str(message))}\n"


def main() -> None:
    warnings.formatwarning = _plain_warning
    load_commands()(prog_name="agentreach", windows_expand_args=False)
