"""The packaged notebooks in a real JupyterLab, driven by a real browser."""

import nbformat
import pytest
from playwright.sync_api import expect

import agentreach as ar
from benchmarks.scripted import call, record, task
from tests.jupyter import PATIENCE_MS, browser_tab, command, lab, run_notebook

ODD = '</script><script>window.ran=1</script><img src="https://example.invalid/x"> **b** $x^2$ 订单'
AGENT = """
import agentreach as ar
echo = ar.Agent("echo", ar.FunctionModel(lambda messages: f"Echo: {messages[-1].text}"))
"""
expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    ws = ar.Workspace(tmp_path_factory.mktemp("shop"))
    (ws.path / "mine.py").write_text(AGENT)
    (ws.path / "notebooks/cost.ipynb").write_text("my own")
    look = call("look", {"q": ODD}, ODD, latency_ms=5)
    return record(
        ws,
        task("baseline", "odd", look, call("escalate"), ODD, request=ODD, task_id="good"),
        task("candidate", "odd", look, call("refund"), ODD, request=ODD, passed=False),
        task("baseline", "plain", "Hello."),
        task("candidate", "plain", "Hello.", task_id="plain-task", request="Just a greeting"),
        task("live", "odd", look, ODD, request=ODD, passed=False, cost=0.01),
    )


@pytest.fixture(scope="module")
def session(shop, missing, tmp_path_factory):
    with (
        browser_tab(missing, viewport={"width": 1400, "height": 1600}) as (tab, outside),
        lab(shop.path, tmp_path_factory.mktemp("home")) as server,
    ):
        yield tab, server, outside
        assert outside == []


def assert_text_stayed_text(tab, outside):
    assert tab.evaluate("window.ran") is None
    assert tab.locator(":is(.jp-RenderedHTML, .explorer) :is(img, mjx-container)").count() == 0
    assert outside == []


def test_lab_adds_the_missing_notebooks_and_keeps_the_users_own(shop, session):
    assert (shop.path / "notebooks/cost.ipynb").read_text() == "my own"
    assert (shop.path / "notebooks/health.ipynb").exists()
    assert session[1]["token"]
    assert session[1]["hostname"] == "localhost"


def test_clicks_in_the_explorers_reach_python(shop, session):
    tab, server, outside = session
    run_notebook(tab, server, "explore")
    traces = tab.locator(".explorer.traces")
    main = traces.locator(".main")
    expect(main.locator(".notice").first).to_contain_text("Only this task calledrefund()")
    expect(main.locator(".is-user")).to_contain_text(ODD)

    main.locator(".notice").get_by_text("refund()").click()
    expect(main.locator(".is-tool[open] > .whole")).to_contain_text("answered_by: tool")
    main.locator(".is-tool[open] > summary").click()

    main.locator(".is-decision > summary").nth(1).click()
    expect(main.locator(".context .new")).to_have_count(2)
    main.locator(".context summary", has_text="user").click()
    expect(main.locator(".context pre", has_text=ODD).first).to_be_visible()

    traces.get_by_role("searchbox").press_sequentially("greeting")
    expect(traces.locator(".item")).to_have_count(1)
    main.get_by_label("Note").fill("Too curt")
    main.get_by_role("button", name="Label fail").click()
    expect(traces.locator(".item .badge")).to_have_text("failed")
    assert shop.trace("plain-task").checks[0]["detail"] == "Too curt"

    main.get_by_role("button", name="Promote").click()
    expect(traces.get_by_role("status")).to_contain_text("holds 1 case")
    assert shop.cases("candidate")[0].id == "plain"

    cell = tab.locator(".jp-CodeCell", has_text="explorer.task_id")
    cell.locator(".jp-InputPrompt").click()
    command(tab, "notebook:run-cell")
    expect(cell.locator(".jp-OutputArea-output")).to_have_text("'plain-task'")

    main.locator(".is-user > summary").click()
    main.get_by_role("button", name="Fork from here").click()
    expect(traces.get_by_role("status")).to_contain_text("name the agent")
    main.get_by_label("Agent").fill("mine:echo")
    main.get_by_label("Other words").fill("Good evening")
    main.get_by_role("button", name="Fork from here").click()
    expect(main).to_contain_text("Echo: Good evening")

    tab.locator(".jp-CodeCell", has_text="explore_diff").scroll_into_view_if_needed()
    diffs = tab.locator(".explorer.diffs")
    expect(diffs.locator(".split")).to_contain_text("calls refund instead of escalate")
    diffs.locator(".groups .item", has_text="both pass").click()
    expect(diffs.locator(".main")).to_contain_text("No decision differs")
    assert_text_stayed_text(tab, outside)


def test_charts_are_drawn_and_static_results_keep_their_text(shop, session):
    tab, server, outside = session
    cells = [
        'import agentreach as ar\nws = ar.Workspace.for_notebook(".")\nws.trace("good")',
        'ws.sql("select request from tasks")',
        'ws.health("live", by="tool").tool_chart()',
        'from IPython.display import Latex\nLatex("$y$")',
    ]
    notebook = nbformat.read(shop.path / "notebooks/explore.ipynb", 4)
    notebook.cells = list(map(nbformat.v4.new_code_cell, cells))
    nbformat.write(notebook, shop.path / "notebooks/mine.ipynb")
    run_notebook(tab, server, "mine")
    expect(tab.locator(".js-plotly-plot .barlayer .point")).to_have_count(2)
    command(tab, "apputils:change-theme", theme="JupyterLab Dark")
    expect(tab.locator(".js-plotly-plot .xtick text").first).to_have_css(
        "fill", "rgb(255, 255, 255)"
    )
    command(tab, "apputils:change-theme", theme="JupyterLab Light")
    # Once real mathematics is typeset, the dollar signs above have had their turn.
    expect(tab.locator(".jp-RenderedLatex mjx-container")).to_have_count(1)
    expect(tab.locator(".jp-RenderedHTML .is-user")).to_contain_text(ODD)
    assert_text_stayed_text(tab, outside)
