"""Faults of other tools whose scenarios cross several packages. The rest are beside their code."""

import json
import subprocess
import sys

import duckdb
import nbformat
import pytest
from pydantic import BaseModel

import agentreach as ar
from agentreach.tracing.reading import read_batch
from agentreach.views.notebooks import execute
from tests.agents import agent_of, call, column
from tests.leaks import everything_in

PHONES, TOKEN = ("13812345678", "13887655678"), "sk-" + "Zx9" * 10


class Reading(BaseModel):
    low: float = float("nan")
    high: float = float("inf")


@ar.tool(effect="read")
def look(phone: str):
    return {"status": "订单已发货", "reading": Reading(), "tier": PHONES.index(phone)}


@ar.tool(effect="read")
def crash():
    raise RuntimeError(f"the gateway refused {PHONES[0]} with {TOKEN}")


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    ws = ar.Workspace(tmp_path_factory.mktemp("exported"))
    ws.run(agent_of([look, crash], *(call("look", phone=n) for n in PHONES), call("crash")), "go")
    ws.promote("live")
    ws.export("live", ws.path / "spans.jsonl")
    ws.export("live", ws.path / "tables", format="csv")
    return ws


def test_neither_look_alike_number_nor_an_errors_secret_is_traced_or_exported(exported):
    assert "gateway refused" in (exported.path / "spans.jsonl").read_text(encoding="utf-8")
    found = everything_in(exported.path, skip=".agentreach")
    assert [value for value in (*PHONES, TOKEN) if value in found] == []


@pytest.mark.parametrize("name", ["spans.jsonl", "tables/tool_calls.csv", "cases/live.yaml"])
def test_a_tools_chinese_is_readable_in_every_file(exported, name):
    assert "订单已发货" in (exported.path / name).read_text(encoding="utf-8")


def test_nan_is_kept_and_every_export_of_it_is_strict_json(exported):
    spans = (exported.path / "spans.jsonl").read_text(encoding="utf-8").splitlines()
    results = column(exported, "select result from tool_calls where result like '%发货%'")
    *_, last = (json.loads(text, parse_constant=pytest.fail) for text in [*spans, *results])
    assert last["data"]["reading"] == {"low": "NaN", "high": "Infinity"}
    assert "Infinity" in "".join(spans)


def test_a_diff_names_the_timestamp_that_parts_two_contexts(ws):
    for batch, second in (("a", 1), ("b", 2)):
        agent = agent_of([], call("look", phone="x") if second == 1 else "No.", "Yes.")
        ws.run(agent, f"It is 2026-01-05T10:00:0{second}Z. Hello.", batch=batch, case_id="c")
    split = ws.diff("a", "b").case("c").first_split
    (evidence,) = split.evidence
    assert "user" in evidence.where
    assert ["10:00:01Z" in text for text in evidence.excerpts[0]] == [True, False]
    assert "10:00:02Z" in evidence.excerpts[0][1]


def test_twice_the_turns_take_twice_the_state_and_every_context_is_rebuilt(tmp_path):
    page = ar.tool(effect="read", name="page")(lambda n: f"{n} " + "x" * 2000)

    def stored(turns):
        ws, seen = ar.Workspace(tmp_path / str(turns)), []

        def decide(messages):
            seen.append([message.text for message in messages if message.role != "system"])
            return call("page", n=len(seen)) if len(seen) <= turns else "ok"

        model = ar.FunctionModel(decide)
        task = ws.run(ar.Agent("a", model, tools=[page], max_steps=turns + 1, budget=None), "go")
        (trace,) = read_batch(ws.traces, "live")
        assert [[m["text"] for m in trace.history(step)] for step in trace.decisions] == seen
        return sum(map(len, ws.engine.store.entries(task.id).values()))

    assert stored(200) / stored(100) == pytest.approx(2, abs=0.05)


WORKER = """
import time, agentreach as ar
ws, agent, count = ar.Workspace(), ar.Agent("a", ar.FunctionModel(lambda messages: "ok")), 0
while count == 0 or not (ws.path / "stop").exists():
    ws.run(agent, "go")
    count += 1
    if count == 1:
        print(flush=True)
    time.sleep(0.05)
print(count)
"""
CELLS = (
    "import agentreach as ar\nws = ar.Workspace()\n"
    "agent = ar.Agent('a', ar.FunctionModel(lambda messages: 'ok'))",
    "print(ws.run(agent, 'hi', batch='kernel').output)",
    "print((await ws.arun(agent, 'hi', batch='kernel')).output)",
    "import asyncio\nprint(hasattr(asyncio.get_running_loop(), '_nest_patched'))",
    "print(ws.summary('kernel').to_json()['tasks'], ws.summary('live').to_json()['tasks'] > 1)",
)


def test_both_forms_run_in_a_kernel_while_two_workers_record_and_a_notebook_reads(ws):
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, CELLS)))
    nbformat.write(notebook, source := ws.path / "notebooks/start.ipynb")
    assert column(ws, "select count(*) from tasks") == [0]
    command = [sys.executable, "-c", WORKER]
    workers = [subprocess.Popen(command, cwd=ws.path, stdout=subprocess.PIPE) for _ in range(2)]
    with duckdb.connect(ws.traces.path, read_only=True):
        try:
            for worker in workers:
                worker.stdout.readline()
            executed = execute(source, ws.path / "reports/start.ipynb", {}, ws.path)
        finally:
            (ws.path / "stop").touch()
            recorded = sum(int(worker.communicate()[0]) for worker in workers)
        assert column(ws, "select count(*) from tasks where status = 'done'") == [recorded + 2]
    printed = "".join(output.get("text", "") for cell in executed.cells for output in cell.outputs)
    assert printed.splitlines() == ["ok", "ok", "False", "2 True"]
