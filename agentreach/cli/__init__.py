"""The `agentreach` command. A command parses, calls one function and returns what to print."""

from importlib import import_module

from agentreach.cli.app import app

# In the order of `--help`.
_GROUPS = (
    "starting",
    "running",
    "evaluating",
    "exchange",
    "explaining",
    "costs",
    "reporting",
    "query",
)


def main() -> None:
    for group in _GROUPS:
        import_module(f"agentreach.cli.{group}")
    app(prog_name="agentreach")
