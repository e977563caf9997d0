"""The commands of the cost ledger."""

from typing import Annotated, Any

import typer

from agentreach.cli.app import Workspace, command
from agentreach.protocol.errors import BadInput

Batch = Annotated[str | None, typer.Argument(help="Without one, all live tasks.")]
Side = Annotated[
    str, typer.Argument(help="A batch, a day, a month (2026-01) or a period (SINCE..UNTIL).")
]
User = Annotated[str | None, typer.Option(help="Only this end user's tasks.")]
Tag = Annotated[str | None, typer.Option(help="Only tasks with this tag.")]


@command("cost")
def cost(
    ws: Workspace,
    batch: Batch = None,
    by: Annotated[
        list[str] | None,
        typer.Option(help="Add a breakdown: tool, field, task, case, model, user, tag, day, ..."),
    ] = None,
    since: Annotated[str | None, typer.Option(help="Tasks that started at or after this.")] = None,
    until: Annotated[str | None, typer.Option(help="Tasks that started before this.")] = None,
    task: Annotated[str | None, typer.Option(help="Only this task.")] = None,
    user: User = None,
    tag: Tag = None,
    model: Annotated[str | None, typer.Option(help="Only this model's decisions.")] = None,
    advice: Annotated[
        bool | None,
        typer.Option("--advice/--no-advice", help="Say what to do. On, unless the batch is large."),
    ] = None,
) -> Any:
    """Show where the tokens and dollars went, and what to do about it."""
    ledger = ws.cost(batch, since=since, until=until, task=task, user=user, tag=tag, model=model)
    return ledger.statement(by or (), advice=advice)


@command("cost-change")
def cost_change(
    ws: Workspace,
    a: Side,
    b: Side,
    batch: Annotated[str | None, typer.Option(help="Take the periods from this batch.")] = None,
    user: User = None,
    tag: Tag = None,
) -> Any:
    """Explain why the bill moved between two batches or two periods."""
    return ws.cost_change(a, b, batch=batch, user=user, tag=tag)


@command("what-if")
def what_if(
    ws: Workspace,
    batch: Batch = None,
    drop_field: Annotated[
        list[str] | None,
        typer.Option(metavar="TOOL=PATH", help="Leave this field out of a tool's results."),
    ] = None,
    drop_tool: Annotated[list[str] | None, typer.Option(help="Do not offer this tool.")] = None,
    model: Annotated[str | None, typer.Option(help="Use this model.")] = None,
    check: Annotated[
        str | None,
        typer.Option(metavar="BATCH", help="Ask the model each decision again, into this batch."),
    ] = None,
    agent: Annotated[
        str | None, typer.Option(help="Check with its model, prompt and tools.")
    ] = None,
    max_cost_usd: Annotated[
        float | None, typer.Option(help="The most to spend on the check.")
    ] = None,
) -> Any:
    """Work out what a change would save. With none named, drop the unused fields."""
    forecast = ws.cost(batch).what_if(
        drop_fields=_fields_by_tool(drop_field or []), drop_tools=drop_tool or (), model=model
    )
    if check is None:
        return forecast
    return ws.check_what_if(forecast, batch=check, agent=agent, max_cost_usd=max_cost_usd)


def _fields_by_tool(names: list[str]) -> dict[str, list[str]]:
    fields: dict[str, list[str]] = {}
    for name in names:
        tool, _, path = name.partition("=")
        if not path:
            raise BadInput(
                f"--drop-field takes TOOL=PATH, such as get_order=items.note, not {name!r}"
            )
        fields.setdefault(tool, []).append(path)
    return fields


@command("reprice")
def reprice(
    ws: Workspace,
    batch: Annotated[str | None, typer.Argument(help="Without one, every batch.")] = None,
) -> Any:
    """Apply the prices in agentreach.yaml to what is already recorded."""
    return ws.reprice(batch)
