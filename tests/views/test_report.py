import asyncio
import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_notebook, new_output

import agentreach as ar
from agentreach.views.notebooks import NotebookFailed, packaged_notebooks
from agentreach.views.page import PLOTLY, page
from benchmarks.scripted import call, record, task

ODD = "</script><script>window.ran=1</script><img src=x onerror=window.ran=1> **b** $x^2$ 订单"
CANDIDATE = "{new} <b>/v2"


@pytest.fixture(scope="module")
def odd(tmp_path_factory):
    ws = ar.Workspace(tmp_path_factory.mktemp("report {odd}"))
    options = {"request": ODD, "tags": [ODD], "attributes": {"synthetic": True}}
    return record(
        ws,
        task("old", ODD, call(ODD, {ODD: 1}, ODD), ODD, **options),
        task(CANDIDATE, ODD, call(ODD, {ODD: 2}), "No.", passed=False, instructions=ODD, **options),
        *(
            task(batch, f"{n}", call("look"), "Hi.")
            for batch in ("old", CANDIDATE)
            for n in range(5)
        ),
    )


@pytest.fixture(scope="module")
def reports(odd, cli, tmp_path_factory):
    """Two runs at once, where the only registered kernel does not work."""
    jupyter = tmp_path_factory.mktemp("jupyter")
    (jupyter / "kernels" / "python3").mkdir(parents=True)
    spec = {"argv": ["no-such-python"], "language": "python", "display_name": "gone"}
    (jupyter / "kernels" / "python3" / "kernel.json").write_text(json.dumps(spec))

    def run(_):
        return cli(
            odd.path, "report", "old", CANDIDATE, "--json", env={"JUPYTER_PATH": str(jupyter)}
        )

    with ThreadPoolExecutor() as pool:
        done = list(pool.map(run, range(2)))
    assert [(one.code, one.err) for one in done] == [(0, "")] * 2
    return [one.json for one in done]


@pytest.fixture(scope="module")
def opened(reports, missing):
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        missing("needs Chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        tab, events = browser.new_page(offline=True), []
        tab.on("request", lambda request: events.append(request.url[:5]))
        tab.on("pageerror", events.append)
        tab.on("console", lambda message: message.type == "error" and events.append(message.text))
        tab.goto(f"file://{reports[0]['html']}")
        yield tab, events
        browser.close()


def test_overlapping_runs_keep_their_own_files(odd, reports):
    written = {path for report in reports for path in report.values()}
    assert written == {str(path) for path in (odd.path / "reports").iterdir()}
    assert len(written) == 4


def test_the_page_opens_with_the_verdict_and_shows_no_code(opened):
    text = opened[0].inner_text("main")
    assert text.startswith(f"Inconclusive: {CANDIDATE} against old")
    assert text.count("synthetic stand-in") == 1
    assert "ws.gate" not in text


def test_every_chart_is_drawn_without_a_request(opened):
    tab, events = opened
    charts = tab.locator(".chart").all()
    assert len(charts) == 4
    for chart in charts:
        chart.locator(".point").first.wait_for(state="attached")
    assert events == ["file:"]


def test_a_flipped_case_opens_at_its_split_and_its_text_stays_text(opened):
    tab, _ = opened
    case = tab.locator("h4:has-text('Broken cases') + details")
    assert "Decision 1, baseline" not in case.inner_text()
    case.locator("summary").click()
    assert "Decision 1, baseline" in case.inner_text()
    assert ODD in case.inner_text()
    assert tab.evaluate("window.ran") is None
    assert tab.locator("main img").count() == 0


def test_printing_opens_the_cases(opened):
    tab, _ = opened
    tab.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert tab.locator("details:not([open])").count() == 0


def test_a_failing_cell_is_named_and_its_notebook_kept(ws):
    record(ws, task("a", "1"))
    cells = [new_code_cell("import helper"), new_code_cell("1 / 0")]
    (ws.path / "helper.py").write_text("print('before')")
    nbformat.write(new_notebook(cells=cells), ws.path / "notebooks" / "regression.ipynb")

    async def in_a_running_loop():
        ws.report("a", "a")

    with pytest.raises(NotebookFailed, match=r"cell 2 \(1 / 0\): ZeroDivisionError") as failure:
        ThreadPoolExecutor().submit(asyncio.run, in_a_running_loop()).result()
    assert list((ws.path / "reports").iterdir()) == [failure.value.notebook]
    assert "before\\n" in failure.value.notebook.read_text()


def test_an_unknown_batch_or_notebook_writes_nothing(ws):
    record(ws, task("a", "1"))
    with pytest.raises(ar.BadInput, match="no batch 'b'"):
        ws.report("a", "b")
    with pytest.raises(ar.BadInput, match="did you mean 'regression'"):
        ws.report("a", "a", notebook="regresion")
    assert not list((ws.path / "reports").iterdir())


def test_the_shadow_notebook_runs_on_any_two_batches(odd, tmp_path):
    shutil.copytree(odd.path / "traces", tmp_path / "traces")
    report = ar.Workspace(tmp_path).report("old", CANDIDATE, notebook="shadow")
    assert "Disagreements (1)" in report.html.read_text(encoding="utf-8")


@pytest.mark.parametrize("name", ["regression", "shadow"])
def test_a_notebook_is_stored_clean_and_says_what_is_missing(name, tmp_path):
    source = packaged_notebooks() / f"{name}.ipynb"
    assert not any(cell.get("outputs") for cell in nbformat.read(source, 4).cells)
    command = [sys.executable, "-m", "papermill", source, "out.ipynb", "-p", "workspace", tmp_path]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    cells = nbformat.read(tmp_path / "out.ipynb", 4).cells
    (output,) = (output for cell in cells for output in cell.get("outputs", ()))
    assert "This workspace has no batch" in output.data["text/html"]


def test_ten_thousand_flipped_cases_fit_in_ten_megabytes(ws):
    def side(batch, tool):
        for n in range(10_000):
            turn = call(tool, {"query": f"{n} {'long ' * 60}"})
            yield from task(batch, f"case-{n}", turn, request="订单" * 200, passed=batch == "a")

    diff = record(ws, side("a", "look"), side("b", "search")).diff("a", "b")
    shown = [{"text/html": diff._repr_html_()}, {PLOTLY: json.loads(diff.steps_chart().to_json())}]
    cell = new_code_cell(outputs=[new_output("display_data", data) for data in shown])
    html = page(new_notebook(cells=[cell]), "Report", "")
    assert len(html.encode()) < 9_500_000
    assert html.count("case-") >= 10_000
