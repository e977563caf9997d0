"""What all commands share: `--workspace`, `--json`, printing and exit codes."""

import inspect
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, redirect_stdout
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

import agentreach
from agentreach.cli.output import print_json, print_readable, without_controls
from agentreach.protocol.errors import AgentreachError, BadInput
lazy from agentreach.process.progress import progress

EXIT_BAD_INPUT = 2
EXIT_UNAVAILABLE = 4
EXIT_INTERRUPTED = 130

# These write to the terminal as they go, or run users' own tools, which may.
_TALKING = {"run", "resume", "reply", "deliver", "serve", "worker", "lab"}

# Aliases, so that `--help` can read the commands' signatures without importing the classes.
type Task = agentreach.Task
type Workspace = agentreach.Workspace

WorkspaceOption = Annotated[
    Path | None,
    typer.Option("--workspace", "-w", help="The workspace's folder, if not the current one."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON value and nothing else.")]

app = typer.Typer(
    help=agentreach.__doc__,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
_before_command: dict[str, Any] = {}


@app.callback(invoke_without_command=True)
def _options_before_the_command(
    workspace: WorkspaceOption = None,
    json: JsonOption = False,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    if version:
        print(agentreach.__version__)
        raise typer.Exit
    _before_command.update(workspace=workspace, json=json)


def group(name: str, help: str) -> typer.Typer:
    """A command with subcommands, such as `tasks`."""
    commands = typer.Typer(help=help, no_args_is_help=True, rich_markup_mode=None)
    app.add_typer(commands, name=name)
    return commands


def command(
    name: str, *, within: typer.Typer = app, creates: bool = False
) -> Callable[[Callable[..., Any]], None]:
    """Register a function whose first parameter is `ws` (the workspace) or `folder` (its path).

    What it returns is printed by `cli.output`, and its `exit_code`, if any, ends the process.
    Only a command that `creates` may be pointed at a folder that is not a workspace yet.
    """

    def register(function: Callable[..., Any]) -> None:
        first, *parameters = inspect.signature(function).parameters.values()

        @wraps(function)
        def run(workspace: Path | None, json: bool, **arguments: Any) -> None:
            json = json or _before_command["json"]
            folder = workspace or _before_command["workspace"] or Path()
            with _reporting_errors(json), _quiet_stdout() if json else nullcontext(), _busy(name):
                target = folder if first.name == "folder" else _open(folder, creates)
                result = function(target, **arguments)
            (print_json if json else print_readable)(result)
            raise typer.Exit(getattr(result, "exit_code", 0))

        keyword = inspect.Parameter.KEYWORD_ONLY
        parameters += [
            inspect.Parameter("workspace", keyword, default=None, annotation=WorkspaceOption),
            inspect.Parameter("json", keyword, default=False, annotation=JsonOption),
        ]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        within.command(name)(run)

    return register


def _busy(name: str) -> AbstractContextManager[object]:
    return nullcontext() if name in _TALKING else progress("Working")


def _open(folder: Path, creates: bool) -> agentreach.Workspace:
    marks = ("traces", "agentreach.yaml", ".agentreach")
    if not creates and not any((folder.expanduser() / mark).exists() for mark in marks):
        raise BadInput(
            f"{folder.absolute()} is not a workspace; name one with --workspace, "
            "or start one with `agentreach init`"
        )
    return agentreach.Workspace(folder)


@contextmanager
def _reporting_errors(json: bool) -> Iterator[None]:
    try:
        yield
    except (AgentreachError, OSError) as error:
        print(f"agentreach: {without_controls(str(error))}", file=sys.stderr)
        if json:
            print_json({"error": str(error)})
        bad_input = isinstance(error, BadInput)
        raise typer.Exit(EXIT_BAD_INPUT if bad_input else EXIT_UNAVAILABLE) from None
    except KeyboardInterrupt:
        print("agentreach: interrupted", file=sys.stderr)
        if json:
            print_json({"error": "interrupted"})
        raise typer.Exit(EXIT_INTERRUPTED) from None


@contextmanager
def _quiet_stdout() -> Iterator[None]:
    """Send whatever users' tools and their subprocesses print to standard error instead."""
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)
