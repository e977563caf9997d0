"""The ledger's charts. Estimated tokens are hatched and named as estimates."""

from collections.abc import Sequence
from typing import Any

import plotly.graph_objects as go

from agentreach.analysis.cost.change import CostChange
from agentreach.analysis.cost.report import Cost
from agentreach.analysis.cost.tables import Table
from agentreach.views import style

MOST_BARS = 15


def _bar_chart(title: str, x: str, names: Sequence[str], thickness: int = 26) -> go.Figure:
    """Rows are numbered, since two names can be equal once shortened."""
    chart = style.figure(title, x=x, height=150 + thickness * len(names))
    return chart.update_yaxes(
        tickvals=list(range(len(names))),
        ticktext=[style.label(name, 44) for name in names],
        range=[len(names) - 0.5, -0.5],
        ticklabelstandoff=6,
        showgrid=False,
        zeroline=False,
    )


def _add_bars(
    chart: go.Figure, name: str, values: Sequence[float], colour: str, estimated: bool, **more: Any
) -> None:
    chart.add_bar(
        name=style.label(name, 40) + (" (estimated)" if estimated else ""),
        x=list(values),
        y=list(range(len(values))),
        orientation="h",
        marker={"color": colour, "pattern": {"shape": "/" if estimated else "", "solidity": 0.7}},
        **{"hovertemplate": "%{y}: %{x:,}"} | more,
    )


def _folded(names: list[str], *series: list[int]) -> tuple[list[str], list[list[int]]]:
    """The heaviest rows, and one for all the others."""
    if len(names) <= MOST_BARS:
        return names, list(series)
    kept = MOST_BARS - 1
    others = f"{len(names) - kept} others"
    return [*names[:kept], others], [[*values[:kept], sum(values[kept:])] for values in series]


def source_chart(cost: Cost) -> go.Figure:
    entries = sorted(cost.sources, key=lambda entry: -entry.input_tokens)
    names, (first, again) = _folded(
        [entry.name for entry in entries],
        [entry.first_sent_tokens for entry in entries],
        [entry.resent_tokens for entry in entries],
    )
    chart = _bar_chart("Where the input went", "Input tokens", names)
    if not entries:
        return style.explain_absence(chart, "No model call was paid for.")
    _add_bars(chart, "first sent", first, style.PALETTE[0], cost.estimated)
    _add_bars(chart, "re-sent", again, style.PALETTE[4], cost.estimated)
    return chart.update_layout(barmode="stack", legend_traceorder="normal")


def tool_chart(change: CostChange) -> go.Figure:
    tools = change.tools
    names, series = _folded(
        [row["tool"] or "unnamed tool" for row in tools],
        [row["baseline"] for row in tools],
        [row["candidate"] for row in tools],
    )
    title = "Tokens carried by each tool's results" + (" (estimated)" if change.estimated else "")
    chart = _bar_chart(title, "Input tokens: each result, at every turn that sends it", names, 40)
    if not tools:
        return style.explain_absence(chart, "No tool result was sent to a model on either side.")
    sides = (change.baseline, change.candidate)
    for side, values, colour in zip(sides, series, (style.BASELINE, style.CANDIDATE), strict=True):
        # Totals of unequal numbers of tasks must not pass for a change in the tools.
        unequal = f", {side.tasks:,} tasks" if sides[0].tasks != sides[1].tasks else ""
        _add_bars(chart, f"{side.selection}{unequal}", values, colour, side.estimated)
    return chart.update_layout(barmode="group")


def waterfall_chart(change: CostChange) -> go.Figure:
    causes = [(name, amount) for name, amount in change.causes if amount]
    names = [str(change.baseline.selection), *dict(causes), str(change.candidate.selection)]
    amounts = [amount for _, amount in causes]
    texts = [change.worded(amount, signed=True) for amount in amounts]
    texts = [change.worded(change.before), *texts, change.worded(change.after)]
    chart = _bar_chart("Why the bill moved", f"In {change.unit_name}", names, 30)
    chart.add_waterfall(
        orientation="h",
        measure=["absolute", *["relative"] * len(causes), "total"],
        x=[change.before, *amounts, 0],
        y=list(range(len(names))),
        text=[style.label(text) for text in texts],
        textposition="outside",
        hoverinfo="y+text",
        cliponaxis=False,
        increasing_marker_color=style.BAD,
        decreasing_marker_color=style.GOOD,
        totals_marker_color=style.BASELINE,
        connector_line={"color": style.NEUTRAL, "width": 1},
    )
    return chart.update_layout(margin_r=70)


def table_chart(table: Table) -> go.Figure:
    """Dollars if every row has a cost, and else input tokens."""
    priced = all(row["cost_usd"] is not None for row in table)
    column, unit = ("cost_usd", "US dollars") if priced else ("input_tokens", "Input tokens")
    estimated = not priced and any(row["estimated"] for row in table)
    unit += " (estimated)" if estimated else ""
    if days := [row for row in table if row.get("day")]:
        chart = style.figure(table.title, x="Day that the task started (UTC)", y=unit)
        chart.add_bar(x=[row["day"] for row in days], y=[row[column] for row in days])
        return chart.update_xaxes(type="category", nticks=12)
    names = [" ".join(cells[: table.text_columns]) for cells in table.cells(MOST_BARS)]
    chart = _bar_chart(table.title, unit, names)
    if not table:
        return style.explain_absence(chart, table.if_empty)
    values = [row[column] for row in table[:MOST_BARS]]
    _add_bars(chart, unit, values, style.BASELINE, estimated, hoverinfo="y+x", hovertemplate=None)
    return chart
