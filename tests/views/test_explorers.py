"""The explorers without a browser, and the static HTML of tasks. test_lab.py has the browser."""

import builtins
import sys

import pandas as pd
import pytest
from IPython.core.error import UsageError
from IPython.core.interactiveshell import InteractiveShell

import agentreach as ar
from agentreach.protocol.messages import Message
from agentreach.views.html import joined
from benchmarks.scripted import call, record, task
from tests import agents

ODD = '"></script><script>ran()</script> **b** $x$'


def odd_task(batch, **options):
    fields = {"request": ODD, "tags": [ODD], "instructions": ODD + batch, "model": ODD}
    turns = (call(ODD, {ODD: batch}, ODD, error=ODD, status="error"), ODD)
    return task(batch + ODD, ODD, *turns, task_id=ODD + batch, **fields, **options)


def panes(explorer):
    return explorer._head + explorer._groups + explorer._list + explorer._main


def test_every_result_shows_itself_with_its_text_as_text_and_gives_a_frame(ws):
    record(ws, odd_task("a"), odd_task("b", passed=False))
    agent, trace = agents.agent_of([], ODD), ws.label(ODD + "b", False, note=ODD)
    cases = ws.cases([{"id": ODD, "request": ODD, "tags": [ODD]}])
    results = [
        *(trace, trace.decision(2), ws.search(), ws.review("b" + ODD)),
        *(ws.diff_tasks(ODD + "a", ODD + "b"), ws.run(agent, "go"), cases),
        ws.replay(agent, cases, batch="<script>", progress=False),
    ]
    for result in results:
        html = result._repr_html_()
        assert "&lt;script&gt;" in html
        assert "<script" not in html
        assert "data-ask" not in html
        assert "mathjax_ignore" in html
        assert len(result.to_frame()) > 0


def test_no_pane_or_answer_of_an_explorer_lets_markup_through(ws):
    record(ws, odd_task("a"), odd_task("b", passed=False))
    explorer, place = ws.explore(text=ODD), {"task": ODD + "b", "thread": ""}
    pieces = [panes(explorer), panes(ws.explore_diff("a" + ODD, "b" + ODD))]
    for action in ("step", "message"):
        pieces += [joined(explorer.ask(action, position=n, **place)) for n in range(4)]
    explorer.ask("compare", task=ODD + "b", other=ODD + "a")
    for piece in [*pieces, explorer._main]:
        assert "&lt;script&gt;" in piece
        assert "<script" not in piece


def test_the_list_is_paged_and_the_selection_goes_both_ways(ws):
    record(ws, *(task("b", f"{n:03}", task_id=f"t{n}", passed=n != 77) for n in range(120)))
    explorer, clicks = ws.explore("b"), []
    explorer.observe(lambda change: clicks.append(change.new), "task_id")
    assert explorer.selected.id == "t77"
    assert explorer._list.count('class="item"') == 50
    explorer.ask("page", number=2)
    assert "101–120 of 120" in explorer._list
    explorer.ask("select", task="t119")
    explorer.task_id = "t3"
    assert "task t3" in explorer._main
    with pytest.raises(ar.BadInput, match="no task 'nope'"):
        explorer.task_id = "nope"
    explorer.ask("filter", batch="", text="no such words")
    assert (clicks, explorer.selected, explorer._main) == (["t119", "t3", None], None, "")


def test_a_long_task_sends_lines_and_keeps_their_bodies_until_asked(ws):
    turns = [t for n in range(700) for t in ("x" * 5000 + f"end{n}", Message("user", f"q{n}?"))]
    record(ws, task("b", "c", *turns, task_id="t"))
    explorer = ws.explore()
    assert len(explorer._main) < 1_200_000
    assert "q699?" in explorer._main
    assert "q350?" not in explorer._main
    assert "q350?" in explorer.ask("middle", task="t")
    opened = joined(explorer.ask("step", task="t", thread="", position=599))
    assert ("end299" in opened, "end298" in opened, "end297" in opened) == (True, True, False)
    assert "end297" in explorer.ask("message", task="t", thread="", position=595)
    assert len(ws.trace("t")._repr_html_()) < 1_200_000


def test_a_task_is_promoted_and_forked_from_the_explorer(ws):
    writes = []
    pay = ar.tool(effect="write", name="pay")(lambda: writes.append(1) or "paid")
    agent = agents.agent_of([pay], agents.call("pay"))
    id = ws.run(agent, "go").id
    explorer = ws.explore(agent=agent)
    assert "kept.yaml holds 1 case." in explorer.ask("promote", task=id, name="kept")
    assert ws.cases("kept")[0].source_task == id
    explorer.ask("fork", task=id, position=2, edit='{"declined": true}')
    assert explorer.selected.task["parent_task_id"] == id
    assert '"declined":true' in explorer.selected.task["output"]
    assert writes == [1]
    with pytest.raises(ar.BadInput, match="name the agent"):
        ws.explore().ask("fork", task=id, position=1)


def test_the_diff_explorer_goes_from_a_group_to_a_case_to_its_tasks(ws):
    for case, tool, passed in (("1", "refund", False), ("2", "look", True), ("3", "ask", False)):
        record(ws, task("a", case, call("look")), task("b", case, call(tool), passed=passed))
    explorer = ws.explore_diff("a", "b")
    assert sorted(explorer.to_frame().case_id) == ["1", "3"]
    explorer.ask("group", number=2)
    assert (explorer.group.what, explorer.case_id) == ("calls `refund` instead of `look`", "1")
    assert explorer.selected.b.outcome == "failed"
    assert "First split" in explorer._main
    assert "same context" in explorer._main


def test_an_explorer_says_what_is_missing_and_leaves_html_for_a_report(ws):
    assert "agentreach import" in ws.explore()._list
    record(ws, task("a", "first"), task("b", "second"))
    assert "no case in common" in ws.explore_diff("a", "b")._groups
    data, _ = ws.explore("a")._repr_mimebundle_()
    assert "<td>first</td>" in data["text/html"]


def test_the_magic_runs_sql_with_the_notebooks_variables(ws, tmp_path, monkeypatch):
    # A shell replaces these for the rest of the process.
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])
    for name in ("__IPYTHON__", "display"):
        monkeypatch.setattr(builtins, name, None, raising=False)
    record(ws, task("it's", "$1 or $2"), task("other", "2"))
    shell = InteractiveShell(ipython_dir=str(tmp_path))
    shell.display_formatter.active_types = ["text/html"]
    shell.user_ns.update(workspace=str(ws.path), batch="it's")
    with pd.option_context("display.html.use_mathjax", True):
        shell.run_line_magic("load_ext", "agentreach")
        shell.run_cell_magic("agentreach", "mine", "select case_id from tasks where batch = $batch")
        assert list(shell.user_ns["mine"].case_id) == ["$1 or $2"]
        shown, _ = shell.display_formatter.format(shell.user_ns["mine"])
        assert "tex2jax_ignore" in shown["text/html"]
    for query, why in (("select $x", r"\$x"), ("selec 1", "syntax"), ("delete from steps", "read")):
        with pytest.raises(UsageError, match=why):
            shell.run_cell_magic("agentreach", "", query)


def test_a_label_of_fail_keeps_the_failed_checks_in_view(ws):
    record(ws, task("b", "c", task_id="t", passed=False))
    for passed in (False, True, False):
        trace = ws.label("t", passed)
        reasons = trace._repr_html_().partition("All scores")[0]
        assert ("<code>answer</code>" in reasons) is not passed
        assert ("failed  answer" in str(trace)) is not passed


def test_a_fork_says_what_it_is_and_is_scored_by_the_case_set_that_is_typed(ws):
    look = ar.tool(effect="read", name="look")(lambda: "seen")
    agent = agents.agent_of([look], agents.call("look"))
    id = ws.run(agent, "go").id
    ws.promote("live", name="kept")
    explorer = ws.explore(agent=agent)
    assert 'name="cases"' in joined(explorer.ask("step", task=id, thread="", position=1))
    assert "name a case set" in explorer.ask("fork", task=id, position=1)
    assert explorer.selected.outcome == "unscored"
    assert "fork from step 1" in explorer.ask("fork", task=id, position=1, cases="kept")
    assert explorer.selected.outcome == "passed"
