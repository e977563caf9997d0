"""The `agentreach` command. A command parses, calls one function and returns what to print."""

from importlib import import_module

import typer

from agentreach.cli.app import app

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


def main() -> None:
    load_commands()(prog_name="agentreach", windows_expand_args=False)
