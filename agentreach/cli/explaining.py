"""Commands to summarise, compare and judge batches."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from agentreach.analysis.result import Result
from agentreach.cli.app import Workspace, command, group
from agentreach.process.files import write_text

Batch = Annotated[str, typer.Argument(metavar="BATCH", help="A batch or a pin.")]
Baseline = Annotated[str, typer.Argument(metavar="A", help="The baseline: a batch or a pin.")]
Candidate = Annotated[str, typer.Argument(metavar="B", help="The candidate.")]
Ignore = Annotated[
    list[str] | None,
    typer.Option(metavar="FIELD", help="A field that does not count, besides diff.ignore_fields."),
]


@command("batches")
def batches(ws: Workspace) -> Result:
    """List the batches."""
    return ws.batches()


@command("summary")
def summary(ws: Workspace, batch: Batch) -> Result:
    """Show a batch's pass rate, steps, tokens, cost and latency."""
    return ws.summary(batch)


@command("diff")
def diff(
    ws: Workspace,
    a: Baseline,
    b: Candidate,
    case: Annotated[str | None, typer.Option(help="Show every change in this one case.")] = None,
    ignore: Ignore = None,
) -> Result:
    """Say what B does differently from A, and why."""
    found = ws.diff(a, b, ignore_fields=ws.settings.diff.ignore_fields + (ignore or []))
    return found if case is None else found.case(case)


@command("gate")
def gate(
    ws: Workspace,
    a: Baseline,
    b: Candidate,
    margin: Annotated[
        float | None, typer.Option(help="The drop to rule out: 0.05 is five points.")
    ] = None,
    alpha: Annotated[float | None, typer.Option(help="The two-sided level.")] = None,
    markdown: Annotated[
        Path | None, typer.Option(dir_okay=False, help="Write a pull request comment here.")
    ] = None,
    junit: Annotated[
        Path | None, typer.Option(dir_okay=False, help="Write JUnit XML here.")
    ] = None,
) -> Result:
    """Say whether B may ship. Exits with 0 (ship), 1 (block) or 3 (inconclusive)."""
    verdict = ws.gate(a, b, margin=margin, alpha=alpha)
    if markdown:
        write_text(markdown, verdict.to_markdown())
    if junit:
        write_text(junit, verdict.to_junit())
    return verdict


@command("pin")
def pin(ws: Workspace, batch: Batch, name: str) -> dict[str, str]:
    """Let NAME stand for a batch, as `production` for the current baseline."""
    return ws.pin(batch, name)


@command("unpin")
def unpin(ws: Workspace, name: str) -> dict[str, str]:
    """Remove a pin. The batch stays."""
    return ws.unpin(name)


@command("failures")
def failures(ws: Workspace, batch: Batch) -> Result:
    """Put each failed task down to the model, a tool or the orchestration."""
    return ws.failures(batch)


@command("health")
def health(
    ws: Workspace,
    batch: Batch,
    by: Annotated[
        Literal["tool", "tag", "version", "hour", "day", "time"],
        typer.Option(help="How to break the metrics down. `hour` is the hour of the week."),
    ] = "tool",
) -> Result:
    """Show completion, tool success, abnormal tasks, cost and P95 latency."""
    return ws.health(batch, by)


@command("shadow-diff")
def shadow_diff(
    ws: Workspace,
    live: Annotated[str, typer.Argument()] = "live",
    shadow: Annotated[str, typer.Argument()] = "shadow",
    ignore: Ignore = None,
) -> Result:
    """Compare a shadow's writes, calls and outputs with live's."""
    ignored = ws.settings.diff.ignore_fields + (ignore or [])
    return ws.shadow_diff(live, shadow, ignore_fields=ignored)


rollout = group("rollout", "Judge a staged rollout.")


@command("status", within=rollout)
def status(
    ws: Workspace,
    name: Annotated[str | None, typer.Option(help="The rollout, if not the set one.")] = None,
    stage: Annotated[str | None, typer.Option(help="The stage, if not the set one.")] = None,
) -> Result:
    """Say what the traces advise. Exits with 0 (advance), 1 (roll back) or 3 (hold)."""
    return ws.rollout_status(name=name, stage=stage)
