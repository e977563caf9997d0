import json
import shlex
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import nbformat
import pytest
import yaml
from nbformat.v4 import new_code_cell, new_notebook

import agentreach as ar
from tests.conftest import ROOT
from tests.jupyter import browser_tab

WORKFLOW = ROOT / "deploy/github-actions.yml"
RUDE = '\nrude = support.but(model=ar.FunctionModel(lambda messages: "No."))\n'
CASES = [{"id": f"{n}", "request": "Order 1042?", "expect": {"contains": "ship"}} for n in range(9)]


def write_notebook(path, *cells):
    nbformat.write(new_notebook(cells=[new_code_cell(cell) for cell in cells]), path)


@pytest.fixture(scope="module")
def starter(cli, tmp_path_factory):
    folder = tmp_path_factory.mktemp("starter")
    cli(folder, "init")
    with (folder / "agent.py").open("a") as file:
        file.write(RUDE)
    recorded = [
        {"tool": "query_order", "args": {"order_id": "1042"}, "result": {"status": "shipped"}}
    ]
    cases = [case | {"recorded": recorded} for case in CASES]
    (folder / "cases/examples.yaml").write_text(json.dumps(cases))
    assert cli(folder, "replay", "agent:support", "examples", "--batch", "baseline").code == 0
    write_notebook(folder / "mine.ipynb", "print(greeting, baseline)")
    write_notebook(folder / "broken.ipynb", "1 + 1", "ratio = 1 / 0")
    return folder


@pytest.fixture(scope="module")
def runs(starter, cli):
    """Three at once: one agent as good as before, one worse, and a notebook that fails."""

    def run(given):
        options = ("--baseline", "baseline", "--parameters", '{"greeting": "Hello"}', "--json")
        return cli(starter, "evaluate", given[0], "examples", "--notebook", given[1], *options)

    jobs = [("agent:support", "mine.ipynb"), ("agent:rude", "mine.ipynb")]
    with ThreadPoolExecutor() as pool:
        return list(pool.map(run, [*jobs, ("agent:rude", "broken.ipynb")]))


def test_the_exit_code_is_the_gates_and_overlapping_runs_keep_apart(runs):
    same, worse = (run.json for run in runs[:2])
    assert [run.code for run in runs[:2]] == [3, 1]
    assert (same["verdict"], worse["verdict"]) == ("inconclusive", "block")
    assert (same["replay"]["passed"], worse["replay"]["failed"]) == (9, 9)
    assert "Hello baseline" in Path(worse["html"]).read_text(encoding="utf-8")


def test_a_failing_cell_is_named_and_its_notebook_kept(starter, runs):
    assert runs[2].code == 4
    assert "cell 2 (ratio = 1 / 0): ZeroDivisionError" in runs[2].err
    assert "The verdict: Block" in runs[2].err
    assert len(list(starter.glob("reports/*-broken-*.ipynb"))) == 1


def test_the_index_draws_the_trend_and_links_every_run(starter, runs, missing):
    with browser_tab(missing) as (tab, outside):
        tab.goto((starter / "reports/index.html").as_uri())
        assert tab.locator(".chart").first.locator(".scatterlayer .point").count() == 3
        verdicts = sorted(tab.locator("td > .badge").all_inner_texts())
        assert verdicts == ["block", "block", "inconclusive"]
        assert tab.get_by_text("notebook failed").count() == 1
        tab.locator("tr", has_text="inconclusive").get_by_role("link").click()
        assert tab.inner_text("main").strip() == "Hello baseline"
        assert outside == []


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ({"baseline": "basline"}, "no batch"),
        ({"notebook": "regresion"}, "no notebook"),
        ({"batch": "baseline"}, "itself"),
        ({"parameters": {"candidate": "other"}}, "sets the notebook's parameter"),
    ],
)
def test_a_mistake_shows_before_any_model_is_asked(starter, mistake, message):
    asked = []
    agent = ar.Agent("a", ar.FunctionModel(lambda messages: asked.append(1) or "Hi."))
    with pytest.raises(ar.BadInput, match=message):
        ar.Workspace(starter).evaluate(agent, "examples", **{"baseline": "baseline"} | mistake)
    assert asked == []


def test_the_workflow_passes_actionlint(missing):
    if not (actionlint := shutil.which("actionlint")):
        missing("needs actionlint")
    done = subprocess.run([actionlint, WORKFLOW], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")


def test_the_workflows_commands_carry_the_trend_on_in_a_new_checkout(starter, runs, cli, tmp_path):
    ar.Workspace(starter).export("baseline", tmp_path / "baseline.jsonl.gz")
    shutil.copy(starter / "agent.py", tmp_path)
    shutil.copytree(starter / "cases", tmp_path / "cases")
    only_runs = shutil.ignore_patterns("*.html", "*.ipynb")
    shutil.copytree(starter / "reports", tmp_path / "reports", ignore=only_runs)
    (tmp_path / "reports/damaged.run.json").write_text("{")
    steps = yaml.safe_load(WORKFLOW.read_text())["jobs"]["evaluate"]["steps"]
    (script,) = (step["run"] for step in steps if step.get("run", "").startswith("agentreach"))
    assert [cli(tmp_path, *shlex.split(line)[1:]).code for line in script.splitlines()] == [0, 3]
    assert "Inconclusive" in (tmp_path / "verdict.md").read_text()
    index = (tmp_path / "reports/index.html").read_text(encoding="utf-8")
    assert ("4 scheduled runs" in index, index.count('<a href="./')) == (True, 2)
    assert "Open the latest report" in index
    assert "damaged.run.json" in index
