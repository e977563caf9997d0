import json
import os
import shutil
import threading
from collections import Counter

import pytest

import agentreach as ar
from agentreach.process import faults
from agentreach.upkeep.backup import read_state
from tests.agents import DOLLAR_A_THOUSAND, agent_of, call, column, priced, with_settings

LEAD = ar.User("lead")


@pytest.fixture
def effects():
    return Counter()


@pytest.fixture
def fresh(tmp_path):
    return ar.Workspace(tmp_path / "fresh")


@pytest.fixture
def saved(tmp_path):
    return tmp_path / "backup"


def payer(effects, **contract):
    def pay(order: str) -> str:
        effects[order] += 1
        return "paid"

    moves = [priced("", call("pay", order=order)) for order in "ab"]
    return agent_of([ar.tool(effect="write", **contract)(pay)], *moves, priced("done"))


def back_up_at(point, nth, ws, folder, monkeypatch):
    passes = Counter()

    def trap(at):
        passes[at] += 1
        if (at, passes[at]) == (point, nth):
            ws.backup(folder)

    monkeypatch.setattr(faults, "traps", [trap])


def finish(ws, agent, effects):
    """As a person would, who looks each doubtful write up downstream."""
    while (task := ws.resume(agent, "t")).status == "waiting":
        ws.tasks.reconcile("t", happened=effects[task.waiting_for[0]["args"]["order"]] > 0)
    return task


def tables(ws):
    names = ("tasks", "steps", "transitions", "notes", "bills", "ledger", "definitions")
    columns = "COLUMNS(lambda c: c NOT LIKE '%load')"
    return [ws.traces.rows(f"SELECT {columns} FROM {name} ORDER BY ALL") for name in names]


def test_state_traces_and_pseudonyms_come_back(new_store, ws, fresh, saved, effects):
    agent = payer(effects, needs_approval=True)
    done = ws.run(agent_of([]), "call 13812345678 \0 订单 \u2028")
    ws.run(agent, "pay", task_id="t")
    assert (ws.backup(saved).tasks, saved.stat().st_mode & 0o077) == (2, 0)
    new_store()
    assert fresh.tasks.overview() == []
    restored = fresh.restore(saved)
    assert (restored.tasks, restored.traced_tasks, restored.unfinished) == (2, 2, ["t"])
    assert fresh.tasks.get(done.id) == done and fresh.approvals.pending() == ws.approvals.pending()
    assert tables(fresh) == tables(ws)
    again = fresh.restore(saved)
    assert (again.tasks, again.kept, again.traced_tasks) == (0, 2, 0) and tables(fresh) == tables(
        ws
    )
    for reopened in (fresh, ar.Workspace(fresh.path)):
        reopened.run(agent_of([]), done.output)
    assert len(column(fresh, "SELECT DISTINCT request FROM tasks")) == 2


@pytest.mark.parametrize(
    ("point", "nth"), [("task_claimed", 1), ("write_announced", 1), ("write_settled", 1)]
)
def test_a_task_from_before_a_write_never_repeats_it(
    new_store, point, nth, ws, fresh, saved, effects, monkeypatch
):
    back_up_at(point, nth, ws, saved, monkeypatch)
    ws.run(agent := payer(effects), "pay", task_id="t")
    new_store()
    fresh.restore(saved)
    for _ in range(2):
        assert fresh.resume(agent, "t").waiting_for[0]["kind"] == "unknown_outcome"
    assert (finish(fresh, agent, effects).status, effects) == ("done", {"a": 1, "b": 1})
    assert column(fresh, "SELECT (status, model_calls, tool_calls) FROM tasks") == [("done", 3, 2)]


def test_a_write_that_never_happened_is_sent_once_a_person_says_so(
    ws, fresh, saved, effects, monkeypatch
):
    back_up_at("task_claimed", 1, ws, saved, monkeypatch)
    ws.run(payer(Counter()), "pay", task_id="t")
    fresh.restore(saved)
    assert (finish(fresh, payer(effects), effects).status, effects) == ("done", {"a": 1, "b": 1})


@pytest.mark.parametrize(
    ("contract", "status"),
    [
        ({"deduplicates": True}, "waiting"),
        ({"repeatable": True}, "waiting"),
        ({"reconcile": lambda call: False}, "waiting"),
        ({"reconcile": lambda call: "paid"}, "done"),
    ],
)
def test_only_finding_the_write_downstream_spares_a_person(
    contract, status, ws, fresh, saved, effects, monkeypatch
):
    back_up_at("task_claimed", 1, ws, saved, monkeypatch)
    ws.run(agent := payer(effects, **contract), "pay", task_id="t")
    fresh.restore(saved)
    assert [fresh.resume(agent, "t").status for _ in range(2)] == [status] * 2
    assert effects == {"a": 1, "b": 1}


def test_a_write_that_was_cleared_to_be_sent_again_is_doubted_again(ws, fresh, saved):
    attempts = []

    @ar.tool(effect="write")
    def pay() -> str:
        attempts.append(1)
        if len(attempts) == 1:
            raise ar.OutcomeUnknown("no answer")
        return "paid"

    ws.run(agent := agent_of([pay], call("pay")), "pay", task_id="t")
    ws.tasks.reconcile("t", happened=False)
    ws.backup(saved)
    assert ws.resume(agent, "t").status == "done"
    fresh.restore(saved)
    assert (fresh.resume(agent, "t").status, len(attempts)) == ("waiting", 2)


def test_a_planned_move_to_another_store_asks_nobody(
    server, ws, fresh, saved, effects, monkeypatch
):
    agent = payer(effects, needs_approval=lambda call: call.args["order"] == "b")
    ws.run(agent, "pay", task_id="t")
    ws.backup(saved)
    monkeypatch.setenv("AGENTREACH_STATE_URL", server.new_url())
    fresh.restore(saved, nothing_ran_since=True)
    fresh.approvals.approve(fresh.approvals.pending()[0].id, by=LEAD)
    assert (fresh.resume(agent, "t").status, effects) == ("done", {"a": 1, "b": 1})


def test_restoring_over_a_living_workspace_loses_nothing_newer(ws, saved, effects, monkeypatch):
    back_up_at("task_claimed", 1, ws, saved, monkeypatch)
    ws.run(agent := payer(effects), "pay", task_id="t")
    ws.run(agent_of([]), "later")
    before = tables(ws)
    assert (ws.restore(saved).kept, tables(ws)) == (1, before)
    assert (ws.resume(agent, "t").status, effects) == ("done", {"a": 1, "b": 1})


def test_a_task_that_is_merged_into_other_traces_is_read_whole(ws, saved, effects):
    ws.run(payer(effects), "pay", task_id="t")
    before = ws.label("t", False)
    ws.backup(saved)
    ws.run(agent_of([]), "other")
    ws.forget(task="t")
    ws.restore(saved)
    after = ws.trace("t")
    assert (after.task["loads"], after.checks) == ([4, 5], before.checks)
    assert after.to_json()["timeline"] == before.to_json()["timeline"]


def test_traces_that_outlived_the_state_are_cut_back_and_keep_later_ids_taken(
    ws, saved, effects, monkeypatch
):
    ws = with_settings(ws, DOLLAR_A_THOUSAND)
    back_up_at("step_saved", 2, ws, saved, monkeypatch)
    ws.run(agent := payer(effects), "pay", task_id="t")
    ws.run(payer(later := Counter()), "pay", task_id="later")
    ws.engine.store.delete(["t", "later"])
    assert ws.restore(saved).lost == ["later"]
    mine = "SELECT (status, model_calls, tool_calls) FROM tasks WHERE task_id = 't'"
    assert column(ws, mine) == [("running", 1, 1)]
    (facts,) = map(json.loads, column(ws, "SELECT facts FROM notes WHERE topic = 'rolled_back'"))
    assert (facts["steps"], facts["cost_usd"], len(facts["writes"])) == (3, pytest.approx(2), 1)
    assert (finish(ws, agent, effects).status, column(ws, mine)) == ("done", [("done", 3, 2)])
    with pytest.raises(ar.BadInput, match="new id"):
        ws.run(payer(later), "pay", task_id="later")
    assert effects == later == {"a": 1, "b": 1}


def test_a_workflow_from_before_its_writes_never_repeats_them(ws, saved, effects, monkeypatch):
    def prepare(state_data):
        return {"ready": True}

    flow = ar.Workflow("flow", [prepare, payer(effects)])
    back_up_at("step_saved", 2, ws, saved, monkeypatch)
    ws.run(flow, "pay", task_id="t")
    ws.engine.store.delete(["t"])
    ws.restore(saved)
    assert column(ws, "SELECT status FROM tasks") == ["running"]
    assert (finish(ws, flow, effects).status, effects) == ("done", {"a": 1, "b": 1})
    assert column(ws, "SELECT count(*) FROM tool_calls WHERE tool = 'pay'") == [2]


def test_a_backup_made_under_load_has_whole_tasks(new_store, ws, fresh, saved):
    stop, agent = threading.Event(), payer(Counter())

    def work():
        while not stop.wait(0.01):
            ws.run(agent, "pay")

    ws.run(agent, "pay")
    threads = [threading.Thread(target=work) for _ in range(2)]
    for thread in threads:
        thread.start()
    try:
        ws.backup(saved)
    finally:
        stop.set()
        for thread in threads:
            thread.join()
    new_store()
    fresh.restore(saved)
    steps = {row["task_id"]: row["model_calls"] for row in fresh.traces.rows("FROM tasks")}
    done = [(task, entries) for task, entries in read_state(saved) if task.status == "done"]
    assert done and all(steps[task.id] == 3 and "step:#5" in entries for task, entries in done)


def test_traces_that_nobody_has_collected_are_in_the_backup(ws, fresh, saved):
    sender = with_settings(ws, "state: {send_traces: true}")
    task = sender.run(agent_of([]), "hello")
    sender.backup(saved)
    fresh.restore(saved)
    assert column(fresh, "SELECT task_id FROM tasks WHERE status = 'done'") == [task.id]


@pytest.mark.parametrize("name", ["state.jsonl", "traces.duckdb", "backup.json"])
def test_a_damaged_backup_changes_nothing(name, ws, fresh, saved):
    ws.run(agent_of([]), "hello")
    ws.backup(saved)
    os.truncate(saved / name, 20)
    with pytest.raises(ar.BadInput, match=name):
        fresh.restore(saved)
    assert fresh.tasks.overview() == fresh.traces.rows("FROM tasks") == []


def test_another_pseudonym_key_is_never_mixed_in(ws, fresh, saved, tmp_path, monkeypatch):
    with monkeypatch.context() as keyed:
        keyed.setenv("AGENTREACH_PSEUDONYM_KEY", "the-key")
        ws.run(agent_of([]), "hello")
        ws.backup(saved)
    assert "the-key" not in (saved / "backup.json").read_text()
    with pytest.raises(ar.BadInput, match="set AGENTREACH_PSEUDONYM_KEY"):
        fresh.restore(saved)
    fresh.run(agent_of([]), "hello")
    with pytest.raises(ar.BadInput, match="another pseudonym key"):
        fresh.restore(saved)


def test_the_commands_bring_back_a_deleted_workspace(ws, saved, cli, tmp_path):
    ws.run(agent_of([]), "hello")
    assert cli(ws.path, "backup", saved, "--json").json["traced_tasks"] == 1
    assert cli(ws.path, "backup", saved).code == 2
    shutil.rmtree(ws.path)
    assert "the state of 1 task" in cli(tmp_path, "restore", saved, "-w", ws.path).out
    manifest = json.loads((saved / "backup.json").read_text())
    (saved / "backup.json").write_text(json.dumps(manifest | {"version": 99}))
    assert "newer agentreach" in cli(ws.path, "restore", saved).err
