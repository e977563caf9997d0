"""Every result shows itself in every form, whatever the traces hold or lack."""

import json
from html.parser import HTMLParser

import pytest

import agentreach as ar
from agentreach.protocol.canonical import plain
from benchmarks.scripted import MONDAY_NOON, call, record, task

ODD = "<marquee>`$x$\"'</marquee>"


class Tags(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.names = []
        self.feed(html)

    def handle_starttag(self, name, attributes):
        self.names.append(name)


@pytest.fixture(scope="module")
def ws(tmp_path_factory):
    options = {"request": ODD, "tags": [ODD], "model": ODD, "cost": 0.1}
    write = {"effect": "write", "status": "error", "error": ODD}
    return record(
        ar.Workspace(tmp_path_factory.mktemp("results")),
        task("a", ODD, call(ODD, {ODD: 1}, effect="write"), "Yes.", **options),
        task(ODD, ODD, call(ODD, {ODD: ODD}, **write), ODD, passed=False, **options),
        task("bare", ODD, passed=None, status="running"),
        task("apart", "other"),
    )


@pytest.mark.parametrize("b", [ODD, "bare", "apart"])
def test_results_have_text_html_json_and_a_frame(ws, b):
    diff = ws.diff("a", b)
    results = [ws.batches(), ws.summary(b), ws.gate("a", b), ws.failures(b), ws.health(b)]
    results += [diff, *diff.cases, *diff.groups, ws.shadow_diff("a", b), ws.rollout_status(name=b)]
    for result in results:
        tags = Tags(result._repr_html_()).names
        assert "div" in tags and "marquee" not in tags, type(result)
        assert repr(result) == str(result) != ""
        assert json.dumps(plain(result.to_json()), allow_nan=False)
        assert result.to_frame().ndim == 2


@pytest.mark.parametrize("b", [ODD, "bare", "apart"])
def test_a_chart_has_data_or_says_why_not(ws, b):
    diff, shadow = ws.diff("a", b), ws.shadow_diff("a", b)
    charts = [ws.gate("a", b).chart(), diff.pass_rate_chart(), diff.steps_chart()]
    charts += [ws.failures(b).chart(), shadow.latency_chart(), shadow.cost_chart()]
    charts += [ws.health(b, by).chart() for by in ("tool", "tag", "hour", "day")]
    charts += [ws.health(b).chart(metric) for metric in ("tool_success_rate", "p95_latency_ms")]
    for chart in charts:
        assert chart.data or chart.layout.annotations
        assert "<marquee" not in json.dumps(plain(chart.to_dict()))


def test_the_week_needs_two_hours_and_its_scale_starts_at_zero(ws):
    record(ws, task("b", "1", time=MONDAY_NOON))
    (note,) = ws.health("b", "hour").chart("tasks").layout.annotations
    assert "Only Mon 12:00 UTC has data" in note.text
    record(ws, task("b", "2", time=MONDAY_NOON + 3600))
    (grid,) = ws.health("b", "hour").chart("tasks").data
    assert (grid.zmin, grid.zmax) == (0, 1)
