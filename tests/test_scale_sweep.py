"""The sweep over sizes leaves out nothing that users call, and marks what misses a target."""

import typer

import agentreach as ar
from agentreach.cli import load_commands
from agentreach.views.notebooks import packaged_notebooks
from benchmarks.scale import Operation, explaining, storing
from benchmarks.scale.measuring import OPERATIONS
from benchmarks.scale.table import table


def _commands(command, words="agentreach"):
    if not (within := getattr(command, "commands", None)):
        return [words]
    return [line for name, each in within.items() for line in _commands(each, f"{words} {name}")]


def test_every_method_command_and_notebook_is_timed_or_excused():
    methods = {name for name in dir(ar.Workspace) if not name.startswith("_")}
    # An async form does the same work as the plain one.
    methods -= {f"a{name}" for name in methods}
    commands = _commands(typer.main.get_command(load_commands()))
    notebooks = [path.name for path in packaged_notebooks().glob("*.ipynb")]
    named = {name.partition(",")[0] for name in OPERATIONS}
    named |= explaining.NOT_TIMED.keys() | storing.NOT_TIMED.keys()
    groups = {line: " ".join(line.split()[:2]) for line in commands}
    left_out = [n for n in (*methods, *commands, *notebooks) if not {n, groups.get(n)} & named]
    assert sorted(left_out) == [], ", ".join(sorted(left_out))


def test_the_table_marks_each_miss_and_nothing_else():
    seconds = {"linear": (1, 140), "worse": (1, 400), "steady": (1, 9), "heavy": (1, 1)}
    results = [
        {"operation": name, "kind": "real", "tasks": tasks, "seconds": s, "cpu_seconds": s}
        | {"peak_mb": 2500 if name == "heavy" else 100}
        for name, times in seconds.items()
        for tasks, s in zip((1000, 100_000), times, strict=True)
    ]
    operations = {name: Operation(print, steady=name == "steady") for name in seconds}
    assert table(results, operations).split("**")[1::2] == ["20.0", "3.0", "2,500"]
