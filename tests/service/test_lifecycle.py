"""Sweeps, deaths, drains and the swap of one copy for another."""

import asyncio
import signal
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import httpx2
import pytest

import agentreach as ar
from agentreach.service.options import Options
from agentreach.service.refusals import Refused
from agentreach.service.runner import Runner
from agentreach.workers.readiness import MOST_RECOVERIES, count_recovery
from tests.agents import agent_of, column, with_settings
from tests.servers import Relay, eventually
from tests.service.running import OWNER, SETTINGS, Served, effects, headers, new_workspace, reached


@pytest.fixture
def ws(tmp_path):
    return new_workspace(tmp_path)


def status(ws, task_id):
    return ws.tasks.get(task_id).status


def test_sweeps_enforce_deadlines_expire_state_and_notice_decisions_made_elsewhere(ws):
    with (ws.path / "agentreach.yaml").open("a") as file:
        file.write("state: {keep_finished_hours: 0.0005}\n")
    with Served(ws, "desk:clerk") as served:
        served.submit("offer=ignored", wait=0)
        # From the trace, since a finished task's state is gone within seconds.
        (output,) = eventually(lambda: column(ws, "SELECT output FROM tasks WHERE status = 'done'"))
        assert "ERR_APPROVAL_EXPIRED" in output
        task = served.submit("pay=big", key="k").json()
        ws.approvals.approve(task["waiting_for"][0]["id"], by=ar.User("lead"))
        eventually(lambda: served.get(f"/v1/tasks/{task['id']}").status_code == 404)
        assert served.submit("pay=big", key="k").status_code == 409
        assert effects(ws) == ["big"]


def test_a_workflow_that_goes_silent_is_sent_to_review_and_goes_on_once_moved(ws):
    with Served(ws, "desk:routine") as served:
        task = served.submit("do hold=stuck pay=once now", agent="routine").json()
        assert (task["state"], task["waiting_for"][0]["kind"]) == (
            "AWAITING_HUMAN_REVIEW",
            "review",
        )
        eventually(lambda: served.metrics()("agent_tasks", state=task["state"], status="waiting"))
        (ws.path / "stuck").touch()
        ws.tasks.move(task["id"], "WORK", by=ar.User("lead"), reason="try again")
        eventually(lambda: status(ws, task["id"]) == "done")
        metrics = served.metrics()
    assert effects(ws) == ["once"]
    assert metrics("agent_tasks_finished_total", agent="routine", status="done") == 1
    assert metrics("agent_state_transitions_total", from_state="WORK", to_state="DONE") == 1


def test_copies_that_share_only_a_store_serve_one_task_and_count_it_once(server, tmp_path, cli):
    env = {"AGENTREACH_STATE_URL": server.new_url(), "AGENTREACH_TOKEN": OWNER}
    here, there = (new_workspace(tmp_path / name) for name in ("here", "there"))
    with_settings(there, SETTINGS + "state: {send_traces: true}\n")
    assert cli(here.path, "collect", env=env).code == 0
    with Served(here, "desk:clerk", env=env) as blue, Served(there, "desk:clerk", env=env) as green:
        task = blue.submit("pay=first pay=big", key="k").json()
        assert green.submit("pay=first pay=big", key="k").json() == task
        seen = [[s for s in c.metrics().all if s.name == "agent_tasks"] for c in (blue, green)]
        assert seen[0] == seen[1] != []
        green.post(f"/v1/approvals/{task['waiting_for'][0]['id']}/approve", user="lead")
        assert blue.task(task["id"])["status"] == "done"
        calls = [c.metrics()("agent_tool_calls_total", tool="pay") for c in (blue, green)]
    assert (calls, sorted(effects(here) + effects(there))) == ([2, None], ["big", "first"])


def test_health_fails_while_the_store_is_out_of_reach(redis, ws):
    with Relay(redis.port) as relay:
        env = {"AGENTREACH_STATE_URL": relay.reroute(redis.new_url()), "AGENTREACH_TOKEN": OWNER}
        with Served(ws, "desk:clerk", env=env) as served:
            assert served.submit("hello").json()["status"] == "done"
            relay.cut()
            assert served.get("/healthz").json() == {"status": "unavailable"}
            hurried = headers() | {"X-Prometheus-Scrape-Timeout-Seconds": "1"}
            text = served.http.get("/metrics", headers=hurried).text
            assert 'agentreach_metrics_up{part="state"} 0.0' in text
            relay.is_cut = False
            eventually(lambda: served.get("/healthz").status_code == 200)
            assert served.submit("again").json()["status"] == "done"


def test_a_killed_copys_tasks_are_finished_by_another_with_no_second_write(ws):
    with Served(ws, "desk:clerk") as survivor:
        with Served(ws, "desk:clerk") as doomed:
            reading = doomed.submit("pay=first hold=read pay=second", wait=0).json()["id"]
            writing = doomed.submit("slow_pay=write", wait=0).json()["id"]
            reached(ws, "read"), reached(ws, "write")
            just_accepted = doomed.submit("think=thought pay=third", wait=0).json()["id"]
        for gate in ("read", "write", "thought"):
            (ws.path / gate).touch()
        assert [survivor.task(id)["status"] for id in (reading, just_accepted)] == ["done"] * 2
        assert survivor.task(writing)["waiting_for"][0]["kind"] == "unknown_outcome"
        assert sorted(effects(ws)) == ["first", "second", "third"]
        ws.tasks.reconcile(writing, happened=False)
        eventually(lambda: status(ws, writing) == "done")
        assert effects(ws).count("write") == 1


def test_a_task_that_kills_its_worker_is_left_alone_in_the_end(ws):
    with Served(ws, "desk:clerk") as served:
        task_id = served.submit("hold=go crash=now", wait=0).json()["id"]
        (ws.path / "go").touch()
        assert served.process.wait(60) == 9
    record = ws.engine.record(task_id)
    for _ in range(MOST_RECOVERIES):
        count_recovery(ws.engine.store, record)
        record.fence += 1
        assert ws.engine.store.swap(record, record.fence - 1)
    with Served(ws, "desk:clerk") as served:
        eventually(lambda: "got no further" in served.log)
        assert served.metrics()("agent_tasks", status="abandoned") == 1


def test_tasks_of_other_batches_are_neither_shown_nor_taken_up(ws):
    with Served(ws, "desk:clerk", "--batch", "trial") as served:
        task_id = served.submit("hold=go pay=trial", wait=0).json()["id"]
    (ws.path / "go").touch()
    with Served(ws, "desk:clerk") as served:
        eventually(lambda: served.metrics()("agentreach_last_sweep_timestamp_seconds"))
        assert served.get(f"/v1/tasks/{task_id}").status_code == 404
    assert (status(ws, task_id), effects(ws)) == ("running", [])


def test_past_its_time_a_drain_hands_tasks_over_but_never_cuts_a_write_short(ws):
    with Served(ws, "desk:clerk", "--drain-seconds", 0) as blue, Served(ws, "desk:clerk") as green:
        thinking = blue.submit("pay=a think=thought pay=b", wait=0).json()["id"]
        writing = blue.submit("slow_pay=write pay=after", wait=0).json()["id"]
        reached(ws, "thought"), reached(ws, "write")
        blue.process.terminate()
        eventually(lambda: green.metrics()("agentreach_tasks_in_flight") == 1)
        assert blue.process.poll() is None
        (ws.path / "write").touch(), (ws.path / "thought").touch()
        assert blue.process.wait(60) == 0
        assert [green.task(id)["status"] for id in (thinking, writing)] == ["done", "done"]
    assert sorted(effects(ws)) == ["a", "after", "b", "write"]
    assert ws.traces.rows("FROM notes WHERE topic = 'outcome_unknown'") == []


def test_while_the_tasks_loop_is_held_up_work_is_refused_and_never_begun(ws):
    runner = Runner(ws, [agent_of([], "hi")], Options())
    holding, go_on = threading.Event(), threading.Event()

    async def block():
        holding.set()
        go_on.wait(60)

    async def scenario():
        blocked = asyncio.create_task(runner.do(block()))
        await asyncio.to_thread(holding.wait, 60)
        with pytest.raises(Refused, match="held up"):
            await runner.do(runner.submit("tester", "a", ar.User("ann"), "a", []), patience=0.01)
        go_on.set()
        await blocked
        return await runner.do(runner.submit("tester", "b", ar.User("ann"), "b", []))

    accepted = asyncio.run(scenario())
    assert [task["task_id"] for task in ws.tasks.overview()] == [accepted]


FROM_PYTHON = """
import agentreach as ar, desk
from agentreach.service import serve
serve(ar.Workspace(), ar.Rollout(desk.clerk, desk.clerk.but(name="new")), port=0, drain_seconds=600)
"""


def test_from_python_a_rollout_is_served_and_a_second_ctrl_c_ends_the_drain(ws):
    ws = with_settings(ws, "rollout: {stage: all}\n")
    with Served(ws, program=FROM_PYTHON) as served:
        assert served.submit("hello", agent=None).json()["agent"] == "new"
        task_id = served.submit("hold=never", agent=None, wait=0).json()["id"]
        served.process.send_signal(signal.SIGINT)
        eventually(lambda: not is_listening(served))
        served.process.send_signal(signal.SIGINT)
        assert (served.process.wait(60), "Traceback" in served.log) == (0, False)
    assert (status(ws, task_id), ws.engine.record(task_id).holder) == ("running", None)


def test_blue_and_green_swap_under_load_with_no_failed_request_or_task(ws):
    """The clients follow `/healthz` as a load balancer would, and never retry."""
    numbers, answered, stop = count(), Counter(), threading.Event()

    def client():
        while not stop.is_set():
            n, copy = next(numbers), in_front[0]
            response = copy.submit(f"pay={n}a nap={n % 3 * 0.2} pay={n}b", wait=n % 2 * 60)
            assert response.status_code in (200, 202)
            while (task := in_front[0].task(response.json()["id"]))["status"] == "running":
                pass
            assert task["status"] == "done"
            answered[copy] += 1

    options = ("desk:clerk", "--notice-seconds", 5)
    with Served(ws, *options) as blue, ThreadPoolExecutor(12) as pool:
        in_front = [blue]
        clients = [pool.submit(client) for _ in range(12)]
        try:
            with Served(ws, *options) as green:
                eventually(lambda: answered[blue] >= 50)
                slow = blue.submit("hold=slow pay=slow", wait=0).json()["id"]
                blue.process.terminate()
                eventually(lambda: blue.get("/healthz").status_code == 503)
                in_front[0] = green
                eventually(lambda: not is_listening(blue))
                (ws.path / "slow").touch()
                assert blue.process.wait(60) == 0
                eventually(lambda: answered[green] >= 50)
                stop.set()
                for future in clients:
                    future.result()
                total, metrics = next(numbers), green.metrics()
        finally:
            stop.set()
    assert status(ws, slow) == "done"
    assert sorted(effects(ws)) == sorted(["slow", *(f"{n}{c}" for n in range(total) for c in "ab")])
    assert metrics("agent_tasks_finished_total", status="done") == total + 1
    assert metrics("agent_tasks_finished_total", status="failed") == 0
    assert metrics("agentreach_tasks_taken_up_total") == 0


def is_listening(copy):
    try:
        return bool(copy.get("/healthz"))
    except httpx2.TransportError:
        return False
