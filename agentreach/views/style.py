"""The one style of all charts: readable on light and dark pages, and by the colour-blind."""

from collections.abc import Sequence
from html import escape
from typing import Any

import plotly.graph_objects as go
lazy from IPython.display import display_html

from agentreach.analysis.wording import shortened

# Okabe and Ito's palette.
PALETTE = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#F0E442", "#999999")
BASELINE, CANDIDATE = PALETTE[:2]
GOOD, BAD, NEUTRAL = PALETTE[2], PALETTE[5], PALETTE[7]
INK = "#7a7a7a"
# Plotly cannot know the page's theme, so a style sheet gives what is in INK the page's own colour.
THEMED_TEXT = (
    '<style>.js-plotly-plot text[style*="fill: rgb(122, 122, 122)"] '
    "{ fill: var(--jp-content-font-color1, currentColor) !important; } "
    '.js-plotly-plot .errorbar path[style*="stroke: rgb(122, 122, 122)"] '
    "{ stroke: var(--jp-content-font-color1, currentColor) !important; }</style>"
)

_CLEAR = "rgba(0,0,0,0)"
_AXIS = {
    "gridcolor": "rgba(128,128,128,.2)",
    "zerolinecolor": "rgba(128,128,128,.5)",
    "automargin": True,
    "ticklabelstandoff": 4,
    "title": {"standoff": 10, "font": {"size": 13}},
}
_TEMPLATE = {
    "layout": {
        "colorway": PALETTE,
        "paper_bgcolor": _CLEAR,
        "plot_bgcolor": _CLEAR,
        "font": {"family": "system-ui, sans-serif", "size": 13, "color": INK},
        "title": {"x": 0, "xref": "container", "pad": {"l": 4}, "font": {"size": 15}},
        "legend": {"orientation": "h", "x": 1, "xanchor": "right", "y": 1, "yanchor": "bottom"},
        "margin": {"l": 10, "r": 20, "t": 70, "b": 10},
        "modebar": {"bgcolor": _CLEAR, "color": INK, "activecolor": BASELINE},
        "xaxis": _AXIS,
        "yaxis": _AXIS,
    }
}


class Chart(go.Figure):  # type: ignore[misc]
    def _ipython_display_(self) -> None:
        display_html(THEMED_TEXT, raw=True)  # type: ignore[no-untyped-call]
        super()._ipython_display_()


def figure(title: str, *, x: str = "", y: str = "", height: int = 340, **layout: Any) -> go.Figure:
    """An empty chart. `x` and `y` name the axes, with their units."""
    named = {"title_text": title, "xaxis_title_text": x, "yaxis_title_text": y}
    return Chart(layout={"template": _TEMPLATE, "height": height}).update_layout(named | layout)


def label(text: str, most: int = 60) -> str:
    """A name from a trace, for a chart: plotly reads tags and dollar signs as markup."""
    return escape(shortened(text, most), quote=False).replace("$", "&#36;")


def error_bars(
    values: Sequence[float], intervals: Sequence[tuple[float, float]]
) -> dict[str, object]:
    return {
        "array": [high - value for value, (_, high) in zip(values, intervals, strict=True)],
        "arrayminus": [value - low for value, (low, _) in zip(values, intervals, strict=True)],
        "color": INK,
        "thickness": 1.5,
    }


def explain_absence(chart: go.Figure, reason: str) -> go.Figure:
    """Say in place of the data what is missing and how to get it."""
    chart.add_annotation(text=reason, showarrow=False, xref="paper", yref="paper", x=0.5, y=0.5)
    return chart.update_layout(height=140, xaxis_visible=False, yaxis_visible=False)
