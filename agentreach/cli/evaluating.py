"""Commands to make cases and replay them."""

from pathlib import Path
from typing import Annotated, Any

import typer

from agentreach.cli.app import Workspace, command
from agentreach.cli.running import AgentName, TaskId, parse_json
from agentreach.cli.sharing import taking
from agentreach.protocol.errors import BadInput
lazy from agentreach.protocol.documents import read_text

SourceBatch = Annotated[str, typer.Argument(metavar="BATCH")]
CasesName = Annotated[str, typer.Argument(metavar="CASES", help="A name in cases/, or a path.")]
NewBatch = Annotated[str, typer.Option("--batch", help="The batch to record into.")]
Repeats = Annotated[int, typer.Option(help="Run each this many times.")]
Concurrency = Annotated[int, typer.Option(help="Tasks at a time.")]
Cap = Annotated[float | None, typer.Option("--max-cost-usd", help="Stop before spending more.")]
LiveReads = Annotated[
    list[str] | None, typer.Option("--live-read", help="A read tool that may really run.")
]
Stubs = Annotated[
    list[str] | None, typer.Option("--stub", metavar="TOOL=JSON", help="Answers unrecorded calls.")
]
Scorers = Annotated[list[str] | None, typer.Option("--scorer", help="As module:function.")]
Judge = Annotated[str | None, typer.Option(help="The model for `judge` expectations.")]


def _pairs(given: list[str] | None, option: str) -> list[tuple[str, str]]:
    if wrong := [pair for pair in given or () if "=" not in pair]:
        raise BadInput(f"{option} takes TOOL=VALUE, not {wrong[0]!r}")
    return [(name, value) for name, _, value in (pair.partition("=") for pair in given or ())]


def parse_stubs(given: list[str] | None) -> dict[str, Any]:
    return {tool: parse_json(text, "--stub") for tool, text in _pairs(given, "--stub")}


def unrecorded(live_read: LiveReads = None, stub: Stubs = None) -> dict[str, Any]:
    return {"live_reads": live_read or (), "stubs": parse_stubs(stub)}


def scoring(scorer: Scorers = None, judge: Judge = None) -> dict[str, Any]:
    return {"scorers": scorer or (), "judge": judge}


def sampling(
    sample: Annotated[
        float | None, typer.Option(help="Only this many, or a share below 1.")
    ] = None,
    seed: Annotated[int, typer.Option(help="Picks the sample.")] = 0,
) -> dict[str, Any]:
    if sample and sample >= 1:
        if not sample.is_integer():
            raise BadInput(f"--sample takes a whole number, or a share below 1, not {sample:g}")
        sample = int(sample)
    return {"sample": sample, "seed": seed}


def spending(
    repeats: Repeats = 1, concurrency: Concurrency = 8, max_cost_usd: Cap = None
) -> dict[str, Any]:
    return {"repeats": repeats, "concurrency": concurrency, "max_cost_usd": max_cost_usd}


def starting(
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only estimate the cost.")] = False,
    replace: Annotated[bool, typer.Option("--replace", help="Start the batch again.")] = False,
) -> dict[str, Any]:
    return {"dry_run": dry_run, "replace": replace}


replay_options = taking(unrecorded, scoring, sampling, spending, starting)


@command("promote")
@taking(sampling)
def promote(
    ws: Workspace,
    batch: SourceBatch,
    name: Annotated[str | None, typer.Option(help="The case set; by default the batch's.")] = None,
    task: Annotated[list[str] | None, typer.Option(help="Only this task.")] = None,
    **options: Any,
) -> Any:
    """Make cases from a batch's traces."""
    return ws.promote(batch, name=name, task_ids=task, **options)


@command("replay", creates=True)
@replay_options
def replay(
    ws: Workspace, agent: AgentName, cases: CasesName, batch: NewBatch, **options: Any
) -> Any:
    """Run an agent over cases, with tool calls answered from the recording."""
    return ws.replay(agent, cases, batch=batch, **options)


@command("replay-decisions")
@taking(sampling, spending, starting)
def replay_decisions(
    ws: Workspace,
    source: SourceBatch,
    batch: NewBatch,
    agent: Annotated[str | None, typer.Option(help="Use its model, prompt and tools.")] = None,
    model: Annotated[str | None, typer.Option(help="Such as openai:gpt-4.1.")] = None,
    instructions: Annotated[Path | None, typer.Option(help="A file with the new prompt.")] = None,
    describe: Annotated[
        list[str] | None, typer.Option(metavar="TOOL=TEXT", help="A tool's new description.")
    ] = None,
    drop_field: Annotated[
        list[str] | None, typer.Option(metavar="TOOL=PATH", help="Remove it from the results.")
    ] = None,
    **options: Any,
) -> Any:
    """Ask again at every recorded decision, with the prompt, model or tools swapped."""
    dropped = _pairs(drop_field, "--drop-field")
    return ws.replay_decisions(
        source,
        batch=batch,
        agent=agent,
        model=model,
        instructions=read_text(instructions) if instructions else None,
        tool_descriptions=dict(_pairs(describe, "--describe")),
        drop_fields={tool: [path for of, path in dropped if of == tool] for tool, _ in dropped},
        **options,
    )


@command("fork")
@taking(unrecorded, spending, starting)
def fork(
    ws: Workspace,
    agent: AgentName,
    task_id: TaskId,
    step: Annotated[int, typer.Option(help="A `position` in the task's messages.")],
    edit: Annotated[
        str | None, typer.Option(help="That step's new result or turn, as JSON.")
    ] = None,
    cases: Annotated[str | None, typer.Option(help="Score the fork by its case.")] = None,
    batch: Annotated[str | None, typer.Option(help="The batch to record into.")] = None,
    **options: Any,
) -> Any:
    """Go on from one step of a task, with another prompt, model or tool result."""
    if edit is not None:
        options["edit"] = parse_json(edit, "--edit")
    return ws.fork(agent, task_id, step=step, cases=cases, batch=batch, **options)


@command("rescore")
@taking(scoring)
def rescore(ws: Workspace, batch: SourceBatch, cases: CasesName, **options: Any) -> Any:
    """Score a stored batch against cases, without running it again."""
    return ws.rescore(batch, cases, **options)
