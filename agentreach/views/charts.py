"""The charts of verdicts, diffs, failures, health and shadows."""

from collections import Counter

import plotly.graph_objects as go

from agentreach.analysis import wording as say
from agentreach.analysis.diff.comparison import Diff
from agentreach.analysis.failures import PARTIES, Failures
from agentreach.analysis.health import METRICS, WEEKDAYS, Health
from agentreach.analysis.pairing import Tally
from agentreach.analysis.shadow import ShadowDiff
from agentreach.analysis.statistics import quantile, share_interval
from agentreach.analysis.summary import PassRate
from agentreach.analysis.verdict import Verdict
from agentreach.views import style
from agentreach.views.style import error_bars, explain_absence, figure, label

MOST_TAGS = 6
MOST_BARS = 15
MOST_STEP_BARS = 16
_SIDES = (style.BASELINE, style.CANDIDATE)
_NO_OUTCOMES = "No case is scored in both batches. Replay a case set, or run agentreach rescore."


def difference(verdict: Verdict) -> go.Figure:
    level = say.percent(1 - verdict.settings.alpha)
    chart = figure(
        f"Change in pass rate, with its {level} interval",
        x="Candidate less baseline (percentage points)",
        height=190,
        margin_t=50,
    )
    if verdict.difference is None:
        return explain_absence(chart, _NO_OUTCOMES)
    low, high, change = (100 * value for value in (*verdict.interval, verdict.difference))
    margin = 100 * verdict.settings.margin
    reach = 1.2 * max(abs(low), abs(high), 2 * margin)
    chart.add_scatter(
        x=[change],
        y=[0],
        mode="markers+text",
        text=[f"{change:+.1f}"],
        textposition="top center",
        marker={"size": 12, "color": style.BASELINE},
        error_x=error_bars([change], [(low, high)]) | {"color": style.BASELINE, "thickness": 3},
        hovertemplate=f"{verdict.interval_text}<extra></extra>",
    )
    chart.add_shape(
        type="rect",
        x0=-reach,
        x1=-margin,
        y0=-1,
        y1=1,
        fillcolor=style.BAD,
        opacity=0.12,
        line_width=0,
    )
    words = f"a drop of more than {margin:g} points"
    chart.add_annotation(x=-margin, y=-0.75, text=words, xanchor="right", showarrow=False)
    return chart.update_layout(
        xaxis_range=[-reach, reach], yaxis_range=[-1, 1], yaxis_visible=False
    )


def pass_rates(diff: Diff) -> go.Figure:
    chart = figure("Pass rate, with 95% intervals", y="Tasks that passed (%)", barmode="group")
    if not (scored := diff.pairing.scored):
        return explain_absence(chart, _NO_OUTCOMES)
    narrower = [(tag, cases) for tag, cases in diff.tags.items() if cases.total() < scored]
    narrower.sort(key=lambda part: (-_flips(part[1]), -part[1].total()))
    chosen = narrower[:MOST_TAGS]
    everything = diff.pairing.sample(lambda case: None if case.change is None else case.tallies)
    parts = [("All cases", everything), *chosen]
    names = [f"{label(name, 24)}<br>({part.total():,})" for name, part in parts]
    for side, (batch, colour) in enumerate(zip((diff.a, diff.b), _SIDES, strict=True)):
        rates = [PassRate.of(Counter(both[side] for both in part.elements())) for _, part in parts]
        values = [100 * (rate.rate or 0) for rate in rates]
        bounds = [rate.interval or (0, 1) for rate in rates]
        chart.add_bar(
            name=label(batch),
            x=names,
            y=values,
            marker_color=colour,
            error_y=error_bars(values, [(100 * low, 100 * high) for low, high in bounds]),
            text=[f"{value:.0f}" for value in values],
            textangle=0,
            insidetextanchor="start",
            textposition=["auto" if value else "outside" for value in values],
            customdata=[f"{r.passed:,} of {r.scored:,}; {r.range}" for r in rates],
            hovertemplate="%{y:.1f}% (%{customdata})",
        )
    return chart.update_layout(yaxis_range=[0, 103], bargap=0.3 if chosen else 0.7)


def _flips(cases: Counter[tuple[Tally, Tally]]) -> int:
    return sum(n for (a, b), n in cases.items() if a[0] * b[1] != b[0] * a[1])


def steps(diff: Diff) -> go.Figure:
    chart = figure("Steps a task", x="Decisions and tool calls", y="Tasks (%)", barmode="group")
    sides = [Counter(side) for side in diff.pairing.steps]
    if not all(sides):
        return explain_absence(chart, "No case has a finished task in both batches.")
    taken = [steps for tasks in sides for steps in tasks]
    width = max(taken) // MOST_STEP_BARS + 1
    starts = range(min(taken) // width * width, max(taken) + 1, width)
    for tasks, batch, colour in zip(sides, (diff.a, diff.b), _SIDES, strict=True):
        bins = Counter(steps // width * width for steps in tasks.elements())
        mean = sum(tasks.elements()) / tasks.total()
        chart.add_bar(
            name=f"{label(batch)}: mean {mean:.1f}",
            x=[f"{start}–{start + width - 1}" if width > 1 else f"{start}" for start in starts],
            y=[100 * bins[start] / tasks.total() for start in starts],
            marker_color=colour,
            hovertemplate="%{y:.1f}% took %{x} steps",
        )
    return chart.update_layout(xaxis_type="category")


def failure_causes(failures: Failures) -> go.Figure:
    groups = failures.causes[:MOST_BARS]
    chart = figure("Failures by cause", x="Tasks", height=150 + 28 * len(groups))
    if not groups:
        return explain_absence(chart, "No task failed.")
    for party, colour in zip(PARTIES, style.PALETTE, strict=False):
        places = [place for place, group in enumerate(groups) if group[0].party == party]
        sizes = [len(groups[place]) for place in places]
        chart.add_bar(name=party, y=places, x=sizes, orientation="h", marker_color=colour)
    causes = [label(group[0].cause.replace("`", "")) for group in groups]
    axis = {"tickvals": list(range(len(groups))), "ticktext": causes, "autorange": "reversed"}
    return chart.update_layout(yaxis=axis, barmode="stack", showlegend=True, hovermode=False)


def unit_of(metric: str) -> tuple[str, float]:
    """What a health metric is charted in, and the factor that takes it there."""
    units = {"usd": ("US dollars", 1), "ms": ("seconds", 0.001), "tasks": ("number", 1)}
    return units.get(metric.rpartition("_")[2], ("%", 100))


def health(result: Health, metric: str) -> go.Figure:
    name = METRICS[metric][0] if metric in METRICS else "Tasks"
    unit, scale = unit_of(metric)
    known = {k: m for k, m in result.groups.items() if getattr(m, metric) is not None}
    values = {group: scale * getattr(metrics, metric) for group, metrics in known.items()}
    if result.by == "hour":
        return _week(f"{name} by hour of the week ({unit})", values)
    chart = figure(f"{name} by {result.by}", y=f"{name} ({unit})", xaxis_type="category")
    shown = list(known)[-90:] if result.by in ("day", "time") else list(known)[:MOST_BARS]
    if not shown:
        return explain_absence(chart, "The traces do not record this.")
    chart.add_bar(x=[label(group, 90) for group in shown], y=[values[group] for group in shown])
    if unit == "%":
        size = "tool_calls" if metric == "tool_success_rate" else "finished"
        samples = [(values[group] / 100, getattr(known[group], size)) for group in shown]
        bounds = [share_interval({1: n * share, 0: n * (1 - share)}) for share, n in samples]
        intervals = [(100 * low, 100 * high) for low, high in bounds]
        chart.update_traces(error_y=error_bars([values[group] for group in shown], intervals))
        chart.update_layout(title_text=f"{name} by {result.by}, with 95% intervals")
    return chart


def _week(title: str, values: dict[str, float]) -> go.Figure:
    chart = figure(title, x="Hour (UTC)", yaxis_autorange="reversed")
    if not values.keys() - {say.UNKNOWN}:
        return explain_absence(chart, "The traces do not record this, or hold no times.")
    if len(hours := values.keys() - {say.UNKNOWN}) == 1:
        (only,) = hours
        return explain_absence(chart, f"Only {only} UTC has data. A pattern needs more hours.")
    grid = [[values.get(f"{day} {hour:02}:00") for hour in range(24)] for day in WEEKDAYS]
    chart.add_heatmap(z=grid, y=WEEKDAYS, colorscale="Cividis", xgap=2, ygap=2, hoverongaps=False)
    # Left to itself, plotly spreads equal values over a scale that can go below zero.
    chart.update_traces(zmin=0, zmax=max(values[hour] for hour in hours) or 1)
    return chart.update_layout(xaxis_showgrid=False, yaxis_showgrid=False, xaxis_zeroline=False)


def shadow_spread(result: ShadowDiff, figure_name: str) -> go.Figure:
    """Percentiles, so that the chart's size does not grow with the traffic."""
    title, axis = {
        "latency_ms": ("Latency a task", "Milliseconds"),
        "cost_usd": ("Cost a task", "US dollars"),
    }[figure_name]
    chart = figure(title, x="Percentile of tasks", y=axis, yaxis_rangemode="tozero")
    pairs = [
        (getattr(pair.live, figure_name), getattr(pair.shadow, figure_name))
        for pair in result.pairs
        if pair.shadow.finished
    ]
    if not (known := [pair for pair in pairs if None not in pair]):
        missing = "times" if figure_name == "latency_ms" else "token counts or prices"
        return explain_absence(chart, f"Unknown: the pairs have no {missing} on both sides.")
    names = (result.live, result.shadow)
    for values, batch, colour in zip(zip(*known, strict=True), names, _SIDES, strict=True):
        ordered = sorted(values)
        curve = [quantile(ordered, percentile / 100) for percentile in range(101)]
        chart.add_scatter(name=label(batch), y=curve, mode="lines", line_color=colour)
    return chart.update_layout(hovermode="x unified")
