"""`reports/index.html`: every scheduled report, and the trend across them.

Each run leaves a small JSON file, and the index is made afresh from all of them.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, Literal
from urllib.parse import quote

import plotly.graph_objects as go
from filelock import FileLock
from nbformat import from_dict

from agentreach.analysis import wording as say
from agentreach.analysis.result import Result
from agentreach.analysis.verdict import Decision, Verdict
from agentreach.process.files import write_text
from agentreach.protocol.documents import Document, read_json_lines
from agentreach.protocol.errors import BadInput
from agentreach.protocol.shown import Ruling
from agentreach.views import style
from agentreach.views.html import Content, Markup, badge, card, notice, prose, remark, table, tag
from agentreach.views.notebooks import NotebookFailed
from agentreach.views.page import PLOTLY, page
from agentreach.views.report import Report, paths
from agentreach.views.summary import stand_in
from agentreach.views.verdict import TONES, banner

SUFFIX = ".run.json"
_TRENDS = {
    "pass_rate": ("Pass rate, with 95% intervals", "Tasks that passed (%)", 100),
    "steps_per_task": ("Steps a task", "Decisions and tool calls", 1),
    "cost_per_task_usd": ("Cost a task", "US dollars", 1),
}


class Run(Document):
    """What the index keeps of one scheduled report. The figures are the candidate's."""

    version: Literal[1] = 1
    time: datetime
    series: str
    """The agent and the cases. Runs of one series share a line in the charts."""
    baseline: str
    candidate: str
    verdict: Decision
    reasons: list[str]
    broken: int
    fixed: int
    synthetic: bool
    pass_rate: float | None = None
    interval: list[float] | None = None
    steps_per_task: float | None = None
    cost_per_task_usd: float | None = None
    file: str
    """The report, or the notebook if that failed."""
    error: str | None = None


@dataclass(frozen=True, repr=False)
class Evaluation(Result, Ruling):
    """A replay, its verdict and its report."""

    html_view = "trend.evaluation"

    replay: Any
    verdict: Verdict
    report: Report
    index: Path

    @property
    def exit_code(self) -> int:
        return self.verdict.exit_code

    def to_json(self) -> dict[str, Any]:
        files = self.report.to_json() | {"index": str(self.index)}
        return self.verdict.to_json() | files | {"replay": self.replay.to_json()}

    def _records(self) -> list[dict[str, Any]]:
        return self.verdict.to_json()["findings"]  # type: ignore[no-any-return]

    def __str__(self) -> str:
        return f"{self.replay}\n\n{self.verdict}\n\n{self.report}\nTrend:    {self.index}"


def evaluation(result: Evaluation) -> Markup:
    shown = (Markup(part._repr_html_()) for part in (result.verdict, result.replay))
    return Markup().join([*shown, paths(result.report)])


def report_run(
    replay: Any, verdict: Verdict, series: str, time: datetime, write: Callable[[], Report]
) -> Evaluation:
    """A run is in the index even if its notebook fails, since its verdict stands."""
    try:
        report = write()
    except NotebookFailed as error:
        _add_run(verdict, series, time, error.notebook, str(error).splitlines()[0])
        error.args = (f"{error}\nThe verdict: {verdict.headline}",)
        raise
    return Evaluation(replay, verdict, report, _add_run(verdict, series, time, report.html, None))


def _add_run(verdict: Verdict, series: str, time: datetime, file: Path, error: str | None) -> Path:
    """Record a run whose report or notebook is `file`. Returns the index, which lies beside it."""
    pairing, rate = verdict.pairing, verdict.pairing.pass_rates()[1]
    run = Run(
        time=time,
        series=series,
        baseline=pairing.a,
        candidate=pairing.b,
        verdict=verdict.verdict,
        reasons=verdict.reasons,
        broken=pairing.counts["broken"],
        fixed=pairing.counts["fixed"],
        synthetic=pairing.synthetic,
        pass_rate=rate.rate,
        interval=list(rate.interval) if rate.interval else None,
        steps_per_task=verdict.figures["steps_per_task"].b,
        cost_per_task_usd=verdict.figures["cost_per_task_usd"].b,
        file=file.name,
        error=error,
    )
    write_text(file.with_suffix(SUFFIX), run.model_dump_json() + "\n")
    index = file.with_name("index.html")
    # Whoever writes last has read every run, so overlapping ones lose no row.
    with FileLock(file.with_name(".index.lock")):
        write_text(index, _index(file.parent))
    return index


def _index(folder: Path) -> str:
    runs: list[Run] = []
    problems = []
    for path in folder.glob(f"*{SUFFIX}"):
        try:
            runs += read_json_lines(path, Run)
        except BadInput as error:
            problems.append(notice(f"Left out: {error}"))
    runs.sort(key=lambda run: run.time)
    last = runs[-1]
    headline = f"Latest: {last.verdict}, {last.candidate} against {last.baseline}"
    top = card(
        None,
        banner(last.verdict, headline, last.reasons),
        tag("p", _link("Open the latest report", last)) if (folder / last.file).exists() else None,
        stand_in(any(run.synthetic for run in runs)),
        problems,
    )
    known = [name for name in _TRENDS if any(getattr(run, name) is not None for run in runs)]
    outputs: list[dict[str, Any]] = [
        {"text/html": top},
        *({PLOTLY: trend(runs, name).to_plotly_json()} for name in known),
        {"text/html": _listing(runs[::-1], folder)},
    ]
    cell = {"cell_type": "code", "metadata": {}, "outputs": [{"data": data} for data in outputs]}
    notebook = from_dict({"cells": [cell]})  # type: ignore[no-untyped-call]
    return page(notebook, "Reports", say.counted(len(runs), "scheduled run"))


def trend(runs: Sequence[Run], name: str) -> go.Figure:
    title, axis, scale = _TRENDS[name]
    chart = style.figure(title, x="Run (UTC)", y=axis, height=280, yaxis_rangemode="tozero")
    for series in dict.fromkeys(run.series for run in runs):
        own = [run for run in runs if run.series == series]
        values = [getattr(run, name) for run in own]
        chart.add_scatter(
            name=style.label(series),
            x=[run.time.strftime("%Y-%m-%d %H:%M:%S") for run in own],
            y=[None if value is None else scale * value for value in values],
            mode="lines+markers",
            text=[run.verdict for run in own],
            marker_size=9,
            marker_symbol=["x" if run.verdict == "block" else "circle" for run in own],
        )
        if name == "pass_rate":
            rates = [scale * (value or 0) for value in values]
            bounds = [run.interval or [0, 0] for run in own]
            bars = style.error_bars(rates, [(scale * low, scale * high) for low, high in bounds])
            chart.data[-1].error_y = bars
    return chart.update_layout(showlegend=True, xaxis_type="date" if runs[1:] else "category")


def _link(text: str, run: Run) -> Markup:
    return tag("a", text, href=f"./{quote(run.file)}")


def _listing(runs: Sequence[Run], folder: Path) -> Markup:
    def row(run: Run) -> list[Content]:
        when = f"{run.time:%Y-%m-%d %H:%M}"
        return [
            _link(when, run) if (folder / run.file).exists() else when,
            badge(run.verdict, TONES[run.verdict]),
            [
                run.series,
                tag("div.quiet", f"{run.candidate} against {run.baseline}"),
                tag("div", badge("notebook failed", "bad"), " ", run.error) if run.error else None,
            ],
            say.percent(run.pass_rate),
            f"{run.broken:,}",
            f"{run.fixed:,}",
            say.dollars(run.cost_per_task_usd),
        ]

    header = ("Run (UTC)", "Verdict", "Agent", "Pass rate", "Broken", "Fixed", "Cost a task")
    return card(
        "All runs",
        table(header, map(row, runs), text_columns=3),
        remark(prose("A cross in a chart is a run that was blocked.")),
    )
