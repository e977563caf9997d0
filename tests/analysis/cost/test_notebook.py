import json

from agentreach.views.notebooks import execute, find_notebook


def run(ws, tmp_path, baseline, candidate):
    parameters = {"workspace": str(ws.path), "baseline": baseline, "candidate": candidate}
    source = find_notebook(ws.path, "cost")
    executed = execute(source, tmp_path / "run.ipynb", parameters, ws.path)
    return json.dumps([cell.get("outputs") for cell in executed.cells])


def test_the_notebook_shows_estimates_when_there_is_no_usage_and_no_price(ws, talk, tmp_path):
    for batch, result in (("a", '{"note": "long ago"}'), ("b", "plain text")):
        talk(batch).user().decide(calls=["look"]).result(result).decide()
    shown = run(ws, tmp_path, "a", "b")
    assert "estimated tokens" in shown and "No field stands out" in shown
    assert shown.count("application/vnd.plotly.v1+json") == 4


def test_the_notebook_explains_a_missing_batch(ws, tmp_path):
    assert "has no batch" in run(ws, tmp_path, "a", "b")
