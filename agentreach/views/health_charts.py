"""Health over time and by tool, as small charts that share an axis."""

import plotly.graph_objects as go

from agentreach.analysis import wording as say
from agentreach.analysis.health import METRICS, Health, Metrics
from agentreach.analysis.statistics import share_interval
from agentreach.views import style
from agentreach.views.charts import MOST_BARS, unit_of
from agentreach.views.style import error_bars, explain_absence, figure, label


def _share_bars(shares: list[float], sizes: list[int]) -> dict[str, object]:
    samples = ({1.0: n * p, 0.0: n * (1 - p)} for p, n in zip(shares, sizes, strict=True))
    intervals = [(100 * low, 100 * high) for low, high in map(share_interval, samples)]
    return error_bars([100 * share for share in shares], intervals)


def trend(health: Health) -> go.Figure:
    chart = figure("The headline metrics, shares with 95% intervals", showlegend=False)
    periods = {name: metrics for name, metrics in health.groups.items() if name != say.UNKNOWN}
    known = [name for name in METRICS if any(_has(m, name) for m in periods.values())]
    if not known:
        return explain_absence(chart, "The traces hold no times, or no task has finished.")
    chart.set_subplots(len(known), 1, shared_xaxes=True, vertical_spacing=0.05)
    for row, name in enumerate(known, start=1):
        unit, scale = unit_of(name)
        values = [getattr(metrics, name) for metrics in periods.values()]
        size = "tool_calls" if name == "tool_success_rate" else "finished"
        sizes = [getattr(metrics, size) for metrics in periods.values()]
        chart.add_scatter(
            x=list(periods),
            y=[None if value is None else scale * value for value in values],
            error_y=_share_bars([v or 0 for v in values], sizes) if unit == "%" else None,
            customdata=sizes,
            hovertemplate="%{x}: %{y:.4~g} (of %{customdata:,})<extra></extra>",
            mode="lines+markers",
            line_color=style.BASELINE,
            row=row,
            col=1,
        )
        title = f"{METRICS[name][0]}<br>({unit})"
        chart.update_yaxes(
            title_text=title, rangemode="normal" if unit == "%" else "tozero", row=row
        )
    chart.update_xaxes(type="date" if len(periods) > 1 else "category")
    chart.update_xaxes(title_text="Start (UTC)", row=len(known))
    if lacking := [METRICS[name][0] for name in METRICS if name not in known]:
        chart.update_layout(title_subtitle_text=f"Not in the traces: {', '.join(lacking)}")
    return chart.update_layout(height=130 + 125 * len(known))


def _has(metrics: Metrics, name: str) -> bool:
    return getattr(metrics, name) is not None


def tools(health: Health) -> go.Figure:
    used = [(name, metrics) for name, metrics in health.groups.items() if metrics.tool_calls]
    # A tool that fails stays in view however rarely it is called.
    used.sort(key=lambda tool: (tool[1].tool_success_rate == 1, -tool[1].tool_calls))
    shown = used[:MOST_BARS]
    title = "Tools" + (f", {len(shown)} of {len(used):,}" if used[MOST_BARS:] else "")
    chart = figure(title, height=140 + 28 * len(shown), showlegend=False, margin_t=50)
    if not shown:
        return explain_absence(chart, "No tool was called.")
    names = [f"{label(name, 40)} ({say.counted(m.tool_calls, 'call')})" for name, m in shown]
    failed = [1 - (metrics.tool_success_rate or 0) for _, metrics in shown]
    times = [metrics.p95_tool_latency_ms for _, metrics in shown]
    common = {"y": list(range(len(shown))), "orientation": "h", "hoverinfo": "x", "row": 1}
    chart.set_subplots(1, 2, shared_yaxes=True, horizontal_spacing=0.06)
    intervals = _share_bars(failed, [metrics.tool_calls for _, metrics in shown])
    rates = [100 * share for share in failed]
    chart.add_bar(x=rates, error_x=intervals, marker_color=style.BAD, col=1, **common)
    chart.add_bar(x=times, marker_color=style.BASELINE, col=2, **common)
    timed = any(time is not None for time in times)
    chart.update_xaxes(title_text="Calls that failed (%), with 95% intervals", col=1)
    latency = "P95 latency (ms)" if timed else "Latency is not in the traces"
    chart.update_xaxes(title_text=latency, showticklabels=timed, col=2)
    chart.update_xaxes(rangemode="nonnegative")
    return chart.update_yaxes(tickvals=common["y"], ticktext=names, autorange="reversed")
