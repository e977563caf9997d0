"""What `/metrics` says, whoever did the work."""

import subprocess
import sys

import duckdb
import pytest

import agentreach as ar
from agentreach.service.monitoring import totals
from agentreach.service.monitoring.labels import MOST_VALUES
from agentreach.service.monitoring.spotlight import PLACES, Spotlight
from agentreach.tracing.erasing import delete_tasks
from benchmarks import scripted
from tests.agents import agent_of, call, with_settings
from tests.service.running import Served, new_workspace, reached

ELSEWHERE = "import agentreach as ar; [ar.Workspace().run('desk:clerk', 'pay=x') for _ in 'abc']"


@pytest.fixture(scope="module")
def copies(tmp_path_factory):
    ws = new_workspace(tmp_path_factory.mktemp("metrics"))
    with Served(ws, "desk:clerk") as blue, Served(ws, "desk:clerk") as green:
        yield blue, green


def counted(ws, name, batch="live"):
    with ws.traces.connect() as db:
        series = totals.Totals(ws, batch).current(db).counted.get(name, {})
    return {tuple(key.split("\n")): amounts[-1] for key, amounts in series.items()}


def test_every_copy_counts_the_work_of_every_process_once(copies, cli):
    blue, green = copies
    assert blue.metrics()("agent_red_lines_total", agent="clerk", kind="denied") == 0
    subprocess.run([sys.executable, "-c", ELSEWHERE], cwd=blue.ws.path, check=True)
    blue.submit("peek=1 zoe_smith=1", user="zoe@example.com")
    green.submit("outage=now")
    green.submit("pay=big")
    blue.metrics()
    green.post(green.submit("wire=1").headers["Location"] + "/cancel")
    held = blue.submit("hold=go", wait=0).json()["id"]
    reached(blue.ws, "go")
    label = cli(blue.ws.path, "watch", held, "--json").json["label"]
    for copy in copies:
        m = copy.metrics()
        assert m("agent_tasks_started_total") == 8
        ends = [m("agent_tasks_finished_total", status=s) for s in ("done", "failed", "cancelled")]
        assert ends == [4, 1, 1]
        assert m("agent_task_failures_total", error_code="ERR_MODEL_FAILED") == 1
        assert m("agent_task_duration_seconds_count") == 6
        assert m("agent_state_transitions_total", from_state="new", to_state="planning") == 8
        assert m("agent_state_duration_seconds_count", state="waiting") == 1
        assert m("agent_state_duration_seconds_bucket", state="planning", le="+Inf") == 13
        assert m("agent_tool_calls_total", tool="pay", status="ok") == 3
        assert m("agent_tool_duration_seconds_sum", tool="pay") >= 0.03
        tokens = [m("agent_tokens_total", kind=k) for k in ("input", "cached_input", "output")]
        assert tokens == [12 * 600, 12 * 400, 12 * 10]
        assert m("agent_cost_usd_total") == pytest.approx(12)
        assert m("agent_red_lines_total") == m("agent_red_lines_total", kind="denied") == 1
        assert m("agent_events_total", topic="approval_requested") == 2
        assert m("agent_tasks", status="running") == m("agent_tasks", status="waiting") == 1
        assert m("agent_tasks_at_work", state="executing") == 1
        assert m("agent_tasks_waiting", need="approval") == 1
        assert m("agent_task_info", task=label, state="executing") == 1
        assert m("agent_task_info", status="failed") == 1
        assert m("agent_task_cost_usd", task=label) == pytest.approx(1)
        assert "zoe" not in m.text
    assert blue.metrics().values("source") == green.metrics().values("source")


def test_a_notebook_that_holds_the_traces_neither_stalls_nor_doubles_the_counts(copies):
    blue, green = copies
    before = blue.metrics()("agent_tasks_started_total") or 0
    with duckdb.connect(blue.ws.traces.path, read_only=True):
        green.submit("hello")
        assert [c.metrics()("agent_tasks_started_total") for c in copies] == [before + 1] * 2
    assert blue.metrics()("agent_tasks_started_total") == before + 1


def test_totals_never_fall_and_unknown_costs_are_counted_apart(ws):
    agent = agent_of([], "hi")
    first = ws.run(agent, "one")
    ws.run(agent, "not live", batch="trial")
    assert counted(ws, "agent_model_calls_total") == {("tester", "function"): 1}
    delete_tasks(ws.traces, [first.id])
    ws.reply(agent, ws.run(agent, "two").id, "three")
    assert counted(ws, "agent_tasks_finished_total") == {("tester", "done"): 3}
    assert counted(ws, "agent_unpriced_model_calls_total") == {("tester", "function"): 3}
    assert counted(ws, "agent_cost_usd_total") == counted(ws, "agent_tokens_total") == {}


def test_events_that_are_loaded_before_their_tasks_start_are_counted_when_it_comes(ws):
    start, *rest = scripted.task("live", "case", scripted.call("look"), "Done.", agent="a")
    assert counted(scripted.record(ws, rest), "agent_tool_calls_total") == {}
    scripted.record(ws, [start])
    assert [counted(ws, "agent_tool_calls_total") for _ in "12"] == [{("a", "look", "ok"): 1}] * 2


def test_a_red_line_counts_once_for_a_task_however_often_it_is_read(ws):
    ws = with_settings(ws, "red_lines: {tools: [drop]}")
    drop = ar.tool(effect="read", name="drop")(lambda n: n)
    agent = agent_of([drop], call("drop", n=1), "done", call("drop", n=2))
    task = ws.run(agent, "go")
    assert counted(ws, "agent_red_lines_total") == {("tester", "tool"): 1}
    ws.reply(agent, task.id, "again")
    assert counted(ws, "agent_red_lines_total") == {("tester", "tool"): 1}
    assert counted(ws, "agent_tool_calls_total") == {("tester", "drop", "ok"): 2}


def test_labels_stay_few_and_hold_nobodys_data(ws):
    names = ["zoe@example.com", "user-1234567", "for Zoe Smith", "客服"]
    for name in [*names, *(f"a{n}" for n in range(MOST_VALUES + 20))]:
        ws.run(agent_of([], "hi").but(name=name), "go")
    started = counted(ws, "agent_tasks_started_total")
    assert (len(started), sum(started.values())) == (MOST_VALUES + 1, MOST_VALUES + 24)
    assert not {(name,) for name in names[:3]} & started.keys()
    ws.run(agent_of([], "hi").but(name="客服"), "go", batch="other")
    assert counted(ws, "agent_tasks_started_total", "other") == {("客服",): 1}


def test_only_a_few_tasks_have_labels_and_a_chosen_id_is_hidden(ws):
    spotlight, task = Spotlight(ws), ws.run(agent_of([], "hi"), "go", task_id="refund-zoe")
    first = spotlight.tasks(map(str, range(100)))
    assert len(first) == PLACES and spotlight.tasks(["newer"]) == first
    assert "zoe" not in spotlight.watch(task.id)["label"]
    assert spotlight.tasks([]) == [*first[1:], task.id]
    with pytest.raises(ar.BadInput, match="no task"):
        spotlight.watch("nothing")
