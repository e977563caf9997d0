"""Commands to make cases and replay them."""

from pathlib import Path
from typing import Annotated, Any

import typer

import agentreach as ar
from agentreach.cli.app import command
from agentreach.cli.running import AgentName, TaskId, parse_json
from agentreach.protocol.errors import BadInput

SourceBatch = Annotated[str, typer.Argument(metavar="BATCH")]
CasesName = Annotated[str, typer.Argument(metavar="CASES", help="A name in cases/, or a path.")]
NewBatch = Annotated[str, typer.Option("--batch", help="The batch to record into.")]
Repeats = Annotated[int, typer.Option(help="Run each this many times.")]
Sample = Annotated[float | None, typer.Option(help="Only this many, or a share below 1.")]
Seed = Annotated[int, typer.Option(help="Picks the sample.")]
Concurrency = Annotated[int, typer.Option(help="Tasks at a time.")]
Cap = Annotated[float | None, typer.Option("--max-cost-usd", help="Stop before spending more.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Only estimate the cost.")]
Replace = Annotated[bool, typer.Option("--replace", help="Start the batch again.")]
LiveReads = Annotated[
    list[str] | None, typer.Option("--live-read", help="A read tool that may really run.")
]
Stubs = Annotated[
    list[str] | None, typer.Option("--stub", metavar="TOOL=JSON", help="Answers unrecorded calls.")
]
Scorers = Annotated[list[str] | None, typer.Option("--scorer", help="As module:function.")]
Judge = Annotated[str | None, typer.Option(help="The model for `judge` expectations.")]


def _pairs(given: list[str] | None, option: str) -> list[tuple[str, str]]:
    if wrong := next((pair for pair in given or () if "=" not in pair), None):
        raise BadInput(f"{option} takes TOOL=VALUE, not {wrong!r}")
    return [(name, value) for name, _, value in (pair.partition("=") for pair in given or ())]


def parse_stubs(given: list[str] | None) -> dict[str, Any]:
    return {tool: parse_json(text, "--stub") for tool, text in _pairs(given, "--stub")}


def count_or_share(sample: float | None) -> float | None:
    return int(sample) if sample and sample >= 1 else sample


@command("promote")
def promote(
    ws: "ar.Workspace",
    batch: SourceBatch,
    name: Annotated[str | None, typer.Option(help="The case set; by default the batch's.")] = None,
    task: Annotated[list[str] | None, typer.Option(help="Only this task.")] = None,
) -> Any:
    """Make cases from a batch's traces."""
    return ws.promote(batch, name=name, task_ids=task)


@command("replay", creates=True)
def replay(
    ws: "ar.Workspace",
    agent: AgentName,
    cases: CasesName,
    batch: NewBatch,
    live_read: LiveReads = None,
    stub: Stubs = None,
    scorer: Scorers = None,
    judge: Judge = None,
    repeats: Repeats = 1,
    sample: Sample = None,
    seed: Seed = 0,
    concurrency: Concurrency = 8,
    max_cost_usd: Cap = None,
    dry_run: DryRun = False,
    replace: Replace = False,
) -> Any:
    """Run an agent over cases, with tool calls answered from the recording."""
    return ws.replay(
        agent,
        cases,
        batch=batch,
        live_reads=live_read or (),
        stubs=parse_stubs(stub),
        scorers=scorer or (),
        judge=judge,
        repeats=repeats,
        sample=count_or_share(sample),
        seed=seed,
        concurrency=concurrency,
        max_cost_usd=max_cost_usd,
        dry_run=dry_run,
        replace=replace,
    )


@command("replay-decisions")
def replay_decisions(
    ws: "ar.Workspace",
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
    repeats: Repeats = 1,
    sample: Sample = None,
    seed: Seed = 0,
    concurrency: Concurrency = 8,
    max_cost_usd: Cap = None,
    dry_run: DryRun = False,
    replace: Replace = False,
) -> Any:
    """Ask again at every recorded decision, with the prompt, model or tools swapped."""
    from agentreach.protocol.documents import read_text

    dropped = _pairs(drop_field, "--drop-field")
    return ws.replay_decisions(
        source,
        batch=batch,
        agent=agent,
        model=model,
        instructions=read_text(instructions) if instructions else None,
        tool_descriptions=dict(_pairs(describe, "--describe")),
        drop_fields={tool: [path for of, path in dropped if of == tool] for tool, _ in dropped},
        repeats=repeats,
        sample=count_or_share(sample),
        seed=seed,
        concurrency=concurrency,
        max_cost_usd=max_cost_usd,
        dry_run=dry_run,
        replace=replace,
    )


@command("fork")
def fork(
    ws: "ar.Workspace",
    agent: AgentName,
    task_id: TaskId,
    step: Annotated[int, typer.Option(help="A `position` in the task's messages.")],
    edit: Annotated[
        str | None, typer.Option(help="That step's new result or turn, as JSON.")
    ] = None,
    cases: Annotated[str | None, typer.Option(help="Score the fork by its case.")] = None,
    batch: Annotated[str | None, typer.Option(help="The batch to record into.")] = None,
    live_read: LiveReads = None,
    stub: Stubs = None,
    repeats: Repeats = 1,
    concurrency: Concurrency = 8,
    max_cost_usd: Cap = None,
    dry_run: DryRun = False,
    replace: Replace = False,
) -> Any:
    """Go on from one step of a task, with another prompt, model or tool result."""
    edited: Any = {} if edit is None else {"edit": parse_json(edit, "--edit")}
    return ws.fork(
        agent,
        task_id,
        step=step,
        cases=cases,
        batch=batch,
        live_reads=live_read or (),
        stubs=parse_stubs(stub),
        repeats=repeats,
        concurrency=concurrency,
        max_cost_usd=max_cost_usd,
        dry_run=dry_run,
        replace=replace,
        **edited,
    )


@command("rescore")
def rescore(
    ws: "ar.Workspace",
    batch: SourceBatch,
    cases: CasesName,
    scorer: Scorers = None,
    judge: Judge = None,
) -> dict[str, Any]:
    """Score a stored batch against cases, without running it again."""
    return ws.rescore(batch, cases, scorers=scorer or (), judge=judge)
