"""Real workers, in separate processes and folders, on a real Temporal and a real state server."""

import base64
import json
import os
import re
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest

import agentreach as ar
from agentreach.process.threads import block_on
from agentreach.protocol.canonical import digest
from agentreach.protocol.errors import StoreError
from agentreach.workers import collecting
from agentreach.workers.forwarding import BOX
from agentreach.workers.queue import Place
from agentreach.workers.readiness import count_recovery
from benchmarks import servers
from benchmarks.fleet import Fleet
from tests.agents import DOLLAR_A_THOUSAND, column, with_settings
from tests.servers import Relay, eventually

AGENT, LEAD, SECONDS = "shop:agent", ar.User("lead"), 120
FILES = {
    "shop.py": Path(__file__).with_name("shop.py").read_text(encoding="utf-8"),
    "agentreach.yaml": f"state: {{lease_seconds: 3}}\n{DOLLAR_A_THOUSAND}",
}


class World:
    def __init__(self, folder):
        self._calls, self.go = folder / "calls", (folder / "go").touch
        self._calls.touch()

    def calls(self, what):
        """Each one's task and worker."""
        lines = map(str.split, self._calls.read_text().splitlines())
        return [(task, worker) for task, name, worker in lines if name == what]


@pytest.fixture(scope="module")
def temporal(start_server):
    return start_server(servers.Temporal())


@pytest.fixture
def world(tmp_path, monkeypatch):
    monkeypatch.setenv("WORLD", str(tmp_path))
    return World(tmp_path)


@pytest.fixture
def fleet(temporal, postgres, world, tmp_path, monkeypatch):
    monkeypatch.setenv("TEMPORAL_ADDRESS", temporal.address)
    monkeypatch.setenv("AGENTREACH_STATE_URL", postgres.new_url())
    with Fleet(tmp_path, FILES) as fleet:
        yield fleet


@pytest.fixture
def home(fleet):
    return fleet.workspace("home")


def traced_once(ws, task_id, tools):
    kinds = column(ws, f"SELECT kind FROM steps WHERE task_id = '{task_id}' ORDER BY position")
    status = column(ws, f"SELECT status FROM tasks WHERE task_id = '{task_id}'")
    expected = ["message", *["decision", "tool_call"] * tools, "decision"]
    return (kinds, status) == (expected, ["done"])


def test_a_killed_workers_task_is_finished_by_another_and_traced_once(
    server, fleet, home, world, monkeypatch, tmp_path
):
    monkeypatch.setenv("AGENTREACH_STATE_URL", server.new_url())
    task = home.submit(AGENT, "charge hold")
    first = fleet.start("first")
    eventually(lambda: world.calls("hold"))
    first.kill()
    shutil.rmtree(tmp_path / "first")
    fleet.start("second")
    world.go()
    assert home.wait(task.id, SECONDS).output == "finished"
    assert world.calls("charge") == [(task.id, "first")]
    assert [worker for _, worker in world.calls("hold")] == ["first", "second"]
    assert traced_once(home, task.id, tools=2)
    assert column(home, "SELECT sum(cost_usd) FROM bills") == [pytest.approx(3)]
    assert not list((tmp_path / "second/traces").rglob("*.*"))


def test_a_worker_killed_in_a_write_leaves_it_to_a_person_whose_word_wakes_the_task(
    fleet, home, world
):
    task = home.submit(AGENT, "ship charge")
    first = fleet.start("first")
    eventually(lambda: world.calls("ship"))
    first.kill()
    fleet.start("second")
    assert home.wait(task.id, SECONDS).waiting_for[0]["kind"] == "unknown_outcome"
    home.tasks.reconcile(task.id, happened=True)
    assert home.wait(task.id, SECONDS).status == "done"
    assert (len(world.calls("ship")), len(world.calls("charge"))) == (1, 1)


def test_a_worker_that_was_cut_off_comes_back_and_repeats_nothing(
    fleet, home, world, postgres, temporal
):
    task = home.submit(AGENT, "hold charge")
    with Relay(postgres.port) as to_store, Relay(temporal.port) as to_temporal:
        first = fleet.start(
            "first",
            AGENTREACH_STATE_URL=to_store.reroute(os.environ["AGENTREACH_STATE_URL"]),
            TEMPORAL_ADDRESS=to_temporal.reroute(temporal.address),
        )
        eventually(lambda: world.calls("hold"))
        to_store.cut()
        to_temporal.cut()
        second = fleet.start("second")
        eventually(lambda: len(world.calls("hold")) == 2)
        world.go()
        assert home.wait(task.id, SECONDS).status == "done"
        second.kill()
        to_store.is_cut = to_temporal.is_cut = False
        later = home.wait(home.submit(AGENT, "charge").id, SECONDS)
        assert first.poll() is None
    assert world.calls("charge") == [(task.id, "second"), (later.id, "first")]
    assert traced_once(home, task.id, tools=2)


def test_a_backlog_is_served_by_priority(fleet, home, world):
    fleet.start("only", "--concurrency", 1)
    home.submit(AGENT, "hold")
    eventually(lambda: world.calls("hold"))
    ids = [f"{priority}-{number}" for number in range(4) for priority in (5, 3, 1)]
    for id in ids:
        home.submit(AGENT, "charge", task_id=id, priority=int(id[0]))
    # Each has its place in the queue once the worker has looked at its workflow.
    eventually(lambda: all(is_queued(home, id) for id in ids))
    world.go()
    eventually(lambda: len(world.calls("charge")) == len(ids))
    assert [id[0] for id, _ in world.calls("charge")] == sorted(id[0] for id in ids)


def is_queued(ws, task_id):
    async def ask():
        handle = await ws._queues.send("task", task_id, Place())
        return (await handle.describe()).raw_description.pending_activities

    return block_on(ask())


def test_an_approval_wakes_its_task_at_once_from_any_workspace(fleet, home, world, cli):
    settings = "state: {lease_seconds: 3000, send_traces: true}"

    fleet.files = FILES | {"agentreach.yaml": settings}
    fleet.start("worker")
    asked = cli(home.path, "submit", AGENT, "charge refund", "--wait", "--json").json
    assert asked["status"] == "waiting" and not world.calls("refund")
    desk = fleet.workspace("desk")
    desk.approvals.approve(desk.approvals.pending()[0].id, by=LEAD)
    assert home.wait(asked["task_id"], SECONDS).status == "done"
    assert (len(world.calls("charge")), len(world.calls("refund"))) == (1, 1)
    topics = column(home, "SELECT topic FROM notes ORDER BY time")
    assert topics == ["approval_requested", "approved"]


def test_what_temporal_never_heard_of_or_lost_is_still_done(
    fleet, home, world, temporal, monkeypatch
):
    lost = home.submit(AGENT, "refund")
    temporal.kill()
    temporal.start()
    fleet.start("worker")
    assert home.wait(lost.id, SECONDS).status == "waiting"
    with monkeypatch.context() as unconnected:
        unconnected.delenv("TEMPORAL_ADDRESS")
        home.approvals.approve(home.approvals.pending()[0].id, by=LEAD)
    assert home.wait(lost.id, SECONDS).status == "done"
    expiring = home.submit(AGENT, "rush")
    eventually(lambda: home.tasks.get(expiring.id).status == "done")
    assert (len(world.calls("refund")), world.calls("rush")) == (1, [])


def test_temporal_holds_only_ids_and_a_used_id_gives_its_task(fleet, home, world, temporal):
    request = "charge for Zebediah"
    fleet.start("worker")
    for _ in range(3):
        home.wait(home.submit(AGENT, request, task_id="order-7").id, SECONDS)
    assert len(world.calls("charge")) == 1 and "1 worker seen" in str(home.doctor())
    with pytest.raises(ar.BadInput, match="another request"):
        home.submit(AGENT, "refund", task_id="order-7")
    listed = json.loads(temporal.ask("workflow", "list", "-o", "json"))
    ids = {row["execution"]["workflowId"] for row in listed}
    (id,) = [id for id in ids if id.startswith("task") and id.endswith(digest("order-7"))]
    history = temporal.ask("workflow", "show", "-w", id, "-o", "json")
    payloads = b" ".join(map(base64.b64decode, re.findall(r'"data": "(.*?)"', history))).decode()
    assert "order-7" in payloads and not re.search("Zebediah|finished", history + payloads)


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGTERM")
def test_a_task_sent_again_after_an_outage_is_waited_for(fleet, home, world):
    fleet.start("only")
    task = home.submit(AGENT, "outage charge", task_id="t")
    assert home.wait(task.id, SECONDS).error_code == "ERR_MODEL_FAILED"
    world.go()
    assert home.submit(AGENT, "outage charge", task_id="t").status == "running"
    assert home.wait(task.id, SECONDS).output == "finished"
    assert traced_once(home, task.id, tools=1)


def test_a_worker_drains_on_sigterm_and_hands_over_what_takes_too_long(fleet, home, world):
    task = home.submit(AGENT, "charge hold")
    hasty = fleet.start("hasty", "--drain-seconds", 0)
    eventually(lambda: world.calls("hold"))
    hasty.send_signal(signal.SIGTERM)
    assert hasty.wait(SECONDS) == 0 and home.engine.record(task.id).holder is None
    patient = fleet.start("patient")
    eventually(lambda: len(world.calls("hold")) == 2)
    patient.send_signal(signal.SIGTERM)
    world.go()
    assert json.loads(patient.communicate(timeout=SECONDS)[0]) == {"tasks": 1, "shards": 0}
    assert home.tasks.get(task.id).status == "done" and len(world.calls("charge")) == 1


def test_a_workflow_runs_on_a_worker(fleet, home, world):
    fleet.start("worker")
    task = home.wait(home.submit("shop:flow", "charge").id, SECONDS)
    assert task.output == {"request": "charge", "shop": "finished", "filed": True}
    assert column(home, "SELECT status FROM tasks") == ["done"]


def cases(count):
    recorded = [{"tool": "charge", "result": "charged"}]
    same = {"recorded": recorded, "expect": {"contains": "finished"}}
    return [{"id": f"c{number}", "request": f"charge {number}", **same} for number in range(count)]


def test_a_replay_in_shards_equals_a_local_one_and_goes_on_after_its_cap(fleet, home, world, cli):
    fleet.start("first")
    fleet.start("second")
    options = {"batch": "spread", "shard_size": 5, "repeats": 2}
    capped = home.replay_on_workers(AGENT, cases(10), max_cost_usd=20, **options)
    assert "cap" in capped.stopped and 0 < capped.cost_usd <= 20
    spread = home.replay_on_workers(AGENT, cases(10), **options)
    local = home.replay(AGENT, cases(10), batch="local", repeats=2)
    assert (spread.tasks, spread.passed, spread.cost_usd) == (20, 20, local.cost_usd)
    assert home.replay(AGENT, cases(10), batch="spread", repeats=2).ran == 0
    home.prune(batch="spread")
    (home.path / "cases/all.json").write_text(json.dumps(cases(10)))
    again = cli(home.path, "replay-on-workers", AGENT, "all", "--batch", "spread", "--json").json
    assert (again["ran"], again["passed"], world.calls("charge")) == (10, 10, [])


def test_a_killed_workers_shard_is_finished_by_another(fleet, home, world):
    first = fleet.start("first")
    held = [case | {"request": "charge hold"} for case in cases(3)]
    with ThreadPoolExecutor(1) as pool:
        replay = pool.submit(home.replay_on_workers, AGENT, held, batch="b", live_reads="hold")
        eventually(lambda: world.calls("hold"))
        first.kill()
        fleet.start("second")
        world.go()
        assert replay.result().passed == 3
    assert all(traced_once(home, id, 2) for id in column(home, "SELECT task_id FROM tasks"))


def test_a_worker_with_other_code_does_not_run_a_shard(fleet, home):
    fleet.start("stale", SHOP_PROMPT="Yesterday's prompt.")
    with pytest.raises(ar.BadInput, match="restart it on the same code"):
        home.replay_on_workers(AGENT, cases(1), batch="b")
    assert home.engine.store.find() == []


def test_traces_reach_one_workspace_once_however_often_they_are_delivered(fleet, home, monkeypatch):
    monkeypatch.setattr(collecting, "LETTERS_AT_A_TIME", 3)
    sender = with_settings(fleet.workspace("sender"), "state: {send_traces: true}")
    task, store = sender.run(AGENT, "charge"), home.engine.store
    sent = list(store.letters(BOX).values())
    assert home.collect()["events"] > 0 and not store.letters(BOX)
    for text in sent:
        store.post(BOX, text)
    other = fleet.workspace("other")
    with pytest.raises(ar.BadInput, match="another workspace collects"):
        other.collect()
    assert traced_once(home, task.id, tools=1) and not store.letters(BOX)
    other.collect(take_over=True)
    later = sender.run(AGENT, "charge")
    assert column(home, "SELECT task_id FROM tasks") == [task.id]
    assert column(other, "SELECT task_id FROM tasks") == [later.id]


def test_what_cannot_be_submitted_leaves_no_task(fleet, home, monkeypatch):
    with pytest.raises(ar.BadInput, match="from 1"):
        home.submit(AGENT, "charge", priority=0)
    with pytest.raises(ar.BadInput, match="by its name"):
        home.submit(home.load_agent(AGENT), "charge")
    with pytest.raises(ar.BadInput, match="stub as a value"):
        home.replay_on_workers(AGENT, cases(1), batch="b", stubs={"charge": lambda call: 1})
    with Relay(0) as dead:
        dead.cut()
        monkeypatch.setenv("TEMPORAL_ADDRESS", f"127.0.0.1:{dead.port}")
        with pytest.raises(StoreError, match="cannot use Temporal"):
            home.submit(AGENT, "charge")
    monkeypatch.delenv("TEMPORAL_ADDRESS")
    with pytest.raises(ar.BadInput, match="set TEMPORAL_ADDRESS"):
        home.submit(AGENT, "charge")
    assert home.tasks.overview() == []


def test_a_backlog_with_no_worker_fails_the_doctor(home):
    task = home.submit(AGENT, "charge")
    with pytest.raises(ar.TaskBusy, match="agentreach doctor"):
        home.wait(task.id, 0)
    assert "0 workers" in str(found := home.doctor()) and not found.ok


def test_delivering_an_event_by_command_leaves_the_running_to_the_workers(home, world, cli):
    task = home.submit(AGENT, "charge")
    done = cli(home.path, "tasks", "deliver", task.id, "paid", "--json")
    assert (done.json["status"], world.calls("charge")) == ("running", [])
    assert home.engine.store.entry(task.id, "event:paid")


def test_a_task_that_kills_every_worker_is_left_to_a_person(home):
    store, id = home.engine.store, home.submit(AGENT, "charge").id
    for fence in range(1, 6):
        for _ in range(2):
            count_recovery(store, replace(store.get(id), fence=fence))
    with pytest.raises(ar.BadInput, match="resume or cancel"):
        count_recovery(store, replace(store.get(id), fence=6))


def test_a_missing_sdk_names_its_extra(tmp_path):
    code = "import sys; sys.modules['temporalio'] = None; from agentreach.cli import main; main()"
    command = [sys.executable, "-c", code, "worker"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 2 and "pip install 'agentreach[temporal]'" in done.stderr
